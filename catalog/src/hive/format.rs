//! Hive as a table format: how its tables are read, written and dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Schema};
use tideload_base::{ColumnType, FileVersion, Result, TableName};
use tideload_formats::Field;
use tideload_formats::encode::{FileFormat, WriteSpec};
use tideload_planner::bind::{WriteOptions, orc_codec};
use tideload_planner::{Column, StoredAs, Table, TablePlan};
use tideload_stores::Stores;

use super::moves::Step;
use super::publish::HiveChange;
use super::{HiveTable, records};
use crate::ledger::{History, Ledgers};
use crate::table::{
    DropPlan, Leftovers, Selected, Selection, Signature, StagedChange, TableChange, TableFormat,
    directory_of, is_below,
};
use crate::warehouse::db::{Attempt, Connection};
use crate::warehouse::deletions::{Deletion, any_version};
use crate::warehouse::pointers::Pointers;

/// Returns the columns that files hold. The directories give the others.
fn stored_columns(definition: &Table) -> &[Column] {
    &definition.columns[..definition.stored_columns()]
}

fn written_field(column: &Column, stored_as: StoredAs) -> ArrowField {
    let data_type = match stored_as {
        StoredAs::Orc => with_narrow_integers(&column.kind),
        StoredAs::TextFile | StoredAs::Parquet => column.kind.arrow_type(),
    };
    ArrowField::new(&column.name, data_type, true)
}

/// Batches carry the two smallest integer types in 32 bits, but ORC has types for them.
fn with_narrow_integers(kind: &ColumnType) -> DataType {
    let mut parts = kind.parts().into_iter().map(with_narrow_integers);
    let mut narrow = |field: &FieldRef| {
        let data_type = parts.next().unwrap_or(field.data_type().clone());
        Arc::new(ArrowField::clone(field).with_data_type(data_type))
    };
    match (kind, &kind.arrow_type()) {
        (ColumnType::TinyInt, _) => DataType::Int8,
        (ColumnType::SmallInt, _) => DataType::Int16,
        (_, DataType::List(element)) => DataType::List(narrow(element)),
        (_, DataType::Struct(members)) => DataType::Struct(members.iter().map(narrow).collect()),
        (_, DataType::Map(entries, is_sorted))
            if let DataType::Struct(pair) = entries.data_type() =>
        {
            let pair = DataType::Struct(pair.iter().map(narrow).collect());
            DataType::Map(
                Arc::new(ArrowField::clone(entries).with_data_type(pair)),
                *is_sorted,
            )
        }
        (_, plain) => plain.clone(),
    }
}

/// Returns the lines that start each text file, for the table's readers to skip.
fn text_header(definition: &Table, separator: u8) -> String {
    let columns = stored_columns(definition);
    let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    let line = names.join(&char::from(separator).to_string());
    let line = line.replace(['\n', '\r'], " ") + "\n";
    line.repeat(definition.header_lines())
}

impl TableFormat for HiveTable {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn stores(&self) -> &Arc<Stores> {
        &self.stores
    }

    fn location(&self) -> &str {
        &self.location
    }

    fn data_directory(&self) -> String {
        self.staging()
    }

    fn written_directories(&self) -> Vec<String> {
        vec![self.staging()]
    }

