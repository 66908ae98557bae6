//! The table functions: `s3()`, `hdfs()`, `local()`, `numbers()`, `iceberg_meta()` and `jobs()`.

use std::collections::HashMap;
use std::sync::Arc;

use tideload_base::{ColumnType, Error, ErrorKind, Properties, Result, suggestion};
use tideload_formats::{Field, Format, ReadSpec, infer_fields};
use tideload_planner::bind::{FORMAT_PROPERTIES, FormatOptions};
use tideload_planner::{parse_table_name, parse_type};
use tideload_stores::{FileStream, STORE_PROPERTIES, Stores, is_remote, take_store_properties};

use super::file_set::{FileSet, Files, ScanFile};
use super::listing::{FileListing, find_files, no_files};
use super::relation::Resolved;
use crate::context::Context;

const FUNCTIONS: [&str; 6] = ["s3", "hdfs", "local", "numbers", "iceberg_meta", "jobs"];
const MAX_NUMBERS: u64 = 1 << 50;
/// How many files are looked at for their columns, unless they are delimited text.
const SAMPLED_FILES: usize = 32;

/// Calls the table function that has this name.
pub(super) fn resolve(
    name: &str,
    arguments: Properties,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Resolved> {
    match name {
        "numbers" => numbers(arguments),
        "iceberg_meta" => iceberg_meta(arguments, context),
        "jobs" => Ok(Resolved::Memory(super::jobs::rows(arguments, context)?)),
        "s3" | "hdfs" | "local" => {
            let set = file_set(name, arguments, None, context, notes)?;
            Ok(Resolved::Files(Box::new(set)))
        }
        _ => Err(Error::statement(format_args!(
            "there is no table function {name}{}",
            suggestion(name, FUNCTIONS)
        ))),
    }
}

fn missing_argument(function: &str, key: &str) -> Error {
    Error::statement(format_args!("{function}() needs {key:?}"))
}

fn numbers(mut arguments: Properties) -> Result<Resolved> {
    let count: Option<u64> = arguments.take_number("number")?;
    let constant = arguments.take_number("const_value")?;
    arguments.refuse_rest("an argument of numbers()", &["number", "const_value"])?;
    let count = count.ok_or_else(|| missing_argument("numbers", "number"))?;
    if count > MAX_NUMBERS {
        return Err(Error::statement(format_args!(
            "numbers() gives at most {MAX_NUMBERS} rows"
        )));
    }
    Ok(Resolved::Numbers { count, constant })
}

fn iceberg_meta(mut arguments: Properties, context: &Context) -> Result<Resolved> {
    let name = arguments.take("table");
    let kind = arguments.take("query_type");
    arguments.refuse_rest("an argument of iceberg_meta()", &["table", "query_type"])?;
    let name = name.ok_or_else(|| missing_argument("iceberg_meta", "table"))?;
    let name = parse_table_name(&name)?;
    let kind = kind.ok_or_else(|| missing_argument("iceberg_meta", "query_type"))?;
    let rows = context.table(&name)?.metadata_table(&kind.to_lowercase())?;
    Ok(Resolved::Memory(rows))
}

/// Takes the arguments of `s3()`, `hdfs()` or `local()` that say which files it reads. Returns
/// their stores and their glob.
pub(crate) fn take_glob(
    function: &str,
    arguments: &mut Properties,
    notes: &mut Vec<String>,
) -> Result<(Stores, String)> {
    let is_local = function == "local";
    let path_argument = if is_local { "file_path" } else { "uri" };
    let Some(path) = arguments.take(path_argument) else {
        return Err(missing_argument(function, path_argument));
    };
    let stores = Stores::new(take_store_properties(arguments, notes)?);
    let is_path_local = !is_remote(&stores.absolute(&path)?);
    if is_path_local != is_local {
        return Err(Error::statement(
            "local() reads a local path, s3() an s3:// URI, and hdfs() an hdfs:// URI",
        ));
    }
    Ok((stores, path))
}

/// Calls `s3()`, `hdfs()` or `local()`: lists the files, unless some have been `chosen`, and finds
/// their columns.
pub(crate) fn file_set(
    function: &str,
    mut arguments: Properties,
    chosen: Option<FileStream>,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<FileSet> {
    let (stores, path) = take_glob(function, &mut arguments, notes)?;
    let stores = Arc::new(stores);
    context.lend(stores.properties());

    let options = FormatOptions::take(&mut arguments)?;
    let path_keys = split_names(&arguments.take("path_partition_keys").unwrap_or_default());
    let declared = match arguments.take("csv_schema") {
        Some(text) => Some(parse_schema(&text).map_err(|error| error.at("csv_schema"))?),
        None => None,
    };
    let known = [
        FORMAT_PROPERTIES,
        STORE_PROPERTIES,
        &["path_partition_keys", "csv_schema"],
    ]
    .concat();
    arguments.refuse_rest(&format!("an argument of {function}()"), &known)?;

    let globs = std::slice::from_ref(&path);
    let found = match chosen {
        Some(files) => files,
        None => find_files(&stores, globs, context, notes)?.ok_or_else(|| no_files(globs))?,
    };
    let mut listing = FileListing::new(found, options, &path_keys, context.zone());
    let files = listing.take_files(usize::MAX, notes)?;
    let mut specs = listing.specs;
    let is_declared = declared.is_some();
    let columns = match declared {
        Some(columns) => columns,
        None => infer_columns(&stores, &specs, &files)?,
    };
    if columns.is_empty() {
        return Err(Error::source(format_args!(
            "{path} holds no rows, so its columns are unknown: give csv_schema"
        )));
    }

    if let Some(spellings) = &specs[0].spellings {
        let names: Vec<&str> = columns.iter().map(|(name, _)| name.as_str()).collect();
        spellings.check_names(&names)?;
    }
    if !is_declared {
        for spec in &mut specs {
            spec.inferred_columns = Some(columns.iter().map(|(name, _)| name.clone()).collect());
        }
    }
    // With this, a JSON key that is no column draws a warning, which a declared schema does not need.
    let is_optional = !is_declared || specs.iter().all(ReadSpec::is_columnar);

    // A column that repeats a path key is taken from the path. Text is the exception, because
    // leaving out one of its fields would shift the others.
    let has_text = specs
        .iter()
        .any(|spec| matches!(spec.format, Format::Text { .. }));
    let mut fields = Vec::new();
    let mut kinds = Vec::new();
    for (name, kind) in columns {
        let is_path_key = path_keys.iter().any(|key| key.eq_ignore_ascii_case(&name));
        if has_text || !is_path_key {
            fields.push(Field {
                optional: is_optional,
                ..Field::named(name)
            });
            kinds.push(kind);
        }
    }
    let path_keys = path_keys
        .into_iter()
        .map(|key| (key, ColumnType::String))
        .collect();
    Ok(FileSet {
        name: format!("{function}()"),
        fields,
        kinds,
        is_declared,
        path_keys,
        sample: None,
        has_places: false,
        stores,
        specs,
        files: Files::Listed(files),
    })
}

/// Splits a list such as `a, b` into its names.
fn split_names(list: &str) -> Vec<String> {
    list.split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Reads the names and types of a schema such as `a:int;b:decimal(9,2)`.
fn parse_schema(text: &str) -> Result<Vec<(String, ColumnType)>> {
    let mut columns = Vec::new();
    for part in text.split(';') {
        if part.trim().is_empty() {
            continue;
        }
        let Some((name, kind)) = part.split_once(':') else {
            return Err(Error::statement(format_args!("{part:?} is not name:type")));
        };
        columns.push((name.trim().to_owned(), parse_type(kind)?));
    }
    Ok(columns)
}

/// Takes the columns that any of the first files has, each in a type that holds what they all have.
/// Those of delimited text have places, so they come from one file.
fn infer_columns(
    stores: &Stores,
    specs: &[ReadSpec],
    files: &[ScanFile],
) -> Result<Vec<(String, ColumnType)>> {
    let mut columns = Vec::new();
    let with_bytes = files.iter().filter(|file| file.file.size > 0);
    for file in with_bytes.take(SAMPLED_FILES) {
        let spec = &specs[file.spec];
        let store = stores.at(&file.file.location)?;
        let found = match store
            .open(&file.file, 0..0)
            .and_then(|opened| infer_fields(opened, spec))
        {
            Ok(found) => found,
            // Bad records of JSON are for the load to count.
            Err(error)
                if error.kind == ErrorKind::Source
                    && !spec.is_columnar()
                    && !columns.is_empty() =>
            {
                continue;
            }
            Err(error) => return Err(error.at(file.file.name())),
        };
        if columns.is_empty() {
            columns = found;
        } else {
            add_columns(&mut columns, found);
        }
        if spec.dialect().is_some() && !columns.is_empty() {
            break;
        }
    }
    if let Some(spellings) = &specs[0].spellings {
        for (name, kind) in &mut columns {
            if let Some(implied) = spellings.implied_kind(name)
                && !kind.is_nested()
            {
                *kind = implied;
            }
        }
    }
    Ok(columns)
}

/// Adds the columns whose names are new, and widens the types of the others.
pub(crate) fn add_columns(
    columns: &mut Vec<(String, ColumnType)>,
    others: Vec<(String, ColumnType)>,
) {
    let mut places = HashMap::new();
    for (place, (name, _)) in columns.iter().enumerate() {
        places.entry(name.to_lowercase()).or_insert(place);
    }
    for (name, kind) in others {
        match places.get(&name.to_lowercase()) {
            Some(place) => columns[*place].1 = columns[*place].1.widest(&kind),
            None => columns.push((name, kind)),
        }
    }
}
