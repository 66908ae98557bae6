//! Fits the settings of a pipeline to a request: those for new files, for the source's name and for bad rows.

use tideload_base::{ColumnType, Error, Properties, Result};
use tideload_catalog::{Replace, StoredTable};
use tideload_planner::ast::{CreateTable, DataInfile, Insert, InsertRows};
use tideload_planner::bind::{choose_partitions, define_table};
use tideload_planner::expr::{Expression, FILE_NAME};
use tideload_planner::{ChangedFiles, Column, NewColumns, Rejects, Table};

use super::{Request, RowSource};
use crate::context::Context;

/// Returns the name of the column that `source_file_column` means, as the table spells it.
fn file_column(table: &Table, name: &str) -> Result<String> {
    let index = table
        .require(name)
        .map_err(|error| error.at("source_file_column"))?;
    let column = &table.columns[index];
    if !column.kind.is_text() {
        return Err(Error::statement(format_args!(
            "source_file_column must be a column of text, and {name} is {}",
            column.kind
        )));
    }
    Ok(column.name.clone())
}

fn is_fed_twice(column: &str) -> Error {
    Error::statement(format_args!(
        "{column} is the source_file_column, so the statement cannot give it another value"
    ))
}

fn name_file_in_clause(infile: &mut DataInfile, column: String) -> Result<()> {
    let file_name = Expression::column(FILE_NAME);
    let mut assignments = infile.assignments.iter();
    match assignments.find(|(target, _)| target.eq_ignore_ascii_case(&column)) {
        Some((_, value)) if *value == file_name => {}
        Some(_) => return Err(is_fed_twice(&column)),
        None => infile.assignments.push((column, file_name)),
    }
    Ok(())
}

fn name_file_in_insert(insert: &mut Insert, table: &Table, column: String) -> Result<()> {
    let InsertRows::Query(query) = &mut insert.rows else {
        return Ok(());
    };
    let is_column = |name: &String| name.eq_ignore_ascii_case(&column);
    let is_listed = insert
        .columns
        .as_ref()
        .map(|names| names.iter().any(is_column));
    if query.selects_file_name() && is_listed != Some(false) {
        return Ok(());
    }
    if is_listed == Some(true) {
        return Err(is_fed_twice(&column));
    }
    *query = query.with_file_name().ok_or_else(|| {
        Error::statement("source_file_column needs a query that is one SELECT over the files")
    })?;
    if insert.columns.is_none() {
        let open = choose_partitions(table, &insert.partitions)?
            .open_columns(table)
            .collect::<Vec<_>>();
        let names = open
            .into_iter()
            .map(|index| table.columns[index].name.clone());
        insert.columns = Some(names.filter(|name| !is_column(name)).collect());
    }
    insert.columns.get_or_insert_default().push(column);
    Ok(())
}

impl Request {
    /// Refuses the settings that cannot work with the statement, and notes those that have nothing to act on.
    pub(super) fn with_options(mut self, notes: &mut Vec<String>) -> Result<Self> {
        let file_sources = self.file_sources()?.len();
        if file_sources == 0 {
            let settings = &mut self.settings;
            if settings.new_files_only || settings.source_file_column.is_some() {
                notes.push("new_files_only and source_file_column have no effect on a statement that reads no files".into());
            }
            settings.new_files_only = false;
            settings.poll_seconds = None;
            settings.source_file_column = None;
            settings.changed_files = ChangedFiles::Fail;
        }
        if self.settings.new_files_only {
            self.check_new_files_only(file_sources)?;
            // Each poll is a commit, so there is nothing more to ask for.
            self.settings.publishes_each_epoch &= self.settings.poll_seconds.is_none();
        } else if self.settings.poll_seconds.is_some() {
            return Err(Error::statement("poll_seconds needs new_files_only"));
        } else if self.settings.changed_files != ChangedFiles::Fail {
            notes.push("changed_files has no effect without new_files_only".into());
        }
        if self.settings.partial_columns {
            self.check_partial_columns()?;
        }
        let matches_by_name = match &self.rows {
            RowSource::Files { clauses, .. } => {
                clauses.iter().any(|clause| clause.infile.fields.is_none())
            }
            _ => false,
        };
        if self.settings.new_columns != NewColumns::Warn && file_sources > 0 && !matches_by_name {
            notes.push("new_columns has no effect here: it is for a LOAD LABEL that does not list its fields".into());
        }
        if let Some(name) = self.settings.source_file_column.clone() {
            self.name_files(&name)?;
        }
        Ok(self)
    }

