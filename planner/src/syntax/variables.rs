//! Replaces each `${NAME}` in a script with the value that the user gave it.

use sqlparser::tokenizer::Location;

use super::cursor::{Fault, Parsed};

/// What a place in the script is inside of.
#[derive(Clone, Copy)]
enum Context {
    Code,
    /// A string, which ends with this quote.
    Text(&'static str),
    /// A name in backticks.
    Name,
    /// A comment, which ends with this mark.
    Comment(&'static str),
}

const OPENERS: [(&str, Context); 6] = [
    ("'", Context::Text("'")),
    ("\"", Context::Text("\"")),
    ("`", Context::Name),
    ("--", Context::Comment("\n")),
    ("#", Context::Comment("\n")),
    ("/*", Context::Comment("*/")),
];

impl Context {
    /// Steps over the mark, escape or character at the start of `rest`, and enters or leaves a
    /// context if it says so. Returns its length in bytes.
    fn step(&mut self, rest: &str) -> usize {
        let closer = match *self {
            Self::Code => {
                for (opener, context) in OPENERS {
                    if rest.starts_with(opener) {
                        *self = context;
                        return opener.len();
                    }
                }
                return first_char_bytes(rest);
            }
            Self::Text(_) if rest.starts_with('\\') => return 1 + first_char_bytes(&rest[1..]),
            Self::Text(closer) | Self::Comment(closer) => closer,
            Self::Name => "`",
        };
        if rest.starts_with(closer) {
            *self = Self::Code;
            return closer.len();
        }
        first_char_bytes(rest)
    }

    /// Spells a value so that it cannot become SQL here. Returns `None` if there is no such way.
    fn spell(self, value: &str) -> Option<String> {
        match self {
            Self::Name => Some(value.replace('`', "``")),
            Self::Text(quote) => {
                let value = value.replace('\\', "\\\\");
                Some(value.replace(quote, &format!("\\{quote}")))
            }
            _ if is_one_word(value) => Some(value.to_owned()),
            _ => None,
        }
    }
}

fn first_char_bytes(text: &str) -> usize {
    text.chars().next().map_or(0, char::len_utf8)
}

fn is_one_word(value: &str) -> bool {
    !value.contains("--")
        && value
            .chars()
            .all(|c| c.is_alphanumeric() || "_.:-".contains(c))
}

/// Returns the place that follows a text.
fn place_after(text: &str) -> Location {
    let line_breaks = text.matches('\n').count();
    let in_last_line = text.chars().rev().take_while(|c| *c != '\n').count();
    Location::new(line_breaks as u64 + 1, in_last_line as u64 + 1)
}

/// Returns the text that replaces `${name}`, or why there is none. Of two values, the last counts.
fn replacement(
    name: &str,
    context: Context,
    variables: &[(String, String)],
) -> Result<String, String> {
    let Some((_, value)) = variables.iter().rfind(|(known, _)| known == name) else {
        return Err(format!(
            "${{{name}}} has no value: give one with --var {name}=VALUE"
        ));
    };
    context.spell(value).ok_or_else(|| {
        format!("the value of ${{{name}}} is not a word or a number, so it must stand in quotes")
    })
}

/// Replaces each `${NAME}` outside comments. A value never becomes SQL: in quotes it is escaped,
/// and elsewhere it must be one word.
pub(super) fn substitute(script: &str, variables: &[(String, String)]) -> Parsed<String> {
    let mut text = String::new();
    let mut rest = script;
    let mut context = Context::Code;
    while !rest.is_empty() {
        if !matches!(context, Context::Comment(_))
            && let Some(inside) = rest.strip_prefix("${")
            && let Some((name, after)) = inside.split_once('}')
        {
            let before = &script[..script.len() - rest.len()];
            text += &replacement(name, context, variables)
                .map_err(|message| Fault::at(place_after(before), message))?;
            rest = after;
        } else {
            let (passed, after) = rest.split_at(context.step(rest));
            text += passed;
            rest = after;
        }
    }
    Ok(text)
}
