//! Manifests and manifest lists. All three format versions are read, and versions 2 and 3 are
//! written. The numbers in this module are the field ids that Iceberg's specification gives.

mod avro;
mod entries;
mod list;
mod partition;

pub(super) use self::avro::avro_name;
pub(super) use self::entries::{
    Content, ContentFile, ManifestEntry, ManifestHeader, Status, read_entries, write_entries,
};
pub(super) use self::list::{
    FieldSummary, ListHeader, ManifestFile, Tallies, Tally, read_list, write_list,
};
pub(super) use self::partition::{PartitionColumn, value_bytes, value_of_bytes};
