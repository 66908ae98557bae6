//! The rows of Hive tables in the warehouse's catalog.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tideload_base::{Error, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Replaces, Stores, local_path};

use super::HiveTable;
use super::moves::Step;
use crate::ledger::is_ledger_property;
use crate::table::{
    LoadedTable, Lookup, OutsideTables, RelocatedTable, Relocation, TablePlace, TableRecords,
};
use crate::warehouse::db::{Attempt, Connection, Parameters, select_column};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_hive_tables (
        database TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL, location TEXT NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (database, name));
    CREATE TABLE IF NOT EXISTS tideload_moves (table_id TEXT NOT NULL, source TEXT, target TEXT NOT NULL);";

/// The row of one table.
pub(crate) struct HiveRecord {
    pub id: String,
    pub location: String,
    pub definition: Table,
    /// These are stored among the definition's properties.
    pub ledger_properties: BTreeMap<String, String>,
}

impl HiveRecord {
    /// Stores the definition, under its name.
    pub(super) fn save(mut self, sql: &Connection) -> Attempt<()> {
        self.definition.properties.0.extend(self.ledger_properties);
        let name = &self.definition.name;
        let row = (
            &name.database().name,
            &name.table,
            serde_json::to_string(&self.definition)?,
            self.id,
        );
        sql.execute(
            "UPDATE tideload_hive_tables SET database = ?, name = ?, definition = ? WHERE id = ?",
            row,
        )?;
        Ok(())
    }
}

fn select(
    sql: &Connection,
    condition: &str,
    parameters: impl Parameters,
) -> Attempt<Vec<HiveRecord>> {
    let query = format!("SELECT * FROM tideload_hive_tables WHERE {condition}");
    let mut records = Vec::new();
    for row in sql.query(&query, parameters)? {
        let definition: String = row.get("definition")?;
        let mut definition: Table = serde_json::from_str(&definition)?;
        let ledger_properties = definition
            .properties
            .0
            .extract_if(.., |key, _| is_ledger_property(key))
            .collect();
        records.push(HiveRecord {
            id: row.get("id")?,
            location: row.get("location")?,
            definition,
            ledger_properties,
        });
    }
    Ok(records)
}

/// Returns the row of the Hive table with this name.
pub(super) fn get(sql: &Connection, name: &TableName) -> Attempt<Option<HiveRecord>> {
    let key = [&name.database().name, &name.table];
    Ok(select(sql, "database = ? AND name = ?", key)?.pop())
}

/// Returns the row of every Hive table.
pub(crate) fn all(sql: &Connection) -> Attempt<Vec<HiveRecord>> {
    select(sql, "TRUE", ())
}

fn has_entries(directory: &Path) -> bool {
    directory
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}

/// Records Hive tables in the warehouse's catalog.
pub(crate) struct HiveRecords;

impl TableRecords for HiveRecords {
    fn accepts(&self, definition: &Table) -> bool {
        definition.hive.is_some()
    }

    fn names(&self, sql: &Connection, database: &str) -> Attempt<Vec<String>> {
        let select = "SELECT name FROM tideload_hive_tables WHERE database = ?";
        select_column(sql, select, [database])
    }

    fn places(&self, sql: &Connection) -> Attempt<Vec<TablePlace>> {
        let mut places = Vec::new();
        for record in all(sql)? {
            places.push(TablePlace {
                name: record.definition.name,
                place: record.location,
            });
        }
        Ok(places)
    }

    fn load(&self, lookup: &Lookup) -> Result<Option<LoadedTable>> {
        let Some(record) = lookup.warehouse.db.read(|sql| get(sql, lookup.name))? else {
            return Ok(None);
        };
        let table = HiveTable {
            id: record.id,
            location: record.location,
            stores: lookup.stores.clone(),
            warehouse: lookup.warehouse.clone(),
            is_borrowed: lookup.is_borrowed,
            ledger_properties: record.ledger_properties,
            registration: None,
        };
        Ok(Some(LoadedTable {
            definition: record.definition,
            format: Arc::new(table),
            is_borrowed: lookup.is_borrowed,
        }))
    }

    fn create_files(&self, _: &Table, location: &str, _: &Arc<Stores>) -> Result<String> {
        Ok(location.to_owned())
    }

    fn insert(&self, sql: &Connection, definition: &Table, place: &str) -> Attempt<bool> {
        let row = (
            &definition.name.database().name,
            &definition.name.table,
            uuid::Uuid::new_v4().to_string(),
            place,
            serde_json::to_string(definition)?,
        );
        let insert = "INSERT INTO tideload_hive_tables VALUES (?, ?, ?, ?, ?)";
        Ok(sql.execute(insert, row)? > 0)
    }

    fn discard_files(&self, _: &str, _: &str, _: &Stores) -> Result<()> {
        Ok(())
    }

    fn is_moving_files(&self, sql: &Connection, table_ids: &[String]) -> Attempt<bool> {
        for id in table_ids {
            if sql.exists("SELECT 1 FROM tideload_moves WHERE table_id = ?", [id])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn relocate(
        &self,
        place: &str,
        relocation: &Relocation,
        _: OutsideTables,
    ) -> Result<Option<RelocatedTable>> {
        if let Some(new_path) = relocation.new_path(place)
            && !new_path.exists()
            && local_path(place).is_some_and(has_entries)
        {
            return Err(Error::statement(format_args!(
                "{} was not copied",
                new_path.display()
            )));
        }
        Ok(Some(RelocatedTable {
            place: relocation.map(place),
            id: None,
            obsolete: Vec::new(),
        }))
    }

    fn switch(
        &self,
        sql: &Connection,
        old: &TablePlace,
        new: RelocatedTable,
        relocation: &Relocation,
    ) -> Attempt<Option<String>> {
        let Some(record) = get(sql, &old.name)? else {
            return Ok(None);
        };
        let update = "UPDATE tideload_hive_tables SET location = ? WHERE id = ?";
        sql.execute(update, [&new.place, &record.id])?;
        let mut steps = Step::select(sql, &record.id)?;
        for step in &mut steps {
            if let Some(source) = &mut step.source {
                *source = relocation.map(source);
            }
            step.target = relocation.map(&step.target);
            // A copy need not keep the times that versions are made of.
            if step.replaces != Replaces::Nothing {
                step.replaces = Replaces::Anything;
            }
        }
        Step::save_all(sql, &record.id, &steps)?;
        Ok(Some(record.id))
    }
}
