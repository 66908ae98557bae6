//! SET, SHOW VARIABLES and `@@name`, and what a client takes for a transaction.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use tideload_base::{Error, ErrorKind, Result};
use tideload_formats::convert::to_text;
use tideload_planner::MAX_SCRIPT_BYTES;
use tideload_planner::ast::{Assigned, Statement, Transaction};

use super::Session;
use super::show::texts;
use crate::job::{Listener, with_notes};

/// The version that the server announces. Drivers choose their features by the first number.
pub(crate) const SERVER_VERSION: &str = concat!("5.7.99-tideload-", env!("CARGO_PKG_VERSION"));

/// The names and fixed values of the variables that MySQL's drivers ask about as they connect.
const FIXED_VARIABLES: &[(&str, &str)] = &[
    ("auto_increment_increment", "1"),
    ("character_set_client", "utf8mb4"),
    ("character_set_connection", "utf8mb4"),
    ("character_set_database", "utf8mb4"),
    ("character_set_results", "utf8mb4"),
    ("character_set_server", "utf8mb4"),
    ("collation_connection", "utf8mb4_bin"),
    ("collation_database", "utf8mb4_bin"),
    ("collation_server", "utf8mb4_bin"),
    ("init_connect", ""),
    ("license", "Apache-2.0"),
    ("lower_case_table_names", "1"),
    ("net_buffer_length", "16384"),
    ("performance_schema", "0"),
    ("query_cache_size", "0"),
    ("query_cache_type", "OFF"),
    ("socket", ""),
    ("sql_auto_is_null", "0"),
    ("system_time_zone", "UTC"),
    ("transaction_isolation", "READ-COMMITTED"),
    ("tx_isolation", "READ-COMMITTED"),
    ("version", SERVER_VERSION),
    ("version_comment", "Tideload"),
];

/// What has happened since the last BEGIN, COMMIT or ROLLBACK. Every statement commits by itself,
/// so this serves only to refuse a ROLLBACK that would undo something, and a write that was forsworn.
#[derive(Default)]
pub(super) struct ClientTransaction {
    /// Whether it was opened with BEGIN.
    is_explicit: bool,
    has_written: bool,
    is_read_only: bool,
}

impl Session {
    /// Runs SET. If any assignment fails, none takes effect.
    pub(super) fn set(
        &mut self,
        assignments: &[(String, Assigned)],
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let mut settings = self.context.settings.clone();
        let mut values = Vec::new();
        for (name, value) in assignments {
            values.push((name, self.value_to_assign(value, listener)?));
        }
        with_notes(listener, |notes| {
            for (name, value) in &values {
                if let Some(note) = settings.set(name, value)? {
                    notes.push(note);
                }
            }
            Ok(())
        })?;
        // To a client, changing autocommit is a commit.
        if settings.autocommit != self.context.settings.autocommit {
            self.transaction.has_written = false;
        }
        self.context.settings = settings;
        Ok(())
    }

    fn value_to_assign(&self, value: &Assigned, listener: &mut dyn Listener) -> Result<String> {
        let query = match value {
            Assigned::Text(text) => return Ok(text.clone()),
            Assigned::Computed(query) => query,
        };
        if !query.relations.is_empty() {
            return Err(Error::statement(
                "the value of a setting cannot come from a table",
            ));
        }
        let planned = match self.plan(query, listener) {
            Ok(planned) => planned,
            // Dumps restore the mode from a user variable, and there are none here.
            Err(error) => {
                listener.warn(&format!("sql_mode stays as it is: {error}"));
                return Ok(self.context.settings.sql_mode().to_owned());
            }
        };
        let mut value = None;
        planned.for_each(&self.context.interruption, |batch| {
            value = to_text(batch.column(0), self.context.zone())?
                .pop()
                .flatten()
                .or(value.take());
            Ok(())
        })?;
        Ok(value.unwrap_or_default())
    }

    /// Returns the value of every variable, and of the connection's calls such as
    /// `connection_id()`.
    fn named_values(&self) -> BTreeMap<String, String> {
        let mut values = self.context.settings.listed();
        for &(name, value) in FIXED_VARIABLES {
            values.insert(name.to_owned(), value.to_owned());
        }
        let is_read_only = u8::from(self.context.settings.transaction_read_only);
        for name in ["transaction_read_only", "tx_read_only"] {
            values.insert(name.to_owned(), is_read_only.to_string());
        }
        values.insert(
            "sql_mode".to_owned(),
            self.context.settings.sql_mode().to_owned(),
        );
        let zone = values["timezone"].clone();
        values.insert("time_zone".to_owned(), zone);
        values.insert(
            "max_allowed_packet".to_owned(),
            MAX_SCRIPT_BYTES.to_string(),
        );
        for (name, value) in &self.of_connection {
            values.insert(name.to_string(), value.clone());
        }
        values
    }

    /// Returns the rows that SHOW VARIABLES selects from.
    pub(super) fn variables(&self) -> Result<RecordBatch> {
        let mut values = self.named_values();
        values.retain(|name, _| !name.ends_with("()"));
        let rows: Vec<_> = values.into_iter().collect();
        Ok(RecordBatch::try_from_iter([
            (
                "Variable_name",
                texts(&rows, |(name, _)| Some(name.clone())),
            ),
            ("Value", texts(&rows, |(_, value)| Some(value.clone()))),
        ])?)
    }

    /// Returns the value of the variable `@@name`, or of a call if `name` ends in `()`.
    pub(super) fn value_of(&self, name: &str) -> Option<String> {
        match name {
            "database()" | "schema()" => Some(self.context.database.name.clone()),
            "version()" => Some(SERVER_VERSION.to_owned()),
            "user()" | "current_user()" => Some(format!("{}@%", self.context.rights.name())),
            _ => self.named_values().remove(name),
        }
    }

    /// Runs BEGIN, COMMIT or ROLLBACK.
    pub(super) fn mark_transaction(&mut self, statement: Transaction) -> Result<()> {
        if statement == Transaction::NextIsReadOnly {
            self.transaction.is_read_only = true;
            return Ok(());
        }
        let was_announced = self.transaction.is_read_only && !self.transaction.is_explicit;
        let is_open = self.transaction.is_explicit || !self.context.settings.autocommit;
        let seems_uncommitted = is_open && self.transaction.has_written;
        self.transaction = ClientTransaction {
            is_explicit: matches!(statement, Transaction::Begin | Transaction::BeginReadOnly),
            is_read_only: statement == Transaction::BeginReadOnly
                || (statement == Transaction::Begin && was_announced),
            has_written: false,
        };
        if statement == Transaction::Rollback && seems_uncommitted {
            return Err(Error::new(
                ErrorKind::NotUndone,
                "ROLLBACK undoes nothing: each load and insert commits by itself",
            ));
        }
        Ok(())
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.transaction.is_read_only || self.context.settings.transaction_read_only
    }

    /// Under autocommit, a query outside BEGIN is a whole transaction.
    pub(super) fn end_statement(&mut self, statement: &Statement) {
        if matches!(statement, Statement::Select(_))
            && self.context.settings.autocommit
            && !self.transaction.is_explicit
        {
            self.transaction.is_read_only = false;
        }
    }

    /// Records that the session has written rows, which a later ROLLBACK cannot undo.
    pub(crate) fn note_write(&mut self) {
        self.transaction.has_written = true;
    }
}
