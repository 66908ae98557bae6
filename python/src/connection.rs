//! A `Loader` that works without the GIL, and that an exception can stop.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tideload::report::Report;
use tideload::{Error, Loader, Progress};

use crate::stream::{Rows, take_stream};

pyo3::create_exception!(
    _native,
    Failure,
    PyException,
    "Has a message, a kind, and whether a retry may work."
);

fn failure(error: Error) -> PyErr {
    let kind = serde_json::json!(error.kind).as_str().map(str::to_owned);
    Failure::new_err((error.message.clone(), kind, error.is_retryable()))
}

fn as_json(report: &Report) -> String {
    serde_json::json!(report).to_string()
}

/// Runs the handlers of signals, which is where Ctrl-C raises its exception, and then the observer.
fn observe(observer: &Py<PyAny>, progress: &Progress) -> PyResult<()> {
    Python::attach(|py| {
        py.check_signals()?;
        if let Some(label) = &progress.label {
            observer.call1(
                py,
                (label, progress.rows, progress.bytes, progress.total_bytes),
            )?;
        }
        Ok(())
    })
}

/// An open warehouse. The loader is `None` once it is closed.
#[pyclass(frozen)]
pub(crate) struct Connection(Mutex<Option<Loader>>);

impl Connection {
    fn call<T: Send>(
        &self,
        py: Python,
        observer: Py<PyAny>,
        work: impl FnOnce(&mut Loader) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let (sender, raised) = mpsc::channel();
        let outcome = py.detach(|| {
            // Waiting could never end if the source of a load's rows has made this call.
            let Ok(mut loader) = self.0.try_lock() else {
                return Err(PyValueError::new_err(
                    "the connection is in use: give each thread its own",
                ));
            };
            let Some(loader) = loader.as_mut() else {
                return Err(PyValueError::new_err("the connection is closed"));
            };
            loader.on_progress(move |progress| match observe(&observer, progress) {
                Ok(()) => ControlFlow::Continue(()),
                Err(exception) => {
                    sender.send(exception).ok();
                    ControlFlow::Break(())
                }
            });
            let outcome = work(loader).map_err(failure);
            // The collector of cycles cannot see what the observer holds.
            loader.on_progress(|_| ControlFlow::Continue(()));
            outcome
        });
        match raised.try_recv() {
            Ok(exception) => Err(exception),
            Err(_) => outcome,
        }
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python, warehouse: PathBuf, catalog: Option<String>) -> PyResult<Self> {
        let opened = py.detach(|| match catalog {
            Some(url) => Loader::with_catalog(warehouse, &url),
            None => Loader::open(warehouse),
        });
        Ok(Self(Mutex::new(Some(opened.map_err(failure)?))))
    }

    /// Returns the rows, the reports as JSON, and the warnings.
    fn execute(
        &self,
        py: Python,
        sql: &str,
        observer: Py<PyAny>,
    ) -> PyResult<(Rows, Vec<String>, Vec<String>)> {
        let outcome = self.call(py, observer, |loader| loader.execute(sql))?;
        let reports = outcome.reports.iter().map(as_json).collect();
        Ok((Rows(outcome.rows), reports, outcome.warnings))
    }

    /// Returns the report as JSON.
    fn load(
        &self,
        py: Python,
        table: &str,
        label: &str,
        stream: &Bound<PyCapsule>,
        observer: Py<PyAny>,
    ) -> PyResult<String> {
        let batches = take_stream(stream)?;
        let report = self.call(py, observer, |loader| loader.load(table, label, batches))?;
        Ok(as_json(&report))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        py.detach(|| match self.0.try_lock() {
            Ok(mut loader) => {
                *loader = None;
                Ok(())
            }
            Err(_) => Err(PyValueError::new_err("the connection is in use")),
        })
    }
}
