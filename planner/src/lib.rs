//! From SQL text to statements, and from a statement to a [`LoadPlan`]. No I/O: the engine lists files and reads
//! tables, and hands the facts in.

pub mod ast;
pub mod bind;
mod exchange;
mod explain;
pub mod expr;
mod parse;
mod plan;
mod query;
mod settings;
mod table;

pub use explain::shape;
pub use parse::{
    MAX_SCRIPT_BYTES, Qualifier, check_label, is_complete, parse_script, parse_table_name,
    parse_text, parse_type,
};
pub use plan::*;
pub use query::{Listing, Query, Relation, SimpleSelect};
pub use settings::{Priority, Setter, Settings, Wire, WriteMode, parse_size};
pub use table::*;
