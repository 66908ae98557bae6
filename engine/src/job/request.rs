//! A load or an insert whose names and settings have been looked up, but whose sources have not.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ring::digest;
use serde_json::json;
use tideload_base::{DatabaseName, Error, Properties, Result};
use tideload_catalog::{Change, Details, Label, Replace, StoredTable, TableFile};
use tideload_formats::ReadSpec;
use tideload_planner::ast::{Action, DataInfile, Insert, InsertRows};
use tideload_planner::bind::{Bound, Chosen, ignored_by_writer};
use tideload_planner::expr::Clock;
use tideload_planner::{
    ExistingFile, Input, InputKind, LoadPlan, Relation, Settings, SourcePlan, Table, WriteMode,
};
use tideload_stores::take_store_properties;

use super::supplied::Supplied;
use super::{insert, load, optimize};
use crate::context::Context;
use crate::query::{Planned, ScanFile};

#[derive(Clone)]
pub(crate) struct Request {
    /// Where its label is.
    pub database: DatabaseName,
    pub label: String,
    pub comment: Option<String>,
    pub settings: Settings,
    pub clock: Clock,
    pub tables: Vec<StoredTable>,
    /// One for each table.
    pub(super) replace: Vec<Replace>,
    pub(super) rows: Rows,
}

#[derive(Clone)]
pub(super) enum Rows {
    /// Each clause with the index of its table, and the properties of their store.
    Files(Vec<(usize, DataInfile)>, Properties),
    /// LOAD DATA: files in the format of the table.
    LikeTable(Box<DataInfile>, Properties),
    Insert(Insert),
    /// The batches of a program that uses the library.
    Supplied(Arc<Supplied>),
    /// OPTIMIZE: those of the files that it replaces.
    Rewrite,
}

/// A plan, with what process 0 must feed into it.
pub(super) struct Prepared {
    pub plan: LoadPlan,
    /// A digest of the versions of the source files.
    pub sources: String,
    /// What EXPLAIN calls the scan.
    pub relation: &'static str,
    pub values: Option<RecordBatch>,
    pub query: Option<Planned>,
    /// Rows in files that the plan leaves out.
    pub unselected: u64,
    /// For each table: its files, if the load replaces some or merges with them.
    pub seen: Vec<Option<Vec<TableFile>>>,
}

