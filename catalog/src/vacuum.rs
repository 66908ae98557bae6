//! VACUUM. It deletes a file only if the table does not name it, no sealed epoch does, and its name holds the mark
//! of an attempt at this table, from this warehouse, that has ended.

use std::collections::HashSet;

use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Result, failpoint};
use tideload_stores::Stores;

use crate::table::Body;
use crate::writers::{Writer, file_name, find_mark};
use crate::{Catalog, Change, Edit, Publishing, Replace, StoredTable, epochs};

#[derive(Default)]
pub struct Vacuumed {
    pub snapshots: u64,
    pub files: u64,
    pub bytes: u64,
}

/// The files below a directory whose names hold one of these marks.
pub(crate) fn marked_files(
    stores: &Stores,
    directory: &str,
    marks: &HashSet<String>,
) -> Result<Vec<FileVersion>> {
    let mut files = stores
        .at(directory)?
        .list(&Pattern::below(directory).with_hidden())?;
    files.retain(|file| find_mark(&file.location, |mark| marks.contains(mark)).is_some());
    Ok(files)
}

fn count_snapshots(table: &StoredTable) -> u64 {
    table
        .iceberg()
        .map_or(0, |iceberg| iceberg.metadata.snapshots().len() as u64)
}

impl Catalog {
    fn expire_snapshots(&self, table: &StoredTable, retained: Option<i64>) -> Result<()> {
        let Body::Iceberg(iceberg) = &table.body else {
            return Ok(());
        };
        if !iceberg.owns_its_files() {
            return Err(Error::statement(format_args!(
                "{} has gc.enabled = false: other tables or branches may need its old files, so VACUUM leaves it alone",
                table.definition.name
            )));
        }
        let edit = Edit::Expire(retained);
        let change = Change {
            table,
            files: Vec::new(),
            replace: &Replace::Nothing,
            seen: None,
            edit,
        };
        self.warehouse
            .publish(Publishing::Statement, &[change])
            .map(drop)
    }

    /// `retained` is how old a snapshot may be, in milliseconds.
    pub fn vacuum(&self, table: &StoredTable, retained: Option<i64>) -> Result<Vacuumed> {
        let warehouse = &self.warehouse;
        warehouse.make_room()?;
        table.plan()?;
        failpoint("vacuum.before")?;
        self.expire_snapshots(table, retained)?;
        failpoint("vacuum.between")?;

        // Before the table is read again: what an ended attempt did not commit by now, it never will.
        let (ended, sealed) = warehouse.sqlite.note(|sql| {
            warehouse.reap(sql)?;
            Ok((
                Writer::ended_marks(sql, &table.id())?,
                epochs::select(sql, "NOT is_published", [])?,
            ))
        })?;
        let now = self.table(&table.definition.name)?;
        if now.id() != table.id() {
            return Ok(Vacuumed::default());
        }
        let mut needed: Vec<String> = sealed
            .into_iter()
            .flat_map(|epoch| epoch.files)
            .map(|file| file.location)
            .collect();
        let directories = match &now.body {
            Body::Iceberg(iceberg) => {
                needed.extend(iceberg.all_files(Err)?);
                iceberg.directories().to_vec()
            }
            // Locking it finishes the moves that are due.
            Body::Hive(hive) => hive.lock().map(|_| vec![hive.staging()])?,
        };
        // Another engine may spell the same location otherwise, and our names are unique.
        let needed: HashSet<&str> = needed.iter().map(|location| file_name(location)).collect();

        let snapshots = count_snapshots(table).saturating_sub(count_snapshots(&now));
        let mut vacuumed = Vacuumed {
            snapshots,
            ..Vacuumed::default()
        };
        for directory in directories {
            let mut unneeded = Vec::new();
            for file in marked_files(now.stores(), &directory, &ended)? {
                if !needed.contains(file_name(&file.location)) {
                    vacuumed.files += 1;
                    vacuumed.bytes += file.size;
                    unneeded.push(file.location);
                }
            }
            now.stores().at(&directory)?.delete(&unneeded, &directory)?;
            failpoint("vacuum.after")?;
        }
        Ok(vacuumed)
    }
}
