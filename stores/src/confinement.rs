//! What a server lets its clients reach: some local folders, some endpoints, and fewer of those with
//! the server's own credentials.
//!
//! It holds for the whole process, so no path through a table, a catalog or a query can miss it.
//! Process 0 opens every store and lists every file before any other process hears of them. The
//! others need only the folders, since a link may change after that.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use tideload_base::{Error, ErrorKind, Result};

use crate::location::endpoint_url;

static FOLDERS: OnceLock<Folders> = OnceLock::new();
static ENDPOINTS: OnceLock<Endpoints> = OnceLock::new();

/// The local folders that a server's clients may use.
pub struct Folders {
    roots: Vec<PathBuf>,
    warehouse: PathBuf,
}

/// The endpoints that a server's clients may use.
pub struct Endpoints {
    /// These origins may get the server's own credentials.
    trusted: Vec<String>,
    /// If there are any, clients may name only these hosts and ports.
    allowed: Vec<String>,
}

/// Returns where an endpoint listens, whatever its protocol is called.
fn host_and_port(endpoint: &str) -> Option<String> {
    let url = endpoint_url(endpoint.trim_start_matches("jdbc:"))?;
    let usual_port = match url.scheme() {
        "postgres" | "postgresql" => 5432,
        "mysql" | "mariadb" => 3306,
        "thrift" => 9083,
        "hdfs" => 8020,
        _ => 0,
    };
    let port = url.port_or_known_default().unwrap_or(usual_port);
    Some(format!("{}:{port}", url.host_str()?.to_lowercase()))
}

fn origin(endpoint: &str) -> Option<String> {
    let url = endpoint_url(endpoint.trim_start_matches("jdbc:"))?;
    let port = url.port_or_known_default().unwrap_or_default();
    Some(format!("{}://{}:{port}", url.scheme(), url.host_str()?))
}

/// Resolves the links and `..` in a path. The part that does not exist yet must be plain names.
pub fn resolved(path: &Path) -> Option<PathBuf> {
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
fn trusted_origins(endpoints: &[String]) -> Result<Vec<String>> {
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

impl Endpoints {
    /// Takes the values of `--trusted-endpoint` and `--allowed-endpoint`. What is trusted is allowed.
    pub fn new(trusted: &[String], allowed: &[String]) -> Result<Self> {
        let trusted = trusted_origins(trusted)?;
        let mut hosts = Vec::new();
        for endpoint in allowed {
            hosts.push(host_and_port(endpoint).ok_or_else(|| {
                Error::new(
                    ErrorKind::Usage,
                    format_args!("--allowed-endpoint {endpoint} is not a URL"),
                )
            })?);
        }
        if !hosts.is_empty() {
            hosts.extend(trusted.iter().filter_map(|origin| host_and_port(origin)));
        }
        Ok(Self {
            trusted,
            allowed: hosts,
        })
    }

    /// Confines this process for the rest of its life. Only the first call has an effect.
    pub fn impose(self) {
        ENDPOINTS.get_or_init(|| self);
    }
}

impl Folders {
    /// Allows the folders `roots`, and the databases in `warehouse`.
    pub fn new(roots: &[PathBuf], warehouse: &Path) -> Result<Self> {
        let mut folders = Vec::new();
        for root in roots {
            folders.push(resolved_root(root)?);
        }
        Ok(Self {
            roots: folders,
            warehouse: resolved(warehouse).unwrap_or(warehouse.to_owned()),
        })
    }

    /// Confines this process for the rest of its life. Only the first call has an effect.
    pub fn impose(self) {
        FOLDERS.get_or_init(|| self);
    }

    /// Returns the folders that this process is confined to, if it is.
    pub(crate) fn imposed() -> Option<&'static Self> {
        FOLDERS.get()
    }

    /// Returns whether a path that has no links may be used.
    pub(crate) fn admits(&self, path: &Path) -> bool {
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
    ENDPOINTS.get().is_some()
}

/// Fails if this process is confined and may not use a local path. The refusal is the same whether
/// or not the path exists.
pub fn check_path(path: &Path) -> Result<()> {
    let Some(folders) = FOLDERS.get() else {
        return Ok(());
    };
    if let Some(resolved) = resolved(path)
        && folders.admits(&resolved)
    {
        return Ok(());
    }
    let message = format!(
        "{} is outside the server's --local-root folders",
        path.display()
    );
    Err(Error::new(ErrorKind::Confined, message))
}

/// Fails if this process is a server whose clients may not name an endpoint.
pub fn check_allowed(endpoint: &str) -> Result<()> {
    let Some(endpoints) = ENDPOINTS.get() else {
        return Ok(());
    };
    let host = host_and_port(endpoint).unwrap_or_default();
    if endpoints.allowed.is_empty() || endpoints.allowed.contains(&host) {
        return Ok(());
    }
    let message = format!("{host} is no --allowed-endpoint of the server");
    Err(Error::new(ErrorKind::Confined, message))
}

/// Fails unless the credentials of this process may go to an endpoint. `None` means the endpoint
/// that the process's environment names.
pub(crate) fn check_trusted(endpoint: Option<&str>) -> Result<()> {
    let Some(endpoints) = ENDPOINTS.get() else {
        return Ok(());
    };
    let Some(endpoint) = endpoint else {
        return Ok(());
    };
    if let Some(origin) = origin(endpoint)
        && endpoints.trusted.contains(&origin)
    {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Confined,
        "the server's own credentials go only to a --trusted-endpoint. Give keys in the statement, or \
             \"s3.credentials_provider_type\" = \"ANONYMOUS\"",
    ))
}
