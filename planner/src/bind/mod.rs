//! Checks a statement against the tables that it names, and makes the parts of its plan.

mod check;
mod dialect;
mod doris;
mod format;
mod history;
mod hive;
mod infile;
mod insert;
mod mapping;
mod named_partitions;
mod partial;
mod partitions;
mod pushdown;
mod regions;
mod reshape;
mod table;
mod values;
mod write_options;

pub use check::{check_condition, check_mapping};
pub use format::{FORMAT_PROPERTIES, FormatOptions, compression_of};
pub use history::{HistoryOptions, NEW_TABLE_PROPERTIES};
pub use hive::orc_codec;
pub use infile::bind_infile;
pub use insert::{Targets, bind_positional, bind_select, insert_targets};
pub use mapping::{Bound, PATH_VALUE_BYTES};
pub use named_partitions::add_partitions;
pub use partial::{loosen_for_partial_update, partial_update};
pub use partitions::{Chosen, choose_partitions, identity_value};
pub use pushdown::{Comparisons, comparisons, field_filters};
pub use regions::{Interval, Partitions, Region, field_value};
pub use reshape::{Reshaped, reshape};
pub use table::define_table;
pub use values::values_batch;
pub use write_options::{WriteOptions, changed_properties, ignored_by_writer};
