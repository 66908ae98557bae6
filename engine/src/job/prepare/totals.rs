//! Adds up the inputs of a load as they are listed. An epoch is sealed only once the totals are known, because a
//! later attempt must be able to tell that its sources are the same.

use std::sync::{Arc, OnceLock};

use ring::digest;
use serde_json::json;
use tideload_base::Result;
use tideload_operators::{InputStream, Inputs};
use tideload_planner::{Input, LoadPlan};

use crate::job::request::hex_of;
use crate::query::EmptyFiles;

/// What all the inputs of a load come to.
#[derive(Clone, Default)]
pub(in crate::job) struct InputTotals {
    pub files: u64,
    pub bytes: u64,
    pub splits: u64,
    /// A digest of the versions of the files.
    pub digest: String,
    pub empty_files: EmptyFiles,
}

/// It has the totals once the listing has ended.
pub(in crate::job) type Totals = Arc<OnceLock<InputTotals>>;

/// The SHA-256 of a JSON array that describes each file. It is stored with labels and seals, so what goes into it
/// must stay as it is.
#[derive(Clone)]
pub(super) struct SourceDigest {
    state: digest::Context,
    is_empty: bool,
}

impl SourceDigest {
    pub(super) fn of(inputs: &[Input]) -> Self {
        let mut digest = Self {
            state: digest::Context::new(&digest::SHA256),
            is_empty: true,
        };
        digest.state.update(b"[");
        for input in inputs {
            digest.add(input);
        }
        digest
    }

    pub(super) fn add(&mut self, input: &Input) {
        let Some(file) = input.file() else { return };
        if !self.is_empty {
            self.state.update(b",");
        }
        self.is_empty = false;
        let deletes: Vec<_> = input
            .entry
            .deletes
            .iter()
            .map(|deletes| &deletes.file)
            .collect();
        let description = json!([
            input.source,
            file.location,
            file.size,
            file.version,
            deletes
        ]);
        self.state.update(description.to_string().as_bytes());
    }

    pub(super) fn finish(mut self) -> String {
        self.state.update(b"]");
        hex_of(self.state.finish())
    }
}

struct Counter {
    plan: Arc<LoadPlan>,
    sum: InputTotals,
    digest: SourceDigest,
    totals: Totals,
}

impl Counter {
    fn add(&mut self, input: &Input) {
        self.sum.files += u64::from(input.file().is_some());
        self.sum.bytes += input.bytes();
        self.sum.splits += input.split_count(&self.plan.sources, self.plan.scan.split_bytes);
        self.digest.add(input);
        if let Some(file) = input.file() {
            self.sum
                .empty_files
                .add(file, input.spec(&self.plan.sources));
        }
    }

    fn finish(&self) {
        self.totals.get_or_init(|| InputTotals {
            digest: self.digest.clone().finish(),
            ..self.sum.clone()
        });
    }
}

/// Counts the inputs that pass through it, and fails once they are more than the settings allow.
struct Counted {
    inputs: InputStream,
    counter: Counter,
    processes: usize,
}

impl Iterator for Counted {
    type Item = Result<Input>;

    fn next(&mut self) -> Option<Result<Input>> {
        let Some(found) = self.inputs.next() else {
            self.counter.finish();
            return None;
        };
        Some(found.and_then(|input| {
            self.counter.add(&input);
            let plan = &self.counter.plan;
            plan.scan
                .check_limits(&plan.settings, self.counter.sum.bytes, self.processes)?;
            Ok(input)
        }))
    }
}

/// The inputs as the dataflow takes them, and where their totals are or will be.
pub(super) fn count(
    plan: &Arc<LoadPlan>,
    processes: usize,
    listed: Vec<Input>,
    unlisted: Option<InputStream>,
) -> (Inputs, Totals) {
    let totals = Totals::default();
    let mut counter = Counter {
        plan: plan.clone(),
        sum: InputTotals::default(),
        digest: SourceDigest::of(&[]),
        totals: totals.clone(),
    };
    let Some(unlisted) = unlisted else {
        for input in &listed {
            counter.add(input);
        }
        counter.finish();
        return (Inputs::Listed(listed), totals);
    };
    let inputs = Box::new(listed.into_iter().map(Ok).chain(unlisted));
    (
        Inputs::Unlisted(Box::new(Counted {
            inputs,
            counter,
            processes,
        })),
        totals,
    )
}
