//! The top of a text file: skipped lines, the header, and how its names map to the fields.

use memchr::memmem;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::Dialect;
use super::cells::Unquoter;
use super::tokenize::Tokens;
use crate::records::{Block, Window, count_lines};
use crate::{Format, Header, ReadSpec, abridge, explain};

/// How many lines are searched for a header that a title has pushed down.
const LINES_SEARCHED: usize = 10;

pub(super) struct Layout {
    pub positions: Vec<usize>,
    pub width: usize,
    pub first_record: usize,
}

/// A line that is not blank.
struct Line<'a> {
    start: usize,
    end: usize,
    text: &'a [u8],
    values: Vec<String>,
}

impl Line<'_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.values
            .iter()
            .position(|value| value.to_lowercase() == name.trim().to_lowercase())
    }

    /// Where each field is, if the line holds all their names.
    fn positions(&self, spec: &ReadSpec) -> Option<Vec<usize>> {
        spec.fields
            .iter()
            .map(|field| self.position(&field.name))
            .collect()
    }
}

fn options(spec: &ReadSpec) -> (&Dialect, Header, usize) {
    let Format::Text {
        dialect,
        header,
        skip_lines,
    } = &spec.format
    else {
        unreachable!("only text has a header")
    };
    (dialect, *header, *skip_lines)
}

/// The first lines from `block.from` on. `None` if the block has fewer than `needed` and the file has more.
fn first_lines<'a>(block: Block<'a>, dialect: &Dialect, needed: usize) -> Option<Vec<Line<'a>>> {
    let (mut tokens, unquoter) = (Tokens::default(), Unquoter::new(dialect));
    let scanned = tokens.scan(block, dialect);
    let records = tokens
        .records
        .iter()
        .enumerate()
        .filter(|(_, record)| !tokens.is_blank(block.data, **record, dialect));
    let lines = records.take(LINES_SEARCHED).map(|(index, &record)| Line {
        start: record.start as usize,
        end: tokens
            .records
            .get(index + 1)
            .map_or(scanned, |next| next.start as usize),
        text: tokens.line(block.data, record),
        values: tokens
            .fields(block.data, record, dialect)
            .map(|field| {
                String::from_utf8_lossy(
                    unquoter
                        .value(field.trim_ascii(), &mut Vec::new())
                        .unwrap_or_default(),
                )
                .trim()
                .to_owned()
            })
            .collect(),
    });
    Some(lines.collect::<Vec<_>>()).filter(|lines| lines.len() >= needed || block.is_last)
}

/// The block after `count` lines as an editor counts them: a title's stray quote must not swallow rows.
fn skip<'a>(block: Block<'a>, dialect: &Dialect, count: usize) -> Option<Block<'a>> {
    let Some(last) = count.checked_sub(1) else {
        return Some(block);
    };
    let end = memmem::find_iter(&block.data[block.from..], &dialect.terminator).nth(last);
    let from = end
        .map(|at| block.from + at + dialect.terminator.len())
        .or(block.is_last.then_some(block.data.len()))?;
    Some(Block { from, ..block })
}

