//! Builds the client of an S3 bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, S3CopyIfNotExists};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tideload_base::{Error, Properties, Result};
use url::Host;

use crate::confinement::check_trusted;
use crate::location::{Root, endpoint_url};
use crate::remote::{Client, Moving, Remote};
use crate::store::Store;

/// The schemes of the stores that speak the S3 protocol.
pub(crate) const SCHEMES: &[&str] = &["s3", "s3a", "s3n", "oss", "cos", "cosn", "obs", "bos", "gs"];

/// Builds the store of one bucket. It sends no request.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let bucket = root.authority;
    if bucket.is_empty() || !is_name(bucket, b".-_") {
        return Err(Error::statement(
            "an S3 path is s3://bucket/key, with its address and keys in properties",
        ));
    }
    let mut properties = properties.clone();
    let if_name_is_free = S3CopyIfNotExists::Header("If-None-Match".to_owned(), "*".to_owned());
    let builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_client_options(client_options(&mut properties)?)
        .with_copy_if_not_exists(if_name_is_free)
        .with_retry(retry_config());
    let builder = with_address(builder, bucket, &mut properties)?;
    let credentials = Credentials::choose(&mut properties)?;
    let secrets = credentials.secrets();
    let store = credentials
        .configure(builder)?
        .build()
        .map_err(Error::statement)?;
    let connections = properties
        .take_number("s3.connection.maximum")?
        .unwrap_or(50);
    let store = Arc::new(store);
    let client = Client::new(store.clone(), Moving::ByCopy, secrets, connections).with_parts(store);
    Ok(Arc::new(Remote::new(root.to_string(), client)))
}

/// Reads an environment variable. An empty one counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns whether a text has only letters, digits and the given punctuation.
fn is_name(text: &str, punctuation: &[u8]) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

fn client_options(properties: &mut Properties) -> Result<ClientOptions> {
    let connect_millis = properties.take_number("s3.connection.timeout")?;
    let request_millis = properties.take_number("s3.connection.request.timeout")?;
    Ok(ClientOptions::new()
        .with_allow_http(true)
        .with_connect_timeout(Duration::from_millis(connect_millis.unwrap_or(5_000)))
        .with_timeout(Duration::from_millis(request_millis.unwrap_or(60_000))))
}

fn retry_config() -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig {
            max_backoff: Duration::from_secs(4),
            ..BackoffConfig::default()
        },
        max_retries: 6,
        retry_timeout: Duration::from_secs(90),
    }
}

/// Sets the region and the endpoint, and whether the bucket is named in the host or in the path.
fn with_address(
    mut builder: AmazonS3Builder,
    bucket: &str,
    properties: &mut Properties,
) -> Result<AmazonS3Builder> {
    let endpoint = properties
        .get("s3.endpoint")
        .map(str::to_owned)
        .or(variable("AWS_ENDPOINT_URL_S3"))
        .or(variable("AWS_ENDPOINT_URL"));
    builder = builder.with_region(region(properties, endpoint.as_deref())?);
    let mut is_path_style =
        properties.take_flag("use_path_style")?.unwrap_or(false) || bucket.contains('.');
    if let Some(endpoint) = endpoint {
        let invalid =
            || Error::statement("s3.endpoint is a host or a URL, such as https://s3.example.com");
        let mut url = endpoint_url(&endpoint).ok_or_else(invalid)?;
        if !matches!(url.scheme(), "http" | "https") || url.password().is_some() {
            return Err(invalid());
        }
        match url.host() {
            Some(Host::Domain(domain)) if domain.contains('.') && !is_path_style => {
                let host = format!("{bucket}.{domain}");
                url.set_host(Some(&host)).map_err(|_| invalid())?;
            }
            // An address or a bare host name has no names below it.
            _ => is_path_style = true,
        }
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    }
    Ok(builder.with_virtual_hosted_style_request(!is_path_style))
}

fn region(properties: &mut Properties, endpoint: Option<&str>) -> Result<String> {
    let given = properties
        .take("s3.region")
        .or(variable("AWS_REGION"))
        .or(variable("AWS_DEFAULT_REGION"));
    let Some(region) = given else {
        let implied = endpoint.and_then(region_in_endpoint);
        return Ok(implied.unwrap_or("us-east-1").to_owned());
    };
    // The region becomes part of a host's name.
    if !is_name(&region, b"-_") {
        return Err(Error::statement("s3.region is a name such as us-east-1"));
    }
    Ok(region)
}

