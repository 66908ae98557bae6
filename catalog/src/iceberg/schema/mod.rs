//! Converts between our definition of a table and Iceberg's. What Iceberg cannot say is kept in
//! table properties.

mod evolve;
mod export;
mod import;
mod types;

use serde::{Deserialize, Serialize};
use tideload_base::ColumnType;
use tideload_planner::ColumnDefault;

pub(crate) use self::export::{NewTable, doris_property, format_version, refused, to_iceberg};
pub(super) use self::import::{partitioning, sort_keys, write_default};
pub(super) use self::types::column_type;

/// The property that holds, as JSON, a [`Declared`] for each field id that needs one.
const COLUMNS_PROPERTY: &str = "tideload.columns";

/// The property that holds a [`tideload_planner::Doris`] as JSON.
const DORIS_PROPERTY: &str = "tideload.doris";

/// The type and the default that a column was declared with, where Iceberg's schema loses them.
#[derive(Serialize, Deserialize)]
struct Declared {
    #[serde(rename = "type")]
    kind: ColumnType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<ColumnDefault>,
}
