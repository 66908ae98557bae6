//! `tideload adopt`: makes a warehouse that was copied or moved own the files below it.
//!
//! It writes each table's new metadata beside the old, and then switches all tables in one transaction. So it can be
//! cut off at any point and run again. A table whose files lie outside the warehouse is shared with the original,
//! and becomes borrowed: it can be read, and DROP TABLE only forgets it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Properties, Result, TableName, failpoint};
use tideload_stores::{Replaces, Stores, local_path};

use crate::deletions::{Deletion, any_version};
use crate::hive::{self, Step};
use crate::home::{self, Displacement, Original};
use crate::iceberg::IcebergTable;
use crate::pointers::Pointers;
use crate::relocation::Relocation;
use crate::sqlite::Attempt;
use crate::warehouse::local_directory;
use crate::{Warehouse, format, loads};

/// What becomes of the tables of a copy whose files lie outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum OutsideTables {
    Borrow,
    /// The original is no longer used.
    Own,
}

#[derive(Default)]
pub struct Adopted {
    /// `None` if the warehouse was at home.
    pub from: Option<PathBuf>,
    /// How many tables became its own.
    pub tables: usize,
    pub warnings: Vec<String>,
}

enum Kind {
    Iceberg,
    Hive,
}

/// A table that is not the warehouse's own yet.
struct Stranger {
    name: TableName,
    kind: Kind,
    /// The pointer of an Iceberg table, or the location of a Hive table.
    place: String,
    relocation: Relocation,
    outside: OutsideTables,
}

enum Fate {
    /// It is owned where it is.
    Stays,
    Relocated {
        place: String,
        table_id: Option<String>,
        obsolete: Vec<String>,
    },
    Borrowed,
}

fn strangers(
    sql: &Connection,
    warehouse: &Warehouse,
    outside: OutsideTables,
) -> Attempt<Vec<Stranger>> {
    let iceberg = Pointers::own(sql)
        .all()?
        .into_iter()
        .map(|(name, pointer)| (name, Kind::Iceberg, pointer));
    let hive = hive::all(sql)?
        .into_iter()
        .map(|(location, table)| (table.name, Kind::Hive, location));
    let mut strangers = Vec::new();
    for (name, kind, place) in iceberg.chain(hive) {
        let (from, outside) = match (home::lender(sql, &name)?, &warehouse.displacement) {
            (Some(lender), _) => (lender, outside),
            (
                None,
                Some(Displacement {
                    from,
                    original: Original::Renamed,
                }),
            ) => (from.clone(), OutsideTables::Own),
            (None, Some(Displacement { from, .. })) => (from.clone(), outside),
            (None, None) => continue,
        };
        let relocation = Relocation {
            from,
            to: warehouse.directory().to_owned(),
        };
        strangers.push(Stranger {
            name,
            kind,
            place,
            relocation,
            outside,
        });
    }
    Ok(strangers)
}

impl Stranger {
    /// Writes what the table needs in its new place. The catalog does not change.
    fn prepare(&self) -> Result<Fate> {
        let relocation = &self.relocation;
        let may_be_outside = self.outside == OutsideTables::Own;
        let Some(new_path) = relocation.new_path(&self.place) else {
            return Ok(if may_be_outside {
                Fate::Stays
            } else {
                Fate::Borrowed
            });
        };
        if !may_be_outside && !relocation.stays_inside(&self.place) {
            return Ok(Fate::Borrowed);
        }
        if let Kind::Hive = self.kind {
            if !new_path.exists() && local_path(&self.place).is_some_and(has_entries) {
                return Err(Error::statement(format_args!(
                    "{} was not copied",
                    new_path.display()
                )));
            }
            return Ok(Fate::Relocated {
                place: relocation.map(&self.place),
                table_id: None,
                obsolete: Vec::new(),
            });
        }
        let stores = Arc::new(Stores::new(Properties::default()));
        let table = IcebergTable::read(relocation.fetch(&self.place)?, stores)?;
        let is_inside = table
            .roots()
            .iter()
            .all(|root| relocation.stays_inside(root));
        if !is_inside && !may_be_outside {
            return Ok(Fate::Borrowed);
        }
        let relocated = table.relocate(relocation)?;
        // Through a link, the old metadata may be the original's own.
        let obsolete = if is_inside {
            relocated.obsolete.into_iter().collect()
        } else {
            Vec::new()
        };
        Ok(Fate::Relocated {
            place: relocated.pointer,
            table_id: Some(table.metadata.uuid().to_string()),
            obsolete,
        })
    }

    /// Returns the id of the table if it was relocated.
    fn switch(&self, sql: &Connection, fate: Fate) -> Attempt<Option<String>> {
        let lender = matches!(fate, Fate::Borrowed).then_some(self.relocation.from.as_path());
        home::set_lender(sql, &self.name, lender)?;
        let Fate::Relocated {
            place,
            table_id,
            obsolete,
        } = fate
        else {
            return Ok(None);
        };
        if let Kind::Hive = self.kind {
            return self.switch_hive(sql, &place);
        }
        if !Pointers::own(sql).swap(&self.name, &self.place, &place)? {
            return Err(Error::new(
                ErrorKind::Conflict,
                format_args!("{} changed meanwhile", self.name),
            )
            .into());
        }
        let root = format!("file://{}", self.relocation.to.display());
        let files = obsolete.into_iter().map(any_version).collect();
        Deletion {
            root,
            store: Properties::default(),
            files,
        }
        .record(sql)?;
        Ok(table_id)
    }

