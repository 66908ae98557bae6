//! Decides whether the user may run a statement, before any of it runs.
//!
//! A load's own tables are checked when its request is made, since its settings can name more.

use tideload_base::{DatabaseName, Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::ast::{AccountStatement, Alteration, InsertRows, Load, Privilege, Statement};
use tideload_planner::{Listing, Query, Relation, parse_table_name};
use tideload_stores::take_store_properties;

use super::Session;
use super::file_access::check_glob;
use crate::context::{Context, Rights};
use crate::query::{is_information_schema, take_glob};

impl Session {
    /// Fails in a read-only transaction.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_read_only() {
            return Err(Error::new(
                ErrorKind::ReadOnly,
                "this statement cannot run in a READ ONLY transaction",
            ));
        }
        Ok(())
    }

    /// Fails unless the statement may run. The grants are read anew, so that a REVOKE holds at once.
    pub(crate) fn authorize(&mut self, statement: &Statement) -> Result<()> {
        if !only_reads(statement) {
            self.check_writable()?;
        }
        let Rights::Granted(known) = &self.context.rights else {
            return Ok(());
        };
        match self.context.engine.warehouse.user(&known.name)? {
            Some(now) if now.id == known.id => self.context.rights = Rights::Granted(now),
            _ => return Err(self.context.rights.denial("the user has been dropped")),
        }
        check(statement, &self.context)
    }
}

fn only_reads(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::Account(AccountStatement::ShowGrants(_) | AccountStatement::ShowAllGrants)
            | Statement::Client(_)
            | Statement::Describe(_)
            | Statement::DescribeFormatted(_)
            | Statement::DescribeFunction(_)
            | Statement::Explain(_)
            | Statement::ExplainSelect(_)
            | Statement::ExplainShape(_)
            | Statement::Select(_)
            | Statement::Set(_)
            | Statement::ShowCatalogs
            | Statement::ShowCreateTable(_)
            | Statement::ShowDatabases { .. }
            | Statement::ShowFullColumns { .. }
            | Statement::ShowLoad(_)
            | Statement::ShowLoadWarnings { .. }
            | Statement::ShowPartitions(_)
            | Statement::ShowTables { .. }
            | Statement::Switch(_)
            | Statement::Transaction(_)
            | Statement::Use(_)
    )
}

/// It has no arm for "all others", so that a new statement cannot be forgotten.
fn check(statement: &Statement, context: &Context) -> Result<()> {
    let rights = &context.rights;
    let complete = |database: Option<&DatabaseName>| context.database.complete(database);
    let on_table =
        |privilege, name: &TableName| rights.require(privilege, &complete(name.database.as_ref()));
    match statement {
        Statement::CreateCatalog { .. } | Statement::DropCatalog { .. } => {
            rights.require_root("create or drop a catalog")
        }
        Statement::Switch(catalog)
        | Statement::ShowDatabases {
            catalog: Some(catalog),
            ..
        } => {
            if rights.sees_catalog(catalog) {
                return Ok(());
            }
            Err(rights.denial(format_args!(
                "this needs a privilege in the catalog {catalog}"
            )))
        }
        Statement::CreateDatabase { name, .. } => {
            rights.require(Privilege::Create, &complete(Some(name)))
        }
        Statement::DropDatabase { name, .. } => {
            rights.require(Privilege::Drop, &complete(Some(name)))
        }
        Statement::Use(name) => rights.require_sight(&complete(Some(name))),
        Statement::ShowTables { database, .. } => {
            rights.require_sight(&complete(database.as_ref()))
        }

        Statement::CreateTable(create) => {
            on_table(Privilege::Create, &create.name)?;
            check_table_properties(&create.properties, context)?;
            let Some(query) = &create.query else {
                return Ok(());
            };
            on_table(Privilege::Load, &create.name)?;
            check_query(query, context)
        }
        Statement::AlterTable(name, alteration) => {
            on_table(Privilege::Alter, name)?;
            check_alteration(name, alteration, context)
        }
        Statement::CreateIndex(table)
        | Statement::Describe(table)
        | Statement::DescribeFormatted(table)
        | Statement::ShowCreateTable(table)
        | Statement::ShowFullColumns { table, .. } => {
            rights.require_sight(&complete(table.database.as_ref()))
        }
        Statement::Optimize(table) | Statement::Vacuum { table, .. } => {
            on_table(Privilege::Alter, table)
        }
        Statement::DropTable { name, .. } => on_table(Privilege::Drop, name),
        Statement::ShowPartitions(table) => on_table(Privilege::Select, table),
        Statement::Truncate(table, _) => on_table(Privilege::Load, table),
        Statement::Delete(table, _) => {
            on_table(Privilege::Load, table)?;
            // The count of deleted rows tells what the table holds.
            on_table(Privilege::Select, table)
        }

        Statement::Load(load) => check_load(load, context),
        Statement::LoadInfile(infile) if infile.is_local => {
            on_table(Privilege::Load, &infile.load.sources[0].table)
        }
        Statement::LoadInfile(infile) => check_load(&infile.load, context),
        Statement::LoadData(load) => {
            on_table(Privilege::Load, &load.table)?;
            if !load.is_local && !rights.reads_everything() {
                return Err(rights.denial("LOAD DATA without LOCAL reads with the table's keys, which needs SELECT_PRIV on *.*.*"));
            }
            check_glob(&load.path, &Properties::default(), context)
        }
        Statement::Insert(insert) => {
            on_table(Privilege::Load, &insert.table)?;
            match &insert.rows {
                InsertRows::Query(query) => check_query(query, context),
                InsertRows::Values(_) => Ok(()),
            }
        }
        Statement::CreateJob(create) => check(&create.statement, context),
        Statement::Explain(inner)
        | Statement::ExplainShape(inner)
        | Statement::ExplainAnalyze(inner) => check(inner, context),

        Statement::Select(query)
        | Statement::ExplainSelect(query)
        | Statement::DescribeFunction(query)
        | Statement::ShowLoad(query)
        | Statement::CancelLoad(query) => check_query(query, context),
        Statement::UndoLoad { database, .. } => {
            rights.require(Privilege::Load, &complete(database.as_ref()))
        }

        // These check for themselves, or show only what the user may see.
        Statement::Account(_)
        | Statement::CleanLabel { .. }
        | Statement::Client(_)
        | Statement::ControlJob(..)
        | Statement::Set(_)
        | Statement::ShowCatalogs
        | Statement::ShowDatabases { catalog: None, .. }
        | Statement::ShowLoadWarnings { .. }
        | Statement::Transaction(_) => Ok(()),
    }
}