    fn check_new_files_only(&self, file_sources: usize) -> Result<()> {
        let replaces = self.settings.changed_files == ChangedFiles::Replace;
        let keyed = self
            .tables
            .iter()
            .find(|table| table.definition.keyed().is_some());
        let fault = if !self.is_resumable() {
            "new_files_only needs a label, which remembers the files: use LOAD LABEL, or INSERT ... WITH LABEL".to_owned()
        } else if !self.is_append() {
            "new_files_only does not go with an overwrite, which would take out the rows of the earlier files".to_owned()
        } else if self.is_insert() && file_sources > 1 {
            "new_files_only needs a query that reads files through one table function".to_owned()
        } else if replaces && self.settings.source_file_column.is_none() {
            "changed_files = replace needs source_file_column, by which it finds the rows of a file"
                .to_owned()
        } else if replaces && let Some(table) = keyed {
            format!(
                "changed_files = replace cannot take a file's rows out of {}, where they have merged with others. \
                 With append, the file's new rows replace those that have their keys",
                table.definition.name
            )
        } else if replaces
            && let Some(table) = self
                .tables
                .iter()
                .find(|table| table.definition.is_external())
        {
            format!(
                "{} is EXTERNAL: its files are not ours to delete",
                table.definition.name
            )
        } else {
            return Ok(());
        };
        Err(Error::statement(fault))
    }

    fn check_partial_columns(&self) -> Result<()> {
        if !self.is_append() {
            return Err(Error::statement(
                "partial_columns does not go with an overwrite, which keeps no old value",
            ));
        }
        if let RowSource::Files { clauses, .. } = &self.rows
            && clauses.iter().any(|clause| clause.infile.fields.is_none())
        {
            return Err(Error::statement(
                "partial_columns needs a list of fields, which says what the load feeds",
            ));
        }
        Ok(())
    }

    /// Has `input_file_name()` feed a column of each table.
    fn name_files(&mut self, name: &str) -> Result<()> {
        let first = &self.tables[0].definition;
        match &mut self.rows {
            RowSource::Files { clauses, .. } => {
                for clause in clauses {
                    let column = file_column(&self.tables[clause.table].definition, name)?;
                    name_file_in_clause(&mut clause.infile, column)?;
                }
                Ok(())
            }
            RowSource::LikeTable { infile, .. } => {
                name_file_in_clause(infile, file_column(first, name)?)
            }
            RowSource::Insert(insert) => {
                name_file_in_insert(insert, first, file_column(first, name)?)
            }
            _ => Ok(()),
        }
    }

    /// Adds `rejects_table` to its tables, and creates that if there is none. A trial keeps no bad row.
    pub(in crate::job) fn with_rejects_table(mut self, context: &Context) -> Result<Self> {
        let Some(name) = &self.settings.rejects_table else {
            return Ok(self);
        };
        if self.settings.is_trial() || matches!(self.rows, RowSource::Delete(_)) {
            return Ok(self);
        }
        let name = name.in_database(self.tables[0].definition.name.database());
        let columns = Rejects::COLUMNS.map(|(name, kind)| Column::new(name.to_owned(), kind));
        if name.database().external() != self.tables[0].definition.name.database().external() {
            return Err(Error::statement(
                "rejects_table must be in the catalog of the load's table, to commit with it",
            ));
        }
        let catalog = context.catalog(name.database())?;
        if !catalog.has_table(&name)? {
            let table = define_table(
                &CreateTable::default(),
                name.clone(),
                columns.to_vec(),
                &mut Vec::new(),
            )?;
            catalog.create_table(&table, None, Properties::default())?;
        }
        let table = catalog.table(&name)?;
        check_rejects_table(&table.definition)?;
        if self.tables.iter().any(|target| target.id() == table.id()) {
            return Err(Error::statement(format_args!(
                "{name} cannot take both the good rows and the bad ones"
            )));
        }
        self.rejects = Some(self.tables.len());
        self.tables.push(table);
        self.replace.push(Replace::Nothing);
        StoredTable::check_together(&self.tables).map_err(|error| error.at("rejects_table"))?;
        Ok(self)
    }
}

/// Returns whether a table can take bad rows. They go to it as they are, with no mapping and no check.
pub(in crate::job) fn is_rejects_table(table: &Table) -> bool {
    let is_same = |(own, (name, kind)): (&Column, (&str, ColumnType))| {
        own.name.eq_ignore_ascii_case(name) && own.kind == kind && own.is_nullable
    };
    table.columns.len() == Rejects::COLUMNS.len()
        && table.columns.iter().zip(Rejects::COLUMNS).all(is_same)
        && table.hive.is_none()
        && table.keyed().is_none()
        && table.named_partitions().is_none()
}

fn check_rejects_table(table: &Table) -> Result<()> {
    if is_rejects_table(table) {
        return Ok(());
    }
    Err(Error::statement(format_args!(
        "{} cannot be the rejects_table, which is an Iceberg table without a key, of (label STRING, file STRING, \
         line BIGINT, `column` STRING, reason STRING, raw STRING). Name one that does not exist, and the load creates it",
        table.name
    )))
}
