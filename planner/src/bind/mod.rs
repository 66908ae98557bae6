//! Checks a statement against the tables that it names, and makes the parts of its plan.

mod format;
mod mapping;
mod pushdown;
mod table;
mod values;

pub use format::{FORMAT_PROPERTIES, FormatOptions};
pub use mapping::{Bound, bind_infile, bind_positional, bind_select, check_mapping, insert_targets};
pub use pushdown::field_filters;
pub use table::{WriteOptions, define_table};
pub use values::values_batch;
