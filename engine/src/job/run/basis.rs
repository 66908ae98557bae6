//! What a seal says beside its files. It is stored as JSON, so a field may be added and never renamed.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tideload_base::{Error, ErrorKind, Result, TableName};
use tideload_catalog::Sealed;
use tideload_operators::Tally;
use tideload_planner::TablePlan;
use tideload_planner::expr::Clock;

use crate::context::Context;
use crate::job::request::digest_of;

/// What must be the same for epochs to belong together.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Basis {
    /// The digest of the statement.
    pub statement: String,
    /// The digest of the versions of the source files.
    pub sources: String,
    /// The name and the id of each table.
    pub tables: Vec<(TableName, String)>,
    /// The digest of the tables' columns, partitioning and order.
    pub layout: String,
    pub clock: Clock,
    pub split_bytes: u64,
    /// Whether the keyed tables stage their rows.
    pub is_staged: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SealRecord {
    pub basis: Basis,
    pub tally: Tally,
}

impl Basis {
    /// Why epochs that were sealed on an earlier basis cannot be used, if they cannot.
    pub(super) fn difference(&self, earlier: &Self) -> Option<&'static str> {
        if self.statement != earlier.statement {
            Some("the statement has changed")
        } else if self.tables != earlier.tables {
            Some("a table has been dropped")
        } else if self.layout != earlier.layout {
            Some("the schema or the partitioning of a table has changed")
        } else if self.sources != earlier.sources {
            Some("the source files have changed")
        } else {
            None
        }
    }
}

/// The digest is stored, so each field keeps the shape here that it has in format version 1.
pub(super) fn layout_digest(tables: &[TablePlan]) -> String {
    let mut layouts = Vec::new();
    for plan in tables {
        let mut fields = Vec::new();
        for field in &plan.fields {
            let id = field.in_table.as_ref().map(|field| field.id);
            fields.push(json!({"name": field.name, "id": id, "optional": field.optional, "default": field.default}));
        }
        let table = &plan.table;
        let named = table.named_partitions();
        layouts.push(json!([
            table.columns,
            table.partitioning,
            table.order,
            named,
            fields,
            plan.partition_names
        ]));
    }
    digest_of(&Json::Array(layouts))
}

impl SealRecord {
    pub(super) fn of(epoch: &Sealed) -> Result<Self> {
        Self::deserialize(&epoch.account).map_err(|error| {
            Error::new(
                ErrorKind::Storage,
                format_args!("a sealed epoch is damaged: {error}"),
            )
        })
    }
}

/// Deletes the files of epochs that have been taken out of the catalog. Those of a dropped table went with it.
pub(crate) fn discard_sealed(context: &Context, epochs: Vec<Sealed>) -> Result<()> {
    for epoch in epochs {
        for (index, (name, id)) in SealRecord::of(&epoch)?.basis.tables.iter().enumerate() {
            if let Ok(table) = context.table(name)
                && table.id() == *id
            {
                epoch.discard(index, &table)?;
            }
        }
    }
    Ok(())
}
