//! `tideload adopt`: makes a warehouse that was copied or moved own the files below it.
//!
//! It writes each table's new metadata beside the old, and then switches all tables in one
//! transaction. So it can be cut off at any point and run again. A table whose files lie outside
//! the warehouse is shared with the original, and becomes borrowed: it can be read, and DROP TABLE
//! only forgets it.

use std::path::{Path, PathBuf};

use tideload_base::{Error, ErrorKind, Result, failpoint};

use super::versions::{bring_up_to_date, check_not_linked};
use crate::catalogs::FORMATS;
use crate::labels::{loads, seals, writers};
use crate::table::{OutsideTables, RelocatedTable, Relocation, TablePlace, TableRecords};
use crate::warehouse::db::{Attempt, Connection};
use crate::warehouse::deletions::{Deletion, RecordedDeletion, any_version};
use crate::warehouse::home::{self, Displacement, Original};
use crate::warehouse::locks::Sharing;
use crate::warehouse::shared::remembered_url;
use crate::warehouse::{Warehouse, WhenDisplaced, local_directory};

/// What `adopt` did.
#[derive(Default)]
pub struct Adopted {
    /// The warehouse was copied or moved from this directory. It is `None` if it was at home.
    pub from: Option<PathBuf>,
    /// This many tables became the warehouse's own.
    pub tables: usize,
    /// These tell of the tables and catalogs that still name the old place.
    pub warnings: Vec<String>,
}

/// A table that is not the warehouse's own yet.
struct ForeignTable {
    table: TablePlace,
    format: &'static dyn TableRecords,
    relocation: Relocation,
    outside: OutsideTables,
}

/// What becomes of a foreign table.
enum Ownership {
    /// The warehouse owns it where it is.
    InPlace,
    Relocated(RelocatedTable),
    Borrowed,
}

/// A foreign table whose files are ready for the switch.
struct ReadyTable {
    foreign: ForeignTable,
    ownership: Ownership,
}

/// Says what becomes of the outside tables. A renamed warehouse has no original to leave them to.
fn outside_tables(displacement: &Displacement, asked: OutsideTables) -> OutsideTables {
    if displacement.original == Original::Renamed {
        OutsideTables::Own
    } else {
        asked
    }
}

impl ForeignTable {
    /// Writes what the table needs in its new place. The catalog does not change.
    fn prepare(&self) -> Result<Ownership> {
        let place = &self.table.place;
        if self.outside == OutsideTables::Borrow && !self.relocation.stays_inside(place) {
            return Ok(Ownership::Borrowed);
        }
        if self.relocation.new_path(place).is_none() {
            return Ok(Ownership::InPlace);
        }
        match self
            .format
            .relocate(place, &self.relocation, self.outside)?
        {
            Some(relocated) => Ok(Ownership::Relocated(relocated)),
            None => Ok(Ownership::Borrowed),
        }
    }

    /// Records the table's owner and place. Returns its id if it was relocated.
    fn switch(&self, sql: &Connection, ownership: Ownership) -> Attempt<Option<String>> {
        let lender = match ownership {
            Ownership::Borrowed => Some(self.relocation.from.as_path()),
            Ownership::InPlace | Ownership::Relocated(_) => None,
        };
        home::set_lender(sql, &self.table.name, lender)?;
        let Ownership::Relocated(relocated) = ownership else {
            return Ok(None);
        };
        self.format
            .switch(sql, &self.table, relocated, &self.relocation)
    }
}

/// Takes the old place out of the records of deletions, loads and seals.
fn relocate_records(
    sql: &Connection,
    relocation: &Relocation,
    outside: OutsideTables,
) -> Attempt<()> {
    for RecordedDeletion { id, mut deletion } in Deletion::select(sql, "TRUE", ())? {
        let is_inside = relocation.stays_inside(&deletion.root);
        Deletion::forget(sql, id)?;
        if relocation.new_path(&deletion.root).is_some() {
            for file in &mut deletion.files {
                *file = any_version(relocation.map(&file.location));
            }
            deletion.root = relocation.map(&deletion.root);
        }
        if is_inside || outside == OutsideTables::Own {
            deletion.record(sql)?;
        }
    }
    for mut load in loads::select(sql, "details ->> 'rejects' IS NOT NULL", ())? {
        if let Some(old) = load.details.rejects.take()
            && let Some(new) = relocation.new_path(&old)
        {
            load.details.rejects = Some(new.display().to_string());
        }
        loads::save(sql, &load)?;
    }
    seals::relocate(sql, relocation)
}

/// Warns of the other catalogs whose files lie in the old place.
fn catalog_warnings(sql: &Connection, relocation: &Relocation) -> Attempt<Vec<String>> {
    let select = "SELECT name, properties ->> 'uri' FROM tideload_catalogs WHERE properties ->> 'type' = 'sqlite'";
    let mut warnings = Vec::new();
    for row in sql.query(select, ())? {
        let name: String = row.get(0)?;
        let file: String = row.get(1)?;
        if relocation.new_path(&file).is_some() {
            warnings.push(format!(
                "catalog {name} still means {file}, in the old place, and so do its tables"
            ));
        }
    }
    Ok(warnings)
}

