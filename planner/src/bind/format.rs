//! From the format options of a source to the way each of its files is read.

use tideload_base::{Error, Properties, Result, suggestion};
use tideload_formats::convert::{SPELLING_PROPERTIES, Zone};
use tideload_formats::{
    Compression, Format, JsonOptions, JsonPath, ReadSpec, Spellings, encoding_named, member_glob,
};

use super::dialect::text_format;

/// These are the names of all the properties that describe a file's format.
pub const FORMAT_PROPERTIES: &[&str] = &[
    "format",
    "compress_type",
    "column_separator",
    "line_delimiter",
    "enclose",
    "escape",
    "trim_double_quotes",
    "skip_lines",
    "empty_field_as_null",
    "encoding",
    "json_root",
    "jsonpaths",
    "strip_outer_array",
    "read_json_by_line",
    "num_as_string",
    "fuzzy_parse",
    "dialect",
    "keep_blank_rows",
    "fill_missing_fields",
    "skip_footer_lines",
    "match_header",
    "collection_separator",
    "map_key_separator",
    "zip_members",
    "null_format",
    "binary_format",
    "date_format",
    "timestamp_format",
    "decimal_separator",
    "thousands_separator",
    "trim_spaces",
];

const FORMATS: &[&str] = &[
    "csv",
    "csv_with_names",
    "csv_with_names_and_types",
    "hive_text",
    "json",
    "parquet",
    "orc",
    "avro",
    "arrow",
];

/// Names for COMPRESS_TYPE, which are also the suffixes of files.
const COMPRESSIONS: &[(&str, Compression)] = &[
    ("plain", Compression::None),
    ("gz", Compression::Gzip),
    ("gzip", Compression::Gzip),
    ("bz2", Compression::Bzip2),
    ("bzip2", Compression::Bzip2),
    ("zstd", Compression::Zstd),
    ("zst", Compression::Zstd),
    ("lz4", Compression::Lz4),
    ("lz4frame", Compression::Lz4),
    ("lz4block", Compression::Lz4),
    ("snappy", Compression::Snappy),
    ("snappyblock", Compression::Snappy),
    ("sz", Compression::Snappy),
    ("zip", Compression::Zip),
    ("deflate", Compression::Deflate),
];

fn compression_named(name: &str) -> Option<Compression> {
    for (known, compression) in COMPRESSIONS {
        if known.eq_ignore_ascii_case(name) {
            return Some(*compression);
        }
    }
    None
}

/// What the suffixes of a file's name, such as `.json.gz`, say about it.
struct Implied {
    format: &'static str,
    compression: Compression,
}

impl Implied {
    fn by(path: &str) -> Self {
        let file_name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
        let mut suffixes: Vec<&str> = file_name.split('.').skip(1).collect();
        let mut compression = Compression::None;
        if let Some(last) = suffixes.last()
            && let Some(named) = compression_named(last)
        {
            compression = named;
            suffixes.pop();
        }
        let format = match suffixes.pop() {
            Some("parquet") => "parquet",
            Some("orc") => "orc",
            Some("avro") => "avro",
            Some("arrow" | "arrows" | "feather" | "ipc") => "arrow",
            Some("json" | "jsonl" | "ndjson") => "json",
            _ => "csv",
        };
        Self {
            format,
            compression,
        }
    }
}

/// Returns the compression that the last suffix of a file's name stands for.
pub fn compression_of(path: &str) -> Compression {
    path.rsplit_once('.')
        .and_then(|(_, suffix)| compression_named(suffix))
        .unwrap_or(Compression::None)
}

/// Holds the properties of a source that say how its files are read.
pub struct FormatOptions(Properties);

impl FormatOptions {
    /// Takes the format's properties out of `properties`, and checks them.
    pub fn take(properties: &mut Properties) -> Result<Self> {
        let options =
            Self(properties.take_if(|key| FORMAT_PROPERTIES.contains(&key) || is_spelling(key)));
        options.spec("", Zone::UTC, &mut Vec::new())?;
        Ok(options)
    }

