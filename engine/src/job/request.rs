//! A load or an insert whose names and settings have been looked up, but whose sources have not.

use std::sync::Arc;

use arrow::array::RecordBatch;
use ring::digest;
use serde_json::json;
use tideload_catalog::StoredTable;
use tideload_catalog::store::take_store_properties;
use tideload_formats::{Error, ReadSpec, Result};
use tideload_planner::ast::{DataInfile, Insert, InsertRows};
use tideload_planner::bind::Bound;
use tideload_planner::expr::Clock;
use tideload_planner::{Input, InputKind, LoadPlan, Properties, Relation, Settings, SourcePlan};

use super::{insert, load};
use crate::query::{Planned, ScanFile};
use crate::session::Session;

pub(crate) struct Request {
    pub database: String,
    pub label: String,
    pub comment: Option<String>,
    pub settings: Settings,
    pub clock: Clock,
    pub tables: Vec<StoredTable>,
    pub(super) rows: Rows,
}

pub(super) enum Rows {
    /// Each clause with the index of its table, and the properties of their store.
    Files(Vec<(usize, DataInfile)>, Properties),
    Insert(Insert),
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
}

fn digest_of(value: &serde_json::Value) -> String {
    digest::digest(&digest::SHA256, value.to_string().as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The properties of a store that say which files a path means.
fn address(store: &Properties) -> [Option<&str>; 2] {
    ["s3.endpoint", "fs.defaultFS"].map(|key| store.get(key))
}

fn in_lower_case(properties: &Properties) -> Properties {
    Properties(properties.0.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect())
}

impl Request {
    pub(super) fn is_insert(&self) -> bool {
        matches!(self.rows, Rows::Insert(_))
    }

    /// A digest of all that decides the rows, and of no credential.
    ///
    /// It is stored with the label, so what goes into it must stay as it is for the statements that are valid today.
    pub(super) fn fingerprint(&self) -> Result<String> {
        let name = |table: usize| self.tables[table].definition.name.to_string();
        let rows = match &self.rows {
            Rows::Files(sources, store) => {
                let describe = |(table, source): &(usize, DataInfile)| {
                    let sql = |filter: &Option<tideload_planner::expr::Expression>| {
                        filter.as_ref().map(|filter| filter.sql().to_owned())
                    };
                    let set: Vec<_> = source.assignments.iter().map(|(target, value)| (target, value.sql())).collect();
                    let filters = [sql(&source.preceding_filter), sql(&source.filter)];
                    json!([
                        name(*table),
                        source.patterns,
                        source.fields,
                        source.path_keys,
                        set,
                        filters,
                        in_lower_case(&source.properties)
                    ])
                };
                json!([sources.iter().map(describe).collect::<Vec<_>>(), address(store)])
            }
            Rows::Insert(Insert { columns, rows: InsertRows::Values(rows), .. }) => {
                let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|value| value.sql()).collect()).collect();
                json!([name(0), columns, rows])
            }
            Rows::Insert(Insert { columns, rows: InsertRows::Query(query), .. }) => {
                let describe = |relation: &Relation| match relation {
                    Relation::Function { name, arguments } => {
                        let mut arguments = in_lower_case(arguments);
                        let store = take_store_properties(&mut arguments, &mut Vec::new())?;
                        Ok(json!([name, arguments, address(&store)]))
                    }
                    Relation::Table { name, suffix } => Ok(json!([name.to_string(), suffix])),
                    Relation::Loads { .. } => Err(Error::internal("an insert reads SHOW LOAD")),
                };
                json!([
                    name(0),
                    columns,
                    query.text(),
                    query.relations.iter().map(describe).collect::<Result<Vec<_>>>()?
                ])
            }
        };
        Ok(digest_of(&json!([rows, self.settings.strict_mode, self.settings.timezone])))
    }

    /// Lists the sources, and checks the statement against them.
    pub(super) fn prepare(&self, session: &Session, notes: &mut Vec<String>) -> Result<Prepared> {
        let plan = LoadPlan {
            attempt: uuid::Uuid::new_v4().simple().to_string(),
            clock: self.clock,
            settings: self.settings.clone(),
            tables: self.tables.iter().map(StoredTable::plan).collect::<Result<_>>()?,
            sources: Vec::new(),
            inputs: Vec::new(),
            splits: Vec::new(),
            scanners: 1,
            start: Default::default(),
        };
        let mut prepared =
            Prepared { plan, sources: String::new(), relation: "", values: None, query: None, unselected: 0 };
        match &self.rows {
            Rows::Files(sources, store) => load::prepare(sources, store, &mut prepared, notes)?,
            Rows::Insert(statement) => insert::prepare(statement, session, &mut prepared, notes)?,
        }
        let files = prepared.plan.inputs.iter().filter_map(|input| match &input.kind {
            InputKind::File(file) => Some((input.source, &file.location, file.size, &file.version)),
            _ => None,
        });
        prepared.sources = digest_of(&json!(files.collect::<Vec<_>>()));
        prepared.plan.cut_splits(session.engine.cluster.resources().processes)?;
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
        let specs = specs.iter().map(|spec| bound.complete(spec.clone()).map(Arc::new)).collect::<Result<_>>()?;
        self.plan.sources.push(SourcePlan { table, store: store.clone(), specs, mapping: bound.mapping });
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
        };
        self.plan.inputs.extend(files.into_iter().map(input));
    }
}
