//! Finds where a warehouse of format version 1 belongs, since that version does not record it.

use std::path::{Path, PathBuf};

use tideload_base::TableName;
use tideload_planner::Table;
use tideload_stores::local_path;

use crate::hive;
use crate::warehouse::db::{Attempt, Connection};
use crate::warehouse::home::is_same_directory;
use crate::warehouse::names::default_location;
use crate::warehouse::pointers::Pointers;

/// Returns the root below which `path` is the place that a table of this name gets by default.
fn root_by_layout<'a>(path: &'a Path, name: &TableName) -> Option<&'a Path> {
    let own_part = default_location("", name);
    if path.ends_with(own_part.trim_start_matches('/')) {
        path.ancestors().nth(2)
    } else {
        None
    }
}

/// Returns whether `directory` holds what `root` holds at `path`.
fn has_counterpart(directory: &Path, root: &Path, path: &Path) -> bool {
    path.strip_prefix(root)
        .is_ok_and(|rest| !rest.as_os_str().is_empty() && directory.join(rest).exists())
}

/// Returns the path of a local location, unless it lies in `directory`.
fn path_outside<'a>(location: &'a str, directory: &Path) -> Option<&'a Path> {
    let path = local_path(location)?;
    let is_inside = path
        .ancestors()
        .any(|above| is_same_directory(above, directory));
    if is_inside { None } else { Some(path) }
}

/// Returns the warehouse that an Iceberg table with this metadata file was copied from.
fn origin_of_iceberg<'a>(directory: &Path, name: &TableName, file: &'a Path) -> Option<&'a Path> {
    // The name of a metadata file is unique, so its counterpart is proof.
    for root in file.ancestors() {
        if has_counterpart(directory, root, file) {
            return Some(root);
        }
    }
    // A copy that was made during a commit may lack the newest file.
    let table = file.ancestors().nth(2)?;
    let root = root_by_layout(table, name)?;
    if root.join("catalog.db").exists() && has_counterpart(directory, root, table) {
        return Some(root);
    }
    None
}

/// Returns the warehouse that a Hive table at this path was copied from.
fn origin_of_hive<'a>(directory: &Path, table: &Table, path: &'a Path) -> Option<&'a Path> {
    for root in path.ancestors().skip(1) {
        let is_default = root_by_layout(path, &table.name) == Some(root);
        let is_warehouse = root.join("catalog.db").exists();
        let is_copied = (is_default || is_warehouse) && has_counterpart(directory, root, path);
        // An empty Hive table has no directory to copy.
        if is_copied || (is_default && is_warehouse && !table.is_external()) {
            return Some(root);
        }
    }
    None
}

/// Returns the home of the warehouse in `directory`. A copy shows by a table that lies elsewhere,
/// while the same files are here too.
pub(super) fn infer_home(sql: &Connection, directory: &Path) -> Attempt<PathBuf> {
    for table in Pointers::own(sql).all()? {
        if let Some(file) = path_outside(&table.pointer, directory)
            && let Some(origin) = origin_of_iceberg(directory, &table.name, file)
        {
            return Ok(origin.to_owned());
        }
    }
    for table in hive::records::all(sql)? {
        if let Some(path) = path_outside(&table.location, directory)
            && let Some(origin) = origin_of_hive(directory, &table.definition, path)
        {
            return Ok(origin.to_owned());
        }
    }
    Ok(directory.to_owned())
}