/// A table that lay over another's files would show them, and could delete them.
fn check_table_properties(properties: &Properties, context: &Context) -> Result<()> {
    let names_a_place = |key: &String| {
        let key = key.to_lowercase();
        key.split(['.', '_', '-'])
            .any(|word| word == "location" || word == "path")
    };
    let store = take_store_properties(&mut properties.clone(), &mut Vec::new())?;
    if properties.0.keys().any(names_a_place) || !store.0.is_empty() {
        return context.rights.require_root("say where a table's files are");
    }
    Ok(())
}

fn check_alteration(name: &TableName, alteration: &Alteration, context: &Context) -> Result<()> {
    match alteration {
        Alteration::SetProperties(properties) => check_table_properties(properties, context),
        Alteration::Rename(new) => {
            let from = context.database.complete(name.database.as_ref());
            // The name may be completed from the table's database or from the current one.
            for to in [
                from.complete(new.database.as_ref()),
                context.database.complete(new.database.as_ref()),
            ] {
                if new.database.is_some() && to != from {
                    context.rights.require(Privilege::Select, &from)?;
                    context.rights.require(Privilege::Drop, &from)?;
                    context.rights.require(Privilege::Create, &to)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn check_load(load: &Load, context: &Context) -> Result<()> {
    let (database, _) = context.label(&load.label)?;
    context.rights.require(Privilege::Load, &database)?;
    let store = take_store_properties(&mut load.store.clone(), &mut Vec::new())?;
    for glob in load.sources.iter().flat_map(|source| &source.patterns) {
        check_glob(glob, &store, context)?;
    }
    Ok(())
}

fn check_query(query: &Query, context: &Context) -> Result<()> {
    let rights = &context.rights;
    let may_read = |name: &TableName| {
        rights.require(
            Privilege::Select,
            name.in_database(&context.database).database(),
        )
    };
    for relation in &query.relations {
        match relation {
            Relation::Table { name, .. } if is_information_schema(name, context)? => {}
            Relation::Table { name, .. } => may_read(name)?,
            Relation::Function { name, arguments } if relation.reads_files() => {
                if !rights.has_somewhere(Privilege::Load) && !rights.reads_everything() {
                    return Err(
                        rights.denial(format_args!("{name}() needs LOAD_PRIV on some database"))
                    );
                }
                let (stores, glob) = take_glob(name, &mut arguments.clone(), &mut Vec::new())?;
                check_glob(&glob, stores.properties(), context)?;
            }
            Relation::Function { arguments, .. } => {
                // Every spelling of the argument counts, whichever of them the function takes.
                for (_, table) in arguments.clone().take_if(|key| key == "table").0 {
                    may_read(&parse_table_name(&table)?)?;
                }
            }
            Relation::Listing(Listing::Tables { database, .. }) => {
                rights.require_sight(&context.database.complete(database.as_ref()))?;
            }
            // The list of loads is checked as it is made.
            Relation::Listing(_) => {}
        }
    }
    Ok(())
}
