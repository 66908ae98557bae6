//! Tests of the `tideload` command, run as real processes. They are one binary, which links once.

mod cluster;
mod commands;
mod commits;
mod dataflow;
mod exchange;
mod faults;
mod formats;
mod library;
mod manual;
mod model;
mod sandbox;
mod sql_files;
