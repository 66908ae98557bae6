//! On each coordinator: lists the files that the process's workers have closed in manifests, so that the metrics of
//! their columns never reach process 0. One writer for a process keeps the manifests few.
//!
//! Frontier: it holds an epoch until no worker can close more files of it, and their manifests are durable.

use std::collections::BTreeMap;

use tideload_base::{Error, Result};
use tideload_planner::{Written, WrittenFile};

use crate::Epoch;
use crate::job::Job;
use crate::messages::Report;
use crate::shell::{AfterStop, Logic, Offload, Thread, Turn};
use crate::stop::Stop;

pub(crate) struct Manifests {
    /// By epoch and table.
    files: BTreeMap<(Epoch, usize), Vec<WrittenFile>>,
    writer: Offload<(), Listed>,
    /// The epoch whose manifests are being written.
    writing: Option<Epoch>,
    is_stopped: bool,
}

/// The files go on to `commit` even if their manifests could not be written, since someone must delete them.
struct Listed {
    written: Written,
    error: Option<Error>,
}

fn list(job: &Job, table: usize, files: Vec<WrittenFile>) -> Listed {
    match job.host.write_manifests(table, files.clone()) {
        Ok(written) => Listed {
            written,
            error: None,
        },
        Err(error) => Listed {
            written: Written {
                files,
                manifests: Vec::new(),
            },
            error: Some(error),
        },
    }
}

impl Manifests {
    pub(crate) fn new() -> Self {
        Self {
            files: BTreeMap::new(),
            writer: Offload::new(()),
            writing: None,
            is_stopped: false,
        }
    }
}

impl Logic for Manifests {
    type Input = Vec<WrittenFile>;
    type Output = Report;

    fn accept(
        &mut self,
        epoch: Epoch,
        files: Vec<WrittenFile>,
        _: &mut Turn<Report>,
    ) -> Result<()> {
        for file in files {
            self.files
                .entry((epoch, file.table))
                .or_default()
                .push(file);
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Report>) -> Result<()> {
        let leader = turn.job.resources.coordinator_of(0);
        if let Some(listed) = self.writer.finish(turn)
            && let Some(epoch) = self.writing.take()
        {
            turn.emit_to(leader, epoch, Report::Written(listed.written));
            if let Some(error) = listed.error {
                return Err(error);
            }
        }
        while self.writer.is_idle()
            && let Some(first) = self.files.first_entry()
            && turn.is_complete(first.key().0)
        {
            let ((epoch, table), files) = first.remove_entry();
            if self.is_stopped || turn.job.plan.tables[table].manifests.is_none() {
                turn.emit_to(
                    leader,
                    epoch,
                    Report::Written(Written {
                        files,
                        manifests: Vec::new(),
                    }),
                );
                continue;
            }
            let job = turn.job.clone();
            self.writing = Some(epoch);
            self.writer
                .start(Thread::Io, turn, move |(), _| list(&job, table, files));
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.writing == Some(epoch) || self.files.keys().any(|(own, _)| *own == epoch)
    }

    fn stop(&mut self, _: &Stop) -> AfterStop {
        self.is_stopped = true;
        AfterStop::Continue
    }
}

#[cfg(test)]
mod tests;
