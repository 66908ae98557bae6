//! Seals the epochs of a load as they become whole, and resumes from those of an earlier attempt.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tideload_base::{Error, ErrorKind, Result, TableName};
use tideload_catalog::Sealed;
use tideload_formats::Field;
use tideload_operators::Tally;
use tideload_planner::expr::Clock;
use tideload_planner::{LoadPlan, Written, WrittenFile};

use super::request::{Prepared, digest_of};
use super::run::Run;
use crate::context::Context;

pub(super) struct Epoch {
    pub files: Vec<WrittenFile>,
    pub tally: Tally,
    /// Whether it has all its rows.
    pub is_whole: bool,
    pub is_sealed: bool,
    pub is_published: bool,
}

/// What must be the same for epochs to belong together. Stored as JSON: a field may be added, and never renamed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Basis {
    statement: String,
    sources: String,
    /// Each with its id.
    tables: Vec<(TableName, String)>,
    /// A digest of their columns, partitioning and order.
    layout: String,
    clock: Clock,
    split_bytes: u64,
    is_staged: bool,
}

#[derive(Serialize, Deserialize)]
struct Account {
    basis: Basis,
    tally: Tally,
}

impl Basis {
    fn difference(&self, earlier: &Self) -> Option<&'static str> {
        let causes = [
            (
                self.statement != earlier.statement,
                "the statement has changed",
            ),
            (self.tables != earlier.tables, "a table has been dropped"),
            (
                self.layout != earlier.layout,
                "the schema or the partitioning of a table has changed",
            ),
            (
                self.sources != earlier.sources,
                "the source files have changed",
            ),
        ];
        causes
            .into_iter()
            .find(|(differs, _)| *differs)
            .map(|(_, cause)| cause)
    }
}

/// The digest of a layout is stored, so this keeps the shape that a field has in format version 1.
fn field_in_layout(field: &Field) -> serde_json::Value {
    let id = field.in_table.as_ref().map(|field| field.id);
    json!({"name": field.name, "id": id, "optional": field.optional, "default": field.default})
}

fn account_of(epoch: &Sealed) -> Result<Account> {
    Account::deserialize(&epoch.account).map_err(|error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("a sealed epoch is damaged: {error}"),
        )
    })
}

/// Deletes the files of epochs that have been taken out of the catalog.
pub(crate) fn discard_sealed(context: &Context, epochs: Vec<Sealed>) -> Result<()> {
    for epoch in epochs {
        for (index, (name, id)) in account_of(&epoch)?.basis.tables.iter().enumerate() {
            if let Ok(table) = context.table(name)
                && table.id() == *id
            {
                epoch.discard(index, &table)?;
            }
        }
    }
    Ok(())
}

