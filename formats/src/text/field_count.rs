//! Says why a line has the wrong number of fields. A mend is offered only if it gives that line
//! the right number.

use super::tokenize::Tokens;
use crate::explain::property;
use crate::records::Block;
use crate::spec::Dialect;

/// A line that has `found` fields where `expected` are needed.
pub(super) struct WrongCount<'a> {
    pub line: &'a [u8],
    pub dialect: &'a Dialect,
    pub found: usize,
    pub expected: usize,
    /// Whether no row has come before the line.
    pub is_near_top: bool,
}

impl WrongCount<'_> {
    /// Says what is wrong, and nothing of the cause.
    pub(super) fn state(&self) -> String {
        let separator = String::from_utf8_lossy(&self.dialect.separator);
        format!(
            "expected {} fields separated by {separator:?}, but found {}",
            self.expected, self.found
        )
    }

    pub(super) fn explain(&self) -> String {
        format!("{}. {}", self.state(), self.cause())
    }

    fn cause(&self) -> String {
        let line = self.line;
        let has_only_carriage_returns =
            self.dialect.terminator == b"\n" && line.contains(&b'\r') && !line.contains(&b'\n');
        if has_only_carriage_returns && self.found > self.expected {
            return r#"Lines seem to end with a carriage return alone: add LINES TERMINATED BY "\r""#.into();
        }
        if matches!(line.trim_ascii_start(), [b'{', b'"', ..] | [b'[', b'{', ..]) {
            return r#"The line looks like JSON: add FORMAT AS "json""#.into();
        }
        if let Some(mend) = self.other_separator().or_else(|| self.other_marks()) {
            return mend;
        }
        if self.found == self.expected + 1 && line.ends_with(&self.dialect.separator) {
            return "The line ends with a separator: name one more field in the field list".into();
        }
        if self.found > self.expected {
            return "A value may hold an unquoted separator; or, if every line is so, name all the fields in a field list".into();
        }
        let fill = property("fill_missing_fields", "true");
        if self.is_near_top {
            let skip = property("skip_lines", "1");
            return format!(
                "If this is a title line, skip it with {skip}. If it is a row that lacks its last fields, add {fill}"
            );
        }
        format!(
            "If rows may lack their last fields, add {fill}. If lines at the end are no rows, skip them with \"skip_footer_lines\""
        )
    }

    /// Counts the fields that the line has in another dialect, if it is one whole record there.
    fn count_in(&self, dialect: &Dialect) -> Option<usize> {
        let block = Block {
            data: self.line,
            from: 0,
            stop: usize::MAX,
            is_last: true,
        };
        let mut tokens = Tokens::default();
        tokens.scan(block, dialect);
        match tokens.records[..] {
            [record] if !tokens.ends_inside_quotes => Some(record.count as usize),
            _ => None,
        }
    }

    /// Names the common separator that cuts the line closest to the expected fields, if one fits.
    fn other_separator(&self) -> Option<String> {
        let mut best = None;
        let mut fewest_fields = usize::MAX;
        for (separator, spelling) in [
            (b',', ","),
            (b';', ";"),
            (b'\t', "\\t"),
            (b'|', "|"),
            (1, "\\\\x01"),
        ] {
            let dialect = Dialect {
                separator: vec![separator],
                ..self.dialect.clone()
            };
            let fields = self.count_in(&dialect).unwrap_or(1);
            let fits = fields == self.expected || (self.found == 1 && fields > self.expected);
            if fits && fields > 1 && fields < fewest_fields {
                best = Some(spelling);
                fewest_fields = fields;
            }
        }
        let spelling = best?;
        Some(format!(
            r#"The separator seems to be "{spelling}": use COLUMNS TERMINATED BY "{spelling}""#
        ))
    }

    /// Names the quote or the escapes with which the line has the expected fields.
    fn other_marks(&self) -> Option<String> {
        let fits = |dialect: Dialect| self.count_in(&dialect) == Some(self.expected);
        for quote in ["\"", "'"] {
            let dialect = Dialect {
                quote: quote.bytes().next(),
                ..self.dialect.clone()
            };
            if fits(dialect) {
                return Some(format!(
                    "Fields seem to be quoted: add {}",
                    property("enclose", quote)
                ));
            }
        }
        let spaced = Dialect {
            quotes_after_spaces: true,
            ..self.dialect.clone()
        };
        if fits(spaced) {
            return Some(format!(
                "Spaces come before the quotes: add {}",
                property("trim_spaces", "true")
            ));
        }
        for (name, writer) in [("spark_csv", "Spark"), ("mysql", "MySQL")] {
            let dialect = Dialect {
                separator: self.dialect.separator.clone(),
                ..Dialect::named(name)?
            };
            if self.line.contains(&b'\\')
                && self.dialect.quote.is_some() == dialect.quote.is_some()
                && fits(dialect)
            {
                return Some(format!(
                    "Backslashes seem to escape, as {writer} has them: add {}",
                    property("dialect", name)
                ));
            }
        }
        None
    }
}
