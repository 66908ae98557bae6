//! MySQL's error codes, and which of them stands for each of our errors.

use tideload_base::{Error, ErrorKind};

/// How MySQL identifies an error. The constants have MySQL's names, less their `ER_`.
#[derive(Clone, Copy)]
pub(super) struct Code {
    /// MySQL's own number for the error.
    pub number: u16,
    /// The five characters that the SQL standard has for its class.
    pub sql_state: &'static str,
}

const fn code(number: u16, sql_state: &'static str) -> Code {
    Code { number, sql_state }
}

/// The server has as many connections as it takes.
pub(super) const CON_COUNT_ERROR: Code = code(1040, "08004");
/// The user or the password is wrong.
pub(super) const ACCESS_DENIED_ERROR: Code = code(1045, "28000");
/// The server does not know the command.
pub(super) const UNKNOWN_COM_ERROR: Code = code(1047, "08S01");
/// The server is stopping.
pub(super) const SERVER_SHUTDOWN: Code = code(1053, "08S01");
/// No other code fits.
pub(super) const UNKNOWN_ERROR: Code = code(1105, "HY000");
/// A packet is longer than the server takes.
pub(super) const NET_PACKET_TOO_LARGE: Code = code(1153, "08S01");
/// The statement cannot be prepared.
pub(super) const UNSUPPORTED_PS: Code = code(1295, "HY000");
/// A packet does not follow the protocol.
pub(super) const MALFORMED_PACKET: Code = code(1835, "HY000");
/// The client must use TLS.
pub(super) const SECURE_TRANSPORT_REQUIRED: Code = code(3159, "HY000");
/// The connection was idle for too long.
pub(super) const CLIENT_INTERACTION_TIMEOUT: Code = code(4031, "HY000");

const DB_CREATE_EXISTS: Code = code(1007, "HY000");
const BAD_DB_ERROR: Code = code(1049, "42000");
const TABLE_EXISTS_ERROR: Code = code(1050, "42S01");
const BAD_FIELD_ERROR: Code = code(1054, "42S22");
const PARSE_ERROR: Code = code(1064, "42000");
const NO_SUCH_THREAD: Code = code(1094, "HY000");
const NO_SUCH_TABLE: Code = code(1146, "42S02");
const UNKNOWN_SYSTEM_VARIABLE: Code = code(1193, "HY000");
const WARNING_NOT_COMPLETE_ROLLBACK: Code = code(1196, "HY000");
const LOCK_DEADLOCK: Code = code(1213, "40001");
const OPTION_PREVENTS_STATEMENT: Code = code(1290, "HY000");
const QUERY_INTERRUPTED: Code = code(1317, "70100");
const TRUNCATED_WRONG_VALUE_FOR_FIELD: Code = code(1366, "22007");
const QUERY_TIMEOUT: Code = code(3024, "HY000");

/// Returns the code that a client gets for an error.
pub(super) fn code_of(error: &Error) -> Code {
    match error.kind {
        ErrorKind::Syntax => PARSE_ERROR,
        ErrorKind::Interrupted | ErrorKind::Cancelled => QUERY_INTERRUPTED,
        ErrorKind::Timeout => QUERY_TIMEOUT,
        ErrorKind::Conflict => LOCK_DEADLOCK,
        ErrorKind::Quality => TRUNCATED_WRONG_VALUE_FOR_FIELD,
        ErrorKind::Statement => code_of_statement_error(&error.message),
        _ => UNKNOWN_ERROR,
    }
}

/// Our errors are classed by what the user does next. MySQL's clients also want to know what was
/// missing, and only the message says that.
fn code_of_statement_error(message: &str) -> Code {
    let is_missing = message.contains(" does not exist");
    let is_taken = message.contains(" already exists");
    if is_missing && message.starts_with("table ") {
        NO_SUCH_TABLE
    } else if is_missing && message.starts_with("database ") {
        BAD_DB_ERROR
    } else if is_missing && message.starts_with("connection ") {
        NO_SUCH_THREAD
    } else if is_taken && message.starts_with("table ") {
        TABLE_EXISTS_ERROR
    } else if is_taken && message.starts_with("database ") {
        DB_CREATE_EXISTS
    } else if message.contains("no column") || message.contains("No field named") {
        BAD_FIELD_ERROR
    } else if message.starts_with("unknown setting") {
        UNKNOWN_SYSTEM_VARIABLE
    } else if message.starts_with("ROLLBACK") {
        WARNING_NOT_COMPLETE_ROLLBACK
    } else if message.contains("--local-root") || message.contains("--trusted-endpoint") {
        OPTION_PREVENTS_STATEMENT
    } else {
        UNKNOWN_ERROR
    }
}
