//! SET, SHOW VARIABLES and `@@name`, and what a client takes for a transaction.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use tideload_base::{Error, Result};
use tideload_planner::MAX_SCRIPT_BYTES;
use tideload_planner::ast::Transaction;

use super::Session;
use super::show::texts;
use crate::job::{Listener, with_notes};

/// Drivers choose their features by the first number.
pub(crate) const SERVER_VERSION: &str = concat!("5.7.99-tideload-", env!("CARGO_PKG_VERSION"));

/// What MySQL's drivers ask about as they connect.
const FACTS: &[(&str, &str)] = &[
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
    ("sql_mode", ""),
    ("system_time_zone", "UTC"),
    ("transaction_isolation", "READ-COMMITTED"),
    ("transaction_read_only", "0"),
    ("tx_isolation", "READ-COMMITTED"),
    ("tx_read_only", "0"),
    ("version", SERVER_VERSION),
    ("version_comment", "Tideload"),
];

/// Since the last COMMIT.
#[derive(Default)]
pub(super) struct Unit {
    has_begun: bool,
    has_written: bool,
}

impl Session {
    pub(super) fn set(
        &mut self,
        pairs: &[(String, String)],
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let mut settings = self.context.settings.clone();
        with_notes(listener, |notes| {
            pairs.iter().try_for_each(|(name, value)| {
                settings.set(name, value).map(|note| notes.extend(note))
            })
        })?;
        self.unit.has_written &= settings.autocommit == self.context.settings.autocommit;
        self.context.settings = settings;
        Ok(())
    }

    fn named_values(&self) -> BTreeMap<String, String> {
        let mut values = self.context.settings.listed();
        let own = [
            ("time_zone", values["timezone"].clone()),
            ("max_allowed_packet", MAX_SCRIPT_BYTES.to_string()),
        ];
        let facts = FACTS.iter().map(|(name, value)| (*name, value.to_string()));
        values.extend(
            facts
                .chain(own)
                .chain(self.of_connection.clone())
                .map(|(name, value)| (name.to_owned(), value)),
        );
        values
    }

    pub(crate) fn variables(&self) -> Result<RecordBatch> {
        let rows: Vec<_> = self
            .named_values()
            .into_iter()
            .filter(|(name, _)| !name.ends_with("()"))
            .collect();
        Ok(RecordBatch::try_from_iter([
            (
                "Variable_name",
                texts(&rows, |(name, _)| Some(name.clone())),
            ),
            ("Value", texts(&rows, |(_, value)| Some(value.clone()))),
        ])?)
    }

    /// Of `@@name`, or of a call written as `name()`.
    pub(super) fn value_of(&self, name: &str) -> Option<String> {
        match name {
            "database()" | "schema()" => Some(self.context.database.name.clone()),
            "version()" => Some(SERVER_VERSION.to_owned()),
            "user()" | "current_user()" => Some("root@%".to_owned()),
            _ => self.named_values().remove(name),
        }
    }

    pub(super) fn mark(&mut self, transaction: Transaction) -> Result<()> {
        let next = Unit {
            has_begun: transaction == Transaction::Begin,
            has_written: false,
        };
        let Unit {
            has_begun,
            has_written,
        } = std::mem::replace(&mut self.unit, next);
        match transaction == Transaction::Rollback
            && has_written
            && (has_begun || !self.context.settings.autocommit)
        {
            true => Err(Error::statement(
                "ROLLBACK undoes nothing: each load and insert commits by itself",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn note_write(&mut self) {
        self.unit.has_written = true;
    }
}
