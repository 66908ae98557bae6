//! Writes the manifests, the manifest list and the metadata file of a new snapshot. Swapping the pointer is the
//! catalog's part.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use iceberg::TableUpdate;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, MAIN_BRANCH, ManifestContentType, ManifestFile, ManifestListWriter, ManifestWriter,
    ManifestWriterBuilder, Operation, Snapshot, Summary, TableMetadata,
};
use tideload_formats::{Error, Result};
use tideload_planner::{Table, WrittenFile};
use uuid::Uuid;

use super::scan::in_parallel;
use super::{IcebergTable, directory, invalid, metadata_file, metrics, schema};
use crate::store::Stores;
use crate::vacuum::Writer;
use crate::{Edit, now_millis};

const FILES_PER_MANIFEST: usize = 1000;
/// Keys of a snapshot's summary: the label, and the digest of its statement.
pub(crate) const LABEL_KEY: &str = "tideload.label";
pub(crate) const STATEMENT_KEY: &str = "tideload.statement";

/// Files that are deleted again unless a commit keeps them.
pub(crate) struct Provisional {
    stores: Arc<Stores>,
    locations: Vec<String>,
}

impl Provisional {
    pub(crate) fn write(stores: &Arc<Stores>, files: Vec<(String, Bytes)>) -> Result<Self> {
        let locations = files.iter().map(|(location, _)| location.clone()).collect();
        stores.write(files).map(|()| Self { stores: stores.clone(), locations })
    }

    pub(crate) fn keep(&mut self) {
        self.locations.clear();
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Some(first) = self.locations.first() {
            _ = self.stores.at(first).and_then(|store| store.delete(&self.locations, first));
        }
    }
}

type Counts = HashMap<&'static str, u64>;

/// Whose snapshot it is.
#[derive(Clone)]
pub(crate) struct Signature {
    pub writer: Writer,
    /// For the summary.
    pub marks: Vec<(String, String)>,
    /// Whether it holds the same rows as its parent.
    pub is_rewrite: bool,
}

/// The part of a snapshot that does not depend on its parent, and so survives a conflict.
pub(crate) struct Staged {
    pub snapshot_id: i64,
    manifests: Vec<ManifestFile>,
    counts: Counts,
    signature: Signature,
    pub files: Provisional,
}

/// The next state of a table.
pub(crate) struct Commit {
    pub base: IcebergTable,
    metadata: TableMetadata,
    pub updates: Vec<TableUpdate>,
    writer: Writer,
    /// They are not written yet.
    files: Vec<(String, Bytes)>,
}

impl Commit {
    /// For a catalog that holds pointers: also writes the metadata file, and returns where it is.
    pub(crate) fn write_with_metadata(&self) -> Result<(String, Provisional)> {
        let version = self.base.pointer.rsplit('/').next().and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        let file = metadata_file(&self.metadata, version.map_or(0, |version| version + 1), self.writer.new_id())?;
        Ok((file.0.clone(), Provisional::write(&self.base.stores, [self.files.clone(), vec![file]].concat())?))
    }

    /// For a catalog that writes metadata itself.
    pub(crate) fn write(&self) -> Result<Provisional> {
        Provisional::write(&self.base.stores, self.files.clone())
    }
}

fn count(counts: &mut Counts, is_data: bool, is_added: bool, (rows, bytes): (u64, u64)) {
    let keys = match (is_data, is_added) {
        (true, true) => ["added-data-files", "added-records", "added-files-size"],
        (true, false) => ["deleted-data-files", "deleted-records", "removed-files-size"],
        (false, true) => ["added-delete-files", "added-position-deletes", "added-files-size"],
        (false, false) => ["removed-delete-files", "removed-position-deletes", "removed-files-size"],
    };
    keys.into_iter().zip([1, rows, bytes]).for_each(|(key, amount)| *counts.entry(key).or_default() += amount);
}

/// The crate writes through its own file layer, which neither syncs nor knows our stores. So it writes to memory.
fn through_memory<T>(
    location: &str,
    write: impl AsyncFnOnce(iceberg::io::OutputFile) -> iceberg::Result<T>,
) -> Result<(T, Bytes)> {
    let memory = FileIO::new_with_memory();
    let written = async { Ok((write(memory.new_output(location)?).await?, memory.new_input(location)?.read().await?)) };
    block_on(written).map_err(|error: iceberg::Error| invalid(error))
}

