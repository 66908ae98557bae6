//! Takes locations apart, and converts between locations and local paths.

use std::fmt;
use std::path::Path;

use tideload_base::{Error, Result};
use url::Url;

/// The start of a remote location, such as `s3://bucket`, which names its store.
pub(crate) struct Root<'a> {
    /// The text before `://`, in the case in which it was written.
    pub scheme: &'a str,
    /// The bucket, host or service that follows `://`.
    pub authority: &'a str,
}

impl<'a> Root<'a> {
    /// Returns the root of a remote location, or `None` for a local one.
    pub(crate) fn of(location: &'a str) -> Option<Self> {
        let (scheme, rest) = location.split_once("://")?;
        let is_scheme = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_scheme || scheme.eq_ignore_ascii_case("file") {
            return None;
        }
        let authority = rest.split('/').next().unwrap_or_default();
        Some(Self { scheme, authority })
    }
}

impl fmt::Display for Root<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", self.scheme, self.authority)
    }
}

/// Returns whether a location is in a store other than the local file system.
pub fn is_remote(location: &str) -> bool {
    Root::of(location).is_some()
}

/// Returns the path of a local location, or `None` for a location in a remote store.
pub fn local_path(location: &str) -> Option<&Path> {
    if is_remote(location) {
        None
    } else {
        Some(path_of(location))
    }
}

/// Returns the path of a location that is known to be local.
pub(crate) fn path_of(location: &str) -> &Path {
    if let Some(path) = location.strip_prefix("file://") {
        return Path::new(path);
    }
    // Java writes `file:/path`.
    if let Some(path) = location.strip_prefix("file:")
        && path.starts_with('/')
    {
        return Path::new(path);
    }
    Path::new(location)
}

/// Returns the `file://` location of a local path.
pub(crate) fn location_of(path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .ok_or_else(|| Error::source(format_args!("the name {} is not UTF-8", path.display())))?;
    Ok(format!("file://{text}"))
}

/// Parses the address of a server. A bare host name means HTTPS.
pub(crate) fn endpoint_url(endpoint: &str) -> Option<Url> {
    if endpoint.contains("://") {
        Url::parse(endpoint).ok()
    } else {
        Url::parse(&format!("https://{endpoint}")).ok()
    }
}
