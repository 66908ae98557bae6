//! A load or an insert whose tables and settings have been looked up, but whose sources have not.

mod file_sources;
mod fingerprint;
mod options;
mod rewriting;
mod statements;

pub(super) use self::options::is_rejects_table;
use std::sync::{Arc, Mutex};

use tideload_base::{DatabaseName, Error, Properties, Result};
use tideload_catalog::{Details, FileList, Label, LabelUse, Replace, StoredTable};
use tideload_planner::ast::{DataInfile, Insert, InsertRows};
use tideload_planner::expr::{Clock, Expression};
use tideload_planner::{ChangedFiles, Settings};

pub(super) use self::file_sources::FileSource;
pub(crate) use self::fingerprint::{digest_of, hex_of};
pub(super) use self::rewriting::{Rewriting, SmallFiles, rewrite_settings};
use crate::cluster::Batches;
use crate::context::Context;

#[derive(Clone)]
pub(crate) struct Request {
    /// The database that its label is in.
    pub database: DatabaseName,
    pub label: String,
    pub comment: Option<String>,
    pub settings: Settings,
    pub clock: Clock,
    pub tables: Vec<StoredTable>,
    /// What it replaces in each table.
    pub(super) replace: Vec<Replace>,
    pub(super) rows: RowSource,
    /// The index of the table that takes the bad rows, once it is among `tables`.
    pub(super) rejects: Option<usize>,
    /// Under `new_files_only`, these are the files of each [`FileSource`], once they are chosen.
    pub(super) chosen_files: Option<Vec<FileList>>,
}

/// Where the rows of a request come from.
#[derive(Clone)]
pub(super) enum RowSource {
    /// LOAD LABEL, with the properties of the store that its files are in.
    Files {
        clauses: Vec<Clause>,
        store: Properties,
    },
    /// LOAD DATA, whose files are in the format of the table.
    LikeTable {
        infile: Box<DataInfile>,
        store: Properties,
    },
    Insert(Insert),
    /// The batches of a program that uses the library.
    Supplied(Arc<Supplied>),
    /// A rewrite, which reads the files that it replaces.
    Rewrite(Rewriting),
    /// DELETE, which adds no rows, and takes out those that meet this condition.
    Delete(Expression),
}

/// One DATA INFILE clause.
#[derive(Clone)]
pub(super) struct Clause {
    /// The index of its table in the request.
    pub table: usize,
    pub infile: DataInfile,
}

pub(super) struct Supplied {
    pub columns: Vec<String>,
    /// Whoever reads them takes them, since they can be read only once.
    pub batches: Mutex<Option<Batches>>,
}

impl Request {
    pub(super) fn is_insert(&self) -> bool {
        !matches!(self.rows, RowSource::Files { .. })
    }

    pub(super) fn is_supplied(&self) -> bool {
        matches!(self.rows, RowSource::Supplied(_))
    }

    /// Whether it replaces nothing in any table.
    pub(super) fn is_append(&self) -> bool {
        self.replace
            .iter()
            .all(|replace| matches!(replace, Replace::Nothing))
    }

    /// Whether it may take out rows that it finds by a condition.
    pub(super) fn retracts(&self) -> bool {
        let replaces_files =
            self.settings.new_files_only && self.settings.changed_files == ChangedFiles::Replace;
        replaces_files || matches!(self.rows, RowSource::Delete(_))
    }

    /// The tables that take the good rows.
    pub(super) fn targets(&self) -> &[StoredTable] {
        &self.tables[..self.rejects.unwrap_or(self.tables.len())]
    }

    /// What it does to its label, unless it is a trial.
    pub(super) fn label_use(&self) -> LabelUse {
        if self.settings.new_files_only {
            LabelUse::NewFiles
        } else {
            LabelUse::Once
        }
    }

    /// Whether the user named the label, and so can give it again.
    pub(super) fn is_resumable(&self) -> bool {
        match &self.rows {
            RowSource::Files { .. } => true,
            RowSource::Insert(insert) => insert.label.is_some(),
            _ => false,
        }
    }

    pub(super) fn label_in<'a>(&'a self, database: &'a str) -> Label<'a> {
        Label {
            database,
            name: &self.label,
            keep_seconds: self.settings.label_keep_max_second,
        }
    }

    /// What is recorded of it before it starts.
    pub(super) fn details(&self, context: &Context) -> Result<Details> {
        Ok(Details {
            is_insert: self.is_insert(),
            statement: fingerprint::of_request(self)?,
            tables: self.tables.iter().map(|table| table.id()).collect(),
            rejects_table: self.rejects.map(|index| self.tables[index].id()),
            label_use: if self.settings.is_trial() {
                LabelUse::Trial
            } else {
                self.label_use()
            },
            user: context.rights.user().map(str::to_owned),
            comment: self.comment.clone(),
            timeout: self.settings.timeout,
            max_filter_ratio: self.settings.max_filter_ratio(),
            created: self.clock.micros / 1000,
            processes: context.engine.cluster().resources().processes,
            ..Details::default()
        })
    }

    /// Fails if it is to publish each epoch, and cannot.
    pub(super) fn check_publishing(&self) -> Result<()> {
        if !self.settings.publishes_each_epoch || matches!(self.rows, RowSource::Delete(_)) {
            return Ok(());
        }
        let is_values = matches!(
            self.rows,
            RowSource::Insert(Insert {
                rows: InsertRows::Values(_),
                ..
            })
        );
        let obstacle = if !self.is_append() {
            "an overwrite, which is all or nothing"
        } else if self.settings.new_files_only {
            "new_files_only, which commits whole files"
        } else if self.tables[0]
            .definition
            .name
            .database()
            .external()
            .is_some()
        {
            "another catalog, which cannot commit an epoch with its record"
        } else if matches!(self.rows, RowSource::Supplied(_)) {
            "a program's own batches, which could not be resumed"
        } else if !self.is_resumable() && !is_values {
            "a statement without a label, which could not be resumed"
        } else {
            return Ok(());
        };
        Err(Error::statement(format_args!(
            "publish = each_epoch does not go with {obstacle}"
        )))
    }

    /// Looks one of its tables up again. Fails if that has been dropped.
    pub(super) fn refresh(&mut self, index: usize, context: &Context) -> Result<()> {
        let table = &mut self.tables[index];
        let now = context.table(&table.definition.name)?;
        if now.id() != table.id() {
            return Err(Error::statement(format_args!(
                "table {} was dropped meanwhile",
                table.definition.name
            )));
        }
        if let RowSource::Rewrite(rewriting) = &self.rows {
            self.replace[index] = rewriting.choose(&now)?;
        }
        *table = now;
        Ok(())
    }
}