pub(crate) fn digest_of(value: &serde_json::Value) -> String {
    digest::digest(&digest::SHA256, value.to_string().as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// It is stored with labels and seals, so what goes into it must stay as it is.
fn sources_digest(inputs: &[Input]) -> String {
    let mut files = Vec::new();
    for input in inputs {
        if let InputKind::File(file) = &input.kind {
            let deletes: Vec<_> = input
                .entry
                .deletes
                .iter()
                .map(|deletes| &deletes.file)
                .collect();
            files.push(json!([
                input.source,
                file.location,
                file.size,
                file.version,
                deletes
            ]));
        }
    }
    digest_of(&json!(files))
}

/// The properties of a store that say which files a path means.
fn address(store: &Properties) -> [Option<&str>; 2] {
    ["s3.endpoint", "fs.defaultFS"].map(|key| store.get(key))
}

fn in_lower_case(properties: &Properties) -> Properties {
    Properties(
        properties
            .0
            .iter()
            .map(|(key, value)| (key.to_lowercase(), value.clone()))
            .collect(),
    )
}

pub(super) fn existing_files(files: Option<&[TableFile]>) -> Vec<ExistingFile> {
    let existing = |file: TableFile| ExistingFile {
        partition: file.is_current.then_some(file.partition),
        file: file.file,
        format: file.format,
        entry: file.entry,
    };
    files
        .unwrap_or_default()
        .iter()
        .cloned()
        .map(existing)
        .collect()
}

/// What a write in this mode replaces, given its PARTITION clause.
pub(super) fn replacement(mode: WriteMode, table: &Table, chosen: Chosen) -> Replace {
    match mode {
        WriteMode::Append => Replace::Nothing,
        WriteMode::OverwritePartitions if table.is_partitioned() => Replace::Touched,
        _ => Replace::Chosen(chosen),
    }
}

impl Request {
    pub(super) fn is_insert(&self) -> bool {
        !matches!(self.rows, Rows::Files(..))
    }

    pub(super) fn label_in<'a>(&'a self, database: &'a str) -> Label<'a> {
        Label {
            database,
            name: &self.label,
            keep_seconds: self.settings.label_keep_max_second,
        }
    }

    /// What is recorded of it before it starts.
    pub(super) fn details(&self, context: &Context) -> Result<Details> {
        Ok(Details {
            is_insert: self.is_insert(),
            statement: self.fingerprint()?,
            tables: self.tables.iter().map(|table| table.id()).collect(),
            comment: self.comment.clone(),
            timeout: self.settings.timeout,
            max_filter_ratio: self.settings.max_filter_ratio(),
            created: self.clock.micros / 1000,
            processes: context.engine.cluster().resources().processes,
            ..Details::default()
        })
    }

    /// Whether the user named the label, and so can give it again.
    pub(super) fn is_resumable(&self) -> bool {
        matches!(
            self.rows,
            Rows::Files(..) | Rows::Insert(Insert { label: Some(_), .. })
        )
    }

    pub(super) fn check_publishing(&self) -> Result<()> {
        let obstacle = match () {
            () if !self.settings.publishes_each_epoch => return Ok(()),
            () if self
                .replace
                .iter()
                .any(|replace| !matches!(replace, Replace::Nothing)) =>
            {
                "an overwrite, which is all or nothing"
            }
            () if self.tables[0]
                .definition
                .name
                .database()
                .external()
                .is_some() =>
            {
                "another catalog, which cannot commit an epoch with its record"
            }
            () if matches!(self.rows, Rows::Supplied(_)) => {
                "a program's own batches, which could not be resumed"
            }
            () if !self.is_resumable()
                && !matches!(
                    self.rows,
                    Rows::Insert(Insert {
                        rows: InsertRows::Values(_),
                        ..
                    })
                ) =>
            {
                "a statement without a label, which could not be resumed"
            }
            () => return Ok(()),
        };
        Err(Error::statement(format_args!(
            "publish = each_epoch does not go with {obstacle}"
        )))
    }

    /// A digest of all that decides the rows, and of no credential.
    ///
    /// It is stored with the label, so what goes into it must stay as it is for the statements that are valid today.
    pub(super) fn fingerprint(&self) -> Result<String> {
        // Without its catalog, which another warehouse may call something else.
        let name = |table: usize| {
            [
                &self.tables[table].definition.name.database().name,
                &self.tables[table].definition.name.table,
            ]
        };
        let rows = match &self.rows {
            Rows::Files(sources, store) => {
                let describe = |(table, source): &(usize, DataInfile)| {
                    let sql = |filter: &Option<tideload_planner::expr::Expression>| {
                        filter.as_ref().map(|filter| filter.sql().to_owned())
                    };
                    let set: Vec<_> = source
                        .assignments
                        .iter()
                        .map(|(target, value)| (target, value.sql()))
                        .collect();
                    let filters = [sql(&source.preceding_filter), sql(&source.filter)];
                    let action = match &source.action {
                        Action::Merge(condition) => format!("Merge {}", condition.sql()),
                        plain => format!("{plain:?}"),
                    };
                    let (shape, keys) = (
                        json!([source.fields, source.path_keys, set, filters]),
                        json!([action, source.partitions, source.order_by]),
                    );
                    json!([
                        name(*table),
                        source.patterns,
                        shape,
                        keys,
                        in_lower_case(&source.properties)
                    ])
                };
                json!([
                    sources.iter().map(describe).collect::<Vec<_>>(),
                    address(store),
                    self.settings.write_mode
                ])
            }
            Rows::Supplied(supplied) => json!([
                "supplied",
                name(0),
                supplied.columns,
                self.settings.write_mode
            ]),
            // Its label is never given, and so never repeated.
            Rows::LikeTable(..) | Rows::Rewrite => json!(null),
            Rows::Insert(Insert {
                columns,
                rows: InsertRows::Values(rows),
                ..
            }) => {
                let rows: Vec<Vec<_>> = rows
                    .iter()
                    .map(|row| row.iter().map(|value| value.sql()).collect())
                    .collect();
                json!([name(0), columns, rows])
            }
            Rows::Insert(Insert {
                columns,
                rows: InsertRows::Query(query),
                ..
            }) => {
                let describe = |relation: &Relation| match relation {
                    Relation::Function { name, arguments } => {
                        let mut arguments = in_lower_case(arguments);
                        let store = take_store_properties(&mut arguments, &mut Vec::new())?;
                        Ok(json!([name, arguments, address(&store)]))
                    }
                    Relation::Table {
                        name,
                        suffix,
                        qualifiers,
                    } => Ok(json!([name.to_string(), suffix, qualifiers])),
                    Relation::Listing(_) => {
                        Err(Error::internal("an insert reads a SHOW statement"))
                    }
                };
                json!([
                    name(0),
                    columns,
                    query.text(),
                    query
                        .relations
                        .iter()
                        .map(describe)
                        .collect::<Result<Vec<_>>>()?
                ])
            }
        };
        let target = match &self.rows {
            Rows::Insert(insert) if insert.detects_partitions => json!(["*", insert.is_overwrite]),
            Rows::Insert(insert) => {
                json!([
                    insert.partitions,
                    insert.is_overwrite.then_some(self.settings.overwrite_scope)
                ])
            }
            _ => json!(null),
        };
        // So that a trial cannot pass for the load itself.
        let rows = if self.settings.discards {
            json!(["discard", rows])
        } else {
            rows
        };
        Ok(digest_of(&json!([
            rows,
            target,
            self.settings.strict_mode,
            self.settings.timezone
        ])))
    }

    /// Lists the sources, and checks the statement against them.
    pub(super) fn prepare(&self, context: &Context, notes: &mut Vec<String>) -> Result<Prepared> {
        let plan = LoadPlan {
            clock: self.clock,
            settings: self.settings.clone(),
            tables: self
                .tables
                .iter()
                .map(StoredTable::plan)
                .collect::<Result<_>>()?,
            sources: Vec::new(),
            inputs: Vec::new(),
            splits: Vec::new(),
            scanners: 1,
            start: Default::default(),
        };
        plan.check_exchange()?;
        context.engine.cluster().check_settings(&plan.settings)?;
        if plan.settings.discards
            && self
                .replace
                .iter()
                .any(|replace| !matches!(replace, Replace::Nothing))
        {
            return Err(Error::statement(
                "sink = discard does not go with an overwrite, which would empty the table",
            ));
        }
        let mut prepared = Prepared {
            plan,
            sources: String::new(),
            relation: "",
            values: None,
            query: None,
            unselected: 0,
            seen: Vec::new(),
        };
        // Before the sources are listed, since one may be the table itself.
        for ((table, replace), plan) in self
            .tables
            .iter()
            .zip(&self.replace)
            .zip(&mut prepared.plan.tables)
        {
            // A server refuses a place outside its roots here, before any process writes.
            table
                .stores()
                .at(table.location())
                .and(table.stores().at(&plan.data_location))?;
            notes.extend(ignored_by_writer(&plan.table)?);
            let is_append = matches!(replace, Replace::Nothing);
            let seen = (!is_append || plan.table.keyed().is_some())
                .then(|| table.files(&[]))
                .transpose()?;
            Change::check_replaceable(&plan.table, replace, seen.as_deref().unwrap_or_default())?;
            plan.existing = existing_files(seen.as_deref().filter(|_| is_append));
            prepared.seen.push(seen);
        }
        match &self.rows {
            Rows::Files(sources, store) => {
                sources.iter().try_for_each(|(table, source)| {
                    load::prepare((*table, source, store), false, &mut prepared, notes)
                })?;
            }
            Rows::LikeTable(source, store) => {
                load::prepare((0, source, store), true, &mut prepared, notes)?
            }
            Rows::Supplied(supplied) => supplied.prepare(&mut prepared)?,
            Rows::Rewrite => {
                let Replace::Files(chosen) = &self.replace[0] else {
                    return Err(Error::internal("a rewrite has no files"));
                };
                optimize::prepare(&self.tables[0], chosen, &mut prepared)?;
            }
            Rows::Insert(statement) => insert::prepare(statement, context, &mut prepared, notes)?,
        }
        prepared.sources = sources_digest(&prepared.plan.inputs);
        prepared
            .plan
            .cut_splits(context.engine.cluster().resources().processes)?;
        Ok(prepared)
    }
}

impl Prepared {
    /// Adds a source with no inputs yet.
    pub(super) fn add_source(
        &mut self,
        table: usize,
        store: &Properties,
        specs: &[ReadSpec],
        bound: Bound,
    ) -> Result<()> {
        let specs = specs
            .iter()
            .map(|spec| bound.complete(spec.clone()).map(Arc::new))
            .collect::<Result<_>>()?;
        self.plan.sources.push(SourcePlan {
            table,
            store: store.clone(),
            specs,
            mapping: bound.mapping,
        });
        Ok(())
    }

    /// To the last source.
    pub(super) fn add_files(&mut self, files: Vec<ScanFile>) {
        let source = self.plan.sources.len() - 1;
        let input = |file: ScanFile| Input {
            source,
            spec: file.spec,
            path_values: file.path_values,
            kind: InputKind::File(file.file),
            entry: file.entry,
        };
        self.plan.inputs.extend(files.into_iter().map(input));
    }
}