    fn switch_hive(&self, sql: &Connection, location: &str) -> Attempt<Option<String>> {
        let Some((id, ..)) = hive::get(sql, &self.name)? else {
            return Ok(None);
        };
        sql.execute(
            "UPDATE tideload_hive_tables SET location = ? WHERE id = ?",
            [location, &id],
        )?;
        let mut steps = Step::select(sql, &id)?;
        for step in &mut steps {
            step.source = step
                .source
                .as_ref()
                .map(|source| self.relocation.map(source));
            step.target = self.relocation.map(&step.target);
            // A copy need not keep the times that versions are made of.
            if step.replaces != Replaces::Nothing {
                step.replaces = Replaces::Anything;
            }
        }
        Step::save_all(sql, &id, &steps)?;
        Ok(Some(id))
    }
}

fn has_entries(directory: &Path) -> bool {
    directory
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}

/// Takes the old place out of the records of loads and deletions.
fn relocate_records(
    sql: &Connection,
    relocation: &Relocation,
    outside: OutsideTables,
) -> Attempt<()> {
    for (id, mut deletion) in Deletion::select(sql, "1", [])? {
        let is_inside = relocation.stays_inside(&deletion.root);
        Deletion::forget(sql, id)?;
        if relocation.new_path(&deletion.root).is_some() {
            deletion.files = deletion
                .files
                .iter()
                .map(|file| any_version(relocation.map(&file.location)))
                .collect();
            deletion.root = relocation.map(&deletion.root);
        }
        if is_inside || outside == OutsideTables::Own {
            deletion.record(sql)?;
        }
    }
    for mut load in loads::select(sql, "details ->> 'rejects' NOTNULL", [])? {
        let rejects = load
            .details
            .rejects
            .and_then(|path| relocation.new_path(&path));
        load.details.rejects = rejects.map(|path| path.display().to_string());
        loads::save(sql, &load)?;
    }
    // An unfinished load starts again. Its sealed files name the old place, and are left for VACUUM.
    sql.execute("DELETE FROM tideload_epochs WHERE NOT is_published", [])?;
    Ok(())
}

fn catalog_warnings(sql: &Connection, relocation: &Relocation) -> Attempt<Vec<String>> {
    let select = "SELECT name, properties ->> 'uri' FROM tideload_catalogs WHERE properties ->> 'type' = 'sqlite'";
    let mut warnings = Vec::new();
    for row in sql
        .prepare(select)?
        .query_map([], |row| <(String, String)>::try_from(row))?
    {
        let (name, file) = row?;
        if relocation.new_path(&file).is_some() {
            warnings.push(format!(
                "catalog {name} still means {file}, in the old place, and so do its tables"
            ));
        }
    }
    Ok(warnings)
}

impl Warehouse {
    pub fn adopt(directory: &Path, outside: OutsideTables) -> Result<Adopted> {
        let directory = local_directory(directory)?;
        if !directory.join("catalog.db").is_file() {
            let message = format!(
                "{} is no warehouse: it has no catalog.db",
                directory.display()
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let lock = Self::open(directory)?.lock_file("adopt")?;
        if lock.try_lock().is_err() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "another process is adopting this warehouse",
            ));
        }
        // It is opened again under the lock, since another process may have adopted it meanwhile.
        let warehouse = Self::open_with(directory, |_, _| {})?;
        if warehouse.displacement.is_some() {
            format::check_not_linked(warehouse.directory())?;
        }
        let adopted = warehouse.take_over(outside)?;
        failpoint("adopt.after")?;
        match warehouse
            .finish_deletions(&[])?
            .into_iter()
            .find(Error::is_retryable)
        {
            Some(error) => Err(error.at("the warehouse is adopted")),
            None => Ok(adopted),
        }
    }

    fn take_over(&self, outside: OutsideTables) -> Result<Adopted> {
        let mut adopted = Adopted::default();
        let mut fates = Vec::new();
        failpoint("adopt.before")?;
        for stranger in self.sqlite.read(|sql| strangers(sql, self, outside))? {
            let name = &stranger.name;
            let fate = match stranger.prepare() {
                Ok(Fate::Borrowed) => {
                    adopted.warnings.push(format!(
                        "{name} has files outside the warehouse, so it can only be read here. If the original is no \
                         longer used, run this again with --outside-tables"
                    ));
                    Fate::Borrowed
                }
                Ok(fate) => {
                    adopted.tables += 1;
                    fate
                }
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => {
                    adopted.warnings.push(format!(
                        "{name} cannot be adopted, and still names its old files: {error}"
                    ));
                    Fate::Borrowed
                }
            };
            fates.push((stranger, fate));
            failpoint("adopt.between")?;
        }

        self.sqlite.write(|sql| {
            let mut owns_outside = true;
            if let Some(Displacement { from, original }) = &self.displacement {
                let relocation = Relocation { from: from.clone(), to: self.directory().to_owned() };
                let outside = if *original == Original::Renamed { OutsideTables::Own } else { outside };
                relocate_records(sql, &relocation, outside)?;
                home::set_home(sql, self.directory())?;
                adopted.from = Some(from.clone());
                adopted.warnings.extend(catalog_warnings(sql, &relocation)?);
                owns_outside = outside == OutsideTables::Own;
            }
            let mut relocated = Vec::new();
            for (stranger, fate) in fates {
                relocated.extend(stranger.switch(sql, fate)?);
            }
            if !owns_outside {
                // With the original's marks, a VACUUM here could delete what the original is about to commit.
                let forget = "DELETE FROM tideload_writers WHERE table_id NOT IN (SELECT value FROM json_each(?))";
                sql.execute(forget, [serde_json::to_string(&relocated)?])?;
            }
            Ok(adopted)
        })
    }
}