impl IcebergTable {
    /// All its entries have this spec and this kind of content.
    fn write_manifest(
        &self,
        (snapshot_id, writer): (i64, &Writer),
        (spec_id, content): (i32, ManifestContentType),
        fill: impl FnOnce(&mut ManifestWriter) -> iceberg::Result<()>,
    ) -> Result<(ManifestFile, Bytes)> {
        let metadata = &self.metadata;
        let spec = metadata.partition_spec_by_id(spec_id).ok_or_else(|| invalid("a manifest has an unknown spec"))?;
        // An old spec may name a column that has been dropped.
        let mut schemas = [metadata.current_schema()].into_iter().chain(metadata.schemas_iter());
        let schema = schemas.find(|schema| spec.partition_type(schema).is_ok()).unwrap_or(metadata.current_schema());
        through_memory(&format!("{}/{}-m0.avro", directory(metadata, "metadata"), writer.new_id()), async |output| {
            let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema.clone(), (**spec).clone());
            let mut writer =
                if content == ManifestContentType::Data { builder.build_v2_data() } else { builder.build_v2_deletes() };
            fill(&mut writer)?;
            writer.write_manifest_file().await
        })
    }

    pub(crate) fn stage(&self, table: &Table, files: &[&WrittenFile], signature: Signature) -> Result<Staged> {
        let (metadata, snapshot_id) = (&self.metadata, (Uuid::new_v4().as_u64_pair().1 >> 2) as i64);
        let (schema, order) = (metadata.current_schema(), metadata.default_sort_order());
        let order_id =
            (schema::sort_keys(order, schema).as_ref() == Some(&table.order)).then_some(order.order_id as i32);
        // Deletes belong to the partition and the spec of the file that they delete from.
        let live = if files.iter().any(|file| file.deletes_from.is_some()) { self.live_files()? } else { Vec::new() };
        let live: HashMap<&str, _> = live.iter().map(|file| (file.entry.file_path(), file)).collect();
        // In partition order, so that the ranges in the manifest list let readers skip whole manifests.
        let mut files = files.to_vec();
        files.sort_by_key(|file| (&file.partition, &file.location));
        let old = |file: &WrittenFile| {
            let found = file.deletes_from.as_deref().map(|data_file| live.get(data_file));
            found
                .map(|old| {
                    old.ok_or_else(|| Error::internal("rows were deleted from a file that the table does not have"))
                })
                .transpose()
        };
        let (mut groups, mut counts) = (BTreeMap::<_, Vec<&WrittenFile>>::new(), Counts::new());
        for file in &files {
            count(&mut counts, file.deletes_from.is_none(), true, (file.metrics.rows, file.metrics.bytes));
            groups.entry(old(file)?.map(|old| old.spec_id)).or_default().push(file);
        }
        counts.insert(
            "changed-partition-count",
            files.chunk_by(|one, other| one.partition == other.partition).count() as u64,
        );
        let evenly = |count: usize| count.div_ceil(count.div_ceil(FILES_PER_MANIFEST));
        let parts: Vec<_> = groups
            .iter()
            .flat_map(|(key, files)| files.chunks(evenly(files.len())).map(move |part| (*key, part)))
            .collect();
        // An entry is many times the size of its file's metrics, so only one manifest's worth is made at a time.
        let write = |&(spec_of_deletes, files): &(Option<i32>, &[&WrittenFile])| {
            let spec_id = spec_of_deletes.unwrap_or(metadata.default_partition_spec_id());
            let describe = |file: &&WrittenFile| {
                let mut entry = metrics::describe(file, schema)?;
                order_id.into_iter().filter(|_| spec_of_deletes.is_none()).for_each(|id| _ = entry.sort_order_id(id));
                let own = || metrics::partition_tuple(&file.partition, metadata.default_partition_type());
                let partition = old(file)?.map_or_else(own, |old| old.entry.data_file.partition().clone());
                entry.partition(partition).partition_spec_id(spec_id).build().map_err(invalid)
            };
            let entries = files.iter().map(describe).collect::<Result<Vec<_>>>()?;
            let content =
                if spec_of_deletes.is_some() { ManifestContentType::Deletes } else { ManifestContentType::Data };
            // A negative sequence number is inherited from the snapshot.
            let fill =
                |writer: &mut ManifestWriter| entries.into_iter().try_for_each(|entry| writer.add_file(entry, -1));
            self.write_manifest((snapshot_id, &signature.writer), (spec_id, content), fill)
        };
        let (manifests, bytes): (Vec<ManifestFile>, Vec<Bytes>) = in_parallel(&parts, write)?.into_iter().unzip();
        let written = manifests.iter().map(|manifest| manifest.manifest_path.clone()).zip(bytes).collect();
        Ok(Staged { snapshot_id, manifests, counts, signature, files: Provisional::write(&self.stores, written)? })
    }

    /// The parent's manifests, with those that name a removed file written anew.
    fn manifests_without(
        &self,
        removed: &HashSet<String>,
        (id, writer): (i64, &Writer),
        counts: &mut Counts,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Vec<ManifestFile>> {
        let mut manifests = self.manifests(self.metadata.current_snapshot())?;
        manifests.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());
        for manifest in manifests.iter_mut().filter(|_| !removed.is_empty()) {
            let entries = self.entries(manifest)?;
            if !entries.iter().any(|entry| removed.contains(entry.file_path())) {
                continue;
            }
            let (rewritten, bytes) =
                self.write_manifest((id, writer), (manifest.partition_spec_id, manifest.content), |writer| {
                    entries.into_iter().try_for_each(|entry| {
                        let (sequence, added_in) =
                            (entry.sequence_number.unwrap_or(0), entry.snapshot_id.unwrap_or(id));
                        if !removed.contains(entry.file_path()) {
                            return writer.add_existing_file(
                                entry.data_file,
                                added_in,
                                sequence,
                                entry.file_sequence_number,
                            );
                        }
                        count(
                            counts,
                            entry.content_type() == DataContentType::Data,
                            false,
                            (entry.record_count(), entry.file_size_in_bytes()),
                        );
                        // Despite its name, this marks an entry as removed.
                        writer.add_delete_file(entry.data_file, sequence, entry.file_sequence_number)
                    })
                })?;
            files.push((rewritten.manifest_path.clone(), bytes));
            *manifest = rewritten;
        }
        Ok(manifests)
    }

    /// Makes no snapshot if no file comes or goes.
    pub(crate) fn prepare_commit(&self, staged: &Staged, removed: &HashSet<String>, edit: &Edit) -> Result<Commit> {
        let (metadata, mut files) = (&self.metadata, Vec::new());
        let mut builder = TableMetadata::clone(metadata).into_builder(Some(self.pointer.clone()));
        match edit {
            Edit::Nothing => {}
            Edit::Redefine(table) => {
                builder = builder.set_properties(schema::doris_property(table)).map_err(invalid)?
            }
            Edit::Expire(retained) => builder = builder.remove_snapshots(&self.expired_snapshots(*retained)?),
        }
        let writer = staged.signature.writer.clone();
        if !staged.manifests.is_empty() || !removed.is_empty() {
            let (id, parent, sequence) =
                (staged.snapshot_id, metadata.current_snapshot_id(), metadata.next_sequence_number());
            let mut counts = staged.counts.clone();
            let manifests = staged.manifests.iter().cloned().chain(self.manifests_without(
                removed,
                (id, &writer),
                &mut counts,
                &mut files,
            )?);
            let list = format!("{}/snap-{id}-1-{}.avro", directory(metadata, "metadata"), writer.new_id());
            let (_, bytes) = through_memory(&list, async |output| {
                let mut writer = ManifestListWriter::v2(output.writer().await?, id, parent, sequence);
                writer.add_manifests(manifests)?;
                writer.close().await
            })?;
            files.push((list.clone(), bytes));
            let snapshot = Snapshot::builder()
                .with_snapshot_id(id)
                .with_parent_snapshot_id(parent)
                .with_sequence_number(sequence)
                // Time travel needs times that ascend, whatever the clocks of the writers say.
                .with_timestamp_ms(now_millis().max(metadata.last_updated_ms() + 1))
                .with_manifest_list(list)
                .with_schema_id(metadata.current_schema_id())
                .with_summary(summary(
                    &counts,
                    &staged.signature,
                    metadata.current_snapshot().map(|parent| parent.summary()),
                ))
                .build();
            builder = builder.set_branch_snapshot(snapshot, MAIN_BRANCH).map_err(invalid)?;
        }
        let built = builder.build().map_err(invalid)?;
        Ok(Commit { base: self.clone(), metadata: built.metadata, updates: built.changes, writer, files })
    }
}