/// `None` if the block is too short to tell.
pub(super) fn read_layout(
    block: Block,
    spec: &ReadSpec,
    notes: &mut Vec<String>,
) -> Result<Option<Layout>> {
    let (dialect, header, skip_lines) = options(spec);
    let width = spec.fields.len();
    let in_order = |first_record| Layout {
        positions: (0..width).collect(),
        width,
        first_record,
    };
    let Some(rest) = skip(block, dialect, skip_lines) else {
        return Ok(None);
    };
    let needed = header as usize;
    let Some(mut lines) = first_lines(rest, dialect, needed) else {
        return Ok(None);
    };
    if header == Header::None {
        if lines.iter().any(|line| line.positions(spec).is_some()) {
            notes.push(r#"a line at the top holds the column names, and is read as a row. If it is a header, use FORMAT AS "csv_with_names""#.into());
        }
        return Ok(Some(in_order(rest.from)));
    }
    // Doris ignores skip_lines before a header. Here it counts if it leads to the names, so that no row is lost either way.
    if skip_lines > 0
        && lines
            .first()
            .is_none_or(|line| line.positions(spec).is_none())
    {
        let Some(from_top) = first_lines(block, dialect, needed) else {
            return Ok(None);
        };
        lines = from_top;
        notes
            .push("skip_lines is ignored, because the line after those it skips does not hold the column names".into());
    }
    let Some(names) = lines.first() else {
        return Ok(Some(in_order(block.data.len())));
    };
    let first_record = lines[needed.min(lines.len()) - 1].end;
    let line_of = |line: &Line| count_lines(&block.data[..line.start], &dialect.terminator) + 1;
    let refuse = |cause: String| {
        Err(Error::source(format_args!(
            "line {}, the header {:?}: {cause}",
            line_of(names),
            abridge(names.text)
        )))
    };

    if dialect.terminator == b"\n" && names.text.contains(&b'\r') && !names.text.contains(&b'\n') {
        return refuse(
            r#"lines seem to end with a carriage return alone: add LINES TERMINATED BY "\r""#
                .into(),
        );
    }
    if let Some(positions) = names.positions(spec) {
        let others = || {
            names
                .values
                .iter()
                .enumerate()
                .filter(|(index, name)| !positions.contains(index) && !name.is_empty())
        };
        if let Some((_, twice)) = others().find(|(_, name)| {
            names
                .position(name)
                .is_some_and(|first| positions.contains(&first))
        }) {
            return refuse(format!("it names {twice} twice"));
        }
        let unused: Vec<&str> = others().map(|(_, name)| name.as_str()).collect();
        if !unused.is_empty() {
            notes.push(format!(
                "the header names columns that are not loaded: {}",
                abridge(unused.join(", ").as_bytes())
            ));
        }
        return Ok(Some(Layout {
            positions,
            width: names.values.len(),
            first_record,
        }));
    }
    if let Some(real) = lines.iter().find(|line| line.positions(spec).is_some()) {
        let number = line_of(real);
        return refuse(format!(
            r#"this looks like a title, since line {number} holds the column names. Add PROPERTIES ("skip_lines" = "{}")"#,
            number - 1
        ));
    }
    if str::from_utf8(names.text).is_err() && str::from_utf8(&dialect.separator).is_ok() {
        return refuse(explain::not_utf8(false));
    }
    let found: Vec<Option<usize>> = spec
        .fields
        .iter()
        .map(|field| names.position(&field.name))
        .collect();
    let missing = spec
        .fields
        .iter()
        .zip(&found)
        .filter(|(_, found)| found.is_none())
        .map(|(field, _)| field.name.as_str());
    let missing = abridge(missing.collect::<Vec<_>>().join(", ").as_bytes());
    let is_misplaced = found
        .iter()
        .enumerate()
        .any(|(index, found)| found.is_some_and(|found| found != index));
    if is_misplaced || (names.values.len() != width && found.iter().any(Option::is_some)) {
        return refuse(format!(
            "it lacks {missing}, and cannot be matched by position. List the file's own names as the fields, and map them with SET"
        ));
    }
    if names.values.len() != width {
        return refuse(explain::field_count(
            names.text,
            dialect,
            names.values.len(),
            width,
            true,
        ));
    }
    notes.push(format!(
        "the header {:?} lacks {missing}, so fields are matched by position",
        abridge(names.text)
    ));
    Ok(Some(in_order(first_record)))
}

/// Text columns, named by the header or else `c1`, `c2` and so on.
pub(crate) fn infer_fields(
    file: &dyn SourceFile,
    spec: &ReadSpec,
) -> Result<Vec<(String, ColumnType)>> {
    let (dialect, header, skip_lines) = options(spec);
    let (_, names) = Window::examine(file, spec, 16 << 10, |block| {
        let Some(lines) =
            skip(block, dialect, skip_lines).and_then(|rest| first_lines(rest, dialect, 1))
        else {
            return Ok(None);
        };
        let Some(first) = lines.first() else {
            return Ok(Some(Vec::new()));
        };
        let filled = |line: &Line| line.values.iter().filter(|value| !value.is_empty()).count();
        if header != Header::None
            && filled(first) == 1
            && lines.len() > 1
            && lines[1..].iter().any(|line| filled(line) > 2)
        {
            return Err(Error::source(format_args!(
                r#"the header {:?} looks like a title: skip it with "skip_lines""#,
                abridge(first.text)
            )));
        }
        let is_split_otherwise = |byte: &u8| {
            dialect.separator != [*byte] && lines.iter().all(|line| line.text.contains(byte))
        };
        if let (true, Some(byte)) = (
            header != Header::None && first.values.len() == 1,
            b",;\t|".iter().find(|b| is_split_otherwise(b)),
        ) {
            let other = char::from(*byte).to_string();
            return Err(Error::source(format_args!(
                r#"the separator seems to be {other:?}: add "column_separator" = {other:?}"#
            )));
        }
        Ok(Some(first.values.clone()))
    })?;
    let name = |(index, name): (usize, String)| {
        if header == Header::None || name.is_empty() {
            format!("c{}", index + 1)
        } else {
            name
        }
    };
    Ok(names
        .into_iter()
        .enumerate()
        .map(|field| (name(field), ColumnType::String))
        .collect())
}
