//! The table functions: `s3()`, `hdfs()`, `local()`, `numbers()` and `iceberg_meta()`.

use std::sync::Arc;

use tideload_base::{ColumnType, Error, Properties, Result, suggestion};
use tideload_formats::{Field, Format, infer_fields};
use tideload_planner::bind::{FORMAT_PROPERTIES, FormatOptions};
use tideload_planner::parse_type;
use tideload_stores::{STORE_PROPERTIES, Stores, is_remote, take_store_properties};

use super::relation::{FileSet, Files, Resolved};
use super::scan::list_files;
use crate::context::Context;

const FUNCTIONS: [&str; 5] = ["s3", "hdfs", "local", "numbers", "iceberg_meta"];
const MAX_NUMBERS: u64 = 1 << 50;
/// How many columnar files are looked at for their types.
const SAMPLED_FILES: usize = 32;

pub(super) fn resolve(
    name: &str,
    mut arguments: Properties,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Resolved> {
    let needs = |key: &str| Error::statement(format_args!("{name}() needs {key:?}"));
    let what = format!("an argument of {name}()");
    match name {
        "numbers" => {
            let (count, constant) = (
                arguments.take_number("number")?,
                arguments.take_number("const_value")?,
            );
            arguments.refuse_rest(&what, &["number", "const_value"])?;
            match count.ok_or_else(|| needs("number"))? {
                count @ ..=MAX_NUMBERS => Ok(Resolved::Numbers { count, constant }),
                _ => Err(Error::statement(format_args!(
                    "numbers() gives at most {MAX_NUMBERS} rows"
                ))),
            }
        }
        "iceberg_meta" => {
            let (table, kind) = (arguments.take("table"), arguments.take("query_type"));
            arguments.refuse_rest(&what, &["table", "query_type"])?;
            let table = tideload_planner::parse_table_name(&table.ok_or_else(|| needs("table"))?)?;
            let kind = kind.ok_or_else(|| needs("query_type"))?.to_lowercase();
            Ok(Resolved::Memory(
                context.table(&table)?.metadata_table(&kind)?,
            ))
        }
        "s3" | "hdfs" | "local" => {
            let key = if name == "local" { "file_path" } else { "uri" };
            let path = arguments.take(key).ok_or_else(|| needs(key))?;
            let stores = Arc::new(Stores::new(take_store_properties(&mut arguments, notes)?));
            if is_remote(&stores.absolute(&path)?) == (name == "local") {
                return Err(Error::statement(
                    "local() reads a local path, s3() an s3:// URI, and hdfs() an hdfs:// URI",
                ));
            }
            context.lend(stores.properties());
            Ok(Resolved::Files(
                file_set(name, &path, stores, arguments, context, notes)?.into(),
            ))
        }
        _ => Err(Error::statement(format_args!(
            "there is no table function {name}{}",
            suggestion(name, FUNCTIONS)
        ))),
    }
}

fn file_set(
    name: &str,
    path: &str,
    stores: Arc<Stores>,
    mut arguments: Properties,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<FileSet> {
    let options = FormatOptions::take(&mut arguments)?;
    let keys = arguments.take("path_partition_keys").unwrap_or_default();
    let path_keys: Vec<String> = keys
        .split(',')
        .map(str::trim)
        .filter(|key| !key.is_empty())
        .map(str::to_owned)
        .collect();
    let declared = arguments
        .take("csv_schema")
        .map(|text| declared_schema(&text))
        .transpose()?;
    let known = [
        FORMAT_PROPERTIES,
        STORE_PROPERTIES,
        &["path_partition_keys", "csv_schema"],
    ]
    .concat();
    arguments.refuse_rest(&format!("an argument of {name}()"), &known)?;
    let (specs, files) = list_files(
        &stores,
        &[path.to_owned()],
        &options,
        &path_keys,
        context.zone(),
        notes,
    )?;
    let is_declared = declared.is_some();
    let mut columns = declared.unwrap_or_default();
    for file in files
        .iter()
        .filter(|file| file.file.size > 0 && !is_declared)
        .take(SAMPLED_FILES)
    {
        let spec = &specs[file.spec];
        let found = stores
            .at(&file.file.location)?
            .open(&file.file, 0..0)
            .and_then(|opened| infer_fields(opened, spec));
        let found = found.map_err(|error| error.at(file.file.name()))?;
        if columns.is_empty() {
            columns = found;
        } else {
            for (name, kind) in &mut columns {
                let other = found
                    .iter()
                    .find(|(other, _)| other.to_lowercase() == name.to_lowercase());
                *kind = other.map_or(kind.clone(), |(_, other)| kind.widest(other));
            }
        }
        if !spec.is_columnar() && !columns.is_empty() {
            break;
        }
    }
    if columns.is_empty() {
        return Err(Error::source(format_args!(
            "{path} holds no rows, so its columns are unknown: give csv_schema"
        )));
    }
    // A file that repeats a path key has it from the path.
    if specs
        .iter()
        .all(|spec| !matches!(spec.format, Format::Text { .. }))
    {
        columns.retain(|(name, _)| !path_keys.iter().any(|key| key.eq_ignore_ascii_case(name)));
    }
    let (fields, kinds) = columns
        .into_iter()
        .map(|(name, kind)| (Field::named(name), kind))
        .unzip();
    let path_keys = path_keys
        .into_iter()
        .map(|key| (key, ColumnType::String))
        .collect();
    Ok(FileSet {
        sample: None,
        name: format!("{name}()"),
        fields,
        kinds,
        is_declared,
        path_keys,
        stores,
        specs,
        files: Files::Listed(files),
    })
}

/// `a:int;b:decimal(9,2)`.
fn declared_schema(text: &str) -> Result<Vec<(String, ColumnType)>> {
    let column = |part: &str| {
        let (name, kind) = part
            .split_once(':')
            .ok_or_else(|| Error::statement(format_args!("{part:?} is not name:type")))?;
        Ok((name.trim().to_owned(), parse_type(kind)?))
    };
    text.split(';')
        .filter(|part| !part.trim().is_empty())
        .map(column)
        .collect::<Result<_>>()
        .map_err(|error| error.at("csv_schema"))
}