fn summary(counts: &Counts, signature: &Signature, parent: Option<&Summary>) -> Summary {
    let count = |verbs: &[&str], what: &str| {
        verbs.iter().filter_map(|verb| counts.get(format!("{verb}-{what}").as_str())).sum::<u64>()
    };
    let mut properties: HashMap<_, _> =
        counts.iter().map(|(key, count)| (key.to_string(), count.to_string())).collect();
    properties.extend(signature.marks.iter().cloned());
    for what in ["data-files", "records", "files-size", "delete-files", "position-deletes", "equality-deletes"] {
        let total = format!("total-{what}");
        // A total that the parent did not keep stays unknown.
        let before = parent.map_or(Some(0), |parent| parent.additional_properties.get(&total)?.parse::<u64>().ok());
        let after = before
            .and_then(|before| (before + count(&["added"], what)).checked_sub(count(&["deleted", "removed"], what)));
        properties.extend(after.map(|after| (total, after.to_string())));
    }
    let operation = match (
        count(&["added"], "data-files"),
        count(&["deleted"], "data-files") + count(&["added"], "delete-files"),
    ) {
        _ if signature.is_rewrite => Operation::Replace,
        (_, 0) => Operation::Append,
        (0, _) => Operation::Delete,
        _ => Operation::Overwrite,
    };
    Summary { operation, additional_properties: properties }
}
