//! Translates between our definition of a Hive table and the metastore's entry for it.

use tideload_base::{ColumnType, Error, Properties, Result, TableName};
use tideload_formats::encode::DelimitedText;
use tideload_planner::ast::{Clustering, CreateTable, HiveClauses, OrderKey, TransformedColumn};
use tideload_planner::bind::define_table;
use tideload_planner::{Column, Hive, StoredAs, Table, parse_type};
use tideload_routing::Transform;

use super::numbers::{column, serde, sort_key, storage, table};
use super::wire::{Fields, Parameters, Wire};

/// The Java classes that stand for a format.
struct Classes {
    stored_as: StoredAs,
    serde: &'static str,
    input: &'static str,
    output: &'static str,
}

const CLASSES: [Classes; 3] = [
    Classes {
        stored_as: StoredAs::TextFile,
        serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
        input: "org.apache.hadoop.mapred.TextInputFormat",
        output: "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
    },
    Classes {
        stored_as: StoredAs::Orc,
        serde: "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
        input: "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
        output: "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
    },
    Classes {
        stored_as: StoredAs::Parquet,
        serde: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
        input: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
        output: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
    },
];

/// Of a table's parameters we heed these, and those that start with `write.`.
const HEEDED: [&str; 3] = [
    "bucketing_version",
    "orc.compress",
    "skip.header.line.count",
];

/// Text files would be misread if one of these settings had any value but the one beside it.
const TEXT_SETTINGS: [(&str, &str); 5] = [
    ("line.delim", "\n"),
    ("serialization.encoding", "UTF-8"),
    ("serialization.last.column.takes.rest", "false"),
    ("skip.footer.line.count", "0"),
    ("timestamp.formats", ""),
];

/// Returns Hive's name for a type, or for the nearest that it has.
pub(in crate::catalogs) fn hive_type(kind: &ColumnType) -> String {
    match kind {
        ColumnType::DateTime(_) | ColumnType::TimestampTz | ColumnType::TimestampTzNanos => {
            "timestamp".to_owned()
        }
        ColumnType::Char(length) if *length <= 255 => format!("char({length})"),
        ColumnType::Varchar(length) if *length <= 65_535 => format!("varchar({length})"),
        ColumnType::Char(_)
        | ColumnType::Varchar(_)
        | ColumnType::Json
        | ColumnType::Time
        | ColumnType::Uuid => "string".to_owned(),
        ColumnType::Binary | ColumnType::Fixed(_) => "binary".to_owned(),
        ColumnType::LargeInt => "decimal(38,0)".to_owned(),
        ColumnType::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
        ColumnType::Array(element) => format!("array<{}>", hive_type(element)),
        ColumnType::Map(key, value) => format!("map<{},{}>", hive_type(key), hive_type(value)),
        ColumnType::Struct(members) => {
            let members: Vec<String> = members
                .iter()
                .map(|member| format!("{}:{}", member.name, hive_type(&member.kind)))
                .collect();
            format!("struct<{}>", members.join(","))
        }
        plain => plain.to_string().to_lowercase(),
    }
}

fn column_entries(columns: &[Column]) -> Vec<Fields> {
    let mut entries = Vec::new();
    for own in columns {
        let mut entry = Fields::default()
            .with(column::NAME, &*own.name.to_lowercase())
            .with(column::TYPE, &*hive_type(&own.kind));
        if let Some(comment) = &own.comment {
            entry = entry.with(column::COMMENT, comment.as_str());
        }
        entries.push(entry);
    }
    entries
}

fn columns_of(entries: Vec<Fields>) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for entry in entries {
        let name = entry.text(column::NAME);
        let spelt = entry.text(column::TYPE);
        let Ok(kind) = parse_type(&spelt) else {
            return Err(Error::statement(format_args!(
                "column {name} is {spelt}, which is not supported"
            )));
        };
        let comment = Some(entry.text(column::COMMENT)).filter(|comment| !comment.is_empty());
        columns.push(Column {
            comment,
            ..Column::new(name, kind)
        });
    }
    Ok(columns)
}

