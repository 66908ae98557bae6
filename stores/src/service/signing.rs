//! AWS's signature for a request to a catalog.

use http::HeaderMap;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use tideload_base::{Error, ErrorKind, Properties, Result};

use crate::runtime::wait;
use crate::s3::{Credentials, region};

/// Signs the requests to one service.
pub(super) struct Signing {
    service: String,
    region: String,
    provider: AwsCredentialProvider,
    /// No message may show these.
    pub secrets: Vec<String>,
}

impl Signing {
    /// Returns `None` unless `signing.name` is set. The keys are chosen as those of a store are,
    /// from the properties that have `signing.` in place of `s3.`.
    pub(super) fn of(properties: &Properties) -> Result<Option<Self>> {
        let Some(service) = properties.get("signing.name") else {
            return Ok(None);
        };
        let uri = properties.get("uri").unwrap_or_default();
        let mut as_of_store = Properties::default();
        as_of_store
            .0
            .insert("s3.endpoint".to_owned(), uri.to_owned());
        for (key, value) in &properties.0 {
            if let Some(name) = key.strip_prefix("signing.") {
                as_of_store.0.insert(format!("s3.{name}"), value.clone());
            }
        }
        let credentials = Credentials::choose(&mut as_of_store)?;
        let secrets = credentials.secrets();
        let Some(provider) = credentials.provider()? else {
            return Err(Error::statement(format_args!(
                "requests to {service} must be signed: give an access key and a secret key, or set the standard AWS variables"
            )));
        };
        Ok(Some(Self {
            service: service.to_owned(),
            region: region(&as_of_store, Some(uri))?,
            provider,
            secrets,
        }))
    }

    /// Returns the headers of the request with its signature.
    pub(super) fn sign(&self, request: &reqwest::Request) -> Result<HeaderMap> {
        let provider = self.provider.clone();
        let keys = wait(async move {
            provider
                .get_credential()
                .await
                .map_err(|error| Error::new(ErrorKind::Unavailable, error))
        })?;
        let body = request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default();
        let copy = http::Request::builder()
            .method(request.method())
            .uri(request.url().as_str());
        let mut copy = copy.body(body.to_vec().into()).map_err(Error::statement)?;
        *copy.headers_mut() = request.headers().clone();
        AwsAuthorizer::new(&keys, &self.service, &self.region).authorize(&mut copy, None);
        Ok(copy.into_parts().0.headers)
    }
}
