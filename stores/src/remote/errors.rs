//! Turns the errors of object_store into ours, without secrets and with the right kind.
//!
//! object_store gives most HTTP statuses and all HDFS exceptions no kind of their own, so these
//! are recognised by their text.

use std::time::SystemTime;

use object_store::Error as StoreError;
use tideload_base::{Error, ErrorKind};

use super::Client;

/// These texts show that the store denied access.
const DENIALS: &[&str] = &["status code: 403", "AccessControlException"];

/// These texts show that Kerberos did not let us in, or that the cluster asks for it.
const KERBEROS_FAILURES: &[&str] = &["GSSAPI", "SASL", "SIMPLE authentication is not enabled"];

/// These texts show that the same request would fail again.
const REFUSALS: &[&str] = &[
    "status code: 400",
    "status code: 404",
    "status code: 301",
    "redirect",
    "NotDirectory",
];

/// These texts show that temporary keys have run out. A later run has new ones.
const EXPIRIES: &[&str] = &[
    "ExpiredToken",
    "TokenRefreshRequired",
    "Signed expiry time",
    "not valid in the specified time frame",
    "invalid_grant",
];

/// Returns whether the server does not know the kind of request that it was sent.
pub(super) fn is_unknown_request(error: &StoreError) -> bool {
    [400, 405, 501]
        .into_iter()
        .any(|status| has_status(error, status))
}

/// Returns whether the server answered with this HTTP status.
pub(super) fn has_status(error: &StoreError, status: u16) -> bool {
    let sign = format!("status code: {status}");
    error.to_string().contains(&sign)
}

/// Explains an error of the store at `root`, and hides the client's secrets, which it may quote.
pub(super) fn explain(error: &StoreError, root: &str, client: &Client) -> Error {
    let mut text = text_with_cause(error);
    for secret in &client.secrets {
        text = text.replace(secret, "***");
    }
    let detail = summary(&text);
    let report = |kind, what: &str| Error::new(kind, format_args!("{root} {what} ({detail})"));

    let is_denied =
        matches!(error, StoreError::PermissionDenied { .. }) || contains_any(&text, DENIALS);
    let is_overdue = client.expiry.is_some_and(|time| time <= SystemTime::now());
    // A reply to HEAD has no body to name the cause, and an expired key is the usual one of a 400.
    let is_bare_refusal = text.contains("performing HEAD") && has_status(error, 400);
    if contains_any(&text, EXPIRIES) || is_bare_refusal || (is_denied && is_overdue) {
        return report(
            ErrorKind::Unavailable,
            "no longer takes the keys, which seem to have expired",
        );
    }
    if text.contains("<Code>RequestTimeout<") {
        return report(
            ErrorKind::Unavailable,
            "grew tired of waiting for a request",
        );
    }
    if contains_any(&text, KERBEROS_FAILURES) {
        // A ticket may have run out, and sealed work must outlast that.
        return report(
            ErrorKind::Unavailable,
            "did not accept our Kerberos identity. Check the keytab, or run kinit",
        );
    }
    if text.contains("RPC listener disconnected") {
        return report(
            ErrorKind::Unavailable,
            "closed the connection. If it asks for Kerberos, set hadoop.security.authentication",
        );
    }
    if matches!(error, StoreError::Unauthenticated { .. }) {
        // This is the answer to an expired token too, and sealed work must outlast that.
        return report(
            ErrorKind::Unavailable,
            "denied access. Its token is missing, wrong or expired",
        );
    }
    if is_denied {
        return report(
            ErrorKind::Storage,
            "denied access. Check the keys or the user",
        );
    }
    match error {
        StoreError::NotFound { .. } => report(ErrorKind::Storage, "has no such bucket or file"),
        StoreError::Generic { .. } if !contains_any(&text, REFUSALS) => {
            report(ErrorKind::Unavailable, "cannot be reached, or failed")
        }
        _ => report(ErrorKind::Storage, "refused the request"),
    }
}

fn contains_any(text: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| text.contains(sign))
}

/// Returns the text of an error, and that of its deepest cause where it adds something.
fn text_with_cause(error: &StoreError) -> String {
    let text = error.to_string();
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    if text.contains(&cause.to_string()) {
        text
    } else {
        format!("{text}: {cause}")
    }
}

/// Shortens a message to one line. S3 sends a page of XML, and HDFS a Java stack.
fn summary(text: &str) -> String {
    if let Some(code) = xml_element(text, "Code")
        && let Some(message) = xml_element(text, "Message")
    {
        let message = message.lines().next().unwrap_or_default();
        return format!("{code}: {message}");
    }
    // GSSAPI's own words follow its codes.
    let text = match text.split_once("GssMajorCodes") {
        Some((_, codes)) => codes.split_once("} ").map_or(codes, |(_, words)| words),
        None => text,
    };
    let before_escaped_break = text.split("\\n").next().unwrap_or_default();
    let first_line = before_escaped_break.lines().next().unwrap_or_default();
    first_line.to_owned()
}

fn xml_element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, after_tag) = text.split_once(&format!("<{name}>"))?;
    after_tag.split('<').next()
}
