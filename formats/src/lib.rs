//! Decoders, value conversion and file encoders. Bytes come in through
//! [`tideload_base::SourceFile`] and leave as buffers: nothing here knows a store, a dataflow
//! or SQL.
//!
//! A [`ReadSpec`] says what to read, and a [`Decoder`] reads it, one split of a file at a time.
//! Each source format implements the trait in `reader.rs` and has one line in `registry.rs`, which
//! also says how to add one.

mod archive;
mod columnar;
pub mod convert;
mod data_file;
mod decoded;
mod decoder;
pub mod encode;
mod excerpt;
mod explain;
mod json;
mod json_object;
mod limit;
pub mod narrow;
mod reader;
mod records;
mod registry;
mod spec;
pub mod table;
pub mod text;

pub use archive::member_glob;
pub use columnar::rules_out;
pub use decoded::{BrokenRecord, Decoded, Origin, RowPositions};
pub use decoder::{Decoder, SplitReader, infer_fields};
pub use excerpt::abridge;
pub use explain::{Candidate, Misfit, NULL_WORDS, number_candidates, time_candidates};
pub use json::MAX_JSON_DEPTH;
pub use limit::{BatchLimit, Growth, plain_bytes};
pub use reader::{Span, SplitBounds};
pub use records::{MAX_RECORD_BYTES, count_lines, encoding_named};
pub use spec::{
    Comparison, Compression, Field, FieldFilter, Format, Header, JsonOptions, JsonPath, NewFields,
    ReadSpec, Spellings, Wanted,
};
