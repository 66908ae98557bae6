//! Checks that every process sees a local table where process 0 does. One that did not would write files that the
//! table names and no one finds.

use std::fs;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::StoredTable;

use super::Cluster;
use super::link::Frame;

impl Cluster {
    pub(crate) fn check_shared(&self, tables: &[StoredTable]) -> Result<()> {
        let (shared, others) = (&self.shared, self.shared.links.len());
        let local = tables
            .iter()
            .filter(|table| others > 0 && !tideload_stores::is_remote(table.location()));
        for directory in local.map(|table| {
            table
                .location()
                .trim_start_matches("file:")
                .replacen("///", "/", 1)
        }) {
            let probe = fs::create_dir_all(&directory).and_then(|()| {
                tempfile::Builder::new()
                    .prefix(".probe-")
                    .rand_bytes(20)
                    .tempfile_in(&directory)
            });
            let probe = probe.map_err(|error| {
                Error::new(
                    ErrorKind::Storage,
                    format_args!("cannot write in {directory}: {error}"),
                )
            })?;
            let path = probe.path().display().to_string();
            shared
                .state()
                .probes
                .insert(path.clone(), Default::default());
            shared
                .links
                .values()
                .for_each(|link| _ = link.send(Frame::Probe(path.clone()).encode()));
            let state = shared.changed.wait_while(shared.state(), |state| {
                state.end.is_none() && state.probes[&path].len() < others
            });
            let mut state = state.unwrap_or_else(|poisoned| poisoned.into_inner());
            let answers = state.probes.remove(&path).unwrap_or_default();
            state.end.clone().transpose()?;
            if let Some((process, _)) = answers.into_iter().find(|(_, is_seen)| !is_seen) {
                return Err(Error::statement(format_args!(
                    "{} does not see the same {directory} as process 0: give the table a location on a shared file system at \
                     one path, or on S3 or HDFS. Only process 0 needs the warehouse itself",
                    shared.shape.name(process)
                )));
            }
        }
        Ok(())
    }
}
