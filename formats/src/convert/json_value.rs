//! From the text of a JSON value to a column.

use tideload_base::ColumnType;

use crate::convert::ColumnBuilder;
use crate::json_object::Key;

/// Pushes one valid JSON value. A string gives its content; an array or an object in a text column
/// stays JSON, and so does any value in a JSON column.
pub(crate) fn push_json_value(value: &[u8], builder: &mut ColumnBuilder) {
    match value {
        b"null" => builder.push_null(),
        _ if *builder.kind() == ColumnType::Json => builder.push(value),
        b"true" if builder.kind().is_number() => builder.push(b"1"),
        b"false" if builder.kind().is_number() => builder.push(b"0"),
        [b'"', ..] => match serde_json::from_slice(value) {
            Ok(Key(text)) => builder.push(text.as_bytes()),
            // The string holds half a surrogate pair.
            Err(_) => builder.push_invalid(value),
        },
        _ => builder.push_number(value),
    }
}
