//! The top of a text file: skipped lines, the header, and how its names map to the fields.

use foldhash::HashSet;
use tideload_base::{Error, Result};

use super::TextFormat;
use super::field_count::WrongCount;
use super::lines::{Line, first_lines, skip};
use crate::excerpt::abridge;
use crate::explain;
use crate::records::{Block, count_lines};
use crate::spec::{Dialect, Field, Header, HeaderMatch, ReadSpec};

/// The position of a field that the header lacks.
pub(super) const ABSENT: usize = usize::MAX;

/// How the records of a file hold the fields of a spec.
pub(super) struct Layout {
    /// Where each field is in a record.
    pub positions: Vec<usize>,
    /// How many fields a record has.
    pub width: usize,
    /// Where the first record starts in the block.
    pub first_record: usize,
}

impl Layout {
    /// Returns the layout of records that have just these fields, in their order.
    fn in_order(fields: &[Field], first_record: usize) -> Self {
        Self {
            positions: (0..fields.len()).collect(),
            width: fields.len(),
            first_record,
        }
    }
}

/// Reads the layout from the start of a file, or returns `None` if the block is too short to tell.
pub(super) fn read_layout(
    block: Block,
    format: TextFormat,
    spec: &ReadSpec,
    notes: &mut Vec<String>,
) -> Result<Option<Layout>> {
    let fields = &spec.fields[..];
    let dialect = format.dialect;
    let Some(rest) = skip(block, dialect, format.skip_lines) else {
        return Ok(None);
    };
    let needed = format.header.line_count();
    let Some(mut lines) = first_lines(rest, dialect, needed) else {
        return Ok(None);
    };
    if format.header == Header::None {
        if lines.iter().any(|line| line.names_all(fields)) {
            let note = r#"a line at the top holds the column names, and is read as a row. If it is a header, use FORMAT AS "csv_with_names""#;
            notes.push(note.into());
        }
        return Ok(Some(Layout::in_order(fields, rest.from)));
    }

    // Doris ignores skip_lines before a header. Here it counts if it leads to the names, so that no
    // row is lost either way.
    let is_by_position = dialect.header_match == HeaderMatch::Position;
    if format.skip_lines > 0
        && !is_by_position
        && !lines.first().is_some_and(|line| {
            line.names_all(fields) || positions_with_gaps(line, fields, dialect).is_some()
        })
    {
        let Some(from_top) = first_lines(block, dialect, needed) else {
            return Ok(None);
        };
        lines = from_top;
        let note = "skip_lines is ignored, because the line after those it skips does not hold the column names";
        notes.push(note.into());
    }
    let Some(names) = lines.first() else {
        return Ok(Some(Layout::in_order(fields, block.data.len())));
    };
    let header = HeaderLine {
        names,
        data: block.data,
        dialect,
    };
    let first_record = lines[needed.min(lines.len()) - 1].end;

    header.check_terminator()?;
    if is_by_position {
        return Ok(Some(Layout::in_order(fields, first_record)));
    }
    let mut found = names.positions(fields);
    if found.is_none() {
        header.check_is_no_title(&lines, fields)?;
        found = positions_with_gaps(names, fields, dialect);
    }
    if let Some(new_fields) = &spec.new_fields
        && fields
            .iter()
            .any(|field| names.position(&field.name).is_some())
    {
        new_fields.check(names.values.iter())?;
    }
    if let Some(positions) = found {
        header.check_other_names(&positions, notes)?;
        for (field, position) in fields.iter().zip(&positions) {
            if *position == ABSENT {
                let stand_in = field.default.as_deref().unwrap_or("NULL");
                notes.push(format!(
                    "the header lacks {}, so it is loaded as {stand_in}",
                    field.name
                ));
            }
        }
        return Ok(Some(Layout {
            positions,
            width: names.values.len(),
            first_record,
        }));
    }
    header.check_match_by_position(fields, notes)?;
    Ok(Some(Layout::in_order(fields, first_record)))
}

