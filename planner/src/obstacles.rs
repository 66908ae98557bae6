//! Which ways of exchanging rows a table allows.

use tideload_base::{Error, Result};
use tideload_formats::encode::FileFormat;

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
