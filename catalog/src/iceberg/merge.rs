//! Makes the manifests that a new snapshot takes over from its parent. Those that name a removed
//! file are written anew, and small ones are merged.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use iceberg::spec::Transform;
use tideload_base::Result;

use super::IcebergTable;
use super::manifest::{ManifestEntry, ManifestFile, Status, write_entries};
use super::prune::Layouts;
use super::stage::{FILES_PER_MANIFEST, ManifestKind, Staged, new_manifest_path};
use super::summary::Counts;

/// One merge reads no more files than this, so that a long history is merged over several commits.
const MAX_MERGED_FILES: usize = 20 * FILES_PER_MANIFEST;

/// The files that a snapshot removes.
pub(super) struct Removal {
    pub identities: HashSet<String>,
    /// They are among the files that these layouts admit.
    pub layouts: Layouts,
}

/// What a snapshot takes over from its parent.
#[derive(Default)]
pub(super) struct Inherited {
    pub manifests: Vec<ManifestFile>,
    /// These are the new ones among the manifests, which are not written yet.
    pub files: Vec<(String, Bytes)>,
    /// This counts the files that are removed.
    pub counts: Counts,
}

impl IcebergTable {
    pub(super) fn inherit(&self, removal: &Removal, staged: &Staged) -> Result<Inherited> {
        let options = self.history_options()?;
        let mut inherited = Inherited::default();
        let mut small: BTreeMap<ManifestKind, Vec<&ManifestFile>> = BTreeMap::new();
        let manifests = self.live_manifests()?;
        for manifest in manifests.iter() {
            if self.remove_from(manifest, removal, staged, &mut inherited)? {
                continue;
            }
            inherited.manifests.push(manifest.clone());
            let is_small = (manifest.live().files as usize) < FILES_PER_MANIFEST / 2
                && manifest.length < options.manifest_bytes / 2;
            if is_small && options.merges_manifests && self.can_rewrite(manifest)? {
                let kind = ManifestKind::of(manifest);
                small.entry(kind).or_default().push(manifest);
            }
        }
        for (kind, manifests) in small {
            // As in Iceberg's own count, the manifest that the commit adds is one of them.
            if manifests.len() + 1 >= options.manifests_to_merge && manifests.len() > 1 {
                let merged = Merge {
                    kind,
                    manifests: &manifests,
                    manifest_bytes: options.manifest_bytes,
                };
                self.merge(merged, staged, &mut inherited)?;
            }
        }
        Ok(inherited)
    }

    /// The values of an unknown transform have a type that we can only guess.
    fn can_rewrite(&self, manifest: &ManifestFile) -> Result<bool> {
        let mut fields = self.spec(manifest.spec_id)?.fields().iter();
        Ok(!manifest.is_encrypted && fields.all(|field| field.transform != Transform::Unknown))
    }

    /// Writes a manifest anew if it names a removed file, and returns whether it did.
    fn remove_from(
        &self,
        manifest: &ManifestFile,
        removal: &Removal,
        staged: &Staged,
        inherited: &mut Inherited,
    ) -> Result<bool> {
        if removal.identities.is_empty() || !removal.layouts.admits(manifest)? {
            return Ok(false);
        }
        let is_removed =
            |entry: &ManifestEntry| removal.identities.contains(&entry.file.identity());
        let entries = self.cached_entries(manifest)?;
        if !entries.iter().any(is_removed) {
            return Ok(false);
        }
        let mut entries = entries.to_vec();
        for entry in &mut entries {
            entry.status = Status::Existing;
            if is_removed(entry) {
                entry.status = Status::Deleted;
                entry.snapshot_id = Some(staged.snapshot_id);
                inherited.counts.count_removed(&entry.file);
            }
        }
        self.add_manifest(ManifestKind::of(manifest), &entries, staged, inherited)?;
        Ok(true)
    }

    /// Replaces small manifests with a few full ones. Their files go in partition order, so that a
    /// scan can rule out most of them.
    fn merge(&self, merge: Merge, staged: &Staged, inherited: &mut Inherited) -> Result<()> {
        let mut entries = Vec::new();
        let mut merged = HashSet::new();
        let mut bytes = 0;
        for manifest in merge.manifests {
            if entries.len() >= MAX_MERGED_FILES {
                break;
            }
            entries.extend_from_slice(&self.cached_entries(manifest)?);
            merged.insert(&manifest.path);
            bytes += manifest.length;
        }
        for entry in &mut entries {
            entry.status = Status::Existing;
        }
        entries.sort_by(|one, other| one.file.partition.cmp(&other.file.partition));
        inherited
            .manifests
            .retain(|manifest| !merged.contains(&manifest.path));

        let by_bytes = bytes.div_ceil(merge.manifest_bytes) as usize;
        let count = entries.len().div_ceil(FILES_PER_MANIFEST).max(by_bytes);
        for share in entries.chunks(entries.len().div_ceil(count.max(1)).max(1)) {
            self.add_manifest(merge.kind, share, staged, inherited)?;
        }
        Ok(())
    }

    fn add_manifest(
        &self,
        kind: ManifestKind,
        entries: &[ManifestEntry],
        staged: &Staged,
        inherited: &mut Inherited,
    ) -> Result<()> {
        let header = self.manifest_header(staged.snapshot_id, kind.spec_id, kind.holds_deletes)?;
        let path = new_manifest_path(&self.metadata_directory(), &staged.signature.writer);
        let (manifest, bytes) = write_entries(path, &header, entries)?;
        inherited.files.push((manifest.path.clone(), bytes.into()));
        inherited.manifests.push(manifest);
        Ok(())
    }
}

/// Small manifests that are due to be merged.
struct Merge<'a> {
    kind: ManifestKind,
    manifests: &'a [&'a ManifestFile],
    /// A merged manifest should not be larger than this.
    manifest_bytes: u64,
}
