//! From the format options of a source to the way each of its files is read.

use tideload_base::{Error, Properties, Result, suggestion};
use tideload_formats::convert::Zone;
use tideload_formats::text::Dialect;
use tideload_formats::{
    Compression, Format, Header, JsonOptions, JsonPath, ReadSpec, encoding_named,
};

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
    COMPRESSIONS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, compression)| *compression)
}

/// As the name of a file says.
pub fn compression_of(path: &str) -> Compression {
    path.rsplit_once('.')
        .and_then(|(_, suffix)| compression_named(suffix))
        .unwrap_or(Compression::None)
}

pub struct FormatOptions(Properties);

impl FormatOptions {
    /// Takes the format's properties out of `properties`, and checks them.
    pub fn take(properties: &mut Properties) -> Result<Self> {
        let options = Self(properties.take_if(|key| FORMAT_PROPERTIES.contains(&key)));
        options.spec("", Zone::UTC, &mut Vec::new())?;
        Ok(options)
    }

    /// How to read the file at `path`, whose suffixes decide what the options leave open. It has no fields yet.
    pub fn spec(&self, path: &str, zone: Zone, notes: &mut Vec<String>) -> Result<ReadSpec> {
        let mut options = self.0.clone();
        let file_name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
        let mut suffixes = file_name
            .split('.')
            .skip(1)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .peekable();
        let implied = suffixes
            .next_if(|suffix| compression_named(suffix).is_some())
            .and_then(compression_named);
        let name = options
            .take("format")
            .map(|name| name.to_lowercase())
            .unwrap_or_else(|| match suffixes.next() {
                Some(name @ ("parquet" | "orc" | "json")) => name.into(),
                Some("jsonl" | "ndjson") => "json".into(),
                _ => "csv".into(),
            });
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
            let refused = |name| {
                Error::statement(format_args!(
                    "compress_type {name} is not supported: there are plain, gz, bz2, zstd, lz4 and deflate"
                ))
            };
            let given = options
                .take("compress_type")
                .map(|name| compression_named(&name).ok_or_else(|| refused(name)))
                .transpose()?;
            spec.compression = given.or(implied).unwrap_or(Compression::None);
            spec.encoding = options
                .take("encoding")
                .map(|label| encoding_named(&label))
                .transpose()?
                .flatten();
        }
        notes.extend(
            options
                .0
                .keys()
                .map(|key| format!("{key} has no effect on {name} files")),
        );
        Ok(spec)
    }
}

fn text(name: &str, options: &mut Properties) -> Result<Format> {
    let header = match name {
        "csv_with_names" => Header::Names,
        "csv_with_names_and_types" => Header::NamesAndTypes,
        _ => Header::None,
    };
    let mut delimiter = |key: &str| {
        options
            .take(key)
            .map(|value| delimiter(&value).map_err(|error| error.at(key)))
            .transpose()
    };
    let mut dialect = Dialect::new(&delimiter("column_separator")?.unwrap_or(vec![if name
        == "hive_text"
    {
        1
    } else {
        b'\t'
    }]));
    dialect.terminator = delimiter("line_delimiter")?.unwrap_or(dialect.terminator);
    // An empty value turns a mark off.
    let mut mark = |key: &str| match options.take(key).as_deref().map(str::as_bytes) {
        None => Ok(None),
        Some([]) => Ok(Some(None)),
        Some(&[byte]) => Ok(Some(Some(byte))),
        Some(_) => Err(Error::statement(format_args!(
            "{key} is one ASCII character"
        ))),
    };
    dialect.quote = mark("enclose")?.unwrap_or((header != Header::None).then_some(b'"'));
    // A quote that escapes itself is the doubled quote, which is always understood.
    dialect.escape = mark("escape")?
        .flatten()
        .filter(|escape| Some(*escape) != dialect.quote);
    dialect.trim_double_quotes = options.take_flag("trim_double_quotes")?.unwrap_or(false);
    dialect.empty_is_null = options.take_flag("empty_field_as_null")?.unwrap_or(false);
    if dialect.separator.starts_with(&dialect.terminator) {
        return Err(Error::statement(
            "the column separator cannot be, or start with, the line terminator",
        ));
    }
    if dialect
        .quote
        .iter()
        .chain(&dialect.escape)
        .any(|mark| dialect.separator.contains(mark) || dialect.terminator.contains(mark))
    {
        return Err(Error::statement(
            "the enclose and escape characters cannot be part of the column separator or the line terminator",
        ));
    }
    Ok(Format::Text {
        dialect,
        header,
        skip_lines: options.take_number("skip_lines")?.unwrap_or(0),
    })
}

/// `\x01\x02` and `\x0102` are bytes in hex. Otherwise the usual escapes are undone once more.
fn delimiter(value: &str) -> Result<Vec<u8>> {
    if value
        .get(..2)
        .is_some_and(|start| start.eq_ignore_ascii_case("\\x"))
    {
        let digits: Option<Vec<u32>> = value
            .to_lowercase()
            .replace("\\x", "")
            .chars()
            .map(|digit| digit.to_digit(16))
            .collect();
        let digits = digits.filter(|digits| !digits.is_empty() && digits.len() % 2 == 0);
        let digits = digits
            .ok_or_else(|| Error::statement(format_args!("{value} is not pairs of hex digits")))?;
        return Ok(digits
            .chunks(2)
            .map(|pair| (pair[0] * 16 + pair[1]) as u8)
            .collect());
    }
    let escapes = [
        ("\\t", "\t"),
        ("\\n", "\n"),
        ("\\r", "\r"),
        ("\\'", "'"),
        ("\\\"", "\""),
    ];
    let parts = value.split("\\\\").map(|part| {
        escapes
            .iter()
            .fold(part.to_owned(), |part, (escape, meaning)| {
                part.replace(escape, meaning)
            })
    });
    let bytes = parts.collect::<Vec<_>>().join("\\").into_bytes();
    if (1..=50).contains(&bytes.len()) {
        Ok(bytes)
    } else {
        Err(Error::statement("it must be 1 to 50 bytes long"))
    }
}

fn json(options: &mut Properties) -> Result<Format> {
    let path = |text: &str| text.parse::<JsonPath>().map_err(Error::statement);
    let mut take = |key| options.take(key).filter(|value| !value.trim().is_empty());
    let root = take("json_root").map(|text| path(&text)).transpose()?;
    let paths: Vec<String> = take("jsonpaths").map_or(Ok(Vec::new()), |list| {
        serde_json::from_str(&list).map_err(|_| {
            Error::statement(
                r#"jsonpaths is a JSON list of strings, such as '["$.id", "$.user.name"]'"#,
            )
        })
    })?;
    let strip_outer_array = options.take_flag("strip_outer_array")?.unwrap_or(false);
    // Framing by brackets reads one document a line too, so it serves wherever documents may span lines.
    let by_line = options
        .take_flag("read_json_by_line")?
        .unwrap_or(root.is_none())
        && !(strip_outer_array && root.is_none());
    // Numbers always keep their text, and keys may always come in any order.
    options.take_flag("num_as_string")?;
    options.take_flag("fuzzy_parse")?;
    Ok(Format::Json(JsonOptions {
        by_line,
        root,
        strip_outer_array,
        paths: paths.iter().map(|text| path(text)).collect::<Result<_>>()?,
    }))
}
