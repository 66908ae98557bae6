//! The digest of all that decides a statement's rows, and of no credential.
//!
//! It is stored with the label, so what goes into it must stay as it is for the statements that are valid today.

use ring::digest;
use serde_json::{Value as Json, json};
use tideload_base::{Error, Properties, Result};
use tideload_planner::Relation;
use tideload_planner::ast::{Action, Insert, InsertRows};
use tideload_stores::take_store_properties;

use super::{Clause, Request, RowSource};

pub(crate) fn hex_of(digest: digest::Digest) -> String {
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The SHA-256 of a value's JSON text, in hex.
pub(crate) fn digest_of(value: &Json) -> String {
    hex_of(digest::digest(
        &digest::SHA256,
        value.to_string().as_bytes(),
    ))
}

pub(super) fn of_request(request: &Request) -> Result<String> {
    let settings = &request.settings;
    let mut rows = match &request.rows {
        RowSource::Files { clauses, store } => {
            let clauses: Vec<Json> = clauses
                .iter()
                .map(|clause| of_clause(request, clause))
                .collect();
            json!([clauses, address(store), settings.write_mode])
        }
        RowSource::Supplied(supplied) => json!([
            "supplied",
            table_name(request, 0),
            supplied.columns,
            settings.write_mode
        ]),
        RowSource::Insert(insert) => of_insert(request, insert)?,
        // Their labels are never given, and so never repeated.
        RowSource::LikeTable { .. } | RowSource::Rewrite(_) | RowSource::Delete(_) => Json::Null,
    };
    // A trial must not pass for the load itself.
    if settings.discards {
        rows = json!(["discard", rows]);
    }
    if settings.strict_expressions {
        rows = json!(["strict_expressions", rows]);
    }
    if settings.new_files_only {
        rows = json!(["new_files_only", rows]);
    }
    if settings.partial_columns {
        rows = json!(["partial_columns", rows]);
    }
    let target = match &request.rows {
        RowSource::Insert(insert) if insert.detects_partitions => json!(["*", insert.is_overwrite]),
        RowSource::Insert(insert) => json!([
            insert.partitions,
            insert.is_overwrite.then_some(settings.overwrite_scope)
        ]),
        _ => Json::Null,
    };
    Ok(digest_of(&json!([
        rows,
        target,
        settings.strict_mode,
        settings.timezone
    ])))
}

/// It leaves out the catalog, which another warehouse may call something else.
fn table_name(request: &Request, table: usize) -> Json {
    let name = &request.tables[table].definition.name;
    json!([name.database().name, name.table])
}

/// The properties of a store that say which files a path means.
fn address(store: &Properties) -> Json {
    let mut parts = vec![
        json!(store.get("s3.endpoint")),
        json!(store.get("fs.defaultFS")),
    ];
    for key in ["azure.endpoint", "azure.account_name", "gcs.endpoint"] {
        if let Some(value) = store.get(key) {
            parts.push(json!([key, value]));
        }
    }
    Json::Array(parts)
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

fn of_clause(request: &Request, clause: &Clause) -> Json {
    let infile = &clause.infile;
    let set: Vec<Json> = infile
        .assignments
        .iter()
        .map(|(target, value)| json!([target, value.sql()]))
        .collect();
    let preceding_filter = infile.preceding_filter.as_ref().map(|filter| filter.sql());
    let filter = infile.filter.as_ref().map(|filter| filter.sql());
    let action = match &infile.action {
        Action::Merge(condition) => format!("Merge {}", condition.sql()),
        plain => format!("{plain:?}"),
    };
    json!([
        table_name(request, clause.table),
        infile.patterns,
        [
            infile.fields,
            infile.path_keys,
            set,
            [preceding_filter, filter]
        ],
        [action, infile.partitions, infile.order_by],
        in_lower_case(&infile.properties)
    ])
}

fn of_insert(request: &Request, insert: &Insert) -> Result<Json> {
    let table = table_name(request, 0);
    match &insert.rows {
        InsertRows::Values(rows) => {
            let rows: Vec<Vec<String>> = rows
                .iter()
                .map(|row| row.iter().map(|value| value.sql()).collect())
                .collect();
            Ok(json!([table, insert.columns, rows]))
        }
        InsertRows::Query(query) => {
            let relations = query
                .relations
                .iter()
                .map(of_relation)
                .collect::<Result<Vec<_>>>()?;
            Ok(json!([table, insert.columns, query.text(), relations]))
        }
    }
}

fn of_relation(relation: &Relation) -> Result<Json> {
    match relation {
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
        Relation::Listing(_) => Err(Error::internal("an insert reads a SHOW statement")),
    }
}
