//! Which ways of exchanging rows a table allows.

use tideload_base::{Error, Result};
use tideload_formats::encode::FileFormat;
use tideload_routing::exchange::Allowed;

use crate::{Settings, TablePlan};

impl TablePlan {
    /// Says why the rows of a partition must all go to one writer, if they must.
    pub fn obstacle_to_splitting(&self) -> Option<&'static str> {
        if self.table.keyed().is_some() {
            Some("the rows of a key must meet at one writer")
        } else if self.table.bucketing().is_some() {
            Some("each Hive bucket must be one file")
        } else {
            None
        }
    }

    /// Whether nothing but the Parquet encoder reads the values of rows after the exchange.
    pub fn goes_straight_to_parquet(&self) -> bool {
        self.table.order.is_empty() && matches!(self.write.format, FileFormat::Parquet)
    }

    /// Says why row groups from several workers cannot share a file, if they cannot.
    pub fn obstacle_to_stitching(&self) -> Option<&'static str> {
        if self.table.keyed().is_some() {
            Some("the rows of a key must be merged before they are encoded")
        } else if !self.table.order.is_empty() {
            Some("its files have a sort order")
        } else if !matches!(self.write.format, FileFormat::Parquet) {
            Some("only Parquet files can be stitched")
        } else {
            None
        }
    }

    /// The scheme of the table's location, unless it is in a file system.
    fn remote_scheme(&self) -> Option<String> {
        let (scheme, _) = self.data_location.split_once("://")?;
        Some(scheme.to_lowercase()).filter(|scheme| scheme != "file")
    }

    /// Says why several workers cannot write into one file, if they cannot.
    pub fn obstacle_to_composing(&self) -> Option<&'static str> {
        let endpoint = self.store.get("s3.endpoint").unwrap_or_default();
        match self.remote_scheme().as_deref() {
            Some("hdfs" | "viewfs") => Some("HDFS takes one writer for each file"),
            Some(scheme) if is_azure(scheme) || self.store.get("provider").is_some() => {
                Some("Azure takes one writer for each file")
            }
            Some("gs" | "gcs")
                if endpoint.is_empty()
                    || self.store.0.keys().any(|key| key.starts_with("gcs.")) =>
            {
                Some("Google Cloud Storage takes one writer for each file")
            }
            Some(_) if endpoint.contains(".r2.cloudflarestorage.com") => {
                Some("Cloudflare R2 takes only parts of equal size")
            }
            // A copy that is made again after a crash is known by an attribute that such a file lacks.
            Some(_) if self.manifests.is_none() => {
                Some("the files of a Hive table in an object store are copied into place")
            }
            _ => self.obstacle_to_stitching(),
        }
    }

    /// What an exchange strategy may do with the table.
    pub fn allowed(&self) -> Allowed {
        let mut allowed = Allowed::default();
        allowed.can_stitch = self.obstacle_to_stitching().is_none();
        allowed.can_split = self.obstacle_to_splitting().is_none();
        allowed.can_compose = self.obstacle_to_composing().is_none();
        allowed.is_sorted = !self.table.order.is_empty();
        allowed.is_in_object_store = self.remote_scheme().is_some();
        allowed
    }

    /// Fails if the exchange strategy of these settings cannot load the table.
    pub fn check_exchange(&self, settings: &Settings) -> Result<()> {
        let strategy = settings.strategy()?;
        let mut obstacle = None;
        if !strategy.has_one_writer {
            obstacle = self.obstacle_to_splitting();
        }
        if strategy.needs_stitching {
            obstacle = obstacle.or(self.obstacle_to_stitching());
        }
        if strategy.needs_composing {
            obstacle = obstacle.or(self.obstacle_to_composing());
        }
        let Some(obstacle) = obstacle else {
            return Ok(());
        };
        let name = strategy.name;
        let table = &self.table.name;
        Err(Error::statement(format_args!(
            "exchange = {name} cannot load {table}: {obstacle}. Use auto"
        )))
    }
}

fn is_azure(scheme: &str) -> bool {
    matches!(scheme, "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs")
}