impl Run<'_> {
    /// With the clock and the splits of `earlier`, if it is given.
    fn prepare(
        &mut self,
        earlier: Option<&Basis>,
        notes: &mut Vec<String>,
    ) -> Result<(Prepared, Basis)> {
        let mut request = self.request.clone();
        if let Some(earlier) = earlier {
            (request.clock, request.settings.split_bytes) =
                (earlier.clock, Some(earlier.split_bytes));
        }
        let mut prepared = request.prepare(self.context, notes)?;
        let layout = prepared.plan.tables.iter().map(|plan| {
            let table = &plan.table;
            let fields: Vec<_> = plan.fields.iter().map(field_in_layout).collect();
            json!([
                table.columns,
                table.partitioning,
                table.order,
                table.named_partitions(),
                fields,
                plan.partition_names
            ])
        });
        let basis = Basis {
            statement: self.lease.record.details.statement.clone(),
            sources: prepared.sources.clone(),
            tables: request
                .tables
                .iter()
                .map(|table| (table.definition.name.clone(), table.id()))
                .collect(),
            layout: digest_of(&layout.collect()),
            clock: request.clock,
            split_bytes: prepared.plan.split_size(),
            is_staged: earlier.map_or_else(
                || request.needs_staging(&prepared.plan),
                |earlier| earlier.is_staged,
            ),
        };
        request.settle_epochs(&mut prepared.plan, basis.is_staged, notes);
        Ok((prepared, basis))
    }

    pub(super) fn prepare_or_resume(&mut self) -> Result<Prepared> {
        let (warehouse, mut notes) = (&self.context.engine.warehouse, Vec::new());
        let sealed = warehouse.sealed(&self.lease)?;
        let accounts = sealed.iter().map(account_of).collect::<Result<Vec<_>>>()?;
        let earlier = accounts.first().map(|account| account.basis.clone());
        let has_published = sealed.iter().any(|epoch| epoch.is_published);
        for (epoch, Account { tally, .. }) in sealed.iter().zip(accounts) {
            let is_published = epoch.is_published;
            let mut files = Vec::new();
            for (index, table) in self.request.tables.iter().enumerate() {
                files.extend(epoch.read(index, table)?.files);
            }
            let is_final = |file: &&WrittenFile| {
                is_published
                    && !earlier.as_ref().is_some_and(|basis| {
                        basis.is_staged
                            && self.request.tables[file.table].definition.keyed().is_some()
                    })
            };
            self.work
                .published
                .extend(files.iter().filter(is_final).cloned());
            self.work.tally.merge(tally.clone());
            self.work.epochs.push(Epoch {
                files,
                tally,
                is_whole: true,
                is_sealed: true,
                is_published,
            });
        }
        let same = earlier
            .as_ref()
            .filter(|earlier| earlier.statement == self.lease.record.details.statement);
        let planned = self.prepare(same, &mut notes);
        notes.iter().for_each(|note| self.listener.note(note));
        let (mut prepared, mut basis) = planned?;
        match earlier.map(|earlier| basis.difference(&earlier)) {
            None => {}
            Some(None) => {
                (self.work.resumed, prepared.plan.start) =
                    (self.work.epochs.len() as u64, self.work.tally.end);
                self.listener.note(&format!(
                    "{} goes on after {} sealed epoch(s)",
                    self.request.label, self.work.resumed
                ));
            }
            Some(Some(cause)) if has_published => {
                return Err(Error::statement(format_args!(
                    "it cannot go on, since {cause}, nor start again, since rows are published. Undo the change, or use CLEAN LABEL"
                )));
            }
            Some(Some(cause)) => {
                self.listener.warn(&format!(
                    "{} starts again without its sealed epochs, since {cause}",
                    self.request.label
                ));
                self.work = Default::default();
                discard_sealed(self.context, warehouse.unseal(&self.lease)?)?;
                (prepared, basis) = self.prepare(None, &mut Vec::new())?;
            }
        }
        self.work.basis = Some(basis);
        Ok(prepared)
    }

    pub(super) fn take_epoch(
        &mut self,
        files: Vec<WrittenFile>,
        mut tally: Tally,
        is_whole: bool,
    ) -> Result<()> {
        let plan = self
            .work
            .plan
            .clone()
            .ok_or_else(|| Error::internal("an epoch came before its plan"))?;
        self.adapt(&files, &plan);
        tally.bounds.files = super::measures::fewest_files(&files, &plan);
        let is_last = tally.end.split == plan.splits.len();
        self.work.tally.merge(tally.clone());
        let quality = if plan.settings.publishes_each_epoch {
            self.check_quality()
        } else {
            Ok(())
        };
        self.work.epochs.push(Epoch {
            files,
            tally,
            is_whole: is_whole && quality.is_ok(),
            is_sealed: false,
            is_published: false,
        });
        // The last epoch goes straight into the commit.
        if !is_whole || is_last {
            return Ok(());
        }
        quality.and_then(|()| self.seal())?;
        if plan.settings.publishes_each_epoch {
            self.publish(false).map(drop)
        } else {
            Ok(())
        }
    }

    /// Every epoch closes its files, so epochs grow while those come out small.
    fn adapt(&mut self, files: &[WrittenFile], plan: &LoadPlan) {
        let fullness: f64 = files
            .iter()
            .map(|file| {
                file.metrics.bytes as f64
                    / plan.tables[file.table].target_file_bytes.min(512 << 20) as f64
            })
            .sum();
        if fullness < files.len() as f64 / 4.0 && plan.settings.epoch_seconds.is_none() {
            self.epoch_length = self.epoch_length.saturating_mul(2);
        }
    }

    /// Seals the epochs that are whole and follow only sealed ones.
    pub(super) fn seal(&mut self) -> Result<()> {
        let Some(basis) = self
            .work
            .basis
            .as_ref()
            .filter(|_| self.request.is_resumable())
        else {
            return Ok(());
        };
        // Merged rows hold only against the snapshot that they were merged with.
        if self
            .work
            .plan
            .as_ref()
            .is_none_or(|plan| plan.is_one_epoch())
        {
            return Ok(());
        }
        for epoch in self
            .work
            .epochs
            .iter_mut()
            .take_while(|epoch| epoch.is_whole)
            .filter(|epoch| !epoch.is_sealed)
        {
            let account = json!(Account {
                basis: basis.clone(),
                tally: epoch.tally.clone()
            });
            let written = Written {
                files: epoch.files.clone(),
                manifests: Vec::new(),
            };
            let sealed = self.context.engine.warehouse.seal(
                &self.lease,
                &self.request.tables,
                &written,
                &account,
            );
            // Only a refusal shows that it is not sealed.
            epoch.is_sealed = !sealed.as_ref().is_err_and(|error| {
                matches!(error.kind, ErrorKind::Cancelled | ErrorKind::Cluster)
            });
            epoch.is_whole = sealed.is_ok();
            sealed?;
        }
        Ok(())
    }
}
