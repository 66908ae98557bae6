//! The list of source formats.
//!
//! To add a format:
//!
//! 1. Write a module that implements [`SourceFormat`]. A format of records can leave splits and
//!    batches to `records`, as `json` does. A columnar one needs only the smaller trait of
//!    `columnar`, as `columnar::orc` does.
//! 2. Give it a variant of [`Format`], which holds its options.
//! 3. Add its line to [`source_format`].

use crate::columnar::{orc, parquet};
use crate::json::JsonFormat;
use crate::reader::SourceFormat;
use crate::spec::{Format, ReadSpec};
use crate::text::TextFormat;

/// Returns the code that reads a format.
pub(crate) fn source_format(format: &Format) -> Box<dyn SourceFormat + '_> {
    match format {
        Format::Text {
            dialect,
            header,
            skip_lines,
        } => Box::new(TextFormat::new(dialect, *header, *skip_lines)),
        Format::Json(options) => Box::new(JsonFormat::new(options)),
        Format::Parquet => Box::new(parquet::FORMAT),
        Format::Orc => Box::new(orc::FORMAT),
    }
}

// These ask the format, so they are here and not in `spec`, which every format imports.
impl ReadSpec {
    /// Returns whether a reader can start in the middle of a file.
    pub fn is_splittable(&self) -> bool {
        source_format(&self.format).is_splittable(self)
    }

    /// Returns whether files store typed columns, as Parquet does, rather than records of text.
    pub fn is_columnar(&self) -> bool {
        source_format(&self.format).is_columnar()
    }
}
