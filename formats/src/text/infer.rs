//! The columns of a text file, for a table function.

use tideload_base::{ColumnType, Error, Result};

use super::TextFormat;
use super::lines::{Line, first_lines, skip};
use crate::excerpt::abridge;
use crate::records::{Block, RecordFile};
use crate::spec::{Dialect, Header, ReadSpec};

const SAMPLE_BYTES: u64 = 16 << 10;

/// Returns text columns, named by the header or else `c1`, `c2` and so on. A field to which
/// the header gives no name is no new column of a table.
pub(super) fn infer_fields(
    file: RecordFile,
    format: TextFormat,
    spec: &ReadSpec,
) -> Result<Vec<(String, ColumnType)>> {
    let head = file.examine(SAMPLE_BYTES, |block| first_values(block, format))?;
    let mut fields = Vec::new();
    for (index, mut name) in head.found.into_iter().enumerate() {
        if name.is_empty() && spec.new_fields.is_some() {
            continue;
        }
        if format.header == Header::None || name.is_empty() {
            name = format!("c{}", index + 1);
        }
        fields.push((name, ColumnType::String));
    }
    Ok(fields)
}

/// Returns the values of the first line that is not skipped, or `None` if the block is too short.
fn first_values(block: Block, format: TextFormat) -> Result<Option<Vec<String>>> {
    let Some(rest) = skip(block, format.dialect, format.skip_lines) else {
        return Ok(None);
    };
    let Some(lines) = first_lines(rest, format.dialect, 1) else {
        return Ok(None);
    };
    let Some(first) = lines.first() else {
        return Ok(Some(Vec::new()));
    };
    if format.header != Header::None {
        check_header(&lines, format.dialect)?;
    }
    Ok(Some(first.values.clone()))
}

/// Fails if the first of `lines` seems to have one name only by mistake.
fn check_header(lines: &[Line], dialect: &Dialect) -> Result<()> {
    let header = &lines[0];
    if filled_values(header) == 1 && lines[1..].iter().any(|line| filled_values(line) > 2) {
        return Err(Error::source(format_args!(
            r#"the header {:?} looks like a title: skip it with "skip_lines""#,
            abridge(header.text)
        )));
    }
    if header.values.len() != 1 {
        return Ok(());
    }
    for byte in *b",;\t|" {
        if dialect.separator != [byte] && lines.iter().all(|line| line.text.contains(&byte)) {
            let other = char::from(byte).to_string();
            return Err(Error::source(format_args!(
                r#"the separator seems to be {other:?}: add "column_separator" = {other:?}"#
            )));
        }
    }
    Ok(())
}

fn filled_values(line: &Line) -> usize {
    line.values.iter().filter(|value| !value.is_empty()).count()
}
