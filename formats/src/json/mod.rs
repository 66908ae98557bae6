//! JSON. Documents are framed first and parsed one by one, so that a bad one costs one row. Values
//! stay as text until their column parses them: no number passes through a float.

mod cells;
mod document;
mod frame;
mod infer;
mod keys;
mod scan;
mod syntax;
mod tree;

use std::sync::Arc;

use tideload_base::{ColumnType, Result, SourceFile};

pub use self::frame::MAX_JSON_DEPTH;
use self::syntax::JsonSyntax;
use crate::reader::{OpenSplit, SourceFormat, Span};
use crate::records::{RecordFile, open_split};
use crate::spec::{JsonOptions, ReadSpec};

/// JSON as a source format.
pub(crate) struct JsonFormat<'a> {
    options: &'a JsonOptions,
}

impl<'a> JsonFormat<'a> {
    /// Takes the options of [`crate::Format::Json`].
    pub(crate) fn new(options: &'a JsonOptions) -> Self {
        Self { options }
    }

    fn record_file<'f>(&self, file: &'f dyn SourceFile, spec: &'f ReadSpec) -> RecordFile<'f> {
        RecordFile {
            file,
            spec,
            is_splittable: self.is_splittable(spec),
            is_verbatim: false,
        }
    }
}

impl SourceFormat for JsonFormat<'_> {
    fn is_columnar(&self) -> bool {
        false
    }

    fn is_splittable(&self, spec: &ReadSpec) -> bool {
        spec.is_plain_utf8() && self.options.by_line
    }

    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>> {
        infer::infer_fields(self.record_file(&*file, spec), self.options)
    }

    fn open(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
    ) -> Result<Box<dyn OpenSplit>> {
        let syntax = Box::new(JsonSyntax::new(spec.clone(), self.options));
        open_split(file, spec, syntax, span)
    }
}
