//! From the format options of a source to the way each of its files is read.

use tideload_base::{Error, Properties, Result, suggestion};
use tideload_formats::convert::Zone;
use tideload_formats::text::Dialect;
use tideload_formats::{
    Compression, Format, Header, JsonOptions, JsonPath, ReadSpec, encoding_named,
};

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
];

const FORMATS: &[&str] = &[
    "csv",
    "csv_with_names",
    "csv_with_names_and_types",
    "hive_text",
    "json",
    "parquet",
    "orc",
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
        let options = Self(properties.take_if(|key| FORMAT_PROPERTIES.contains(&key)));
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
            "json" => json(&mut options)?,
            name if FORMATS.contains(&name) => text(name, &mut options)?,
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
        for key in options.0.keys() {
            notes.push(format!("{key} has no effect on {name} files"));
        }
        Ok(spec)
    }
}

fn take_compression(options: &mut Properties) -> Result<Option<Compression>> {
    let Some(name) = options.take("compress_type") else {
        return Ok(None);
    };
    match compression_named(&name) {
        Some(compression) => Ok(Some(compression)),
        None => Err(Error::statement(format_args!(
            "compress_type {name} is not supported: there are plain, gz, bz2, zstd, lz4 and deflate"
        ))),
    }
}

/// Makes the delimited format with this name, taking its options out of `options`.
fn text(name: &str, options: &mut Properties) -> Result<Format> {
    let header = match name {
        "csv_with_names" => Header::Names,
        "csv_with_names_and_types" => Header::NamesAndTypes,
        _ => Header::None,
    };
    let default_separator = if name == "hive_text" { 1 } else { b'\t' };
    let default_quote = if header == Header::None {
        None
    } else {
        Some(b'"')
    };
    let separator = take_delimiter(options, "column_separator")?;
    let mut dialect = Dialect::new(&separator.unwrap_or(vec![default_separator]));
    if let Some(terminator) = take_delimiter(options, "line_delimiter")? {
        dialect.terminator = terminator;
    }
    dialect.quote = take_mark(options, "enclose", default_quote)?;
    dialect.escape = take_mark(options, "escape", None)?;
    // A quote that escapes itself is the doubled quote, which is always understood.
    if dialect.escape == dialect.quote {
        dialect.escape = None;
    }
    dialect.trim_double_quotes = options.take_flag("trim_double_quotes")?.unwrap_or(false);
    dialect.empty_is_null = options.take_flag("empty_field_as_null")?.unwrap_or(false);
    check_dialect(&dialect)?;
    Ok(Format::Text {
        dialect,
        header,
        skip_lines: options.take_number("skip_lines")?.unwrap_or(0),
    })
}

/// Refuses delimiters and marks that could not be told apart.
fn check_dialect(dialect: &Dialect) -> Result<()> {
    if dialect.separator.starts_with(&dialect.terminator) {
        return Err(Error::statement(
            "the column separator cannot be, or start with, the line terminator",
        ));
    }
    for mark in [dialect.quote, dialect.escape] {
        if let Some(mark) = mark
            && (dialect.separator.contains(&mark) || dialect.terminator.contains(&mark))
        {
            return Err(Error::statement(
                "the enclose and escape characters cannot be part of the column separator or the line terminator",
            ));
        }
    }
    Ok(())
}

/// Takes an option that is one character. An empty value turns the mark off.
fn take_mark(options: &mut Properties, key: &str, default: Option<u8>) -> Result<Option<u8>> {
    let Some(value) = options.take(key) else {
        return Ok(default);
    };
    match value.as_bytes() {
        [] => Ok(None),
        [byte] => Ok(Some(*byte)),
        _ => Err(Error::statement(format_args!(
            "{key} is one ASCII character"
        ))),
    }
}

fn take_delimiter(options: &mut Properties, key: &str) -> Result<Option<Vec<u8>>> {
    let Some(value) = options.take(key) else {
        return Ok(None);
    };
    let bytes = delimiter(&value).map_err(|error| error.at(key))?;
    Ok(Some(bytes))
}

/// Reads a separator or a terminator. `\x01\x02` and `\x0102` are bytes in hex. In anything else,
/// the usual escapes are undone once more.
fn delimiter(value: &str) -> Result<Vec<u8>> {
    if value.starts_with("\\x") || value.starts_with("\\X") {
        return hex_bytes(value)
            .ok_or_else(|| Error::statement(format_args!("{value} is not pairs of hex digits")));
    }
    let escapes = [
        ("\\t", "\t"),
        ("\\n", "\n"),
        ("\\r", "\r"),
        ("\\'", "'"),
        ("\\\"", "\""),
    ];
    // Splitting at escaped backslashes first keeps them from starting another escape.
    let mut parts = Vec::new();
    for part in value.split("\\\\") {
        let mut part = part.to_owned();
        for (escape, meaning) in escapes {
            part = part.replace(escape, meaning);
        }
        parts.push(part);
    }
    let bytes = parts.join("\\").into_bytes();
    if (1..=50).contains(&bytes.len()) {
        Ok(bytes)
    } else {
        Err(Error::statement("it must be 1 to 50 bytes long"))
    }
}

fn hex_bytes(value: &str) -> Option<Vec<u8>> {
    let mut digits = Vec::new();
    for letter in value.to_lowercase().replace("\\x", "").chars() {
        digits.push(letter.to_digit(16)? as u8);
    }
    if digits.is_empty() || !digits.len().is_multiple_of(2) {
        return None;
    }
    Some(
        digits
            .chunks(2)
            .map(|pair| pair[0] * 16 + pair[1])
            .collect(),
    )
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
