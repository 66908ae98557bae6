//! Glob patterns, and the values in `key=value` directories.

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;

use crate::{Error, Result};

const MAX_EXPANSIONS: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 4096;

/// A pattern without braces: the fixed path that it starts with, and what must follow.
#[derive(Debug)]
pub struct Pattern {
    /// A directory; or, if nothing follows, a file or a directory.
    pub base: String,
    segments: Vec<Segment>,
    /// Whether names that start with `_` or `.` are wanted below it too.
    admits_hidden: bool,
}

#[derive(Debug)]
enum Segment {
    /// `**`.
    AnyDepth,
    Name {
        matcher: GlobMatcher,
        matches_hidden: bool,
    },
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

impl Pattern {
    /// One pattern for each choice that the braces allow.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        if text.is_empty() || text.len() > MAX_PATTERN_BYTES {
            return Err(Error::statement(format_args!(
                "a path is 1 to {MAX_PATTERN_BYTES} bytes long"
            )));
        }
        let (mut pending, mut patterns, mut steps) = (vec![text.to_owned()], Vec::new(), 0);
        while let Some(next) = pending.pop() {
            match expand_first_braces(&next) {
                Some(choices) => {
                    steps += choices.len();
                    pending.extend(choices.into_iter().rev());
                }
                None => patterns.push(Self::without_braces(&next)?),
            }
            if steps > MAX_EXPANSIONS {
                return Err(Error::statement(format_args!(
                    "the braces in {text} give more than {MAX_EXPANSIONS} paths"
                )));
            }
        }
        Ok(patterns)
    }

    /// The files below a directory whose name is no pattern.
    pub fn below(directory: &str) -> Self {
        Self {
            base: format!("{directory}/"),
            segments: Vec::new(),
            admits_hidden: false,
        }
    }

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
                segments: Vec::new(),
                admits_hidden: false,
            });
        };
        let (base, rest) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let segments = rest.split('/').filter(|name| !name.is_empty()).map(|name| {
            if name == "**" {
                return Ok(Segment::AnyDepth);
            }
            let glob = GlobBuilder::new(name)
                .backslash_escape(true)
                .allow_unclosed_class(true)
                .build();
            let glob = glob.map_err(|error| {
                Error::statement(format_args!(
                    "{text} is not a valid pattern: {}",
                    error.kind()
                ))
            })?;
            Ok(Segment::Name {
                matcher: glob.compile_matcher(),
                matches_hidden: is_hidden(name),
            })
        });
        Ok(Self {
            base: if base.is_empty() {
                "./".into()
            } else {
                base.into()
            },
            segments: segments.collect::<Result<_>>()?,
            admits_hidden: false,
        })
    }

    /// Whether a path below the base matches; or, for a directory, may hold a match. A directory that matches
    /// stands for the files below it.
    pub fn admits(&self, relative: &str, is_directory: bool) -> bool {
        // Each state is the number of segments matched so far.
        let count = self.segments.len();
        let close = |states: &mut Vec<bool>| {
            for state in 0..count {
                states[state + 1] |=
                    states[state] && matches!(self.segments[state], Segment::AnyDepth);
            }
        };
        let mut states: Vec<bool> = (0..=count).map(|state| state == 0).collect();
        close(&mut states);
        for name in relative.split('/').filter(|name| !name.is_empty()) {
            let mut next = vec![false; count + 1];
            for state in (0..=count).filter(|state| states[*state]) {
                match self.segments.get(state) {
                    None | Some(Segment::AnyDepth) => {
                        next[state] |= self.admits_hidden || !is_hidden(name)
                    }
                    Some(Segment::Name {
                        matcher,
                        matches_hidden,
                    }) => {
                        next[state + 1] |=
                            (*matches_hidden || !is_hidden(name)) && matcher.is_match(name)
                    }
                }
            }
            states = next;
            close(&mut states);
        }
        if is_directory {
            states.contains(&true)
        } else {
            states[count]
        }
    }
}

