//! Glob patterns, and the values in `key=value` directories.

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;

use crate::{Error, Result};

const MAX_EXPANSIONS: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 4096;
/// The directory value by which Hive means NULL.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A pattern without braces: the fixed path that it starts with, and what must follow.
#[derive(Debug)]
pub struct Pattern {
    /// The fixed start of the pattern. It is a directory if anything follows it, and otherwise a
    /// file or a directory.
    pub base: String,
    /// Each name right below the base that can match starts with this.
    name_start: String,
    segments: Vec<Segment>,
    /// Whether names that start with `_` or `.` are wanted below the base too.
    admits_hidden: bool,
}

/// The part of a pattern between two slashes.
#[derive(Debug)]
enum Segment {
    /// `**` matches any number of names.
    AnyDepth,
    /// A glob matches one name.
    Name {
        matcher: GlobMatcher,
        matches_hidden: bool,
    },
}

impl Segment {
    /// Parses one name of `pattern`. The whole pattern is only for the error message.
    fn parse(name: &str, pattern: &str) -> Result<Self> {
        if name == "**" {
            return Ok(Self::AnyDepth);
        }
        let built = GlobBuilder::new(name)
            .backslash_escape(true)
            .allow_unclosed_class(true)
            .build();
        match built {
            Ok(glob) => Ok(Self::Name {
                matcher: glob.compile_matcher(),
                matches_hidden: is_hidden(name),
            }),
            Err(error) => Err(Error::statement(format_args!(
                "{pattern} is not a valid pattern: {}",
                error.kind()
            ))),
        }
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

impl Pattern {
    /// Parses a path that may hold wildcards, into one pattern for each choice that its braces
    /// allow.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        if text.is_empty() || text.len() > MAX_PATTERN_BYTES {
            return Err(Error::statement(format_args!(
                "a path is 1 to {MAX_PATTERN_BYTES} bytes long"
            )));
        }
        let mut pending = vec![text.to_owned()];
        let mut patterns = Vec::new();
        let mut expansions = 0;
        while let Some(next) = pending.pop() {
            match expand_first_braces(&next) {
                Some(choices) => {
                    expansions += choices.len();
                    pending.extend(choices.into_iter().rev());
                }
                None => patterns.push(Self::without_braces(&next)?),
            }
            if expansions > MAX_EXPANSIONS {
                return Err(Error::statement(format_args!(
                    "the braces in {text} give more than {MAX_EXPANSIONS} paths"
                )));
            }
        }
        Ok(patterns)
    }

    /// Makes a pattern for all files below a directory, whose name is taken literally.
    pub fn below(directory: &str) -> Self {
        Self {
            base: format!("{directory}/"),
            name_start: String::new(),
            segments: Vec::new(),
            admits_hidden: false,
        }
    }

    /// Makes the pattern admit names that start with `_` or `.` under `**` and below a directory
    /// that matches.
    pub fn with_hidden(self) -> Self {
        Self {
            admits_hidden: true,
            ..self
        }
    }

    fn without_braces(text: &str) -> Result<Self> {
        let Some(wildcard) = text.find(['*', '?', '[', '\\']) else {
            return Ok(Self {
                base: text.to_owned(),
                name_start: String::new(),
                segments: Vec::new(),
                admits_hidden: false,
            });
        };
        let base_length = text[..wildcard].rfind('/').map_or(0, |slash| slash + 1);
        let (base, rest) = text.split_at(base_length);
        let mut segments = Vec::new();
        for name in names_in(rest) {
            segments.push(Segment::parse(name, text)?);
        }
        let base = if base.is_empty() { "./" } else { base };
        Ok(Self {
            base: base.to_owned(),
            name_start: text[base_length..wildcard].to_owned(),
            segments,
            admits_hidden: false,
        })
    }

    /// Returns the text with which each name right below the base must start.
    pub fn name_start(&self) -> &str {
        &self.name_start
    }

    /// Returns whether a path below the base matches or, if it is a directory, may hold a match.
    /// A directory that matches stands for the files below it.
    pub fn admits(&self, relative: &str, is_directory: bool) -> bool {
        // `states[n]` is true if the names so far can match exactly the first `n` segments.
        let mut states = vec![false; self.segments.len() + 1];
        states[0] = true;
        self.skip_any_depth(&mut states);
        for name in names_in(relative) {
            states = self.states_after(&states, name);
        }
        if is_directory {
            states.contains(&true)
        } else {
            states[self.segments.len()]
        }
    }

    /// Returns the states that one more name of the path leads to.
    fn states_after(&self, states: &[bool], name: &str) -> Vec<bool> {
        let mut next = vec![false; states.len()];
        for (state, &is_reached) in states.iter().enumerate() {
            if !is_reached {
                continue;
            }
            match self.segments.get(state) {
                None | Some(Segment::AnyDepth) => {
                    if self.admits_hidden || !is_hidden(name) {
                        next[state] = true;
                    }
                }
                Some(Segment::Name {
                    matcher,
                    matches_hidden,
                }) => {
                    if (*matches_hidden || !is_hidden(name)) && matcher.is_match(name) {
                        next[state + 1] = true;
                    }
                }
            }
        }
        self.skip_any_depth(&mut next);
        next
    }

    /// A `**` may match no name at all, so reaching it also reaches the segment after it.
    fn skip_any_depth(&self, states: &mut [bool]) {
        for (state, segment) in self.segments.iter().enumerate() {
            if states[state] && matches!(segment, Segment::AnyDepth) {
                states[state + 1] = true;
            }
        }
    }
}