/// Returns where each field is, if a header lacks only those that have a default or were added
/// later. A header that only spells some names otherwise is left to be matched by position.
fn positions_with_gaps(names: &Line, fields: &[Field], dialect: &Dialect) -> Option<Vec<usize>> {
    let mut positions = Vec::new();
    let mut is_in_order = names.values.len() == fields.len();
    for (index, field) in fields.iter().enumerate() {
        if let Some(position) = names.position(&field.name) {
            is_in_order &= position == index;
            positions.push(position);
        } else if field.default.is_some() || field.is_late {
            positions.push(ABSENT);
        } else {
            return None;
        }
    }
    let goes_by_position = is_in_order && dialect.header_match != HeaderMatch::Name;
    let names_none = positions.iter().all(|position| *position == ABSENT);
    (!goes_by_position && !names_none).then_some(positions)
}

/// The line that should name the fields, with what an error about it needs.
struct HeaderLine<'a> {
    names: &'a Line<'a>,
    /// The text from the start of the file.
    data: &'a [u8],
    dialect: &'a Dialect,
}

impl HeaderLine<'_> {
    fn line_number(&self, line: &Line) -> u64 {
        count_lines(&self.data[..line.start], &self.dialect.terminator) + 1
    }

    fn error(&self, cause: &str) -> Error {
        Error::source(format_args!(
            "line {}, the header {:?}: {cause}",
            self.line_number(self.names),
            abridge(self.names.text)
        ))
    }

    /// Fails if the header has swallowed lines that end in another way.
    fn check_terminator(&self) -> Result<()> {
        let text = self.names.text;
        if self.dialect.terminator == b"\n" && text.contains(&b'\r') && !text.contains(&b'\n') {
            let cause =
                r#"lines seem to end with a carriage return alone: add LINES TERMINATED BY "\r""#;
            return Err(self.error(cause));
        }
        Ok(())
    }

    /// Notes the names that are not at `positions`, and fails if one repeats a name that is.
    fn check_other_names(&self, positions: &[usize], notes: &mut Vec<String>) -> Result<()> {
        let positions: HashSet<usize> = positions.iter().copied().collect();
        let mut unused = Vec::new();
        for (index, name) in self.names.values.iter().enumerate() {
            if positions.contains(&index) || name.is_empty() {
                continue;
            }
            if let Some(first) = self.names.position(name)
                && positions.contains(&first)
            {
                return Err(self.error(&format!("it names {name} twice")));
            }
            unused.push(name.as_str());
        }
        if !unused.is_empty() {
            notes.push(format!(
                "the header names columns that are not loaded: {}",
                abridge(unused.join(", ").as_bytes())
            ));
        }
        Ok(())
    }

    /// Fails if one of the lines below holds the names that the header lacks.
    fn check_is_no_title(&self, lines: &[Line], fields: &[Field]) -> Result<()> {
        let Some(real) = lines.iter().find(|line| line.names_all(fields)) else {
            return Ok(());
        };
        let number = self.line_number(real);
        Err(self.error(&format!(
            r#"this looks like a title, since line {number} holds the column names. Add PROPERTIES ("skip_lines" = "{}")"#,
            number - 1
        )))
    }

    /// Notes that a header which lacks some names is matched by position, or fails if that would
    /// contradict it.
    fn check_match_by_position(&self, fields: &[Field], notes: &mut Vec<String>) -> Result<()> {
        let Line { text, values, .. } = self.names;
        if str::from_utf8(text).is_err() && str::from_utf8(&self.dialect.separator).is_ok() {
            return Err(self.error(&explain::not_utf8(false)));
        }
        let mut missing = Vec::new();
        let mut is_misplaced = false;
        for (index, field) in fields.iter().enumerate() {
            match self.names.position(&field.name) {
                Some(position) => is_misplaced |= position != index,
                None => missing.push(field.name.as_str()),
            }
        }
        let names_some = missing.len() < fields.len();
        let has_other_width = values.len() != fields.len();
        let missing = abridge(missing.join(", ").as_bytes());
        if self.dialect.header_match == HeaderMatch::Name && (names_some || !has_other_width) {
            return Err(self.error(&format!("it lacks {missing}, and match_header is name")));
        }
        if is_misplaced || (has_other_width && names_some) {
            return Err(self.error(&format!(
                "it lacks {missing}, and cannot be matched by position. List the file's own names as the fields, and map them with SET"
            )));
        }
        if has_other_width {
            let count = WrongCount {
                line: text,
                dialect: self.dialect,
                found: values.len(),
                expected: fields.len(),
                is_near_top: true,
            };
            return Err(self.error(&count.explain()));
        }
        notes.push(format!(
            "the header {:?} lacks {missing}, so fields are matched by position",
            abridge(text)
        ));
        Ok(())
    }
}
