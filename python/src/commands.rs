//! Runs the two commands inside the interpreter that their scripts start.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use pyo3::prelude::*;

/// Returns the exit status.
fn run(arguments: Vec<OsString>, main: fn() -> ExitCode) -> PyResult<u8> {
    tideload::invocation::set_script(arguments);
    let code = main();
    std::io::stdout().flush()?;
    // An ExitCode does not tell its number.
    Ok((0..=u8::MAX)
        .find(|status| ExitCode::from(*status) == code)
        .unwrap_or(1))
}

#[pyfunction]
pub(crate) fn run_tideload(arguments: Vec<OsString>) -> PyResult<u8> {
    run(arguments, tideload::main)
}

#[pyfunction]
pub(crate) fn run_tideload_bench(arguments: Vec<OsString>) -> PyResult<u8> {
    run(arguments, tideload_bench::main)
}
