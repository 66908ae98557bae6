//! Checks a statement against the tables that it names, and makes the parts of its plan.

mod check;
mod doris;
mod format;
mod hive;
mod infile;
mod insert;
mod mapping;
mod named_partitions;
mod partitions;
mod pushdown;
mod table;
mod values;
mod write_options;

pub use check::check_mapping;
pub use format::{FORMAT_PROPERTIES, FormatOptions, compression_of};
pub use infile::bind_infile;
pub use insert::{Targets, bind_positional, bind_select, insert_targets};
pub use mapping::Bound;
pub use named_partitions::add_partitions;
pub use partitions::{Chosen, choose_partitions, identity_value};
pub use pushdown::field_filters;
pub use table::define_table;
pub use values::values_batch;
pub use write_options::{WriteOptions, ignored_by_writer};
