//! Tests of the `tideload` command, run as real processes. They are one binary, which links once.

mod cluster;
mod commands;
mod commits;
mod dataflow;
mod deletions;
mod exchange;
mod failpoints;
mod faults;
mod formats;
mod growth;
mod homes;
mod launchers;
mod library;
mod listing;
mod manual;
mod memory;
mod mends;
mod model;
mod pipeline;
mod pipes;
mod remote;
mod s3_server;
mod sandbox;
mod server;
mod sql_files;
