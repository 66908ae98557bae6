//! The label of a load, which names it so that it runs only once.

use tideload_base::{DatabaseName, Error, Result, TableName};

use crate::syntax::{Cursor, Fault, Parsed};

/// A label, with the database that was written before it.
pub(super) struct Label {
    /// The database that was written before the label, if one was.
    pub database: Option<DatabaseName>,
    /// The label itself, in the case in which it was written.
    pub name: String,
}

/// Fails unless the text may be the label of a load.
pub fn check_label(label: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_:".contains(c);
    if (1..=128).contains(&label.len()) && label.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::statement(
        "a label is 1 to 128 letters, digits, hyphens, underscores and colons",
    ))
}

/// Parses `[[catalog.]database.]label`.
pub(super) fn label(cursor: &mut Cursor) -> Parsed<Label> {
    let place = cursor.place();
    let text = cursor.text_or_bare("a label")?;
    let name = text.splitn(3, '.').last().unwrap_or_default().to_owned();
    check_label(&name).map_err(|error| Fault::at(place, error.message))?;
    let parts = text.splitn(3, '.').map(str::to_lowercase).collect();
    let database = TableName::from_parts(parts).and_then(|name| name.database);
    Ok(Label { database, name })
}
