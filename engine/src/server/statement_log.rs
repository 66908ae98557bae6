//! Logs the start and the end of a statement, for the server and for the other commands.
//!
//! A statement may hold secrets, and an error's message may quote the statement. So only the kind
//! of each is logged.

use std::time::Instant;

use tideload_base::Result;
use tideload_planner::ast::{Located, Statement};

const TARGET: &str = "tideload::statement";

/// Calls `run`, which runs the statement, between two lines of the log.
pub(crate) fn log_statement(located: &Located, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let kind = kind_of(&located.statement);
    let line = located.line;
    tracing::info!(target: TARGET, kind, line, "statement started");
    let start = Instant::now();
    let outcome = run();
    let elapsed = start.elapsed();
    match &outcome {
        Ok(()) => tracing::info!(target: TARGET, kind, line, ?elapsed, "statement finished"),
        Err(error) => {
            tracing::info!(target: TARGET, kind, line, ?elapsed, error = ?error.kind, "statement failed");
        }
    }
    outcome
}

/// Names the statements that read or change tables, which are those that can take long.
fn kind_of(statement: &Statement) -> &'static str {
    match statement {
        Statement::Load { .. } => "LOAD LABEL",
        Statement::LoadData { .. } | Statement::LoadInfile { .. } => "LOAD DATA",
        Statement::Insert { .. } => "INSERT",
        Statement::Delete { .. } => "DELETE",
        Statement::UndoLoad { .. } => "UNDO LOAD",
        Statement::Select { .. } => "SELECT",
        Statement::ExplainAnalyze { .. } => "EXPLAIN ANALYZE",
        Statement::CreateTable { .. } => "CREATE TABLE",
        Statement::AlterTable { .. } => "ALTER TABLE",
        Statement::DropTable { .. } => "DROP TABLE",
        Statement::Truncate { .. } => "TRUNCATE",
        Statement::Optimize { .. } => "OPTIMIZE",
        Statement::Vacuum { .. } => "VACUUM",
        _ => "other",
    }
}