fn names_in(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

/// Returns the text once for each choice in its first pair of braces, or `None` if it has no pair.
/// It stops one past `MAX_EXPANSIONS`, which is enough for the caller to refuse the pattern.
fn expand_first_braces(text: &str) -> Option<Vec<String>> {
    let delimiters = first_brace_delimiters(text)?;
    let before = &text[..delimiters[0]];
    let after = &text[delimiters[delimiters.len() - 1] + 1..];
    let mut expanded = Vec::new();
    for pair in delimiters.windows(2) {
        let part = &text[pair[0] + 1..pair[1]];
        let choices = numeric_range(part).unwrap_or_else(|| vec![part.to_owned()]);
        for choice in choices {
            expanded.push(format!("{before}{choice}{after}"));
            if expanded.len() > MAX_EXPANSIONS {
                return Some(expanded);
            }
        }
    }
    Some(expanded)
}

/// Returns the positions of the first `{`, of the commas directly inside it, and of its `}`.
fn first_brace_delimiters(text: &str) -> Option<Vec<usize>> {
    let mut delimiters = Vec::new();
    let mut depth = 0;
    let mut is_escaped = false;
    for (position, byte) in text.bytes().enumerate() {
        if is_escaped {
            is_escaped = false;
            continue;
        }
        match byte {
            b'\\' => is_escaped = true,
            b'{' => {
                if depth == 0 {
                    delimiters.push(position);
                }
                depth += 1;
            }
            b',' if depth == 1 => delimiters.push(position),
            b'}' if depth > 1 => depth -= 1,
            b'}' if depth == 1 => {
                delimiters.push(position);
                return Some(delimiters);
            }
            _ => {}
        }
    }
    None
}

/// Lists the numbers of a range such as `08..10` in rising order, keeping any leading zeros.
fn numeric_range(part: &str) -> Option<Vec<String>> {
    let (from_text, to_text) = part.split_once("..")?;
    let from: u64 = from_text.parse().ok()?;
    let to: u64 = to_text.parse().ok()?;
    let width = padded_width(from_text).max(padded_width(to_text));
    let numbers = (from.min(to)..=from.max(to)).take(MAX_EXPANSIONS + 1);
    Some(numbers.map(|number| format!("{number:0width$}")).collect())
}

/// Returns the length of a number that has a leading zero, and 0 for any other.
fn padded_width(number: &str) -> usize {
    if number.len() > 1 && number.starts_with('0') {
        number.len()
    } else {
        0
    }
}

/// Returns the value of each key, from the nearest `key=value` directory above the file. A value is
/// `None` if the directory has Hive's name for NULL.
pub fn path_values(path: &str, keys: &[String]) -> Result<Vec<Option<String>>> {
    let mut values = Vec::with_capacity(keys.len());
    for key in keys {
        let Some(value) = directory_value(path, key) else {
            return Err(Error::source(format_args!(
                "Fail to parse columnsFromPath, expected: [{}], filePath: {path}. No directory is named {key}=VALUE",
                keys.join(", ")
            )));
        };
        if value == HIVE_NULL {
            values.push(None);
        } else {
            values.push(Some(percent_decode(value)));
        }
    }
    Ok(values)
}

/// Finds the value of one key in a path, without decoding it.
fn directory_value<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    // The last name of the path is the file's own.
    for directory in path.rsplit('/').skip(1) {
        if let Some((name, value)) = directory.split_once('=')
            && percent_decode(name).to_lowercase() == key.to_lowercase()
        {
            return Some(value);
        }
    }
    None
}

/// Decodes `%XX` escapes, unless the result would not be UTF-8.
fn percent_decode(text: &str) -> String {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => decoded.into_owned(),
        Err(_) => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bases(text: &str) -> Vec<String> {
        let patterns = Pattern::parse(text).unwrap();
        patterns.into_iter().map(|pattern| pattern.base).collect()
    }

    fn matches(pattern: &str, path: &str) -> bool {
        for pattern in Pattern::parse(pattern).unwrap() {
            if let Some(rest) = path.strip_prefix(&pattern.base)
                && pattern.admits(rest, false)
            {
                return true;
            }
        }
        false
    }

    #[test]
    fn braces_expand() {
        assert_eq!(bases("d/{08..10}"), ["d/08", "d/09", "d/10"]);
        assert_eq!(bases("{3..1,8}{a,{b,c}}").len(), 12);
        let error = Pattern::parse("{0..99999999999}").unwrap_err();
        assert!(error.message.contains("more than"));
    }

    #[test]
    fn wildcards_stay_in_their_segment_and_skip_hidden_names() {
        assert!(matches("d/*.csv", "d/a.csv"));
        assert!(!matches("d/*.csv", "d/x/a.csv"));
        assert!(matches("d/**/*.csv", "d/a.csv"));
        assert!(matches("d/**/*.csv", "d/x/y/a.csv"));
        assert!(matches("d/[a-c]?", "d/b1"));
        assert!(!matches("d/[!b]?", "d/b1"));
        assert!(!matches("d/*", "d/_SUCCESS"));
        assert!(!matches("d/**", "d/.tmp/a"));
        assert!(matches("d/_S*", "d/_SUCCESS"));
        assert!(matches("d/*", "d/day=1/a"));
        assert!(matches("d", "d/x/a"));
        assert!(!matches("d", "d/_temporary/a"));
    }

    #[test]
    fn path_values_are_decoded() {
        let keys = ["N".to_owned(), "city".to_owned()];
        let values = path_values(
            "/w/city=a%3Db+c%23/n=__HIVE_DEFAULT_PARTITION__/part/n=9",
            &keys,
        )
        .unwrap();
        assert_eq!(values, [None, Some("a=b+c#".to_owned())]);
        let error = path_values("/w/n=1/f", &keys).unwrap_err();
        assert!(error.message.contains("city=VALUE"));
    }
}
