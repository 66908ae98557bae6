//! What a server lets its clients reach: some local folders, and some endpoints with the server's
//! own credentials.
//!
//! It holds for the whole process, so no path through a table, a catalog or a query can miss it.
//! Only process 0 needs it, since that opens every store and lists every file before any other
//! process hears of them.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use tideload_base::{Error, ErrorKind, Result};
use url::Origin;

use crate::location::endpoint_url;

static IMPOSED: OnceLock<Confinement> = OnceLock::new();

/// The local folders and the endpoints that a server's clients may use.
pub struct Confinement {
    roots: Vec<PathBuf>,
    warehouse: PathBuf,
    endpoints: Vec<Origin>,
}

fn origin(endpoint: &str) -> Option<Origin> {
    let origin = endpoint_url(endpoint)?.origin();
    if origin.is_tuple() {
        Some(origin)
    } else {
        None
    }
}

/// Resolves the links and `..` in a path. The part that does not exist yet must be plain names.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path
        .ancestors()
        .find(|above| above.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    for part in rest.components() {
        if !matches!(part, Component::Normal(_)) {
            return None;
        }
    }
    Some(existing.canonicalize().ok()?.join(rest))
}

fn resolved_root(root: &Path) -> Result<PathBuf> {
    match root.canonicalize() {
        Ok(folder) if folder.is_dir() => Ok(folder),
        _ => Err(Error::new(
            ErrorKind::Usage,
            format_args!("--local-root {} is not a directory", root.display()),
        )),
    }
}

/// Returns the origins of the given endpoints, and of those in the standard AWS variables.
fn trusted_origins(endpoints: &[String]) -> Result<Vec<Origin>> {
    let mut origins = Vec::new();
    for endpoint in endpoints {
        let Some(origin) = origin(endpoint) else {
            return Err(Error::new(
                ErrorKind::Usage,
                format_args!("--trusted-endpoint {endpoint} is not a URL"),
            ));
        };
        origins.push(origin);
    }
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
        if let Ok(endpoint) = std::env::var(name)
            && let Some(origin) = origin(&endpoint)
        {
            origins.push(origin);
        }
    }
    Ok(origins)
}

impl Confinement {
    /// Allows the folders `roots`, the databases in `warehouse`, and `endpoints`. The links in
    /// `warehouse` must already be resolved.
    pub fn new(roots: &[PathBuf], warehouse: &Path, endpoints: &[String]) -> Result<Self> {
        let mut folders = Vec::new();
        for root in roots {
            folders.push(resolved_root(root)?);
        }
        Ok(Self {
            roots: folders,
            warehouse: warehouse.to_owned(),
            endpoints: trusted_origins(endpoints)?,
        })
    }

    /// Confines this process for the rest of its life. Only the first call has an effect.
    pub fn impose(self) {
        if IMPOSED.set(self).is_err() {
            tracing::debug!("the process is already confined, and stays as it is");
        }
    }

    fn admits(&self, path: &Path) -> bool {
        let Ok(inside) = path.strip_prefix(&self.warehouse) else {
            return self.roots.iter().any(|root| path.starts_with(root));
        };
        // The name of a database's folder has no dot, and those of the warehouse's own files do.
        match inside.iter().next() {
            Some(first) => !first.as_encoded_bytes().contains(&b'.'),
            None => false,
        }
    }
}

/// Returns whether this process is a server that confines its clients.
pub(crate) fn is_imposed() -> bool {
    IMPOSED.get().is_some()
}

/// Fails if this process is confined and may not use a local path. The refusal is the same whether
/// or not the path exists.
pub fn check_path(path: &Path) -> Result<()> {
    let Some(confinement) = IMPOSED.get() else {
        return Ok(());
    };
    if let Some(resolved) = resolved(path)
        && confinement.admits(&resolved)
    {
        return Ok(());
    }
    Err(Error::statement(format_args!(
        "{} is outside the server's --local-root folders",
        path.display()
    )))
}

/// Fails unless the credentials of this process may go to an endpoint. `None` means the endpoint
/// that the process's environment names.
pub(crate) fn check_trusted(endpoint: Option<&str>) -> Result<()> {
    let Some(confinement) = IMPOSED.get() else {
        return Ok(());
    };
    let Some(endpoint) = endpoint else {
        return Ok(());
    };
    if let Some(origin) = origin(endpoint)
        && confinement.endpoints.contains(&origin)
    {
        return Ok(());
    }
    Err(Error::statement(
        "the server's own credentials go only to a --trusted-endpoint. Give keys in the statement, or \
             \"s3.credentials_provider_type\" = \"ANONYMOUS\"",
    ))
}
