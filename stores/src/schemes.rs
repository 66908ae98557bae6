//! The table that says which module serves which scheme. A new store is one line in it.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result};

use crate::location::Root;
use crate::store::Store;
use crate::{azure, gcs, hdfs, s3};

/// A kind of remote store.
struct Backend {
    /// The schemes that it serves, in lower case.
    schemes: &'static [&'static str],
    connect: Connect,
}

/// Builds the store of one root, from properties whose `env:` values have been read.
type Connect = fn(&Root, &Properties) -> Result<Arc<dyn Store>>;

impl Backend {
    const fn new(schemes: &'static [&'static str], connect: Connect) -> Self {
        Self { schemes, connect }
    }
}

const BACKENDS: &[Backend] = &[
    Backend::new(azure::SCHEMES, azure::connect),
    Backend::new(gcs::SCHEMES, gcs::connect),
    Backend::new(hdfs::SCHEMES, hdfs::connect),
    Backend::new(s3::SCHEMES, s3::connect),
];

/// Doris writes the paths of Azure as those of S3, and names the provider.
fn is_azure_as_s3(scheme: &str, properties: &Properties) -> bool {
    s3::SCHEMES.contains(&scheme) && properties.get("provider").is_some()
}

/// Builds the store that serves the locations below `root`.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let scheme = root.scheme.to_lowercase();
    if is_azure_as_s3(&scheme, properties) {
        return azure::connect(root, properties);
    }
    for backend in BACKENDS {
        if backend.schemes.contains(&scheme.as_str()) {
            return (backend.connect)(root, properties);
        }
    }
    Err(Error::statement(format_args!(
        "{}:// is not supported: a path is local, or starts with s3://, gs://, abfss:// or hdfs://",
        root.scheme
    )))
}

/// Returns whether reading a remote location would use keys or a name that belong to this process,
/// and not to the one who gave the properties.
pub fn needs_own_identity(location: &str, properties: &Properties) -> bool {
    let Some(root) = Root::of(location) else {
        return false;
    };
    if properties
        .0
        .values()
        .any(|value| value.starts_with("env:") || value == crate::options::WITHHELD)
    {
        return true;
    }
    let has = |key: &str| properties.get(key).is_some();
    let is_anonymous = |key: &str| {
        properties
            .get(key)
            .is_some_and(|provider| provider.eq_ignore_ascii_case("anonymous"))
    };
    let scheme = root.scheme.to_lowercase();
    let scheme = scheme.as_str();
    if hdfs::SCHEMES.contains(&scheme) {
        let keytab = properties.get("hadoop.kerberos.keytab");
        let is_simple = properties
            .get("hadoop.security.authentication")
            .is_some_and(|kind| kind.eq_ignore_ascii_case("simple"));
        is_simple || keytab.is_none_or(|keytab| crate::check_path(keytab.as_ref()).is_err())
    } else if azure::SCHEMES.contains(&scheme) || is_azure_as_s3(scheme, properties) {
        has("azure.credentials_provider_type") && !is_anonymous("azure.credentials_provider_type")
    } else if gcs::SCHEMES.contains(&scheme) && !gcs::speaks_s3(properties) {
        !has("gcs.oauth2.token")
            && !has("gcs.key_file")
            && !is_anonymous("gcs.credentials_provider_type")
    } else {
        !has("s3.access_key") && !is_anonymous("s3.credentials_provider_type")
    }
}