/// `None` if there are no braces to expand.
fn expand_first_braces(text: &str) -> Option<Vec<String>> {
    let (mut depth, mut cuts, mut bytes) = (0, Vec::new(), text.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'{' => {
                cuts.extend((depth == 0).then_some(at));
                depth += 1;
            }
            b',' if depth == 1 => cuts.push(at),
            b'}' if depth > 1 => depth -= 1,
            b'}' if depth == 1 => {
                cuts.push(at);
                let choices = cuts
                    .windows(2)
                    .map(|cut| &text[cut[0] + 1..cut[1]])
                    .flat_map(|part| numeric_range(part).unwrap_or_else(|| vec![part.to_owned()]));
                return Some(
                    choices
                        .take(MAX_EXPANSIONS + 1)
                        .map(|choice| format!("{}{choice}{}", &text[..cuts[0]], &text[at + 1..]))
                        .collect(),
                );
            }
            _ => {}
        }
    }
    None
}

/// `08..10` keeps its zeros.
fn numeric_range(part: &str) -> Option<Vec<String>> {
    let (from, to) = part.split_once("..")?;
    let ends: [u64; 2] = [from.parse().ok()?, to.parse().ok()?];
    let width = [from, to]
        .iter()
        .filter(|end| end.len() > 1 && end.starts_with('0'))
        .map(|end| end.len())
        .max()
        .unwrap_or(0);
    Some(
        (ends[0].min(ends[1])..=ends[0].max(ends[1]))
            .take(MAX_EXPANSIONS + 1)
            .map(|number| format!("{number:0width$}"))
            .collect(),
    )
}

/// The value of each key, from the nearest `key=value` directory above the file.
pub fn path_values(path: &str, keys: &[String]) -> Result<Vec<Option<String>>> {
    let decode = |text| {
        percent_decode_str(text)
            .decode_utf8()
            .map_or_else(|_| text.to_owned(), String::from)
    };
    let value = |key: &String| {
        let mut pairs = path
            .rsplit('/')
            .skip(1)
            .filter_map(|directory| directory.split_once('='));
        let (_, value) = pairs.find(|(name, _)| decode(name).to_lowercase() == key.to_lowercase()).ok_or_else(|| {
            Error::source(format_args!(
                "Fail to parse columnsFromPath, expected: [{}], filePath: {path}. No directory is named {key}=VALUE",
                keys.join(", ")
            ))
        })?;
        Ok((value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)))
    };
    keys.iter().map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bases(text: &str) -> Vec<String> {
        Pattern::parse(text)
            .unwrap()
            .into_iter()
            .map(|pattern| pattern.base)
            .collect()
    }

    fn matches(pattern: &str, path: &str) -> bool {
        Pattern::parse(pattern).unwrap().iter().any(|pattern| {
            path.strip_prefix(&pattern.base)
                .is_some_and(|rest| pattern.admits(rest, false))
        })
    }

    #[test]
    fn braces_expand() {
        assert_eq!(bases("d/{08..10}"), ["d/08", "d/09", "d/10"]);
        assert_eq!(bases("{3..1,8}{a,{b,c}}").len(), 12);
        assert!(
            Pattern::parse("{0..99999999999}")
                .unwrap_err()
                .message
                .contains("more than")
        );
    }

    #[test]
    fn wildcards_stay_in_their_segment_and_skip_hidden_names() {
        assert!(matches("d/*.csv", "d/a.csv") && !matches("d/*.csv", "d/x/a.csv"));
        assert!(matches("d/**/*.csv", "d/a.csv") && matches("d/**/*.csv", "d/x/y/a.csv"));
        assert!(matches("d/[a-c]?", "d/b1") && !matches("d/[!b]?", "d/b1"));
        assert!(
            !matches("d/*", "d/_SUCCESS")
                && !matches("d/**", "d/.tmp/a")
                && matches("d/_S*", "d/_SUCCESS")
        );
        assert!(
            matches("d/*", "d/day=1/a") && matches("d", "d/x/a") && !matches("d", "d/_temporary/a")
        );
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
        assert!(
            path_values("/w/n=1/f", &keys)
                .unwrap_err()
                .message
                .contains("city=VALUE")
        );
    }
}
