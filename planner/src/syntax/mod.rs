//! SQL below the level of statements: tokens, names, types and quoting.
//!
//! The grammar of statements is built on this. So are expressions and tables, which are stored as
//! text and parsed again. It therefore imports nothing from the rest of the crate.

mod client_text;
mod cursor;
mod qualifiers;
mod script;
mod types;
mod variables;

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;
use tideload_base::{ColumnType, Result, TableName};

pub use self::client_text::{Backslashes, count_parameters, standard_text};
pub(crate) use self::cursor::{Cursor, Fault, Parsed};
pub use self::qualifiers::Qualifier;
pub(crate) use self::qualifiers::unfold_qualifiers;
pub(crate) use self::script::Script;
pub use self::script::{MAX_SCRIPT_BYTES, may_hold_secret};
pub(crate) use self::types::{column_type, size};

/// Whether the text is empty or ends with a semicolon, outside strings and comments.
pub fn is_complete(text: &str) -> bool {
    match Script::verbatim(text).tokens() {
        Ok(tokens) => tokens
            .last()
            .is_none_or(|last| last.token == Token::SemiColon),
        Err(error) => {
            // sqlparser's errors have no kinds, so only their words show that the text stops short.
            let signs = ["unterminated", "eof", "close delimiter"];
            !signs.iter().any(|sign| error.message.contains(sign))
        }
    }
}

/// Parses the whole of a text with one rule of the grammar.
fn parse_fragment<T>(text: &str, parse: impl FnOnce(&mut Cursor) -> Parsed<T>) -> Result<T> {
    let script = Script::verbatim(text);
    let cursor = Cursor::new(script.tokens()?);
    cursor
        .parse_to_end(parse)
        .map_err(|fault| script.explain(fault))
}

/// Parses the type of a column, such as `DECIMAL(10, 2)`.
pub fn parse_type(text: &str) -> Result<ColumnType> {
    parse_fragment(text, column_type)
}

/// Parses `[[catalog.]database.]table`.
pub fn parse_table_name(text: &str) -> Result<TableName> {
    parse_fragment(text, Cursor::table_name)
}

/// Parses one expression.
pub(crate) fn parse_expr(text: &str) -> Result<Expr> {
    parse_fragment(text, Cursor::sql_expr)
}

/// Puts a name in backticks, so that it parses back as it is.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Makes a text into a string literal that parses back as it is.
pub fn quote_text(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}
