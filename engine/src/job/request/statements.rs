//! Makes the request of each statement that loads.

use std::sync::{Arc, Mutex};

use arrow::datatypes::Schema;
use tideload_base::{Error, Properties, Result, TableName};
use tideload_catalog::{Replace, StoredTable};
use tideload_planner::ast::{
    Action, DataInfile, Insert, InsertRows, Load, LoadData, LoadInfile, Privilege, Statement,
};
use tideload_planner::bind::{Chosen, FORMAT_PROPERTIES, check_condition, choose_partitions};
use tideload_planner::expr::Expression;
use tideload_planner::{
    NewColumns, Relation, Setter, Settings, StoredAs, Table, WriteMode, check_label,
    parse_table_name,
};
use tideload_stores::{STORE_PROPERTIES, take_store_properties};

use super::{Clause, Request, Rewriting, RowSource, Supplied, rewrite_settings};
use crate::cluster::Batches;
use crate::context::Context;

/// What a write in this mode replaces, given its PARTITION clause.
fn replacement(mode: WriteMode, table: &Table, chosen: Chosen) -> Replace {
    match mode {
        WriteMode::Append => Replace::Nothing,
        WriteMode::OverwritePartitions if table.is_partitioned() => Replace::Touched,
        _ => Replace::Chosen(chosen),
    }
}

/// What an INSERT or a LOAD DATA replaces. A PARTITION clause that leaves nothing to the rows is replaced even if it
/// gets none.
fn overwritten(is_overwrite: bool, table: &Table, chosen: Chosen, settings: &Settings) -> Replace {
    let mode = if !is_overwrite {
        WriteMode::Append
    } else if chosen.is_complete(table) {
        WriteMode::Overwrite
    } else {
        settings.overwrite_scope
    };
    replacement(mode, table, chosen)
}

/// What the clauses of a LOAD LABEL replace in the table with this index.
fn replaced_by_clauses(
    index: usize,
    table: &Table,
    clauses: &[Clause],
    mode: WriteMode,
) -> Result<Replace> {
    let own = clauses.iter().filter(|clause| clause.table == index);
    let mut choices: Vec<_> = own.map(|clause| &clause.infile.partitions).collect();
    choices.dedup();
    if choices.len() > 1 && mode == WriteMode::Overwrite {
        return Err(Error::statement(
            "to overwrite a table, all its DATA INFILE clauses must name the same partitions",
        ));
    }
    Ok(replacement(
        mode,
        table,
        choose_partitions(table, choices[0])?,
    ))
}

