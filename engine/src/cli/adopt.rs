//! `tideload adopt`: makes a copied or moved warehouse own the files below it.

use std::path::PathBuf;

use tideload_base::Result;
use tideload_catalog::{OutsideTables, Warehouse};

use super::terminal::print_message;

/// The arguments of `tideload adopt`.
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The warehouse, in its new place
    #[arg(
        long,
        value_name = "DIR",
        env = "TIDELOAD_WAREHOUSE",
        default_value = "warehouse"
    )]
    warehouse: PathBuf,
    /// Also own the tables whose files lie outside it. Give this only if the original is no longer used
    #[arg(long)]
    outside_tables: bool,
    /// Move the warehouse's catalog, labels and seals to this PostgreSQL database
    #[arg(long, value_name = "URL", conflicts_with = "outside_tables")]
    catalog: Option<String>,
}

/// Adopts the warehouse, and returns the line to print.
pub(super) fn adopt(arguments: &Arguments) -> Result<String> {
    let directory = arguments.warehouse.display();
    if let Some(url) = &arguments.catalog {
        let has_moved = Warehouse::hand_over(&arguments.warehouse, url)?;
        let when = if has_moved { "now" } else { "already" };
        return Ok(format!(
            "the catalog of {directory} is in PostgreSQL {when}\n"
        ));
    }
    let outside = if arguments.outside_tables {
        OutsideTables::Own
    } else {
        OutsideTables::Borrow
    };
    let adopted = Warehouse::adopt(&arguments.warehouse, outside)?;
    for warning in &adopted.warnings {
        print_message(&format!("warning: {warning}"));
    }
    let tables = if adopted.tables == 1 {
        "1 table".to_owned()
    } else {
        format!("{} tables", adopted.tables)
    };
    Ok(match adopted.from {
        Some(from) => format!("{directory} has adopted {tables} from {}\n", from.display()),
        None if adopted.tables > 0 => format!("{directory} has adopted {tables}\n"),
        None => format!("{directory} is at home already\n"),
    })
}
