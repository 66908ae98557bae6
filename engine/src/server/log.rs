//! The server's log: one JSON object a line, on standard error. No statement's text goes there.

use std::io::Write;

use serde_json::{Value, json};
use tideload_base::Error;

pub(super) fn info(event: &str, facts: Value) {
    write("info", event, facts);
}

pub(super) fn warning(event: &str, facts: Value) {
    write("warning", event, facts);
}

pub(super) fn failure(event: &str, error: &Error) {
    write("error", event, json!(error));
}

fn write(level: &str, event: &str, facts: Value) {
    let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let mut line = json!({ "time": time, "level": level, "event": event });
    for (key, value) in facts
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        line[key] = value.clone();
    }
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
