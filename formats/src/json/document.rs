//! Finds the rows in one JSON document, and words its syntax errors.

use crate::json_object::elements;
use crate::spec::JsonOptions;

/// Returns the rows of a document: the document itself, or what `json_root` and `strip_outer_array`
/// make of it. An error is the reason why the document is a broken record.
pub(super) fn rows_of<'a>(
    document: &'a str,
    options: &JsonOptions,
) -> Result<Vec<&'a str>, String> {
    let Some(root) = &options.root else {
        return Ok(vec![document]);
    };
    let Some(found) = root.find(document).map_err(explain_invalid)? else {
        return Err(format!("the record has nothing at json_root {root}"));
    };
    if !options.strip_outer_array {
        return Ok(vec![found]);
    }
    elements(found).map_err(|_| format!("strip_outer_array is set, but {root} is not an array"))
}

/// Says why a record is not JSON, and how to mend the likely cause.
pub(super) fn explain_invalid(error: serde_json::Error) -> String {
    // serde_json gives all syntax errors one kind, so only the message tells them apart.
    let message = error.to_string();
    let hint = if error.is_eof() {
        r#". If documents span lines, add "read_json_by_line" = "false", or "strip_outer_array" = "true" for an array"#
    } else if message.starts_with("trailing characters") {
        r#". A line holds one document: for lines that end with a carriage return alone, or for several documents a line, set "read_json_by_line" = "false""#
    } else if message.starts_with("expected value") {
        ". JSON has no None or other bare words: write null, or put them in quotes"
    } else {
        ""
    };
    let message = message.replace(" at line 1 column", " at byte");
    format!("the record is not valid JSON ({message}){hint}")
}
