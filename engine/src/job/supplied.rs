//! Plans a load of the Arrow batches that a program supplies. They enter the dataflow as a query's output does.

use std::sync::{Arc, Mutex};

use arrow::datatypes::Schema;
use futures::StreamExt;
use tideload_base::{Error, Result};
use tideload_planner::bind::{bind_positional, choose_partitions, insert_targets};
use tideload_planner::{InputKind, check_label};

use super::insert::add_generated;
use super::request::{Prepared, Request, Rows, replacement};
use super::watch::BatchStream;
use crate::cluster::Batches;
use crate::context::Context;

pub(super) struct Supplied {
    pub columns: Vec<String>,
    /// They can be read once.
    batches: Mutex<Option<Batches>>,
}

impl Request {
    pub(crate) fn of_supplied(
        table: &str,
        label: &str,
        (schema, batches): (&Schema, Batches),
        context: &Context,
    ) -> Result<Self> {
        check_label(label)?;
        let table = context.table(&tideload_planner::parse_table_name(table)?)?;
        let (definition, settings) = (&table.definition, context.settings.clone());
        let columns = schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        Ok(Self {
            database: definition.name.database().clone(),
            label: label.to_owned(),
            comment: None,
            clock: Context::clock(context.zone()),
            replace: vec![replacement(
                settings.write_mode,
                definition,
                choose_partitions(definition, &Vec::new())?,
            )],
            rows: Rows::Supplied(Arc::new(Supplied {
                columns,
                batches: Mutex::new(Some(batches)),
            })),
            tables: vec![table],
            settings,
        })
    }

    pub(super) fn take_supplied(&self) -> Option<BatchStream> {
        let Rows::Supplied(supplied) = &self.rows else {
            return None;
        };
        let mut batches = supplied.batches.lock().ok()?.take()?;
        // A supplier that goes without saying that it has ended must not pass for one that has.
        let cut_off = || {
            Some(Err(Error::source(
                "the program stopped supplying batches before their end",
            )))
        };
        Some(
            futures::stream::poll_fn(move |context| {
                batches
                    .poll_recv(context)
                    .map(|next| next.unwrap_or_else(cut_off))
            })
            .boxed(),
        )
    }
}

impl Supplied {
    pub(super) fn prepare(&self, prepared: &mut Prepared) -> Result<()> {
        let (table, clock) = (prepared.plan.tables[0].table.clone(), prepared.plan.clock);
        let chosen = choose_partitions(&table, &Vec::new())?;
        let targets = insert_targets(&table, (Some(&self.columns), &chosen), self.columns.len())?;
        add_generated(
            InputKind::Batches,
            bind_positional(&table, &targets, &chosen, clock)?,
            prepared,
        )
    }
}
