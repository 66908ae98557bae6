//! Plans and runs a session's queries, and finds the columns that a query gives.

use tideload_base::{ColumnType, Result};
use tideload_planner::{Column, Listing, Query, Relation};

use super::{Session, show};
use crate::context::Context;
use crate::job::{Listener, with_notes};
use crate::query::{self, Planned, Resolved};

impl Session {
    /// Runs a query, and gives its rows and its warnings to the listener.
    pub(super) fn select(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let is_listing = matches!(query.relations[..], [Relation::Listing(_)]);
        let planned = match self.context.settings.sql_select_limit {
            Some(rows) if !is_listing => self.plan(&query.with_default_limit(rows), listener)?,
            _ => self.plan(query, listener)?,
        };
        listener.start_rows(&planned.schema, self.context.zone())?;
        let notes = if listener.may_stall() {
            query::deliver(planned, &self.context, |batch| listener.rows(&batch))?
        } else {
            planned.for_each(&self.context.interruption, |batch| listener.rows(&batch))?;
            planned.notes()
        };
        listener.end_rows()?;
        for note in notes {
            listener.warn(&note);
        }
        Ok(())
    }

    /// Looks up a query's relations and variables, and makes it ready to run.
    pub(crate) fn plan(&self, query: &Query, listener: &mut dyn Listener) -> Result<Planned> {
        let relations = with_notes(listener, |notes| {
            let relations = query.relations.iter();
            relations
                .map(|relation| self.resolve(relation, notes))
                .collect()
        })?;
        let query = query.with_session_values(|name| self.value_of(name))?;
        let clock = Context::clock(self.context.zone());
        query::plan(
            &query,
            relations,
            clock,
            self.context.settings.losses(),
            &self.context.engine,
        )
    }

    /// Looks up what a query reads. Only a session can list its loads and its variables.
    fn resolve(&self, relation: &Relation, notes: &mut Vec<String>) -> Result<Resolved> {
        match relation {
            Relation::Listing(Listing::Loads { database, label }) => {
                let loads = self.loads(database.as_ref(), label.as_deref())?;
                Ok(Resolved::Memory(loads))
            }
            Relation::Listing(Listing::Variables) => Ok(Resolved::Memory(self.variables()?)),
            Relation::Listing(Listing::Tables { database, like }) => Ok(Resolved::Memory(
                show::full_tables(&self.context, database.as_ref(), like.as_deref())?,
            )),
            Relation::Listing(Listing::Collations) => Ok(Resolved::Memory(show::collations()?)),
            Relation::Listing(Listing::CharacterSets) => {
                Ok(Resolved::Memory(show::character_sets()?))
            }
            _ => Resolved::new(relation, &self.context, notes),
        }
    }

    /// Returns the columns that a table would need in order to hold the query's result.
    pub(super) fn columns_of(
        &self,
        query: &Query,
        listener: &mut dyn Listener,
    ) -> Result<Vec<Column>> {
        let schema = self.plan(query, listener)?.schema;
        // Expressions make nanoseconds of their own accord, so the result keeps such a type only
        // if a table that the query reads has one.
        let keeps_exact_types = self.reads_rare_type(query)?;
        let mut columns = Vec::new();
        for field in schema.fields() {
            let kind = if keeps_exact_types {
                ColumnType::exactly(field.data_type())
            } else {
                ColumnType::holding(field.data_type())
            };
            columns.push(Column::new(field.name().clone(), kind));
        }
        // A query sees a UUID as text and a FIXED as bytes, so only the table knows what they were.
        let is_disguised =
            |leaf: &ColumnType| matches!(leaf, ColumnType::Uuid | ColumnType::Fixed(_));
        for (column, copied) in columns.iter_mut().zip(self.copied_types(query)?) {
            if let Some(kind) = copied
                && kind.has_leaf(&is_disguised)
            {
                column.kind = kind;
            }
        }
        Ok(columns)
    }

    /// Whether a table that the query reads has nanoseconds or times of day in any column.
    fn reads_rare_type(&self, query: &Query) -> Result<bool> {
        let is_rare = |leaf: &ColumnType| leaf.is_in_nanoseconds() || *leaf == ColumnType::Time;
        let mut has_rare_type = false;
        for relation in &query.relations {
            if let Relation::Table { name, .. } = relation
                && !query::is_information_schema(name, &self.context)?
            {
                let columns = self.context.definition(name)?.columns;
                has_rare_type |= columns.iter().any(|column| column.kind.has_leaf(&is_rare));
            }
        }
        Ok(has_rare_type)
    }

    /// For each result of a plain selection from one table, returns the type of the table's column
    /// that it copies, if it copies one. Any other query gives an empty list.
    fn copied_types(&self, query: &Query) -> Result<Vec<Option<ColumnType>>> {
        let Some(select) = query.as_simple() else {
            return Ok(Vec::new());
        };
        let [Relation::Table { name, suffix, .. }] = &query.relations[..] else {
            return Ok(Vec::new());
        };
        if suffix.is_some() || query::is_information_schema(name, &self.context)? {
            return Ok(Vec::new());
        }
        let columns = self.context.definition(name)?.columns;
        let mut kinds = Vec::new();
        for item in &select.items {
            // An item without an expression is a `*`.
            let Some(expression) = item else {
                kinds.extend(columns.iter().map(|column| Some(column.kind.clone())));
                continue;
            };
            let name = expression.as_column().unwrap_or_default().to_lowercase();
            let copied = columns
                .iter()
                .find(|column| column.name.to_lowercase() == name);
            kinds.push(copied.map(|column| column.kind.clone()));
        }
        Ok(kinds)
    }
}
