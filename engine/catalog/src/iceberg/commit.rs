//! Writes the manifests, the manifest list and the metadata file of a new snapshot. Swapping the pointer is the
//! catalog's part.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use iceberg::io::FileIO;
use iceberg::spec::{
    MAIN_BRANCH, ManifestFile, ManifestListWriter, ManifestWriterBuilder, Operation, Snapshot, Summary, TableMetadata,
};
use tideload_formats::Result;
use tideload_planner::WrittenFile;
use uuid::Uuid;

use super::scan::in_parallel;
use super::{IcebergTable, directory, invalid, metadata_file, metrics};
use crate::now_millis;
use crate::store::Stores;

const FILES_PER_MANIFEST: usize = 1000;
/// The key of the label in a snapshot's summary.
const LABEL_KEY: &str = "tideload.label";

/// Files that are deleted again unless a commit keeps them.
pub(crate) struct Provisional {
    stores: Arc<Stores>,
    locations: Vec<String>,
}

impl Provisional {
    fn write(stores: &Arc<Stores>, files: Vec<(String, Bytes)>) -> Result<Self> {
        let locations = files.iter().map(|(location, _)| location.clone()).collect();
        stores.write(files).map(|()| Self { stores: stores.clone(), locations })
    }

    pub(crate) fn keep(mut self) {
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

/// The part of a snapshot that does not depend on its parent, and so survives a conflict.
pub(crate) struct Staged {
    snapshot_id: i64,
    manifests: Vec<ManifestFile>,
    counts: HashMap<&'static str, u64>,
    label: String,
    files: Provisional,
}

impl Staged {
    pub(crate) fn keep(self) {
        self.files.keep();
    }
}

pub(crate) struct Commit {
    pub pointer: String,
    pub files: Provisional,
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
    pub(crate) fn stage(&self, files: &[&WrittenFile], label: &str) -> Result<Staged> {
        let metadata = &self.metadata;
        let (schema, spec) = (metadata.current_schema(), metadata.default_partition_spec());
        let snapshot_id = (Uuid::new_v4().as_u64_pair().1 >> 2) as i64;
        // In partition order, so that the ranges in the manifest list let readers skip whole manifests.
        let mut files = files.to_vec();
        files.sort_by_key(|file| (&file.partition, &file.location));
        let groups: Vec<_> =
            files.chunks(files.len().div_ceil(files.len().div_ceil(FILES_PER_MANIFEST).max(1)).max(1)).collect();
        let write = |group: &&[&WrittenFile]| {
            let location = format!("{}/{}-m0.avro", directory(metadata, "metadata"), Uuid::new_v4());
            let entries = group.iter().map(|file| {
                let partition = metrics::partition_tuple(&file.partition, metadata.default_partition_type());
                metrics::describe(file, schema)?
                    .partition(partition)
                    .partition_spec_id(spec.spec_id())
                    .build()
                    .map_err(invalid)
            });
            let entries = entries.collect::<Result<Vec<_>>>()?;
            through_memory(&location, async |output| {
                let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema.clone(), (**spec).clone());
                let mut writer = builder.build_v2_data();
                // A negative sequence number is inherited from the snapshot.
                entries.into_iter().try_for_each(|entry| writer.add_file(entry, -1))?;
                writer.write_manifest_file().await
            })
        };
        let (manifests, bytes): (Vec<ManifestFile>, Vec<Bytes>) = in_parallel(&groups, write)?.into_iter().unzip();
        let counts = HashMap::from([
            ("added-data-files", files.len() as u64),
            ("added-records", files.iter().map(|file| file.metrics.rows).sum()),
            ("added-files-size", files.iter().map(|file| file.metrics.bytes).sum()),
            ("changed-partition-count", files.chunk_by(|one, other| one.partition == other.partition).count() as u64),
        ]);
        let written = manifests.iter().map(|manifest| manifest.manifest_path.clone()).zip(bytes).collect();
        let files = Provisional::write(&self.stores, written)?;
        Ok(Staged { snapshot_id, manifests, counts, label: label.to_owned(), files })
    }

    pub(crate) fn prepare_commit(&self, staged: &Staged) -> Result<Commit> {
        let metadata = &self.metadata;
        let (id, parent, sequence) = (staged.snapshot_id, metadata.current_snapshot(), metadata.next_sequence_number());
        let manifests = staged.manifests.iter().cloned().chain(self.manifests(parent)?);
        let list = format!("{}/snap-{id}-1-{}.avro", directory(metadata, "metadata"), Uuid::new_v4());
        let (_, list_bytes) = through_memory(&list, async |output| {
            let mut writer =
                ManifestListWriter::v2(output.writer().await?, id, metadata.current_snapshot_id(), sequence);
            writer.add_manifests(manifests)?;
            writer.close().await
        })?;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(sequence)
            // Time travel needs times that ascend, whatever the clocks of the writers say.
            .with_timestamp_ms(now_millis().max(metadata.last_updated_ms() + 1))
            .with_manifest_list(list.clone())
            .with_schema_id(metadata.current_schema_id())
            .with_summary(summary(staged, parent.map(|parent| parent.summary())))
            .build();
        let builder = TableMetadata::clone(metadata).into_builder(Some(self.pointer.clone()));
        let built =
            builder.set_branch_snapshot(snapshot, MAIN_BRANCH).and_then(|builder| builder.build()).map_err(invalid)?;
        let version = self.pointer.rsplit('/').next().and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        let (pointer, bytes) = metadata_file(&built.metadata, version.map_or(0, |version| version + 1))?;
        let files = Provisional::write(&self.stores, vec![(list, list_bytes), (pointer.clone(), bytes)])?;
        Ok(Commit { pointer, files })
    }
}

fn summary(staged: &Staged, parent: Option<&Summary>) -> Summary {
    let count = |key: &str| staged.counts.get(key).copied().unwrap_or(0);
    let mut properties: HashMap<_, _> =
        staged.counts.iter().map(|(key, count)| (key.to_string(), count.to_string())).collect();
    properties.insert(LABEL_KEY.into(), staged.label.clone());
    for what in ["data-files", "records", "files-size", "delete-files", "position-deletes", "equality-deletes"] {
        let total = format!("total-{what}");
        // A total that the parent did not keep stays unknown.
        let before = parent.map_or(Some(0), |parent| parent.additional_properties.get(&total)?.parse::<u64>().ok());
        properties.extend(before.map(|before| (total, (before + count(&format!("added-{what}"))).to_string())));
    }
    Summary { operation: Operation::Append, additional_properties: properties }
}
