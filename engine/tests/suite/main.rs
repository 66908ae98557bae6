//! Tests of the `tideload` command, run as real processes. They are one binary, which links once.

mod cluster;
mod commits;
mod dataflow;
mod exchange;
mod faults;
mod formats;
mod model;
mod sandbox;
mod sql_files;
