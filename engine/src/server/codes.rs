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
/// A packet does not follow the protocol.
pub(super) const MALFORMED_PACKET: Code = code(1835, "HY000");
/// The client must use TLS.
pub(super) const SECURE_TRANSPORT_REQUIRED: Code = code(3159, "HY000");
/// The connection was idle for too long.
pub(super) const CLIENT_INTERACTION_TIMEOUT: Code = code(4031, "HY000");

const DB_CREATE_EXISTS: Code = code(1007, "HY000");
const DBACCESS_DENIED_ERROR: Code = code(1044, "42000");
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
const CANT_EXECUTE_IN_READ_ONLY_TRANSACTION: Code = code(1792, "25006");
const QUERY_TIMEOUT: Code = code(3024, "HY000");

/// Returns the code that a client gets for an error.
pub(super) fn code_of(error: &Error) -> Code {
    match error.kind {
        ErrorKind::Syntax => PARSE_ERROR,
        ErrorKind::Interrupted | ErrorKind::Cancelled => QUERY_INTERRUPTED,
        ErrorKind::Timeout => QUERY_TIMEOUT,
        ErrorKind::Conflict => LOCK_DEADLOCK,
        ErrorKind::Quality => TRUNCATED_WRONG_VALUE_FOR_FIELD,
        ErrorKind::MissingTable => NO_SUCH_TABLE,
        ErrorKind::MissingDatabase => BAD_DB_ERROR,
        ErrorKind::MissingColumn => BAD_FIELD_ERROR,
        ErrorKind::MissingConnection => NO_SUCH_THREAD,
        ErrorKind::MissingSetting => UNKNOWN_SYSTEM_VARIABLE,
        ErrorKind::TableExists => TABLE_EXISTS_ERROR,
        ErrorKind::DatabaseExists => DB_CREATE_EXISTS,
        ErrorKind::NotUndone => WARNING_NOT_COMPLETE_ROLLBACK,
        ErrorKind::Confined => OPTION_PREVENTS_STATEMENT,
        ErrorKind::Denied => DBACCESS_DENIED_ERROR,
        ErrorKind::ReadOnly => CANT_EXECUTE_IN_READ_ONLY_TRANSACTION,
        _ => UNKNOWN_ERROR,
    }
}
