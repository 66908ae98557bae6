//! What the exchange strategy means for a plan: which tables allow it, and which process reads which split.

use tideload_base::{Error, Result};
use tideload_formats::encode::FileFormat;

use crate::{LoadPlan, Split, TablePlan};

/// Stretches of input are no longer than this, so that all processes work on the same epoch.
const MAX_STRETCH_BYTES: u64 = 4 << 30;

impl TablePlan {
    /// Why the rows of a partition must all go to one writer.
    pub fn obstacle_to_splitting(&self) -> Option<&'static str> {
        let keyed = self
            .table
            .keyed()
            .map(|_| "the rows of a key must meet at one writer");
        keyed.or(self
            .table
            .bucketing()
            .map(|_| "each Hive bucket must be one file"))
    }

    /// Whether nothing but the Parquet encoder reads the values of rows after the exchange.
    pub fn goes_straight_to_parquet(&self) -> bool {
        self.table.order.is_empty() && matches!(self.write.format, FileFormat::Parquet)
    }

    /// Why row groups from several workers cannot share a file.
    pub fn obstacle_to_stitching(&self) -> Option<&'static str> {
        match () {
            () if self.table.keyed().is_some() => {
                Some("the rows of a key must be merged before they are encoded")
            }
            () if !self.table.order.is_empty() => Some("its files have a sort order"),
            () if !matches!(self.write.format, FileFormat::Parquet) => {
                Some("only Parquet files can be stitched")
            }
            () => None,
        }
    }
}

impl LoadPlan {
    pub fn check_exchange(&self) -> Result<()> {
        let strategy = self.settings.strategy()?;
        for plan in &self.tables {
            let splitting = plan
                .obstacle_to_splitting()
                .filter(|_| !strategy.has_one_writer);
            if let Some(obstacle) = splitting.or(plan
                .obstacle_to_stitching()
                .filter(|_| strategy.needs_stitching))
            {
                let (name, table) = (strategy.name, &plan.table.name);
                return Err(Error::statement(format_args!(
                    "exchange = {name} cannot load {table}: {obstacle}. Use auto"
                )));
            }
        }
        Ok(())
    }

    /// Gives each process every n-th split, or stretches of neighbouring files if the strategy wants that.
    pub(crate) fn deal_splits(&mut self) -> Result<()> {
        let (scanners, total) = (self.scanners as u64, self.input_bytes().max(1));
        let longest = self
            .settings
            .epoch_bytes
            .map_or(MAX_STRETCH_BYTES, |bytes| bytes / scanners)
            .clamp(1, MAX_STRETCH_BYTES);
        let stretch = total.div_ceil(total.div_ceil(scanners * longest) * scanners);
        let (reads_whole_files, mut before) = (self.settings.strategy()?.reads_whole_files, 0);
        for number in 0..self.splits.len() {
            let (Split { input, range, .. }, bytes) =
                (&self.splits[number], self.split_bytes(number));
            let input = &self.inputs[*input];
            let turn = match () {
                () if !reads_whole_files => number as u64,
                () if input.bytes() <= stretch + stretch / 8 => {
                    (before - range.start * input.bytes_per_unit() + input.bytes() / 2) / stretch
                }
                // A stretch of such a file would have to wait for all the text before it.
                () if self.is_chained(number) => number as u64,
                () => (before + bytes / 2) / stretch,
            };
            self.splits[number].process = (turn % scanners) as usize;
            before += bytes;
        }
        Ok(())
    }
}
