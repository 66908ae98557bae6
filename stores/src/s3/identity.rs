//! Keys that aws-config finds and renews: those of a profile, of single sign-on, of a web identity
//! and of an assumed role.
//!
//! Its default chain ends at the cloud's metadata address, so it is never used.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials as SdkKeys;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use tideload_base::{Error, ErrorKind, Result};
use tokio::sync::Mutex;

use super::credentials::Keys;
use super::vended::{PAUSE_AFTER_FAILURE, renewal_time};
use crate::runtime::wait;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// This also bounds a profile's `credential_process`, which may wait for a person.
const FETCH_TIMEOUT: Duration = Duration::from_secs(90);
/// Keys whose expiry is not told are read again after this long, since their file may have changed.
const UNTOLD_LIFE: Duration = Duration::from_secs(60);

/// Each lookup of a table builds a store, and they all share the keys of one identity.
static KNOWN: LazyLock<Mutex<HashMap<Identity, Arc<Renewed>>>> = LazyLock::new(Mutex::default);

/// Where the first keys come from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Keys(Keys),
    /// Without a name, it is the profile of `AWS_PROFILE`, or else the default one.
    Profile(Option<String>),
    WebIdentity,
    InstanceProfile,
    Container,
}

/// Who we are to AWS.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub origin: Origin,
    /// The origin's keys are exchanged for those of this role.
    pub role: Option<String>,
    pub external_id: Option<String>,
    pub region: String,
}

/// Stands in for a source that a profile may name, and that only a property may choose.
fn metadata_refusal() -> impl ProvideCredentials {
    provide_credentials_fn(|| async {
        Err(CredentialsError::invalid_configuration(
            "the profile's credential_source is a metadata service, which is asked only if \
             s3.credentials_provider_type says so. Give that, and the role as s3.role_arn",
        ))
    })
}

impl Identity {
    /// Gets the first keys, so that a mistake shows at once. Returns `None` if the origin has none.
    pub(super) fn keys(self) -> Result<Option<AwsCredentialProvider>> {
        wait(async move {
            if let Some(known) = KNOWN.lock().await.get(&self) {
                return Ok(Some(known.clone() as AwsCredentialProvider));
            }
            let grant = match self.fetch().await {
                Ok(keys) => Grant::new(&keys),
                Err(CredentialsError::CredentialsNotLoaded(_)) => return Ok(None),
                Err(error) => return Err(explain(&error)),
            };
            let grant = Mutex::new(grant);
            let identity = self.clone();
            let renewed = Arc::new(Renewed { identity, grant });
            KNOWN.lock().await.insert(self, renewed.clone());
            Ok(Some(renewed as AwsCredentialProvider))
        })
    }

    /// Builds the source anew each time, because it keeps the profile that it has once read.
    async fn fetch(&self) -> Result<SdkKeys, CredentialsError> {
        let source = self.source().await;
        match tokio::time::timeout(FETCH_TIMEOUT, source.provide_credentials()).await {
            Ok(outcome) => outcome,
            Err(_) => Err(CredentialsError::provider_timed_out(FETCH_TIMEOUT)),
        }
    }

    async fn source(&self) -> SharedCredentialsProvider {
        let region = Region::new(self.region.clone());
        let timeouts = TimeoutConfig::builder()
            .operation_timeout(ANSWER_TIMEOUT)
            .build();
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let config = ProviderConfig::without_region()
            .with_region(Some(region.clone()))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_timeout_config(timeouts.clone())
            .with_http_client(http.clone());
        let origin = self.origin.source(&config);
        let Some(role) = &self.role else {
            return origin;
        };
        let of_sts = aws_config::defaults(BehaviorVersion::latest())
            .region(region)
            .timeout_config(timeouts)
            .http_client(http)
            .credentials_provider(origin)
            .load()
            .await;
        let mut builder = AssumeRoleProvider::builder(role).configure(&of_sts);
        if let Some(id) = &self.external_id {
            builder = builder.external_id(id);
        }
        SharedCredentialsProvider::new(builder.build().await)
    }
}

impl Origin {
    fn source(&self, config: &ProviderConfig) -> SharedCredentialsProvider {
        match self {
            Self::Keys(keys) => SharedCredentialsProvider::new(SdkKeys::new(
                keys.access_key.clone().unwrap_or_default(),
                keys.secret_key.clone().unwrap_or_default(),
                keys.session_token.clone(),
                None,
                "properties",
            )),
            Self::Profile(name) => {
                let mut builder = ProfileFileCredentialsProvider::builder()
                    .configure(config)
                    .with_custom_provider("Ec2InstanceMetadata", metadata_refusal())
                    .with_custom_provider("EcsContainer", metadata_refusal());
                if let Some(name) = name {
                    builder = builder.profile_name(name);
                }
                SharedCredentialsProvider::new(builder.build())
            }
            Self::WebIdentity => {
                let builder = WebIdentityTokenCredentialsProvider::builder();
                SharedCredentialsProvider::new(builder.configure(config).build())
            }
            Self::InstanceProfile => {
                let builder = aws_config::imds::credentials::ImdsCredentialsProvider::builder();
                SharedCredentialsProvider::new(builder.configure(config).build())
            }
            Self::Container => {
                let builder = aws_config::ecs::EcsCredentialsProvider::builder();
                SharedCredentialsProvider::new(builder.configure(config).build())
            }
        }
    }
}

/// Names the deepest cause. Those above it only say that there was an error.
fn explain(error: &CredentialsError) -> Error {
    let mut cause: &dyn std::error::Error = error;
    let mut may_pass = matches!(error, CredentialsError::ProviderTimedOut(_));
    while let Some(deeper) = cause.source() {
        // The SDK's errors are generic over their operation, so they cannot be told by type.
        let text = deeper.to_string().to_lowercase();
        may_pass |= text.contains("dispatch failure") || text.contains("timed out");
        // A later run may have a new session, and sealed work must last until then.
        may_pass |= text.contains("expired");
        cause = deeper;
    }
    let kind = if may_pass {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Storage
    };
    Error::new(kind, format_args!("cannot get keys for AWS: {cause}"))
}

/// One set of keys.
struct Grant {
    keys: Arc<AwsCredential>,
    renew_at: SystemTime,
}

impl Grant {
    fn new(keys: &SdkKeys) -> Self {
        let renew_at = match keys.expiry() {
            Some(expiry) => renewal_time(expiry),
            None => SystemTime::now() + UNTOLD_LIFE,
        };
        let keys = Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        });
        Self { keys, renew_at }
    }
}

/// Keys that are replaced before they expire.
struct Renewed {
    identity: Identity,
    grant: Mutex<Grant>,
}

impl std::fmt::Debug for Renewed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("renewed keys")
    }
}

#[async_trait]
impl CredentialProvider for Renewed {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut grant = self.grant.lock().await;
        if grant.renew_at <= SystemTime::now() {
            match self.identity.fetch().await {
                Ok(keys) => *grant = Grant::new(&keys),
                Err(error) => {
                    tracing::warn!("the keys are not renewed yet: {}", explain(&error));
                    grant.renew_at = SystemTime::now() + PAUSE_AFTER_FAILURE;
                }
            }
        }
        Ok(grant.keys.clone())
    }
}