fn new_label(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

impl Request {
    /// A request for one table, under a label in that table's database.
    fn into_table(
        table: StoredTable,
        label: String,
        settings: Settings,
        replace: Replace,
        rows: RowSource,
    ) -> Self {
        Self {
            database: table.definition.name.database().clone(),
            label,
            comment: None,
            clock: Context::clock(settings.timezone),
            settings,
            tables: vec![table],
            replace: vec![replace],
            rows,
            rejects: None,
            chosen_files: None,
        }
    }

    /// Fails unless the user may load all its tables, in the way that its settings say.
    fn authorize(self, context: &Context) -> Result<Self> {
        for table in &self.tables {
            let database = table.definition.name.database();
            context.rights.require(Privilege::Load, database)?;
            if self.settings.new_columns == NewColumns::Add {
                context.rights.require(Privilege::Alter, database)?;
            }
        }
        if let Some(name) = &self.settings.rejects_table {
            let name = name.in_database(self.tables[0].definition.name.database());
            context.rights.require(Privilege::Load, name.database())?;
            if !context.rights.has(Privilege::Create, name.database())
                && !context.catalog(name.database())?.has_table(&name)?
            {
                context.rights.require(Privilege::Create, name.database())?;
            }
        }
        Ok(self)
    }

    /// MySQL's LOAD DATA INFILE.
    fn of_infile(infile: &LoadInfile, context: &Context, notes: &mut Vec<String>) -> Result<Self> {
        let mut load = infile.with_escapes(context.settings.backslashes);
        if load.label.name.is_empty() {
            load.label.name = new_label("load_data");
        }
        // On the server, the client's file has taken the place of standard input.
        if infile.is_local && context.settings.setter == Setter::Client {
            load.sources[0].patterns = vec!["-".to_owned()];
        }
        Self::of_load(&load, context, notes)
    }

    /// LOAD LABEL.
    pub(crate) fn of_load(load: &Load, context: &Context, notes: &mut Vec<String>) -> Result<Self> {
        let mut with = load.store.clone();
        let mut properties = load.properties.clone();
        // Doris's own examples put format options beside the job's and the store's.
        let mut formats = properties.take_if(|key| FORMAT_PROPERTIES.contains(&key));
        formats.fill_from(&with.take_if(|key| FORMAT_PROPERTIES.contains(&key)));
        let store = take_store_properties(&mut with, notes)?;
        with.refuse_rest("a property of a store", STORE_PROPERTIES)?;
        context.lend(&store);
        let comment = load.comment.clone().or(properties.take("comment"));
        let mut settings = context.settings.clone();
        for (name, value) in &properties.0 {
            notes.extend(settings.set(name, value)?);
        }
        let (database, label) = context.label(&load.label)?;
        context
            .catalog(&database)?
            .require_database(&database.name)?;

        let mut tables: Vec<StoredTable> = Vec::new();
        let mut clauses = Vec::new();
        for infile in &load.sources {
            let mut infile = infile.clone();
            infile.properties.fill_from(&formats);
            let name = infile.table.in_database(&database);
            let table = tables
                .iter()
                .position(|table| table.definition.name == name)
                .unwrap_or(tables.len());
            if table == tables.len() {
                tables.push(context.table(&name)?);
            }
            clauses.push(Clause { table, infile });
        }
        StoredTable::check_together(&tables)?;
        let changes_rows = clauses
            .iter()
            .any(|clause| clause.infile.action != Action::Append);
        if changes_rows && settings.write_mode != WriteMode::Append {
            return Err(Error::statement(
                "MERGE, DELETE and NEGATIVE change the rows that are there, so write_mode must be append",
            ));
        }
        let mut replace = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            replace.push(replaced_by_clauses(
                index,
                &table.definition,
                &clauses,
                settings.write_mode,
            )?);
        }
        let request = Self {
            database,
            label,
            comment,
            clock: Context::clock(settings.timezone),
            settings,
            tables,
            replace,
            rows: RowSource::Files { clauses, store },
            rejects: None,
            chosen_files: None,
        };
        request.authorize(context)?.with_options(notes)
    }

    /// Hive's LOAD DATA. Unlike Hive, it parses the rows and leaves the files where they are.
    fn of_load_data(load: &LoadData, context: &Context, notes: &mut Vec<String>) -> Result<Self> {
        let table = context.table(&load.table)?;
        let definition = &table.definition;
        let Some(hive) = &definition.hive else {
            return Err(Error::statement(format_args!(
                "{} is not a Hive table: use LOAD LABEL",
                definition.name
            )));
        };
        let mut store = Properties::default();
        if !load.is_local {
            notes.push("LOAD DATA leaves the source files where they are".into());
            store = table.stores().properties().clone();
            if let Some(path) = table.location().strip_prefix("hdfs://")
                && store.get("fs.defaultFS").is_none()
            {
                let name_node = path.split('/').next().unwrap_or_default();
                store
                    .0
                    .insert("fs.defaultFS".to_owned(), format!("hdfs://{name_node}"));
            }
        }
        let mut infile = DataInfile {
            patterns: vec![load.path.clone()],
            partitions: load.partitions.clone(),
            ..DataInfile::default()
        };
        let is_text = [".csv", ".tsv", ".txt"]
            .iter()
            .any(|suffix| load.path.to_lowercase().contains(suffix));
        if hive.stored_as != StoredAs::TextFile && !is_text {
            infile
                .properties
                .0
                .insert("format".into(), format!("{:?}", hive.stored_as));
        }
        let chosen = choose_partitions(definition, &load.partitions)?;
        let replace = overwritten(load.is_overwrite, definition, chosen, &context.settings);
        let rows = RowSource::LikeTable {
            infile: Box::new(infile),
            store,
        };
        let label = new_label("load_data");
        Self::into_table(table, label, context.settings.clone(), replace, rows)
            .authorize(context)?
            .with_options(notes)
    }

    /// INSERT, of values or of a query.
    fn of_insert(insert: &Insert, context: &Context, notes: &mut Vec<String>) -> Result<Self> {
        let mut insert = insert.clone();
        if let InsertRows::Query(query) = &mut insert.rows {
            for relation in &mut query.relations {
                match relation {
                    Relation::Table { name, .. } => *name = name.in_database(&context.database),
                    // The target may need the same keys.
                    Relation::Function { arguments, .. } => {
                        context.lend(&take_store_properties(
                            &mut arguments.clone(),
                            &mut Vec::new(),
                        )?);
                    }
                    Relation::Listing(_) => {}
                }
            }
        }
        let table = context.table(&insert.table)?;
        let chosen = choose_partitions(&table.definition, &insert.partitions)?;
        let replace = if insert.is_overwrite && insert.detects_partitions {
            replacement(WriteMode::OverwritePartitions, &table.definition, chosen)
        } else {
            overwritten(
                insert.is_overwrite,
                &table.definition,
                chosen,
                &context.settings,
            )
        };
        let label = insert.label.clone().unwrap_or_else(|| new_label("insert"));
        let rows = RowSource::Insert(insert);
        Self::into_table(table, label, context.settings.clone(), replace, rows)
            .authorize(context)?
            .with_options(notes)
    }

    /// DELETE.
    fn of_delete(name: &TableName, condition: &Expression, context: &Context) -> Result<Self> {
        let table = context.table(name)?;
        if table.definition.is_external() {
            return Err(Error::statement(format_args!(
                "{name} is EXTERNAL: its files are not ours to delete"
            )));
        }
        table.plan()?;
        let mut settings = rewrite_settings(&table, &context.settings);
        settings.timezone = context.zone();
        settings.dry_run = context.settings.is_trial();
        check_condition(
            condition,
            &table.definition,
            Context::clock(settings.timezone),
        )?;
        let rows = RowSource::Delete(condition.clone());
        Ok(Self::into_table(
            table,
            new_label("delete"),
            settings,
            Replace::Nothing,
            rows,
        ))
    }

    /// Any of the statements that load.
    pub(crate) fn of(
        statement: &Statement,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        match statement {
            Statement::Load(load) => Self::of_load(load, context, notes),
            Statement::LoadData(load) => Self::of_load_data(load, context, notes),
            Statement::LoadInfile(infile) => Self::of_infile(infile, context, notes),
            Statement::Insert(insert) => Self::of_insert(insert, context, notes),
            Statement::Delete(table, condition) => Self::of_delete(table, condition, context),
            _ => Err(Error::internal("the statement loads nothing")),
        }
    }

    /// A load of the Arrow batches that a program supplies.
    pub(crate) fn of_supplied(
        table: &str,
        label: &str,
        schema: &Schema,
        batches: Batches,
        context: &Context,
    ) -> Result<Self> {
        check_label(label)?;
        let table = context.table(&parse_table_name(table)?)?;
        let chosen = choose_partitions(&table.definition, &Vec::new())?;
        let replace = replacement(context.settings.write_mode, &table.definition, chosen);
        let columns = schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        let rows = RowSource::Supplied(Arc::new(Supplied {
            columns,
            batches: Mutex::new(Some(batches)),
        }));
        let request = Self::into_table(
            table,
            label.to_owned(),
            context.settings.clone(),
            replace,
            rows,
        );
        request.with_options(&mut Vec::new())
    }

    /// OPTIMIZE TABLE, which is a load from some of a table's files that replaces them. `None` if there are none.
    pub(crate) fn of_optimize(name: &TableName, context: &Context) -> Result<Option<Self>> {
        context.engine.warehouse.check_at_home()?;
        Self::of_rewrite(name, Rewriting::WholeTable, context)
    }

    pub(in crate::job) fn of_rewrite(
        name: &TableName,
        rewriting: Rewriting,
        context: &Context,
    ) -> Result<Option<Self>> {
        let table = context.table(name)?;
        let replace = rewriting.choose(&table)?;
        if matches!(&replace, Replace::Files { locations, .. } if locations.is_empty()) {
            return Ok(None);
        }
        let settings = rewrite_settings(&table, &context.settings);
        Ok(Some(Self::into_table(
            table,
            new_label("optimize"),
            settings,
            replace,
            RowSource::Rewrite(rewriting),
        )))
    }
}
