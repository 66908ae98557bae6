//! Decoders, value conversion and file encoders. Bytes come in through [`tideload_base::SourceFile`] and leave as buffers:
//! nothing here knows a store, a dataflow or SQL.

mod columnar;
pub mod convert;
mod decoder;
pub mod encode;
mod explain;
mod json;
pub mod narrow;
mod records;
mod source;
mod spec;
pub mod table;
pub mod text;

pub use columnar::rules_out;
pub use decoder::{
    BrokenRecord, Decoded, Decoder, Origin, RowPositions, Span, SplitBounds, SplitReader,
    infer_fields,
};
pub use explain::{abridge, explain_value};
pub use json::{JsonPath, MAX_JSON_DEPTH};
pub use records::{MAX_RECORD_BYTES, count_lines};
pub use source::encoding_named;
pub use spec::{
    Comparison, Compression, Field, FieldFilter, Format, Header, JsonOptions, ReadSpec, Wanted,
};
