//! Requests to a REST catalog, with a bearer token or OAuth2 client credentials.

use std::sync::Mutex;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_stores::{resolve, wait};
use url::Url;

/// A request that changes nothing is sent at most this often.
const TRIES: u32 = 5;

/// A client of one REST catalog.
pub(super) struct Http {
    client: reqwest::Client,
    base: Url,
    /// The secrets in these properties have been read from the environment.
    properties: Properties,
    token: Mutex<Option<String>>,
    /// These are the latest tokens that the server gave, which it may quote in a refusal.
    issued: Mutex<Vec<String>>,
}

/// The answer to a request. A body that is no JSON is null.
pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
}

/// Parses the uri of a catalog or of its OAuth2 server.
pub(super) fn check_uri(uri: &str) -> Result<Url> {
    if let Ok(url) = Url::parse(uri)
        && matches!(url.scheme(), "http" | "https")
        && url.password().is_none()
    {
        return Ok(url);
    }
    Err(Error::statement(
        "the uri of a REST catalog is an http or https URL, without a password",
    ))
}

async fn receive(request: RequestBuilder) -> reqwest::Result<Reply> {
    let response = request.send().await?;
    let status = response.status().as_u16();
    let body = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    Ok(Reply { status, body })
}

/// Explains a request that got no reply by the innermost cause, which says the most.
fn no_answer(host: &str, error: &reqwest::Error) -> Error {
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    Error::new(
        ErrorKind::Unavailable,
        format_args!("the catalog at {host} gave no answer: {cause}"),
    )
}

impl Http {
    pub(super) fn new(properties: &Properties) -> Result<Self> {
        let properties = resolve(&properties.clone().take_if(|key| !key.starts_with("s3.")))?;
        // A redirect can turn a commit into a GET, whose 200 would pass for success.
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60))
            .build();
        let base = check_uri(properties.get("uri").unwrap_or_default())?;
        let token = properties.get("token").map(str::to_owned);
        Ok(Self {
            client: client.map_err(Error::internal)?,
            base,
            token: Mutex::new(token),
            issued: Mutex::default(),
            properties,
        })
    }

    /// Returns the URL of a path below `/v1`, with each segment escaped.
    pub(super) fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        url
    }

    fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let host = self.base.origin().ascii_serialization();
        wait(async move {
            let reply = receive(request).await;
            reply.map_err(|error| no_answer(&host, &error))
        })
    }

    fn fetch_token(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let url = match self.properties.get("oauth2-server-uri") {
            Some(uri) => check_uri(uri)?,
            None => self.url(&["oauth", "tokens"]),
        };
        let scope = self.properties.get("scope").unwrap_or("catalog");
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", scope),
        ];
        let reply = self.exchange(self.client.post(url).form(&form))?;
        let token = match reply.body["access_token"].as_str() {
            Some(token) if reply.status == 200 => token.to_owned(),
            _ => return Err(self.refusal(&reply).at("asking for an OAuth2 token")),
        };
        if let Ok(mut issued) = self.issued.lock() {
            issued.insert(0, token.clone());
            issued.truncate(4);
        }
        Ok(token)
    }

    /// Sends a request once, or twice if its token had expired.
    pub(super) fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Reply> {
        let mut token = self
            .token
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        let credential = self.properties.get("credential");
        let mut is_fresh = false;
        loop {
            if token.is_none()
                && let Some(credential) = credential
            {
                *token = Some(self.fetch_token(credential)?);
                is_fresh = true;
            }
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some(token) = &*token {
                request = request.bearer_auth(token);
            }
            if let Some(body) = body {
                request = request
                    .header("content-type", "application/json")
                    .body(body.to_string());
            }
            let reply = self.exchange(request)?;
            if !matches!(reply.status, 401 | 419) || credential.is_none() || is_fresh {
                return Ok(reply);
            }
            *token = None;
        }
    }

    fn get_once(&self, url: Url) -> Result<Option<Value>> {
        let reply = self.send(Method::GET, url, None)?;
        match reply.status {
            200 => Ok(Some(reply.body)),
            404 => Ok(None),
            _ => Err(self.refusal(&reply)),
        }
    }

    /// Fetches a resource. Returns `None` if there is no such thing.
    pub(super) fn get(&self, url: Url) -> Result<Option<Value>> {
        let mut tries = 1;
        loop {
            let outcome = self.get_once(url.clone());
            if tries == TRIES || !outcome.as_ref().is_err_and(Error::is_retryable) {
                return outcome;
            }
            std::thread::sleep(Duration::from_millis(50 << tries));
            tries += 1;
        }
    }

    /// Takes our secrets out of what a server said.
    fn hide_secrets(&self, said: &str) -> String {
        let mut secrets = Vec::new();
        for key in ["token", "credential"] {
            if let Some(value) = self.properties.get(key) {
                let secret = value.split_once(':').map_or(value, |(_, secret)| secret);
                secrets.push(secret.to_owned());
            }
        }
        if let Ok(issued) = self.issued.lock() {
            secrets.extend_from_slice(&issued);
        }
        let mut said = said.to_owned();
        for secret in secrets {
            if !secret.is_empty() {
                said = said.replace(&secret, "***");
            }
        }
        said
    }

    /// Turns a reply that is no success into an error.
    pub(super) fn refusal(&self, reply: &Reply) -> Error {
        let Reply { status, body } = reply;
        let said = body["error"]["message"]
            .as_str()
            .or(body["error_description"].as_str())
            .or(body["error"].as_str());
        let said = self.hide_secrets(said.unwrap_or("no message"));
        let kind = match status {
            408 | 429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Storage,
        };
        let hint = match status {
            300..=399 => ". A redirect is not followed: give its target as the uri",
            401 | 403 | 419 => ". Check the token or the credential",
            _ => "",
        };
        let host = self.base.origin().ascii_serialization();
        Error::new(
            kind,
            format_args!("the catalog at {host} answered {status} ({said}){hint}"),
        )
    }
}
