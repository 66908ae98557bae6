//! Builds the client of an S3 bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, S3CopyIfNotExists};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tideload_base::{Error, Properties, Result};
use url::{Host, Url};

use super::remote::{Client, Moving};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn connect(bucket: &str, properties: &Properties) -> Result<Client> {
    if bucket.is_empty()
        || !bucket
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    {
        return Err(Error::statement(
            "an S3 path is s3://bucket/key, with its address and keys in properties",
        ));
    }
    let mut properties = properties.clone();
    let mut milliseconds = |key, default| {
        properties
            .take_number(key)
            .map(|given| Duration::from_millis(given.unwrap_or(default)))
    };
    let options = ClientOptions::new()
        .with_allow_http(true)
        .with_connect_timeout(milliseconds("s3.connection.timeout", 5_000)?)
        .with_timeout(milliseconds("s3.connection.request.timeout", 60_000)?);
    let backoff = BackoffConfig {
        max_backoff: Duration::from_secs(4),
        ..BackoffConfig::default()
    };
    let region = properties
        .take("s3.region")
        .or(variable("AWS_REGION"))
        .or(variable("AWS_DEFAULT_REGION"));
    // It becomes part of a host's name.
    if region.as_ref().is_some_and(|region| {
        !region
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    }) {
        return Err(Error::statement("s3.region is a name such as us-east-1"));
    }
    let endpoint = properties
        .get("s3.endpoint")
        .map(str::to_owned)
        .or(variable("AWS_ENDPOINT_URL_S3"))
        .or(variable("AWS_ENDPOINT_URL"));
    let implied_region = endpoint.as_deref().and_then(|endpoint| {
        Some(
            endpoint
                .trim_end_matches('/')
                .strip_suffix(".amazonaws.com")?
                .split_once("s3.")?
                .1
                .to_owned(),
        )
    });
    let if_name_is_free = S3CopyIfNotExists::Header("If-None-Match".to_owned(), "*".to_owned());
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(region.or(implied_region).unwrap_or("us-east-1".into()))
        .with_client_options(options)
        .with_copy_if_not_exists(if_name_is_free)
        .with_retry(RetryConfig {
            backoff,
            max_retries: 6,
            retry_timeout: Duration::from_secs(90),
        });
    let mut is_path_style =
        properties.take_flag("use_path_style")?.unwrap_or(false) || bucket.contains('.');
    if let Some(endpoint) = endpoint {
        let invalid =
            || Error::statement("s3.endpoint is a host or a URL, such as https://s3.example.com");
        let mut url = Url::parse(&if endpoint.contains("://") {
            endpoint
        } else {
            format!("https://{endpoint}")
        })
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
        .ok_or_else(invalid)?;
        // An address or a bare host name has no names below it.
        match url.host().map(|host| host.to_owned()) {
            Some(Host::Domain(domain)) if domain.contains('.') && !is_path_style => {
                url.set_host(Some(&format!("{bucket}.{domain}")))
                    .map_err(|_| invalid())?;
            }
            _ => is_path_style = true,
        }
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    }
    let (builder, secrets) = with_credentials(
        builder.with_virtual_hosted_style_request(!is_path_style),
        &mut properties,
    )?;
    let store = builder.build().map_err(Error::statement)?;
    let connections = properties
        .take_number("s3.connection.maximum")?
        .unwrap_or(50);
    Ok(Client::new(
        Arc::new(store),
        Moving::ByCopy,
        secrets,
        connections,
    ))
}

/// Left without keys, object_store asks the cloud's metadata address. Only a property may choose that.
fn with_credentials(
    builder: AmazonS3Builder,
    properties: &mut Properties,
) -> Result<(AmazonS3Builder, Vec<String>)> {
    let given =
        ["s3.access_key", "s3.secret_key", "s3.session_token"].map(|key| properties.take(key));
    let standard = || {
        [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ]
        .map(variable)
    };
    let provider = properties
        .take("s3.credentials_provider_type")
        .unwrap_or("DEFAULT".into())
        .to_uppercase();
    let is_given = given[..2].iter().any(Option::is_some);
    if !is_given && provider != "ANONYMOUS" {
        super::confinement::check_trusted(properties.get("s3.endpoint"))?;
    }
    let keys = match provider.as_str() {
        _ if is_given => given,
        "DEFAULT" | "ENV" => standard(),
        "ANONYMOUS" => Default::default(),
        "INSTANCE_PROFILE" => return Ok((builder, Vec::new())),
        "CONTAINER" => return Ok((with_container(builder)?, Vec::new())),
        other => {
            return Err(Error::statement(format_args!(
                "s3.credentials_provider_type cannot be {other}: there are ENV, ANONYMOUS, INSTANCE_PROFILE and CONTAINER"
            )));
        }
    };
    let secrets: Vec<String> = keys.iter().flatten().cloned().collect();
    if secrets
        .iter()
        .any(|secret| !secret.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(Error::statement(
            "an S3 key holds a space, a line break or a character that is not ASCII",
        ));
    }
    let builder = match keys {
        [None, None, _] => builder.with_skip_signature(true),
        [Some(access), Some(secret), token] => token
            .into_iter()
            .fold(builder, AmazonS3Builder::with_token)
            .with_access_key_id(access)
            .with_secret_access_key(secret),
        _ => {
            return Err(Error::statement(
                "S3 needs both an access key and a secret key, or neither",
            ));
        }
    };
    Ok((builder, secrets))
}

fn with_container(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey::*;
    let pod = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        .zip(variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    match (variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), pod) {
        (Some(task), _) => Ok(builder.with_config(ContainerCredentialsRelativeUri, task)),
        (_, Some((uri, token_file))) => Ok(builder
            .with_config(ContainerCredentialsFullUri, uri)
            .with_config(ContainerAuthorizationTokenFile, token_file)),
        _ => Err(Error::statement(
            "CONTAINER credentials need the AWS_CONTAINER_CREDENTIALS variables, which are not set",
        )),
    }
}
