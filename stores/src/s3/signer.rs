//! Signs a request to S3, with keys or by asking a catalog.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use serde_json::{Map, Value, json};
use tideload_base::{Error, ErrorKind, Properties, Result};
use url::Url;

use super::vended::{SIGNER_URL, VENDOR_PREFIX, VendedKeys, vendor_of};
use crate::confinement::check_trusted;
use crate::service::{Request, Service, check_uri};

/// Who signs the requests to a bucket.
pub(crate) enum Signer {
    /// We do, with the user's keys. Without any, requests are anonymous.
    Own(Option<AwsCredentialProvider>),
    /// We do, with keys from a catalog.
    Vended(Box<VendedKeys>),
    /// A catalog does, at this URL.
    Remote(Arc<Service>, Url),
}

/// What a signature depends on, besides the request.
pub(super) struct Terms<'a> {
    pub region: &'a str,
    pub pays: bool,
    /// The store has just refused these keys.
    pub refused: Option<&'a Arc<AwsCredential>>,
}

impl Signer {
    /// Returns `None` unless a catalog has granted the access.
    pub(super) fn of_catalog(store: &Properties) -> Result<Option<Self>> {
        if let Some(url) = store.get(SIGNER_URL) {
            // The catalog has named this address, and it gets the catalog's token.
            if store
                .0
                .iter()
                .any(|(key, value)| key.starts_with(VENDOR_PREFIX) && value.starts_with("env:"))
            {
                check_trusted(Some(url))?;
            }
            return Ok(Some(Self::Remote(vendor_of(store)?, check_uri(url)?)));
        }
        Ok(VendedKeys::of(store)?.map(|keys| Self::Vended(Box::new(keys))))
    }

    /// Signs a request. Returns the keys that it used, if those can be renewed.
    pub(super) async fn sign(
        &self,
        request: &mut HttpRequest,
        terms: Terms<'_>,
    ) -> Result<Option<Arc<AwsCredential>>> {
        let mut sign_with = |keys: &AwsCredential| {
            let authorizer =
                AwsAuthorizer::new(keys, "s3", terms.region).with_request_payer(terms.pays);
            authorizer.with_sign_payload(false).authorize(request, None);
        };
        match self {
            Self::Own(None) => {}
            Self::Own(Some(provider)) => {
                let keys = provider.get_credential().await;
                sign_with(&*keys.map_err(|error| Error::new(ErrorKind::Unavailable, error))?);
            }
            Self::Vended(vended) => {
                let keys = vended.current(terms.refused).await?;
                sign_with(&keys);
                return Ok(Some(keys));
            }
            Self::Remote(catalog, url) => {
                sign_remotely(catalog.clone(), url.clone(), request, terms).await?
            }
        }
        Ok(None)
    }
}

/// Follows the S3 signer protocol of Iceberg's REST catalogs.
async fn sign_remotely(
    catalog: Arc<Service>,
    url: Url,
    request: &mut HttpRequest,
    terms: Terms<'_>,
) -> Result<()> {
    if terms.pays {
        request
            .headers_mut()
            .insert("x-amz-request-payer", HeaderValue::from_static("requester"));
    }
    let mut headers = Map::new();
    for (name, value) in request.headers() {
        headers.insert(
            name.to_string(),
            json!([String::from_utf8_lossy(value.as_bytes())]),
        );
    }
    let mut asked = json!({
        "region": terms.region,
        "uri": request.uri().to_string(),
        "method": request.method().as_str(),
        "headers": headers,
    });
    // The signer checks the keys that a request would delete.
    if request.uri().query() == Some("delete")
        && let Some(body) = request.body().as_bytes()
    {
        asked["body"] = json!(String::from_utf8_lossy(body));
    }
    let asking = move || -> Result<Value> {
        let reply = catalog.send(&Request::post(url, &asked))?;
        if reply.status != 200 {
            return Err(catalog.refusal(&reply).at("having a request signed"));
        }
        Ok(reply.body)
    };
    let signed = tokio::task::spawn_blocking(asking)
        .await
        .map_err(Error::internal)??;
    let invalid = || {
        Error::new(
            ErrorKind::Storage,
            "the catalog's signer gave no valid request",
        )
    };
    *request.uri_mut() = signed["uri"]
        .as_str()
        .and_then(|uri| uri.parse().ok())
        .ok_or_else(invalid)?;
    for (name, values) in signed["headers"].as_object().ok_or_else(invalid)? {
        let values: Vec<&str> = values
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(values.join(",")).map_err(|_| invalid())?;
        request.headers_mut().insert(name, value);
    }
    Ok(())
}
