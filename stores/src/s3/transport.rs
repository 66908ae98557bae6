//! Carries object_store's requests to a bucket, and does for them what it does not: signs with a
//! catalog's keys, waits out a SlowDown, and mends listings.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpService,
};
use object_store::path::Path;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::signer::{Signer, Terms};

/// A key with `//` lies in a directory without a name, for which object_store would fail the whole
/// listing. So a listing gives that directory this name.
pub(crate) const NAMELESS: &str = "\u{fffd}\u{fffd}";

/// S3 takes some tens of seconds to give a busy prefix more room.
const SLOW_DOWN_PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_PAUSE_MILLIS: u64 = 8_000;

/// These characters are escaped in a value of a query.
pub(super) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The way to one bucket.
#[derive(Clone)]
pub(crate) struct Transport {
    pub(super) http: HttpClient,
    pub(super) signer: Arc<Signer>,
    pub(super) bucket_url: String,
    pub(super) region: String,
    /// Whether the requester pays.
    pub(super) pays: bool,
}

impl fmt::Debug for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.bucket_url)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_signed = matches!(*self.signer, Signer::Own(_));
        let response = self.exchange(&request, is_signed).await?;
        let is_listing = request
            .uri()
            .query()
            .is_some_and(|query| query.contains("list-type=2"));
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, text) = read_whole(response).await?;
        let mended = text.replace("//</Prefix>", &format!("/{NAMELESS}/</Prefix>"));
        Ok(HttpResponse::from_parts(head, mended.into()))
    }
}

async fn read_whole(response: HttpResponse) -> Result<(http::response::Parts, String), HttpError> {
    let (head, body) = response.into_parts();
    Ok((
        head,
        String::from_utf8_lossy(&body.bytes().await?).into_owned(),
    ))
}

impl Transport {
    /// Sends a request, and again while the store asks for patience or for new keys.
    async fn exchange(
        &self,
        request: &HttpRequest,
        is_signed: bool,
    ) -> Result<HttpResponse, HttpError> {
        let began = Instant::now();
        let mut pause_millis = 250;
        let mut refused = None;
        loop {
            let mut attempt = request.clone();
            let mut keys = None;
            if !is_signed {
                let terms = Terms {
                    region: &self.region,
                    pays: self.pays,
                    refused: refused.as_ref(),
                };
                let signed = self.signer.sign(&mut attempt, terms).await;
                keys = signed.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            }
            let response = self.http.execute(attempt).await?;
            match response.status() {
                // Stores name an expired key in many ways, and a reply to HEAD does not name it at all.
                StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN
                    if keys.is_some() && refused.is_none() =>
                {
                    refused = keys
                }
                StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                    let (head, text) = read_whole(response).await?;
                    let is_busy =
                        head.status == StatusCode::TOO_MANY_REQUESTS || text.contains("SlowDown");
                    if !is_busy {
                        return Ok(HttpResponse::from_parts(head, text.into()));
                    }
                    if began.elapsed() > SLOW_DOWN_PATIENCE {
                        let cause = std::io::Error::other("it keeps answering SlowDown");
                        return Err(HttpError::new(HttpErrorKind::Unknown, cause));
                    }
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(
                        pause_millis / 2..pause_millis,
                    )))
                    .await;
                    pause_millis = LONGEST_PAUSE_MILLIS.min(pause_millis * 2);
                }
                _ => return Ok(response),
            }
        }
    }

    /// Deletes a file by a request of its own, for a store that cannot delete many at once.
    pub(crate) async fn delete(&self, path: &Path) -> object_store::Result<()> {
        const IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
        let key = utf8_percent_encode(path.as_ref(), IN_PATH).to_string();
        self.send(Method::DELETE, &key).await.map(drop)
    }

    /// Sends a request that has no body, and returns the text of the reply. A 404 is no error.
    pub(super) async fn send(
        &self,
        method: Method,
        key_and_query: &str,
    ) -> object_store::Result<String> {
        let failed = |source| object_store::Error::Generic {
            store: "S3",
            source,
        };
        let url = format!("{}/{key_and_query}", self.bucket_url);
        let request = http::Request::builder()
            .method(&method)
            .uri(url)
            .body(HttpRequestBody::empty());
        let request = request.map_err(|error| failed(error.into()))?;
        let response = self
            .exchange(&request, false)
            .await
            .map_err(|error| failed(error.into()))?;
        let (head, text) = read_whole(response)
            .await
            .map_err(|error| failed(error.into()))?;
        if head.status.is_success() || head.status == StatusCode::NOT_FOUND {
            return Ok(text);
        }
        Err(failed(
            format!(
                "{method} {key_and_query} gave the status code: {}: {text}",
                head.status
            )
            .into(),
        ))
    }
}
