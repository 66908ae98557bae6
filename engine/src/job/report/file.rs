//! The file that `--report` names, which gets one line of JSON for each load.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};

use super::Report;

/// It has no file if the flag was not given.
pub(crate) struct ReportFile(Option<File>);

impl ReportFile {
    pub(crate) fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self(None));
        };
        match OpenOptions::new().append(true).create(true).open(path) {
            Ok(file) => Ok(Self(Some(file))),
            Err(error) => Err(Error::new(
                ErrorKind::Usage,
                format_args!("cannot write the report to {}: {error}", path.display()),
            )),
        }
    }

    pub(crate) fn append(&self, report: &Report) -> Result<()> {
        let Some(mut file) = self.0.as_ref() else {
            return Ok(());
        };
        // It is one write, so that the lines of several writers do not mix.
        let line = format!("{}\n", serde_json::json!(report));
        file.write_all(line.as_bytes()).map_err(|error| {
            let message = format!(
                "the load is {}, but its report is lost: {error}",
                report.state
            );
            Error::new(ErrorKind::Storage, message)
        })
    }
}