/// Reads a delimiter as Hive does: a number is a byte's code, and of other text the first byte counts.
fn delimiter(settings: &Parameters, keys: &[&str]) -> Option<u8> {
    let text = keys.iter().find_map(|key| settings.get(*key))?;
    match text.parse::<i8>() {
        Ok(code) => Some(code as u8),
        Err(_) => text.chars().next().map(|letter| letter as u8),
    }
}

fn spelt_delimiter(byte: u8) -> String {
    if byte.is_ascii() && !byte.is_ascii_digit() {
        char::from(byte).to_string()
    } else {
        (byte as i8).to_string()
    }
}

fn text_of(settings: &Parameters) -> Result<DelimitedText> {
    for (key, usual) in TEXT_SETTINGS {
        if let Some(value) = settings
            .get(key)
            .filter(|value| !value.eq_ignore_ascii_case(usual))
        {
            return Err(Error::statement(format_args!(
                "its {key} is {value:?}, which is not supported"
            )));
        }
    }
    let usual = DelimitedText::default();
    Ok(DelimitedText {
        separator: delimiter(settings, &["field.delim", "serialization.format"])
            .unwrap_or(usual.separator),
        escape: delimiter(settings, &["escape.delim"]),
        null: settings
            .get("serialization.null.format")
            .cloned()
            .unwrap_or(usual.null),
        escapes_line_breaks: is_set(settings, "serialization.escape.crlf"),
        // Before version 3, Hive misspelt this key.
        collection_separator: delimiter(settings, &["collection.delim", "colelction.delim"])
            .unwrap_or(usual.collection_separator),
        map_key_separator: delimiter(settings, &["mapkey.delim"])
            .unwrap_or(usual.map_key_separator),
    })
}

fn text_settings(text: &DelimitedText) -> Parameters {
    let mut settings = Parameters::new();
    let delimiters = [
        ("field.delim", Some(text.separator)),
        ("serialization.format", Some(text.separator)),
        ("escape.delim", text.escape),
        ("collection.delim", Some(text.collection_separator)),
        ("colelction.delim", Some(text.collection_separator)),
        ("mapkey.delim", Some(text.map_key_separator)),
    ];
    for (key, byte) in delimiters {
        if let Some(byte) = byte {
            settings.insert(key.to_owned(), spelt_delimiter(byte));
        }
    }
    settings.insert("serialization.null.format".to_owned(), text.null.clone());
    if text.escapes_line_breaks {
        settings.insert("serialization.escape.crlf".to_owned(), "true".to_owned());
    }
    settings
}

