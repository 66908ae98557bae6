//! Builds the client of an S3 bucket.

mod address;
mod credentials;
mod identity;
mod signer;
mod transport;
mod uploads;
mod vended;

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, S3CopyIfNotExists};
use object_store::client::{HttpConnector, ReqwestConnector};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tideload_base::{Error, Properties, Result};

use self::address::Address;
pub(crate) use self::address::given_endpoint;
pub use self::address::{aws_host, region};
pub(crate) use self::credentials::Credentials;
use self::signer::Signer;
pub(crate) use self::transport::{NAMELESS, Transport};
pub(crate) use self::vended::VENDOR_PREFIX;
pub use self::vended::{Vendor, served_properties, table_config};
use crate::location::Root;
use crate::remote::{Client, Moving, Remote};
use crate::store::Store;

/// The schemes of the stores that speak the S3 protocol.
pub(crate) const SCHEMES: &[&str] = &["s3", "s3a", "s3n", "oss", "cos", "cosn", "obs", "bos"];

/// Builds the store of one bucket.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let bucket = root.authority;
    if bucket.is_empty() || !is_name(bucket, b".-_") {
        return Err(Error::statement(
            "an S3 path is s3://bucket/key, with its address and keys in properties",
        ));
    }
    let mut properties = properties.clone();
    let address = Address::of(bucket, &mut properties)?;
    let pays = properties.take_flag("s3.requester_pays")?.unwrap_or(false);
    let if_name_is_free = S3CopyIfNotExists::Header("If-None-Match".to_owned(), "*".to_owned());
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(&address.region)
        .with_endpoint(address.endpoint.as_str().trim_end_matches('/'))
        .with_virtual_hosted_style_request(!address.is_path_style)
        .with_allow_http(true)
        .with_request_payer(pays)
        .with_copy_if_not_exists(if_name_is_free)
        .with_retry(retry_config());
    builder = with_encryption(builder, &properties)?;

    let secrets;
    let signer;
    if let Some(of_catalog) = Signer::of_catalog(&properties)? {
        // The transport signs each request, so that it can do so again with new keys.
        builder = Credentials::Keys(Default::default()).configure(builder)?;
        secrets = crate::options::secrets_in(&properties);
        signer = of_catalog;
    } else {
        let credentials = Credentials::choose(&mut properties)?;
        secrets = credentials.secrets();
        builder = credentials.clone().configure(builder)?;
        signer = Signer::Own(credentials.provider()?);
    }
    let http = ReqwestConnector::default().connect(&client_options(&mut properties)?);
    let transport = Transport {
        http: http.map_err(Error::statement)?,
        signer: Arc::new(signer),
        bucket_url: address.bucket_url(bucket),
        region: address.region,
        pays,
    };
    let store = builder.with_http_connector(transport.clone()).build();
    let store = Arc::new(store.map_err(Error::statement)?);
    let connections = most_connections(&mut properties)?;
    let client = Client::new(store.clone(), Moving::ByCopy, secrets, connections);
    Ok(Arc::new(Remote::new(
        root.to_string(),
        client.of_bucket(store, transport),
    )))
}

/// Has the store encrypt the files that it is sent.
fn with_encryption(builder: AmazonS3Builder, properties: &Properties) -> Result<AmazonS3Builder> {
    let key = properties.get("s3.sse.key");
    let implied = if key.is_some() { "kms" } else { "none" };
    let kind = properties
        .get("s3.sse.type")
        .unwrap_or(implied)
        .to_lowercase();
    let algorithm = match (kind.as_str(), key) {
        ("none", None) => return Ok(builder),
        ("kms" | "sse-kms", Some(key)) => return Ok(builder.with_sse_kms_encryption(key)),
        ("dsse-kms", Some(key)) => return Ok(builder.with_dsse_kms_encryption(key)),
        ("kms" | "sse-kms", None) => "aws:kms",
        ("dsse-kms", None) => "aws:kms:dsse",
        ("s3" | "aes256", None) => "AES256",
        _ => {
            return Err(Error::statement(
                "s3.sse.type is none, s3, kms or dsse-kms, and only the last two take an s3.sse.key",
            ));
        }
    };
    let setting = "aws_server_side_encryption"
        .parse()
        .map_err(Error::internal)?;
    Ok(builder.with_config(setting, algorithm))
}

/// Reads an environment variable. An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns whether a text has only letters, digits and the given punctuation.
pub(crate) fn is_name(text: &str, punctuation: &[u8]) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// Returns how many transfers a store may have in flight.
pub(crate) fn most_connections(properties: &mut Properties) -> Result<u16> {
    let given = properties.take_number("s3.connection.maximum")?;
    Ok(given.unwrap_or(50))
}

pub(crate) fn client_options(properties: &mut Properties) -> Result<ClientOptions> {
    let connect_millis = properties.take_number("s3.connection.timeout")?;
    let request_millis = properties.take_number("s3.connection.request.timeout")?;
    Ok(ClientOptions::new()
        .with_allow_http(true)
        .with_connect_timeout(Duration::from_millis(connect_millis.unwrap_or(5_000)))
        .with_timeout(Duration::from_millis(request_millis.unwrap_or(60_000))))
}

pub(crate) fn retry_config() -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig {
            max_backoff: Duration::from_secs(4),
            ..BackoffConfig::default()
        },
        max_retries: 6,
        retry_timeout: Duration::from_secs(90),
    }
}
