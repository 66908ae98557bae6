//! Checks that every process sees a local table where process 0 does. One that did not would write files that the
//! table names and no one finds.

use std::fs;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::StoredTable;
use tideload_stores::local_path;

use super::link::Frame;
use super::process::Process;

pub(super) fn check_shared(process: &Process, tables: &[StoredTable]) -> Result<()> {
    if process.links.is_empty() {
        return Ok(());
    }
    for table in tables {
        let Some(directory) = local_path(table.location()) else {
            continue;
        };
        let shown = directory.display();
        let probe = fs::create_dir_all(directory)
            .and_then(|()| {
                tempfile::Builder::new()
                    .prefix(".probe-")
                    .rand_bytes(20)
                    .tempfile_in(directory)
            })
            .map_err(|error| {
                Error::new(
                    ErrorKind::Storage,
                    format_args!("cannot write in {shown}: {error}"),
                )
            })?;
        if let Some(blind) = first_blind(process, probe.path().display().to_string())? {
            return Err(Error::statement(format_args!(
                "{} does not see the same {shown} as process 0: give the table a location on a shared file system at \
                 one path, or on S3 or HDFS. Only process 0 needs the warehouse itself",
                process.shape.name(blind)
            )));
        }
    }
    Ok(())
}

/// Asks every other process whether it sees a file, and returns the first that does not.
fn first_blind(process: &Process, path: String) -> Result<Option<usize>> {
    process
        .state()
        .probes
        .insert(path.clone(), Default::default());
    process.broadcast(&Frame::Probe(path.clone()));
    let mut state = process
        .wait_for(|state| state.end.is_some() || state.probes[&path].len() == process.links.len());
    let answers = state.probes.remove(&path).unwrap_or_default();
    if let Some(end) = &state.end {
        end.clone()?;
    }
    Ok(answers
        .into_iter()
        .find(|(_, is_seen)| !is_seen)
        .map(|(other, _)| other))
}