    fn read_fields(&self, definition: &Table) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        for column in stored_columns(definition) {
            fields.push(Field {
                optional: true,
                ..Field::named(&column.name)
            });
        }
        Ok(fields)
    }

    fn data_files(&self, definition: &Table, _: Selection) -> Result<Selected> {
        Ok(Selected {
            files: self.lock()?.files(definition)?,
            ..Selected::default()
        })
    }

    fn plan(&self, definition: &Table) -> Result<TablePlan> {
        if let Some(registration) = &self.registration {
            registration.check_writable()?;
        }
        let hive = definition.hive.clone().unwrap_or_default();
        let options = WriteOptions::take(&mut definition.properties.clone())?;
        let format = match hive.stored_as {
            StoredAs::TextFile => {
                let header = text_header(definition, hive.text.separator);
                FileFormat::Text(hive.text.clone(), header)
            }
            StoredAs::Parquet => FileFormat::Parquet,
            StoredAs::Orc => FileFormat::Orc(orc_codec(definition)?),
        };
        let mut fields = Vec::new();
        for column in stored_columns(definition) {
            fields.push(written_field(column, hive.stored_as));
        }
        // A bucket is one file.
        let target_file_bytes = if hive.bucketing.is_some() {
            u64::MAX
        } else {
            options.target_file_bytes
        };
        Ok(TablePlan {
            table: definition.clone(),
            stem: String::new(),
            data_location: self.staging(),
            store: self.stores.properties().clone(),
            partition_names: Vec::new(),
            write: WriteSpec {
                schema: Schema::new(fields).into(),
                codec: options.codec,
                // Hive's own vectorised reader has no delta encoding.
                allows_delta: false,
                format,
                uuid_fields: Vec::new(),
            },
            row_group_rows: options.row_group_rows,
            target_file_bytes,
            fields: Vec::new(),
            existing: None,
            partial: Default::default(),
            writes_vectors: false,
            manifests: None,
        })
    }

    fn stage<'a>(
        &'a self,
        change: TableChange<'a>,
        signature: Signature,
    ) -> Result<Box<dyn StagedChange + 'a>> {
        let staged = HiveChange::stage(self, change, &signature.writer)?;
        Ok(Box::new(staged))
    }

    fn ledgers(&self) -> Result<Ledgers> {
        Ok(Ledgers {
            stores: self.stores.clone(),
            directory: format!("{}/ledgers", self.staging()),
            properties: self.ledger_properties.clone(),
            history: History::default(),
        })
    }

    fn rename(&self, sql: &Connection, old: &TableName, new: &TableName) -> Attempt<bool> {
        let Some(mut record) = records::get(sql, old)?.filter(|record| record.id == self.id) else {
            return Ok(false);
        };
        record.definition.name = new.clone();
        record.save(sql)?;
        Ok(true)
    }

    fn files_in_use(&self) -> Result<BTreeSet<String>> {
        // Locking finishes the moves that are due, and after them the table needs no staged file.
        self.lock()?;
        Ok(self.ledgers()?.locations()?.into_iter().collect())
    }

    fn plan_drop(&self, definition: &Table, leftovers: Leftovers) -> Result<DropPlan> {
        let locked = self.lock_as_it_is()?;
        let mut files = Vec::new();
        if definition.is_external() {
            // An EXTERNAL table's files stay, so its last load must arrive whole.
            locked.finish_moves()?;
        } else {
            files = self.own_files(&definition.name)?;
        }
        for location in leftovers(&self.staging())? {
            files.push(any_version(location));
        }
        files.extend(self.ledgers()?.locations()?.into_iter().map(any_version));
        let db = &self.warehouse.db;
        for step in db.read(|sql| Step::select(sql, &self.id))? {
            if let Some(unmoved) = step.source {
                files.push(any_version(unmoved));
            }
        }
        let deletion = Deletion {
            root: self.location.clone(),
            store: self.stores.properties().clone(),
            files,
        };
        Ok(DropPlan {
            deletions: vec![deletion],
            _lock: Some(locked.lock),
        })
    }

    fn remove(&self, sql: &Connection, _: &TableName) -> Attempt<bool> {
        Step::save_all(sql, &self.id, &[])?;
        sql.execute(
            "DELETE FROM tideload_ledgers WHERE table_id = ?",
            [&self.id],
        )?;
        Ok(sql.execute("DELETE FROM tideload_hive_tables WHERE id = ?", [&self.id])? > 0)
    }
}

impl HiveTable {
    /// Returns the files in the table's directory that belong to nothing else.
    fn own_files(&self, name: &TableName) -> Result<Vec<FileVersion>> {
        let db = &self.warehouse.db;
        let others = db.read(|sql| self.directories_of_others(sql, name))?;
        let mut files = self.list()?;
        files.retain(|file| !others.iter().any(|other| is_below(&file.location, other)));
        // A table can be laid over the warehouse itself.
        let catalog_file = self.warehouse.directory().join("catalog.");
        let catalog_file = catalog_file.display().to_string();
        files.retain(|file| !file.name().starts_with(&catalog_file));
        Ok(files)
    }

    /// Returns the directories of the other tables that lie in this one's.
    fn directories_of_others(&self, sql: &Connection, name: &TableName) -> Attempt<Vec<String>> {
        let mut directories = Vec::new();
        for other in records::all(sql)? {
            // An EXTERNAL table only looks at the files of this one.
            if other.definition.name != *name && !other.definition.is_external() {
                directories.push(other.location);
            }
        }
        for other in Pointers::own(sql).all()? {
            let metadata = directory_of(&other.pointer);
            let directory = metadata.strip_suffix("/metadata").unwrap_or(metadata);
            directories.push(directory.to_owned());
        }
        directories.retain(|other| *other == self.location || is_below(other, &self.location));
        Ok(directories)
    }
}
