//! The names of databases and tables, and the directories that they get.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tideload_base::{Error, ErrorKind, Result, TableName};

/// Spells a name as one harmless part of a path. The result never holds a dot, so it cannot be the
/// name of one of the warehouse's own files.
pub(crate) fn directory_name(name: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(name, UNSAFE).to_string()
}

/// Returns `<database>/<table>` below a root.
pub(crate) fn default_location(root: &str, name: &TableName) -> String {
    format!(
        "{}/{}/{}",
        root.trim_end_matches('/'),
        directory_name(&name.database().name),
        directory_name(&name.table)
    )
}

/// Returns the default location, with a number after it if a table that was renamed is still there.
/// `places` are the directories or the metadata files of the catalog's tables.
pub(crate) fn free_location(
    root: &str,
    name: &TableName,
    places: &[(TableName, String)],
) -> String {
    let usual = default_location(root, name);
    let is_taken = |location: &str| {
        places.iter().any(|(owner, place)| {
            let has_same_name =
                owner.table == name.table && owner.database().name == name.database().name;
            let rest = place.strip_prefix(location);
            !has_same_name
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("/metadata/"))
        })
    };
    let mut location = usual.clone();
    let mut number = 1;
    while is_taken(&location) {
        number += 1;
        location = format!("{usual}.{number}");
    }
    location
}

/// Returns the error for a new name that another table has.
pub(crate) fn name_is_taken(name: &TableName) -> Error {
    Error::new(
        ErrorKind::TableExists,
        format_args!("table {name} already exists"),
    )
}

/// Fails if `name` cannot name a catalog, a database or a table. `what` says which it is.
pub(crate) fn check_name(name: &str, what: &str) -> Result<()> {
    if name.is_empty()
        || directory_name(name).len() > 240
        || name.contains(['.', '$'])
        || name.contains(char::is_control)
    {
        return Err(Error::statement(format_args!(
            "{name:?} cannot name a {what}: a name is not empty, holds no . or $, and fits a directory's name"
        )));
    }
    Ok(())
}
