//! Builds the client of a bucket in Google Cloud Storage.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use tideload_base::{Error, Properties, Result};

use crate::confinement::{check_allowed, check_path, check_trusted};
use crate::location::{Root, endpoint_url};
use crate::remote::{Client, Remote};
use crate::s3::{self, client_options, is_name, retry_config, variable};
use crate::store::Store;

/// The schemes of Google's locations.
pub(crate) const SCHEMES: &[&str] = &["gs", "gcs"];

const GOOGLE: &str = "https://storage.googleapis.com";

/// With an S3 endpoint and no property of GCS, a `gs` path is reached by the S3 protocol.
pub(crate) fn speaks_s3(properties: &Properties) -> bool {
    !has_own_property(properties) && s3::given_endpoint(properties).is_some()
}

fn has_own_property(properties: &Properties) -> bool {
    properties.0.keys().any(|key| key.starts_with("gcs."))
}

/// Builds the store of one bucket.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    if speaks_s3(properties) {
        return s3::connect(root, properties);
    }
    if !has_own_property(properties) && properties.get("s3.access_key").is_some() {
        return Err(Error::statement(format_args!(
            "s3.access_key reaches a gs:// path only with an s3.endpoint, such as {GOOGLE}"
        )));
    }
    if root.authority.is_empty() || !is_name(root.authority, b".-_") {
        return Err(Error::statement(
            "a path in Google Cloud Storage is gs://bucket/key",
        ));
    }
    let endpoint = endpoint_url(properties.get("gcs.endpoint").unwrap_or(GOOGLE));
    let Some(endpoint) = endpoint.filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return Err(Error::statement("gcs.endpoint is a host or a URL"));
    };
    check_allowed(endpoint.as_str())?;
    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(root.authority)
        .with_base_url(endpoint.as_str().trim_end_matches('/'))
        .with_client_options(client_options(&mut properties.clone())?)
        .with_retry(retry_config());
    // The cause may quote a part of the key.
    let store = with_credentials(builder, properties)?.build().map_err(|_| {
        Error::statement("the key file of Google Cloud cannot be read, or is not that of a service account or a user")
    })?;
    let client = Client::of_blobs(store, properties)?;
    Ok(Arc::new(Remote::new(root.to_string(), client)))
}

fn with_token(builder: GoogleCloudStorageBuilder, token: &str) -> GoogleCloudStorageBuilder {
    let bearer = token.to_owned();
    builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential {
        bearer,
    })))
}

/// Returns the key file that Google's own tools would use.
fn default_key_file() -> Option<String> {
    if let Some(named) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(named);
    }
    let of_gcloud = PathBuf::from(variable("HOME")?)
        .join(".config/gcloud/application_default_credentials.json");
    of_gcloud.exists().then(|| of_gcloud.display().to_string())
}

/// Left without credentials, object_store asks the cloud's metadata address. Only a property may
/// choose that.
fn with_credentials(
    builder: GoogleCloudStorageBuilder,
    properties: &Properties,
) -> Result<GoogleCloudStorageBuilder> {
    if let Some(token) = properties.get("gcs.oauth2.token") {
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::statement(
                "gcs.oauth2.token holds a space, a line break or a character that is not ASCII",
            ));
        }
        return Ok(with_token(builder, token));
    }
    if let Some(file) = properties.get("gcs.key_file") {
        check_path(Path::new(file))?;
        return Ok(builder.with_application_credentials(file));
    }
    let provider = properties
        .get("gcs.credentials_provider_type")
        .unwrap_or("DEFAULT");
    match (provider.to_uppercase().as_str(), default_key_file()) {
        ("ANONYMOUS", _) | ("DEFAULT", None) => {
            Ok(with_token(builder, "").with_skip_signature(true))
        }
        ("DEFAULT", Some(file)) => {
            check_trusted(properties.get("gcs.endpoint"))?;
            Ok(builder.with_application_credentials(file))
        }
        ("METADATA", _) => {
            check_trusted(properties.get("gcs.endpoint"))?;
            Ok(builder)
        }
        _ => Err(Error::statement(
            "gcs.credentials_provider_type is DEFAULT, ANONYMOUS or METADATA",
        )),
    }
}
