//! From SQL text to statements, and from a statement to a [`LoadPlan`]. No I/O: the engine lists files and reads
//! tables, and hands the facts in.

mod accounts;
pub mod ast;
pub mod bind;
mod directory;
mod explain;
pub mod expr;
mod input;
mod obstacles;
mod parse;
mod plan;
mod query;
mod settings;
mod syntax;
mod table;
mod written;

pub use directory::NAMED_PARTITION_DIRECTORY;
pub use explain::{mappings, shape};
pub use input::{Dealing, FirstInputs, Input, InputKind, InputSpec, Position, Scan, Split};
pub use parse::{check_label, parse_script, parse_text};
pub use plan::{
    ColumnBounds, ExistingFile, Feed, LoadPlan, Mapping, PartialUpdate, Rejects, SourcePlan, Step,
    TablePlan,
};
pub use query::{Listing, Query, Relation, SimpleSelect};
pub use settings::{
    ChangedFiles, NewColumns, Priority, Setter, Settings, Wire, WriteMode, parse_size,
};
pub use syntax::{
    Backslashes, MAX_SCRIPT_BYTES, Qualifier, count_parameters, is_complete, may_hold_secret,
    parse_table_name, parse_type, quote_name, quote_text, standard_text,
};
pub use table::*;
pub use written::{Written, WrittenFile, WrittenManifest};
