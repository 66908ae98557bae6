//! What a plan has written: files, and the manifests that list them.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tideload_formats::encode::FileMetrics;
use tideload_routing::PartitionKey;

/// A finished file of a table. The serialised form is part of the warehouse format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    /// The index of its table in the plan.
    pub table: usize,
    /// Where it is.
    pub location: String,
    /// The partition that its rows are in.
    pub partition: PartitionKey,
    /// Its size, its rows and the bounds of its columns.
    pub metrics: FileMetrics,
    /// If it is a file of deletes, this is the data file whose rows it deletes.
    pub deletes_from: Option<String>,
    /// If it is a deletion vector, these bytes of the file hold the vector.
    #[serde(default)]
    pub vector: Option<Range<u64>>,
    /// This is true if a manifest describes the file. Its metrics then hold only its rows and bytes.
    #[serde(default)]
    pub is_in_manifest: bool,
}

/// A durable manifest of some data files, which no snapshot names yet. The serialised form is part
/// of the warehouse format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenManifest {
    /// This is the number of its table in the load.
    pub table: usize,
    /// This is the location of the manifest file.
    pub location: String,
    /// This is JSON that only the catalog reads.
    pub description: String,
}

/// Some finished files, and the manifests that describe them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// These are all the files, whether or not they are in a manifest.
    pub files: Vec<WrittenFile>,
    /// These manifests hold the files that say that they are in one.
    pub manifests: Vec<WrittenManifest>,
}

impl Written {
    /// Adds another's files and manifests to these.
    pub fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.manifests.extend(other.manifests);
    }
}
