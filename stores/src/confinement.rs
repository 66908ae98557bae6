//! What a server lets its clients reach: some local folders, and some endpoints with its own credentials.
//!
//! It holds for the whole process, so no path through a table, a catalog or a query can miss it. Only process 0
//! needs it, since that opens every store and lists every file before a plan names them.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use tideload_base::{Error, ErrorKind, Result};
use url::{Origin, Url};

static IMPOSED: OnceLock<Confinement> = OnceLock::new();

pub struct Confinement {
    roots: Vec<PathBuf>,
    warehouse: PathBuf,
    endpoints: Vec<Origin>,
}

fn origin(endpoint: &str) -> Option<Origin> {
    let url = Url::parse(&if endpoint.contains("://") {
        endpoint.to_owned()
    } else {
        format!("https://{endpoint}")
    });
    url.ok().map(|url| url.origin()).filter(Origin::is_tuple)
}

/// With links and `..` resolved. What does not exist yet must be plain names.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path
        .ancestors()
        .find(|above| above.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    rest.components()
        .all(|part| matches!(part, Component::Normal(_)))
        .then_some(existing.canonicalize().ok()?.join(rest))
}

impl Confinement {
    /// `warehouse` has its links resolved.
    pub fn new(roots: &[PathBuf], warehouse: &Path, endpoints: &[String]) -> Result<Self> {
        let wrong = |message: String| Error::new(ErrorKind::Usage, message);
        let root = |root: &PathBuf| {
            let folder = root.canonicalize().ok().filter(|root| root.is_dir());
            folder.ok_or_else(|| {
                wrong(format!(
                    "--local-root {} is not a directory",
                    root.display()
                ))
            })
        };
        let endpoint = |text: &String| {
            origin(text).ok_or_else(|| wrong(format!("--trusted-endpoint {text} is not a URL")))
        };
        let standard = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]
            .map(|name| origin(&std::env::var(name).ok()?));
        Ok(Self {
            roots: roots.iter().map(root).collect::<Result<_>>()?,
            warehouse: warehouse.to_owned(),
            endpoints: endpoints
                .iter()
                .map(endpoint)
                .chain(standard.into_iter().flatten().map(Ok))
                .collect::<Result<_>>()?,
        })
    }

    pub fn impose(self) {
        _ = IMPOSED.set(self);
    }

    fn admits(&self, path: &Path) -> bool {
        match path.strip_prefix(&self.warehouse) {
            // The name of a database's folder has no dot, and those of the warehouse's own files do.
            Ok(inside) => inside
                .iter()
                .next()
                .is_some_and(|first| !first.as_encoded_bytes().contains(&b'.')),
            Err(_) => self.roots.iter().any(|root| path.starts_with(root)),
        }
    }
}

pub(super) fn is_imposed() -> bool {
    IMPOSED.get().is_some()
}

/// The refusal is the same whether or not the path exists.
pub fn check_path(path: &Path) -> Result<()> {
    match IMPOSED
        .get()
        .is_none_or(|own| resolved(path).is_some_and(|path| own.admits(&path)))
    {
        true => Ok(()),
        false => Err(Error::statement(format_args!(
            "{} is outside the server's --local-root folders",
            path.display()
        ))),
    }
}

/// Fails unless the credentials of this process may go there. No endpoint means the one that its environment names.
pub(super) fn check_trusted(endpoint: Option<&str>) -> Result<()> {
    match IMPOSED.get().zip(endpoint) {
        Some((own, endpoint))
            if !origin(endpoint).is_some_and(|origin| own.endpoints.contains(&origin)) =>
        {
            Err(Error::statement(
                "the server's own credentials go only to a --trusted-endpoint. Give keys in the statement, or \
             \"s3.credentials_provider_type\" = \"ANONYMOUS\"",
            ))
        }
        _ => Ok(()),
    }
}