impl Warehouse {
    /// Makes the warehouse in `directory`, which was copied or moved there, own the files below it.
    pub fn adopt(directory: &Path, outside: OutsideTables) -> Result<Adopted> {
        let directory = local_directory(directory)?;
        if remembered_url(directory)?.is_some() {
            let message = "a warehouse whose catalog is in PostgreSQL is one warehouse in all its copies, and cannot be adopted";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if !directory.join("catalog.db").is_file() {
            let message = format!(
                "{} is no warehouse: it has no catalog.db",
                directory.display()
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let lock = Self::open(directory)?.locks.open("adopt")?;
        if !lock.try_take(Sharing::Exclusive)? {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "another process is adopting this warehouse",
            ));
        }
        // It is opened again under the lock, since another process may have adopted it meanwhile.
        let warehouse = Self::open_with(
            directory,
            None,
            bring_up_to_date,
            WhenDisplaced::AllowWrites,
        )?;
        if warehouse.displacement.is_some() {
            check_not_linked(warehouse.directory())?;
        }
        let mut adopted = Adopted::default();
        failpoint("adopt.before")?;
        let tables = warehouse.prepare_tables(outside, &mut adopted)?;
        warehouse
            .db
            .write(|sql| warehouse.switch_all(sql, tables, outside, &mut adopted))?;
        failpoint("adopt.after")?;
        for error in warehouse.finish_deletions(&[])? {
            if error.is_retryable() {
                return Err(error.at("the warehouse is adopted"));
            }
        }
        Ok(adopted)
    }

    fn relocation_from(&self, from: &Path) -> Relocation {
        Relocation {
            from: from.to_owned(),
            to: self.directory().to_owned(),
        }
    }

    fn foreign_tables(&self, sql: &Connection, asked: OutsideTables) -> Attempt<Vec<ForeignTable>> {
        let mut tables = Vec::new();
        for &format in FORMATS {
            for table in format.places(sql)? {
                let mut outside = asked;
                let relocation = if let Some(lender) = home::lender(sql, &table.name)? {
                    self.relocation_from(&lender)
                } else if let Some(displacement) = &self.displacement {
                    outside = outside_tables(displacement, asked);
                    self.relocation_from(&displacement.from)
                } else {
                    continue;
                };
                tables.push(ForeignTable {
                    table,
                    format,
                    relocation,
                    outside,
                });
            }
        }
        Ok(tables)
    }

    /// Writes what each foreign table needs in its new place.
    fn prepare_tables(
        &self,
        outside: OutsideTables,
        adopted: &mut Adopted,
    ) -> Result<Vec<ReadyTable>> {
        let mut ready = Vec::new();
        for foreign in self.db.read(|sql| self.foreign_tables(sql, outside))? {
            let name = &foreign.table.name;
            let ownership = match foreign.prepare() {
                Ok(Ownership::Borrowed) => {
                    adopted.warnings.push(format!(
                        "{name} has files outside the warehouse, so it can only be read here. If the original is no \
                         longer used, run this again with --outside-tables"
                    ));
                    Ownership::Borrowed
                }
                Ok(ownership) => {
                    adopted.tables += 1;
                    ownership
                }
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => {
                    adopted.warnings.push(format!(
                        "{name} cannot be adopted, and still names its old files: {error}"
                    ));
                    Ownership::Borrowed
                }
            };
            ready.push(ReadyTable { foreign, ownership });
            failpoint("adopt.between")?;
        }
        Ok(ready)
    }

    /// Makes the catalog name the new place, for the warehouse itself and for all its tables.
    fn switch_all(
        &self,
        sql: &Connection,
        tables: Vec<ReadyTable>,
        asked: OutsideTables,
        adopted: &mut Adopted,
    ) -> Attempt<()> {
        let mut owns_outside = true;
        if let Some(displacement) = &self.displacement {
            let relocation = self.relocation_from(&displacement.from);
            let outside = outside_tables(displacement, asked);
            relocate_records(sql, &relocation, outside)?;
            home::set_home(sql, self.directory())?;
            adopted.from = Some(displacement.from.clone());
            adopted.warnings.extend(catalog_warnings(sql, &relocation)?);
            owns_outside = outside == OutsideTables::Own;
        }
        let mut relocated = Vec::new();
        for table in tables {
            if let Some(id) = table.foreign.switch(sql, table.ownership)? {
                relocated.push(id);
            }
        }
        if !owns_outside {
            // With the original's marks, a VACUUM here could delete what the original is about to
            // commit.
            writers::keep_only(sql, &relocated)?;
        }
        Ok(())
    }
}