/// Finds the region in an endpoint such as `s3.eu-west-1.amazonaws.com`.
fn region_in_endpoint(endpoint: &str) -> Option<&str> {
    let host = endpoint.trim_end_matches('/');
    let (_, region) = host.strip_suffix(".amazonaws.com")?.split_once("s3.")?;
    Some(region)
}

/// The keys that sign requests. Without any, requests are anonymous.
#[derive(Default)]
struct Keys {
    access_key: Option<String>,
    secret_key: Option<String>,
    session_token: Option<String>,
}

/// Where the credentials come from.
///
/// Left without keys, object_store asks the cloud's metadata address. Only a property may choose
/// that.
enum Credentials {
    Keys(Keys),
    InstanceProfile,
    Container,
}

impl Credentials {
    fn choose(properties: &mut Properties) -> Result<Self> {
        let given = Keys {
            access_key: properties.take("s3.access_key"),
            secret_key: properties.take("s3.secret_key"),
            session_token: properties.take("s3.session_token"),
        };
        if given.access_key.is_some() || given.secret_key.is_some() {
            return Ok(Self::Keys(given));
        }
        let provider = properties
            .take("s3.credentials_provider_type")
            .unwrap_or("DEFAULT".into())
            .to_uppercase();
        if provider == "ANONYMOUS" {
            return Ok(Self::Keys(Keys::default()));
        }
        // Every other provider gives the credentials of this process.
        check_trusted(properties.get("s3.endpoint"))?;
        match provider.as_str() {
            "DEFAULT" | "ENV" => Ok(Self::Keys(Keys {
                access_key: variable("AWS_ACCESS_KEY_ID"),
                secret_key: variable("AWS_SECRET_ACCESS_KEY"),
                session_token: variable("AWS_SESSION_TOKEN"),
            })),
            "INSTANCE_PROFILE" => Ok(Self::InstanceProfile),
            "CONTAINER" => Ok(Self::Container),
            other => Err(Error::statement(format_args!(
                "s3.credentials_provider_type cannot be {other}: there are ENV, ANONYMOUS, INSTANCE_PROFILE and CONTAINER"
            ))),
        }
    }

    /// Returns the texts that no message may show.
    fn secrets(&self) -> Vec<String> {
        match self {
            Self::Keys(keys) => keys.texts(),
            Self::InstanceProfile | Self::Container => Vec::new(),
        }
    }

    fn configure(self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        match self {
            Self::Keys(keys) => with_keys(builder, keys),
            Self::InstanceProfile => Ok(builder),
            Self::Container => with_container(builder),
        }
    }
}

impl Keys {
    fn texts(&self) -> Vec<String> {
        let keys = [&self.access_key, &self.secret_key, &self.session_token];
        keys.into_iter().flatten().cloned().collect()
    }
}

fn with_keys(mut builder: AmazonS3Builder, keys: Keys) -> Result<AmazonS3Builder> {
    for text in keys.texts() {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::statement(
                "an S3 key holds a space, a line break or a character that is not ASCII",
            ));
        }
    }
    match (keys.access_key, keys.secret_key) {
        (None, None) => Ok(builder.with_skip_signature(true)),
        (Some(access_key), Some(secret_key)) => {
            if let Some(token) = keys.session_token {
                builder = builder.with_token(token);
            }
            Ok(builder
                .with_access_key_id(access_key)
                .with_secret_access_key(secret_key))
        }
        _ => Err(Error::statement(
            "S3 needs both an access key and a secret key, or neither",
        )),
    }
}

fn with_container(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    if let Some(uri) = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        return Ok(builder.with_config(AmazonS3ConfigKey::ContainerCredentialsRelativeUri, uri));
    }
    if let Some(uri) = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        && let Some(token_file) = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    {
        return Ok(builder
            .with_config(AmazonS3ConfigKey::ContainerCredentialsFullUri, uri)
            .with_config(
                AmazonS3ConfigKey::ContainerAuthorizationTokenFile,
                token_file,
            ));
    }
    Err(Error::statement(
        "CONTAINER credentials need the AWS_CONTAINER_CREDENTIALS variables, which are not set",
    ))
}