    /// Says how to read the file at `path`, whose suffixes decide what the options leave open. The
    /// spec has no fields yet. `notes` gets a line for each option that the format does not use.
    pub fn spec(&self, path: &str, zone: Zone, notes: &mut Vec<String>) -> Result<ReadSpec> {
        let mut options = self.0.clone();
        let implied = Implied::by(path);
        let name = match options.take("format") {
            Some(given) => given.to_lowercase(),
            None => implied.format.to_owned(),
        };
        let format = match name.as_str() {
            "parquet" => Format::Parquet,
            "orc" => Format::Orc,
            "avro" => Format::Avro,
            "arrow" => Format::Arrow,
            "json" => json(&mut options)?,
            name if FORMATS.contains(&name) => text_format(name, &mut options)?,
            _ => {
                return Err(Error::statement(format_args!(
                    "unknown format {name}: there are {}{}",
                    FORMATS.join(", "),
                    suggestion(&name, FORMATS.iter().copied())
                )));
            }
        };
        let mut spec = ReadSpec::new(format, zone);
        if !spec.is_columnar() {
            spec.compression = take_compression(&mut options)?.unwrap_or(implied.compression);
            spec.encoding = match options.take("encoding") {
                Some(label) => encoding_named(&label)?,
                None => None,
            };
        }
        if spec.compression == Compression::Zip {
            spec.zip_members = options.take("zip_members");
            spec.zip_members.as_deref().map(member_glob).transpose()?;
        }
        let spellings = options.take_if(is_spelling).0.into_iter();
        spec.spellings = Some(Spellings::new(
            &spellings
                .map(|(key, value)| (key.to_lowercase(), value))
                .collect(),
        )?);
        for key in options.0.keys() {
            notes.push(format!("{key} has no effect on {name} files"));
        }
        Ok(spec)
    }
}

/// Returns whether a key, in lower case, says how values are written, for all fields or for one.
fn is_spelling(key: &str) -> bool {
    SPELLING_PROPERTIES.contains(&key.split_once('.').map_or(key, |(name, _)| name))
}

fn take_compression(options: &mut Properties) -> Result<Option<Compression>> {
    let Some(name) = options.take("compress_type") else {
        return Ok(None);
    };
    match compression_named(&name) {
        Some(compression) => Ok(Some(compression)),
        None => Err(Error::statement(format_args!(
            "compress_type {name} is not supported: there are plain, gz, bz2, zstd, lz4, snappy, deflate and zip"
        ))),
    }
}

/// Makes the JSON format, taking its options out of `options`.
fn json(options: &mut Properties) -> Result<Format> {
    let mut root = None;
    if let Some(text) = take_unless_blank(options, "json_root") {
        root = Some(json_path(&text)?);
    }
    let mut paths: Vec<String> = Vec::new();
    if let Some(list) = take_unless_blank(options, "jsonpaths") {
        let message = r#"jsonpaths is a JSON list of strings, such as '["$.id", "$.user.name"]'"#;
        paths = serde_json::from_str(&list).map_err(|_| Error::statement(message))?;
    }
    let strip_outer_array = options.take_flag("strip_outer_array")?.unwrap_or(false);
    // Framing by brackets reads one document a line too, so it serves wherever documents may span
    // lines.
    let mut by_line = options
        .take_flag("read_json_by_line")?
        .unwrap_or(root.is_none());
    if strip_outer_array && root.is_none() {
        by_line = false;
    }
    // These two are checked and ignored. Numbers always keep their text, and keys may always come
    // in any order.
    options.take_flag("num_as_string")?;
    options.take_flag("fuzzy_parse")?;
    let paths = paths.iter().map(|text| json_path(text));
    Ok(Format::Json(JsonOptions {
        by_line,
        root,
        strip_outer_array,
        paths: paths.collect::<Result<_>>()?,
    }))
}

fn json_path(text: &str) -> Result<JsonPath> {
    text.parse::<JsonPath>().map_err(Error::statement)
}

fn take_unless_blank(options: &mut Properties, key: &str) -> Option<String> {
    options.take(key).filter(|value| !value.trim().is_empty())
}
