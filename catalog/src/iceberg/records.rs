//! The rows of Iceberg tables in the warehouse's catalog, each of which points at a metadata file.

use std::sync::Arc;

use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_planner::Table;
use tideload_stores::Stores;

use super::IcebergTable;
use crate::table::{
    LoadedTable, Lookup, OutsideTables, RelocatedTable, Relocation, TableFormat, TablePlace,
    TableRecords,
};
use crate::warehouse::db::{Attempt, Connection};
use crate::warehouse::deletions::{Deletion, any_version};
use crate::warehouse::pointers::Pointers;

/// Records Iceberg tables in the warehouse's catalog.
pub(crate) struct IcebergRecords;

impl TableRecords for IcebergRecords {
    fn accepts(&self, definition: &Table) -> bool {
        definition.hive.is_none()
    }

    fn names(&self, sql: &Connection, database: &str) -> Attempt<Vec<String>> {
        Pointers::own(sql).tables(database)
    }

    fn places(&self, sql: &Connection) -> Attempt<Vec<TablePlace>> {
        let mut places = Vec::new();
        for table in Pointers::own(sql).all()? {
            places.push(TablePlace {
                name: table.name,
                place: table.pointer,
            });
        }
        Ok(places)
    }

    fn load(&self, lookup: &Lookup) -> Result<Option<LoadedTable>> {
        let db = &lookup.warehouse.db;
        let pointer = || db.read(|sql| Pointers::own(sql).get(lookup.name));
        let Some(table) = IcebergTable::read_current(pointer, &lookup.stores)? else {
            return Ok(None);
        };
        Ok(Some(LoadedTable {
            is_borrowed: lookup.is_borrowed,
            ..table.into_loaded(lookup.name)?
        }))
    }

    fn create_files(
        &self,
        definition: &Table,
        location: &str,
        stores: &Arc<Stores>,
    ) -> Result<String> {
        Ok(IcebergTable::create(definition, location, stores.clone())?.pointer)
    }

    fn insert(&self, sql: &Connection, definition: &Table, place: &str) -> Attempt<bool> {
        Pointers::own(sql).insert(&definition.name, place)
    }

    fn discard_files(&self, place: &str, location: &str, stores: &Stores) -> Result<()> {
        stores.at(place)?.delete(&[place.to_owned()], location)
    }

    fn relocate(
        &self,
        place: &str,
        relocation: &Relocation,
        outside: OutsideTables,
    ) -> Result<Option<RelocatedTable>> {
        let stores = Arc::new(Stores::new(Properties::default()));
        let table = IcebergTable::read(relocation.fetch(place)?, stores)?;
        let roots = table.roots();
        let is_inside = roots.iter().all(|root| relocation.stays_inside(root));
        if !is_inside && outside == OutsideTables::Borrow {
            return Ok(None);
        }
        let relocated = table.relocate(relocation)?;
        let mut obsolete = Vec::new();
        // Through a link, the old metadata may be the original's own.
        if is_inside {
            obsolete.extend(relocated.obsolete);
        }
        Ok(Some(RelocatedTable {
            place: relocated.pointer,
            id: Some(table.id()),
            obsolete,
        }))
    }

    fn switch(
        &self,
        sql: &Connection,
        old: &TablePlace,
        new: RelocatedTable,
        relocation: &Relocation,
    ) -> Attempt<Option<String>> {
        if !Pointers::own(sql).swap(&old.name, &old.place, &new.place)? {
            let message = format!("{} changed meanwhile", old.name);
            return Err(Error::new(ErrorKind::Conflict, message).into());
        }
        let obsolete = Deletion {
            root: format!("file://{}", relocation.to.display()),
            store: Properties::default(),
            files: new.obsolete.into_iter().map(any_version).collect(),
        };
        obsolete.record(sql)?;
        Ok(new.id)
    }
}
