//! The names of databases and tables, and the directories that they get.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tideload_base::{Error, Result, TableName};

/// Spells a name as one harmless part of a path. The result never holds a dot, so it cannot be the
/// name of one of the warehouse's own files.
fn directory_name(name: &str) -> String {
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
