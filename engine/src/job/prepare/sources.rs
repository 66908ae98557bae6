//! The sources of a plan, and their inputs as far as those have been listed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_base::{Properties, Result};
use tideload_formats::ReadSpec;
use tideload_operators::InputStream;
use tideload_planner::bind::Bound;
use tideload_planner::{FirstInputs, Input, InputKind, InputSpec, SourcePlan};

use super::totals::SourceDigest;
use crate::job::request::Supplied;
use crate::query::{Planned, ScanFile};

pub(in crate::job) struct Sources {
    pub plans: Vec<SourcePlan>,
    pub listed: Vec<Input>,
    /// The inputs after `listed`, if there are too many to wait for.
    pub unlisted: Option<InputStream>,
    pub feed: Feed,
    /// What EXPLAIN calls the scan.
    pub relation: &'static str,
    /// The rows of the files that a filter rules out unread.
    pub skipped_rows: u64,
}

/// The rows that process 0 gives a plan.
pub(in crate::job) enum Feed {
    Nothing,
    Values(RecordBatch),
    /// A query that the dataflow cannot run by itself.
    Query(Planned),
    Supplied(Arc<Supplied>),
}

/// The input that reads a file for the source with this index.
pub(super) fn input_of(source: usize, file: ScanFile) -> Input {
    Input {
        source,
        spec: InputSpec::Planned(file.spec),
        path_values: file.path_values,
        kind: InputKind::File(file.file),
        entry: file.entry,
    }
}

impl Sources {
    pub(super) fn new(relation: &'static str, feed: Feed) -> Self {
        Self {
            plans: Vec::new(),
            listed: Vec::new(),
            unlisted: None,
            feed,
            relation,
            skipped_rows: 0,
        }
    }

    /// Adds a source that has no inputs yet, and returns its index.
    pub(super) fn add(
        &mut self,
        table: usize,
        store: &Properties,
        specs: &[ReadSpec],
        bound: &Bound,
    ) -> Result<usize> {
        let mut complete = Vec::new();
        for spec in specs {
            complete.push(Arc::new(bound.complete(spec.clone())?));
        }
        self.plans.push(SourcePlan {
            table,
            store: store.clone(),
            specs: complete,
            mapping: bound.mapping.clone(),
        });
        Ok(self.plans.len() - 1)
    }

    pub(super) fn add_files(&mut self, source: usize, files: Vec<ScanFile>) {
        let inputs = files.into_iter().map(move |file| input_of(source, file));
        if self.unlisted.is_some() {
            self.add_unlisted(Box::new(inputs.map(Ok)));
        } else {
            self.listed.extend(inputs);
        }
    }

    pub(super) fn add_unlisted(&mut self, inputs: InputStream) {
        self.unlisted = Some(match self.unlisted.take() {
            Some(earlier) => Box::new(earlier.chain(inputs)),
            None => inputs,
        });
    }

    pub(super) fn first_inputs(&self) -> FirstInputs<'_> {
        FirstInputs {
            inputs: &self.listed,
            are_all: self.unlisted.is_none(),
            sources: &self.plans,
        }
    }

    /// Lists all the inputs now.
    pub(in crate::job) fn finish_listing(&mut self) -> Result<()> {
        for input in self.unlisted.take().into_iter().flatten() {
            self.listed.push(input?);
        }
        Ok(())
    }

    /// The digest of the versions of all the source files.
    pub(in crate::job) fn digest(self) -> Result<String> {
        let mut digest = SourceDigest::of(&self.listed);
        for input in self.unlisted.into_iter().flatten() {
            digest.add(&input?);
        }
        Ok(digest.finish())
    }

    /// The same, of the inputs that have been listed.
    pub(in crate::job) fn listed_digest(&self) -> String {
        SourceDigest::of(&self.listed).finish()
    }
}
