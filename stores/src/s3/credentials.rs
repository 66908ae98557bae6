//! Chooses the keys that sign requests to S3, and to the other services that take AWS's signatures.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider};
use tideload_base::{Error, Properties, Result};

use super::identity::{Identity, Origin};
use super::{region, variable};
use crate::confinement::{check_trusted, is_imposed};

/// The keys that sign requests. Without any, requests are anonymous.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Keys {
    pub(super) access_key: Option<String>,
    pub(super) secret_key: Option<String>,
    pub(super) session_token: Option<String>,
}

/// Where the credentials come from.
///
/// Left without keys, object_store asks the cloud's metadata address. Only a property may choose
/// that.
#[derive(Clone)]
pub(crate) enum Credentials {
    Keys(Keys),
    InstanceProfile,
    Container,
    Renewed(AwsCredentialProvider),
}

fn origin_of(properties: &mut Properties) -> Result<Origin> {
    let given = Keys {
        access_key: properties.take("s3.access_key"),
        secret_key: properties.take("s3.secret_key"),
        session_token: properties.take("s3.session_token"),
    };
    if given.access_key.is_some() || given.secret_key.is_some() {
        return Ok(Origin::Keys(given));
    }
    let profile = properties.take("s3.profile");
    if profile.is_some() && is_imposed() {
        return Err(Error::statement(
            "the server has one AWS profile: start it with AWS_PROFILE",
        ));
    }
    let implied = if profile.is_some() {
        "PROFILE"
    } else {
        "DEFAULT"
    };
    let provider = properties
        .take("s3.credentials_provider_type")
        .unwrap_or(implied.into())
        .to_uppercase();
    if provider == "ANONYMOUS" {
        return Ok(Origin::Keys(Keys::default()));
    }
    // Every other provider gives the credentials of this process.
    check_trusted(properties.get("s3.endpoint"))?;
    let exported = Keys {
        access_key: variable("AWS_ACCESS_KEY_ID"),
        secret_key: variable("AWS_SECRET_ACCESS_KEY"),
        session_token: variable("AWS_SESSION_TOKEN"),
    };
    match provider.as_str() {
        "ENV" => Ok(Origin::Keys(exported)),
        "DEFAULT" if exported.access_key.is_some() || exported.secret_key.is_some() => {
            Ok(Origin::Keys(exported))
        }
        "DEFAULT" if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() => Ok(Origin::WebIdentity),
        "DEFAULT" => Ok(Origin::Profile(variable("AWS_PROFILE"))),
        "PROFILE" => {
            let name = profile
                .or(variable("AWS_PROFILE"))
                .unwrap_or("default".into());
            Ok(Origin::Profile(Some(name)))
        }
        "WEB_IDENTITY" => Ok(Origin::WebIdentity),
        "INSTANCE_PROFILE" => Ok(Origin::InstanceProfile),
        "CONTAINER" => Ok(Origin::Container),
        other => Err(Error::statement(format_args!(
            "s3.credentials_provider_type cannot be {other}: there are DEFAULT, ENV, PROFILE, WEB_IDENTITY, ANONYMOUS, \
             INSTANCE_PROFILE and CONTAINER"
        ))),
    }
}

impl Credentials {
    pub(crate) fn choose(properties: &mut Properties) -> Result<Self> {
        let origin = origin_of(properties)?;
        let role = properties.take("s3.role_arn");
        match (&origin, &role) {
            (Origin::Keys(keys), None) => return Ok(Self::Keys(keys.clone())),
            (Origin::InstanceProfile, None) => return Ok(Self::InstanceProfile),
            (Origin::Container, None) => return Ok(Self::Container),
            _ => {}
        }
        let identity = Identity {
            origin,
            role,
            external_id: properties.take("s3.external_id"),
            region: region(properties, properties.get("s3.endpoint"))?,
        };
        // No one asked for the default profile, so it must not keep a public bucket from being read.
        let is_implied = identity.origin == Origin::Profile(None) && identity.role.is_none();
        match identity.clone().keys() {
            Ok(Some(provider)) => return Ok(Self::Renewed(provider)),
            Ok(None) => {}
            Err(error) if is_implied => tracing::warn!("requests go unsigned: {error}"),
            Err(error) => return Err(error),
        }
        match identity.origin {
            _ if is_implied => Ok(Self::Keys(Keys::default())),
            Origin::Profile(Some(name)) => Err(Error::statement(format_args!(
                "the AWS profile {name} does not exist, or gives no keys"
            ))),
            _ => Err(Error::statement(
                "there are no keys for AWS: a web identity needs AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, and a role needs keys that may assume it",
            )),
        }
    }

    /// Returns the texts that no message may show.
    pub(crate) fn secrets(&self) -> Vec<String> {
        match self {
            Self::Keys(keys) => keys.texts(),
            Self::InstanceProfile | Self::Container | Self::Renewed(_) => Vec::new(),
        }
    }

    /// Returns what gives the keys, or `None` if requests are anonymous.
    pub(crate) fn provider(self) -> Result<Option<AwsCredentialProvider>> {
        let is_anonymous = matches!(&self, Self::Keys(keys) if keys.access_key.is_none());
        // object_store makes its providers only as part of a store. This one sends no request.
        let builder = self.configure(AmazonS3Builder::new().with_bucket_name("unused"))?;
        let store = builder.build().map_err(Error::statement)?;
        Ok((!is_anonymous).then(|| store.credentials().clone()))
    }

    pub(super) fn configure(self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        match self {
            Self::Keys(keys) => with_keys(builder, keys),
            Self::InstanceProfile => Ok(builder),
            Self::Container => with_container(builder),
            Self::Renewed(provider) => Ok(builder.with_credentials(provider)),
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
