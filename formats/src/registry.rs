//! The list of source formats.
//!
//! To add a format:
//!
//! 1. Write a module that implements [`SourceFormat`]. A format of records can leave splits and
//!    batches to `records`, as `json` does. A columnar one needs only the smaller trait of
//!    `columnar`, as `columnar::orc` does.
//! 2. Give it a variant of [`Format`], which holds its options.
//! 3. Add its line to [`unpacked_format`].

use crate::archive::ZipFormat;
use crate::columnar::{avro, ipc, orc, parquet};
use crate::json::JsonFormat;
use crate::reader::SourceFormat;
use crate::spec::{Compression, Format, ReadSpec};
use crate::text::TextFormat;

/// Returns the code that reads the files of a spec.
pub(crate) fn source_format(spec: &ReadSpec) -> Box<dyn SourceFormat + '_> {
    if spec.compression == Compression::Zip {
        return Box::new(ZipFormat(unpacked_format));
    }
    unpacked_format(spec)
}

/// Returns the code that reads one file, or one member of an archive.
fn unpacked_format(spec: &ReadSpec) -> Box<dyn SourceFormat + '_> {
    match &spec.format {
        Format::Text {
            dialect,
            header,
            skip_lines,
        } => Box::new(TextFormat::new(dialect, *header, *skip_lines)),
        Format::Json(options) => Box::new(JsonFormat::new(options)),
        Format::Parquet => Box::new(parquet::FORMAT),
        Format::Orc => Box::new(orc::FORMAT),
        Format::Avro => Box::new(avro::FORMAT),
        Format::Arrow => Box::new(ipc::FORMAT),
    }
}

// These ask the format, so they are here and not in `spec`, which every format imports.
impl ReadSpec {
    /// Returns whether a reader can start in the middle of a file.
    pub fn is_splittable(&self) -> bool {
        source_format(self).is_splittable(self)
    }

    /// Returns whether files store typed columns, as Parquet does, rather than records of text.
    pub fn is_columnar(&self) -> bool {
        source_format(self).is_columnar()
    }
}
