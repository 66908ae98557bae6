//! Plans LOAD LABEL, and Hive's LOAD DATA.

use tideload_base::{ColumnType, Error, Properties, Result};
use tideload_catalog::StoredTable;
use tideload_formats::text::Dialect;
use tideload_formats::{Format, infer_fields};
use tideload_planner::ast::{Action, DataInfile, Load, LoadData};
use tideload_planner::bind::{
    Bound, FORMAT_PROPERTIES, FormatOptions, bind_infile, check_mapping, choose_partitions,
};
use tideload_planner::expr::Clock;
use tideload_planner::{StoredAs, Table, WriteMode};
use tideload_stores::{STORE_PROPERTIES, Stores, take_store_properties};

use super::request::{Prepared, Request, Rows, replacement};
use crate::context::Context;
use crate::query::list_files;

impl Request {
    pub(crate) fn of_load(load: &Load, context: &Context, notes: &mut Vec<String>) -> Result<Self> {
        let (mut with, mut properties) = (load.store.clone(), load.properties.clone());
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
        let database = context.database.complete(load.database.as_ref());
        context
            .catalog(&database)?
            .require_database(&database.name)?;
        let (mut tables, mut sources) = (Vec::<StoredTable>::new(), Vec::new());
        for source in &load.sources {
            let mut source = source.clone();
            source.properties.fill_from(&formats);
            let name = source.table.in_database(&database);
            let known = tables
                .iter()
                .position(|table| table.definition.name == name);
            if known.is_none() {
                tables.push(context.table(&name)?);
            }
            sources.push((known.unwrap_or(tables.len() - 1), source));
        }
        StoredTable::check_together(&tables)?;
        if settings.write_mode != WriteMode::Append
            && sources
                .iter()
                .any(|(_, source)| source.action != Action::Append)
        {
            return Err(Error::statement(
                "MERGE, DELETE and NEGATIVE change the rows that are there, so write_mode must be append",
            ));
        }
        let replace = |(index, table): (usize, &StoredTable)| {
            let own = sources
                .iter()
                .filter(|(own, _)| *own == index)
                .map(|(_, source)| &source.partitions);
            let mut choices: Vec<_> = own.collect();
            choices.dedup();
            if choices.len() > 1 && settings.write_mode == WriteMode::Overwrite {
                return Err(Error::statement(
                    "to overwrite a table, all its DATA INFILE clauses must name the same partitions",
                ));
            }
            Ok(replacement(
                settings.write_mode,
                &table.definition,
                choose_partitions(&table.definition, choices[0])?,
            ))
        };
        let replace = tables
            .iter()
            .enumerate()
            .map(replace)
            .collect::<Result<_>>()?;
        let (label, clock) = (load.label.clone(), Context::clock(settings.timezone));
        Ok(Self {
            database,
            label,
            comment,
            settings,
            clock,
            tables,
            replace,
            rows: Rows::Files(sources, store),
        })
    }

    /// Unlike Hive, it parses the rows and leaves the files where they are.
    pub(crate) fn of_load_data(
        load: &LoadData,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let table = context.table(&load.table)?;
        let definition = &table.definition;
        let hive = definition.hive.as_ref();
        let hive = hive.ok_or_else(|| {
            Error::statement(format_args!(
                "{} is not a Hive table: use LOAD LABEL",
                definition.name
            ))
        })?;
        let (mut store, mut properties) =
            (table.stores().properties().clone(), Properties::default());
        if load.is_local {
            store = Properties::default();
        } else {
            notes.push("LOAD DATA leaves the source files where they are".into());
            let root = table
                .location()
                .strip_prefix("hdfs://")
                .and_then(|rest| rest.split('/').next());
            store.fill_from(&Properties(
                root.map(|root| ("fs.defaultFS".to_owned(), format!("hdfs://{root}")))
                    .into_iter()
                    .collect(),
            ));
        }
        let is_text = [".csv", ".tsv", ".txt"]
            .iter()
            .any(|suffix| load.path.to_lowercase().contains(suffix));
        if hive.stored_as != StoredAs::TextFile && !is_text {
            properties
                .0
                .insert("format".into(), format!("{:?}", hive.stored_as));
        }
        let chosen = choose_partitions(definition, &load.partitions)?;
        Ok(Self {
            database: definition.name.database().clone(),
            label: format!("load_data_{}", uuid::Uuid::new_v4().simple()),
            comment: None,
            settings: context.settings.clone(),
            clock: Context::clock(context.zone()),
            replace: vec![super::insert::overwritten(
                load.is_overwrite,
                definition,
                chosen,
                context,
            )],
            rows: Rows::LikeTable(
                DataInfile {
                    patterns: vec![load.path.clone()],
                    partitions: load.partitions.clone(),
                    properties,
                    ..DataInfile::default()
                }
                .into(),
                store,
            ),
            tables: vec![table],
        })
    }
}

pub(super) fn bind(
    source: &DataInfile,
    table: &Table,
    clock: Clock,
    notes: &mut Vec<String>,
) -> Result<(FormatOptions, Bound)> {
    let mut properties = source.properties.clone();
    let options = FormatOptions::take(&mut properties)?;
    properties.refuse_rest("a property of DATA INFILE", FORMAT_PROPERTIES)?;
    Ok((
        options,
        bind_infile(
            source,
            table,
            &choose_partitions(table, &source.partitions)?,
            clock,
            notes,
        )?,
    ))
}

/// With `is_like_table`, text is read as the Hive table's own.
pub(super) fn prepare(
    (index, source, store): (usize, &DataInfile, &Properties),
    is_like_table: bool,
    prepared: &mut Prepared,
    notes: &mut Vec<String>,
) -> Result<()> {
    let (stores, clock) = (Stores::new(store.clone()), prepared.plan.clock);
    let table = &prepared.plan.tables[index].table;
    let (options, bound) = bind(source, table, clock, notes)?;
    let (mut specs, files) = list_files(
        &stores,
        &source.patterns,
        &options,
        &source.path_keys,
        clock.zone,
        notes,
    )?;
    for spec in specs.iter_mut().filter(|_| is_like_table) {
        if let (
            Format::Text {
                dialect,
                skip_lines,
                ..
            },
            Some(hive),
        ) = (&mut spec.format, &table.hive)
        {
            (*dialect, *skip_lines) = (
                Dialect {
                    keeps_blank_rows: false,
                    ..hive.text.dialect()
                },
                table.header_lines(),
            );
        }
    }
    // An expression sees a field of a columnar file in the file's own type.
    let typed = files.iter().find(|file| {
        !bound.mapping.named.is_empty() && specs[file.spec].is_columnar() && file.file.size > 0
    });
    let found = typed.map(|file| {
        let opened = stores.at(&file.file.location)?.open(&file.file, 0..0);
        opened
            .and_then(|opened| infer_fields(opened, &specs[file.spec]))
            .map_err(|error| error.at(file.file.name()))
    });
    let found = found.transpose()?.unwrap_or_default();
    check_mapping(&bound, table, clock, |field| {
        let column = found
            .iter()
            .find(|(name, _)| name.to_lowercase() == field.name.to_lowercase());
        column.map_or(ColumnType::String, |(_, kind)| kind.clone())
    })?;
    prepared.add_source(index, store, &specs, bound)?;
    prepared.add_files(files);
    prepared.relation = "PhysicalFileScan";
    Ok(())
}