fn is_set(parameters: &Parameters, key: &str) -> bool {
    parameters
        .get(key)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Returns the format of the files of a table or a partition. `parameters` are the table's.
pub(super) fn format_of(stored: &Fields, parameters: &Parameters) -> Result<Hive> {
    let serde = stored.part(storage::SERDE);
    let library = serde.text(serde::LIBRARY);
    let input = stored.text(storage::INPUT_FORMAT);
    let Some(classes) = CLASSES
        .iter()
        .find(|classes| classes.serde == library && classes.input == input)
    else {
        return Err(Error::statement(format_args!(
            "it is read with {library} and {input}, and only delimited text, ORC and Parquet are supported"
        )));
    };
    let mut hive = Hive {
        stored_as: classes.stored_as,
        ..Hive::default()
    };
    if hive.stored_as == StoredAs::TextFile {
        let mut settings = serde.parameters(serde::PARAMETERS);
        settings.extend(parameters.clone());
        hive.text = text_of(&settings)?;
    }
    Ok(hive)
}

/// Fails for the tables whose directories do not simply hold their rows.
fn check_is_plain(entry: &Fields, parameters: &Parameters) -> Result<()> {
    let provider = parameters
        .get("spark.sql.sources.provider")
        .map(|name| name.to_lowercase());
    let what = if entry.text(table::KIND).contains("VIEW") {
        "a view".to_owned()
    } else if is_set(parameters, "transactional") {
        "a transactional Hive table".to_owned()
    } else if let Some(provider) =
        provider.filter(|name| !matches!(name.as_str(), "hive" | "parquet" | "orc"))
    {
        format!("a {provider} table of Spark's")
    } else if is_set(parameters, "orc.force.positional.evolution")
        || is_set(parameters, "parquet.column.index.access")
    {
        "a table whose columns are found in its files by their place".to_owned()
    } else if let Some(handler) = parameters.get("storage_handler") {
        format!("kept by {handler}")
    } else if entry.parts(table::PARTITION_KEYS).is_empty()
        && parameters.contains_key("spark.sql.sources.schema.partCol.0")
    {
        "a table whose partitions only Spark knows".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::statement(format_args!(
        "it is {what}, which is not supported"
    )))
}

/// Reads the definition of a Hive table.
pub(super) fn definition_of(name: &TableName, entry: &Fields) -> Result<Table> {
    let parameters = entry.parameters(table::PARAMETERS);
    check_is_plain(entry, &parameters)?;
    let stored = entry.part(table::STORAGE);
    let format = format_of(&stored, &parameters)?;
    let mut create = CreateTable {
        comment: parameters.get("comment").cloned(),
        ..CreateTable::default()
    };
    let mut clustering = None;
    let bucket_columns = stored.texts(storage::BUCKET_COLUMNS);
    if let Ok(buckets @ 1..) = u32::try_from(stored.number(storage::BUCKETS))
        && !bucket_columns.is_empty()
    {
        clustering = Some(Clustering {
            columns: bucket_columns,
            buckets,
        });
        for key in stored.parts(storage::SORT_KEYS) {
            let is_ascending = key.number(sort_key::IS_ASCENDING) == 1;
            create.order.push(OrderKey {
                field: TransformedColumn {
                    column: key.text(sort_key::COLUMN),
                    transform: Transform::Identity,
                },
                is_descending: !is_ascending,
                are_nulls_first: is_ascending,
            });
        }
    }
    create.hive = Some(HiveClauses {
        is_external: entry.text(table::KIND) == "EXTERNAL_TABLE"
            && !is_set(&parameters, "external.table.purge"),
        is_doris_style: false,
        partition_columns: columns_of(entry.parts(table::PARTITION_KEYS))?,
        clustering,
        text: format.text,
        stored_as: Some(format.stored_as),
    });
    create.properties =
        Properties(parameters).take_if(|key| HEEDED.contains(&key) || key.starts_with("write."));
    let mut definition = define_table(
        &create,
        name.clone(),
        columns_of(stored.parts(storage::COLUMNS))?,
        &mut Vec::new(),
    )?;
    if let Some(hive) = &mut definition.hive {
        hive.is_shared = true;
    }
    Ok(definition)
}

/// Returns the part of an entry that says how files are stored, with no buckets.
fn storage_entry(
    columns: &[Column],
    location: Option<&str>,
    stored_as: StoredAs,
    settings: &Parameters,
) -> Fields {
    let classes = CLASSES
        .iter()
        .find(|classes| classes.stored_as == stored_as)
        .expect("every format has classes");
    let serde = Fields::default()
        .with(serde::LIBRARY, classes.serde)
        .with(serde::PARAMETERS, settings);
    let no_names: &[String] = &[];
    let entry = Fields::default()
        .with(storage::COLUMNS, column_entries(columns))
        .with(storage::INPUT_FORMAT, classes.input)
        .with(storage::OUTPUT_FORMAT, classes.output)
        .with(storage::SERDE, serde)
        .with(storage::BUCKETS, Wire::Int(-1))
        .with(storage::BUCKET_COLUMNS, no_names)
        .with(storage::SORT_KEYS, Vec::<Fields>::new())
        .with(storage::PARAMETERS, &Parameters::new());
    match location {
        Some(location) => entry.with(storage::LOCATION, location),
        None => entry,
    }
}

fn table_entry(
    definition: &Table,
    stored: Fields,
    mut parameters: Parameters,
    is_external: bool,
) -> Fields {
    if let Some(comment) = &definition.comment {
        parameters.insert("comment".to_owned(), comment.clone());
    }
    if is_external {
        parameters.insert("EXTERNAL".to_owned(), "TRUE".to_owned());
    }
    let name = &definition.name;
    Fields::default()
        .with(table::NAME, name.table.as_str())
        .with(table::DATABASE, name.database().name.as_str())
        .with(table::STORAGE, stored)
        .with(
            table::PARTITION_KEYS,
            column_entries(&definition.columns[definition.stored_columns()..]),
        )
        .with(table::PARAMETERS, &parameters)
        .with(
            table::KIND,
            if is_external {
                "EXTERNAL_TABLE"
            } else {
                "MANAGED_TABLE"
            },
        )
}

/// Returns the entry of a new Hive table. Without a location, the metastore chooses one.
pub(super) fn hive_entry(
    definition: &Table,
    hive: &Hive,
    location: Option<&str>,
) -> Result<Fields> {
    for column in &definition.columns {
        if column.default.is_some() || !column.is_nullable {
            return Err(Error::statement(format_args!(
                "column {} has a DEFAULT or NOT NULL, which a Hive table in a metastore does not keep",
                column.name
            )));
        }
    }
    let mut settings = Parameters::new();
    if hive.stored_as == StoredAs::TextFile {
        settings = text_settings(&hive.text);
    }
    let columns = &definition.columns[..definition.stored_columns()];
    let mut stored = storage_entry(columns, location, hive.stored_as, &settings);
    let mut parameters = definition.properties.0.clone();
    if let Some(bucketing) = &hive.bucketing {
        let names: Vec<String> = bucketing
            .columns
            .iter()
            .map(|index| columns[*index].name.clone())
            .collect();
        let mut keys = Vec::new();
        for key in &definition.order {
            let entry =
                Fields::default().with(sort_key::COLUMN, columns[key.field.column].name.as_str());
            keys.push(entry.with(
                sort_key::IS_ASCENDING,
                Wire::Int((!key.is_descending).into()),
            ));
        }
        stored = stored
            .with(storage::BUCKETS, Wire::Int(bucketing.buckets as i32))
            .with(storage::BUCKET_COLUMNS, &names[..])
            .with(storage::SORT_KEYS, keys);
        parameters.insert(
            "bucketing_version".to_owned(),
            bucketing.version.to_string(),
        );
    }
    Ok(table_entry(
        definition,
        stored,
        parameters,
        hive.is_external,
    ))
}

/// Returns the parameters that mark an entry as an Iceberg table's.
pub(in crate::catalogs) fn iceberg_parameters(pointer: &str) -> Parameters {
    Parameters::from([
        ("table_type".to_owned(), "ICEBERG".to_owned()),
        ("metadata_location".to_owned(), pointer.to_owned()),
    ])
}

/// Returns the entry of a new Iceberg table. Its formats are abstract classes, as Iceberg's own
/// library has them, so that no reader takes its directory for a Hive table's.
pub(super) fn iceberg_entry(definition: &Table, location: &str, pointer: &str) -> Fields {
    let stored = storage_entry(
        &definition.columns,
        Some(location),
        StoredAs::TextFile,
        &Parameters::new(),
    )
    .with(
        storage::INPUT_FORMAT,
        "org.apache.hadoop.mapred.FileInputFormat",
    )
    .with(
        storage::OUTPUT_FORMAT,
        "org.apache.hadoop.mapred.FileOutputFormat",
    );
    table_entry(definition, stored, iceberg_parameters(pointer), true)
}

/// Returns whether a parameter of an entry describes the rows, and so is wrong once they change.
pub(in crate::catalogs) fn is_stale_after_commit(key: &str) -> bool {
    let is_count = matches!(
        key,
        "COLUMN_STATS_ACCURATE"
            | "numRows"
            | "numFiles"
            | "rawDataSize"
            | "totalSize"
            | "snapshot-count"
    );
    is_count || key.starts_with("spark.sql.statistics.") || key.starts_with("current-snapshot-")
}
