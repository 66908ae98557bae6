//! How this command was started, so that it can start more processes of itself.
//!
//! A command of the Python package runs inside an interpreter, which is all that the system knows of.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

static OF_SCRIPT: OnceLock<Vec<OsString>> = OnceLock::new();

/// Says that the command is a script. The first argument is its whole path.
pub fn set_script(arguments: Vec<OsString>) {
    OF_SCRIPT.get_or_init(|| arguments);
}

/// Returns the command's name, and then its arguments.
pub fn arguments() -> Vec<OsString> {
    match OF_SCRIPT.get() {
        Some(arguments) => arguments.clone(),
        None => std::env::args_os().collect(),
    }
}

/// Returns the file that runs the command.
pub fn program() -> io::Result<PathBuf> {
    match OF_SCRIPT.get().and_then(|arguments| arguments.first()) {
        Some(script) => Ok(script.into()),
        None => std::env::current_exe(),
    }
}
