//! The native part of the Python package. The package's own code gives it types and manners.
#![cfg(feature = "extension")]

mod commands;
mod connection;
mod stream;

use pyo3::prelude::*;

// This is the allocator of the command, for the same reason.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<connection::Failure>())?;
    module.add_class::<connection::Connection>()?;
    module.add_class::<stream::Rows>()?;
    module.add_function(wrap_pyfunction!(commands::run_tideload, module)?)?;
    module.add_function(wrap_pyfunction!(commands::run_tideload_bench, module)?)
}
