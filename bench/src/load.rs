//! Runs one case into a fresh warehouse, and reads its rows back.

use std::path::Path;

use tideload::report::Report;

use crate::Result;
use crate::case::{Case, End};
use crate::hosts::Hosts;
use crate::workload;

/// What one run of a case gave.
pub(crate) struct Loaded {
    /// The report of its last load.
    pub report: Report,
    /// The counts and checksums of all its rows.
    pub checksum: String,
}

/// Runs cases on some hosts.
pub(crate) struct Loader<'a> {
    /// The directory for inputs and warehouses.
    pub out: &'a Path,
    pub hosts: &'a mut Hosts,
}

impl Loader<'_> {
    /// Runs a case, and reads its rows back.
    pub(crate) fn load_and_sum(&mut self, case: &Case) -> Result<Loaded> {
        let scratch = self.scratch()?;
        let reports = self.load_into(scratch.path(), case, &[])?;
        let report = reports[reports.len() - 1].clone();
        let summed = match case.sink {
            End::Null => reports,
            End::Real => {
                self.run_statements(case, scratch.path(), "check", read_back(&reports), &[])?
            }
        };
        Ok(Loaded {
            report,
            checksum: checksums(&summed),
        })
    }

    /// Runs a case with some more variables in its environment, and returns its last report.
    pub(crate) fn load(&mut self, case: &Case, variables: &[(&str, &Path)]) -> Result<Report> {
        let mut reports = self.load_into(self.scratch()?.path(), case, variables)?;
        Ok(reports.remove(reports.len() - 1))
    }

    fn scratch(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::Builder::new()
            .prefix("run-")
            .tempdir_in(self.out)?)
    }

    /// Returns the report of each load. There is at least one.
    fn load_into(
        &mut self,
        scratch: &Path,
        case: &Case,
        variables: &[(&str, &Path)],
    ) -> Result<Vec<Report>> {
        let mut arguments = setting_flags(case);
        arguments.extend(workload::arguments(case, &self.out.join("inputs"))?);
        let reports = self.run_statements(case, scratch, "load", arguments, variables)?;
        if reports.is_empty() {
            return Err("the script loads nothing".into());
        }
        for report in &reports {
            let exchange = &report.exchange;
            for (name, used, wanted) in [
                ("exchange", &exchange.strategy, &case.strategy),
                ("wire", &exchange.wire, &case.wire),
            ] {
                if !used.eq_ignore_ascii_case(wanted) {
                    return Err(format!(
                        "the script sets {name} = {used} itself: leave that to the sweep's [vary]"
                    )
                    .into());
                }
            }
        }
        Ok(reports)
    }

    /// Runs `tideload run` on the warehouse in `scratch`, and returns the report of each load.
    fn run_statements(
        &mut self,
        case: &Case,
        scratch: &Path,
        report_name: &str,
        own_arguments: Vec<String>,
        variables: &[(&str, &Path)],
    ) -> Result<Vec<Report>> {
        let report_path = scratch.join(report_name);
        let mut arguments = vec![
            format!("--warehouse={}", scratch.join("warehouse").display()),
            format!("--report={}", report_path.display()),
            // Every process reads, however small the input.
            "--set=min_bytes_per_broker_scanner=1".to_owned(),
        ];
        arguments.extend(own_arguments);
        self.hosts.run(case, &arguments, variables)?;
        let mut reports = Vec::new();
        for line in std::fs::read_to_string(report_path)?.lines() {
            reports.push(serde_json::from_str(line)?);
        }
        Ok(reports)
    }
}

/// The `--set` flags of a case's load.
fn setting_flags(case: &Case) -> Vec<String> {
    let mut flags = Vec::new();
    for (name, value) in &case.settings {
        flags.push(format!("--set={name}={value}"));
    }
    let sink = match case.sink {
        End::Null => "discard",
        End::Real => "table",
    };
    flags.push(format!("--set=exchange={}", case.strategy));
    flags.push(format!("--set=wire={}", case.wire));
    flags.push(format!("--set=sink={sink}"));
    flags
}

/// The arguments that read each loaded table into a sink which only counts and checksums its rows.
fn read_back(reports: &[Report]) -> Vec<String> {
    let mut tables: Vec<&String> = reports.iter().flat_map(|report| &report.tables).collect();
    tables.sort();
    tables.dedup();
    let mut arguments = vec!["--set=sink=discard".to_owned()];
    for table in tables {
        arguments.push(format!(
            "--execute=INSERT INTO {table} SELECT * FROM {table}"
        ));
    }
    arguments
}

/// Describes the rows of each load by their count and their checksum.
fn checksums(reports: &[Report]) -> String {
    let mut sums = Vec::new();
    for report in reports {
        let rows = report.rows.loaded;
        let checksum = report.checksum.as_deref().unwrap_or("?");
        sums.push(format!("{rows} rows with checksum {checksum}"));
    }
    sums.join(" and ")
}
