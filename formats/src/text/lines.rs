//! The first lines of a text file, as the header and the inference of fields look at them.

use std::cell::OnceCell;

use foldhash::HashMap;
use memchr::memmem;

use super::tokenize::Tokens;
use super::unquote::Unquoter;
use crate::records::Block;
use crate::spec::{Dialect, Field};

/// This many lines are searched for a header that a title has pushed down.
const LINES_SEARCHED: usize = 10;

/// A line that is not blank.
pub(super) struct Line<'a> {
    /// Where the line starts in its block.
    pub start: usize,
    /// Where the line after it starts.
    pub end: usize,
    /// The line without its terminator.
    pub text: &'a [u8],
    /// The line's values, without their quotes or the spaces around them.
    pub values: Vec<String>,
    /// The first place of each value, by its lower case.
    places: OnceCell<HashMap<String, usize>>,
}

impl Line<'_> {
    /// Returns the place of the first value that is `name`, in any case.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let places = self.places.get_or_init(|| {
            let mut places = HashMap::default();
            for (place, value) in self.values.iter().enumerate() {
                places.entry(value.to_lowercase()).or_insert(place);
            }
            places
        });
        places.get(&name.trim().to_lowercase()).copied()
    }

    /// Returns where each field is, if the line holds all their names.
    pub(super) fn positions(&self, fields: &[Field]) -> Option<Vec<usize>> {
        fields
            .iter()
            .map(|field| self.position(&field.name))
            .collect()
    }

    /// Returns whether the line holds the names of all the fields.
    pub(super) fn names_all(&self, fields: &[Field]) -> bool {
        self.positions(fields).is_some()
    }
}

/// Returns the first lines from `block.from` on, or `None` if the block has fewer than `needed` and
/// the file has more.
pub(super) fn first_lines<'a>(
    block: Block<'a>,
    dialect: &Dialect,
    needed: usize,
) -> Option<Vec<Line<'a>>> {
    let unquoter = Unquoter::new(dialect);
    let mut tokens = Tokens::default();
    let scanned = tokens.scan(block, dialect);
    let mut lines = Vec::new();
    for (index, &record) in tokens.records.iter().enumerate() {
        if lines.len() == LINES_SEARCHED {
            break;
        }
        if tokens.is_blank(block.data, record, dialect) {
            continue;
        }
        let next = tokens.records.get(index + 1);
        let fields = tokens.fields(block.data, record, dialect);
        lines.push(Line {
            start: record.start as usize,
            end: next.map_or(scanned, |next| next.start as usize),
            text: tokens.line(block.data, record),
            values: fields
                .map(|field| trimmed_value(field, &unquoter))
                .collect(),
            places: OnceCell::new(),
        });
    }
    if lines.len() < needed && !block.is_last {
        return None;
    }
    Some(lines)
}

fn trimmed_value(field: &[u8], unquoter: &Unquoter) -> String {
    let mut buffer = Vec::new();
    let value = unquoter.value(field.trim_ascii(), &mut buffer);
    let text = String::from_utf8_lossy(value.unwrap_or_default());
    text.trim().to_owned()
}

/// Returns the block after `count` lines, or `None` if it is too short. Lines are counted as an
/// editor counts them, because a title's stray quote must not swallow rows.
pub(super) fn skip<'a>(block: Block<'a>, dialect: &Dialect, count: usize) -> Option<Block<'a>> {
    if count == 0 {
        return Some(block);
    }
    let mut line_ends = memmem::find_iter(&block.data[block.from..], &dialect.terminator);
    let from = match line_ends.nth(count - 1) {
        Some(at) => block.from + at + dialect.terminator.len(),
        None if block.is_last => block.data.len(),
        None => return None,
    };
    Some(Block { from, ..block })
}
