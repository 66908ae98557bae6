//! Delimited text. A block is first cut into fields with vector instructions. Each wanted column is
//! then parsed in one loop, straight from the block.

mod cells;
mod classify;
mod escapes;
mod field_count;
mod header;
mod infer;
mod lines;
mod signs;
mod syntax;
mod tokenize;
mod unquote;

use std::sync::Arc;

pub use tideload_base::Instructions;
use tideload_base::{ColumnType, Result, SourceFile};

pub use self::signs::dialects_with_signs;
use self::syntax::TextSyntax;
use crate::reader::{OpenSplit, SourceFormat, Span};
use crate::records::{RecordFile, open_split};
pub use crate::spec::{BlankRows, Dialect, Escapes, HeaderMatch};
use crate::spec::{Header, ReadSpec};

/// Delimited text as a source format.
#[derive(Clone, Copy)]
pub(crate) struct TextFormat<'a> {
    dialect: &'a Dialect,
    header: Header,
    skip_lines: usize,
}

impl<'a> TextFormat<'a> {
    /// Takes the options of [`crate::Format::Text`].
    pub(crate) fn new(dialect: &'a Dialect, header: Header, skip_lines: usize) -> Self {
        Self {
            dialect,
            header,
            skip_lines,
        }
    }

    fn record_file<'f>(&self, file: &'f dyn SourceFile, spec: &'f ReadSpec) -> RecordFile<'f> {
        RecordFile {
            file,
            spec,
            is_splittable: self.is_splittable(spec),
            // A Hive table's own file starts with whatever its first value does.
            is_verbatim: self.dialect.is_verbatim(),
        }
    }
}

impl SourceFormat for TextFormat<'_> {
    fn is_columnar(&self) -> bool {
        false
    }

    fn is_splittable(&self, spec: &ReadSpec) -> bool {
        spec.is_plain_utf8()
    }

    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>> {
        infer::infer_fields(self.record_file(&*file, spec), *self, spec)
    }

    fn open(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
    ) -> Result<Box<dyn OpenSplit>> {
        let syntax = Box::new(TextSyntax::new(spec.clone(), *self));
        open_split(file, spec, syntax, span)
    }
}
