//! The server's events: one JSON object a line, on standard error.
//!
//! Other programs read these lines, so they are always written, and do not go through `tracing`.
//! No statement's text goes into them.

use std::io::Write;

use serde_json::{Value, json};
use tideload_base::Error;

/// Logs an ordinary event. `facts` is an object, whose fields are added to the line.
pub(super) fn info(event: &str, facts: Value) {
    write("info", event, facts);
}

/// Logs an event that the operator may want to look into.
pub(super) fn warning(event: &str, facts: Value) {
    write("warning", event, facts);
}

/// Logs a failure, with the kind and the message of its error.
pub(super) fn failure(event: &str, error: &Error) {
    write("error", event, json!(error));
}

fn write(level: &str, event: &str, facts: Value) {
    let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let mut line = json!({ "time": time, "level": level, "event": event });
    if let Value::Object(facts) = facts {
        for (key, value) in facts {
            if !value.is_null() {
                line[key] = value;
            }
        }
    }
    // One write keeps the lines of several threads apart. If it fails, there is nowhere to say so.
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
