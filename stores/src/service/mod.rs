//! Requests to a catalog that speaks JSON over HTTP, with a bearer token, OAuth2 client
//! credentials or AWS's signature.

mod signing;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tideload_base::{Error, ErrorKind, Properties, Result};
use url::Url;

use self::signing::Signing;
use crate::options::resolve;
use crate::runtime::wait;

/// This header asks a REST catalog for access to a table's files.
pub const DELEGATION: (&str, &str) = (
    "x-iceberg-access-delegation",
    "vended-credentials,remote-signing",
);

/// A request that changes nothing is sent at most this often.
const TRIES: u32 = 5;
/// A server that says it is too busy is asked again for this long.
const PATIENCE: Duration = Duration::from_secs(45);
/// Polaris knows no other scope that has all of a client's roles.
const POLARIS_SCOPE: &str = "PRINCIPAL_ROLE:ALL";

/// A client of one catalog.
pub struct Service {
    client: reqwest::Client,
    base: Url,
    /// The secrets in these properties have been read from the environment.
    properties: Properties,
    signing: Option<Signing>,
    token: Mutex<Option<String>>,
    /// These are the latest tokens that the server gave, which it may quote in a refusal.
    issued: Mutex<Vec<String>>,
}

/// A request to a catalog.
pub struct Request<'a> {
    /// This is its method.
    pub method: Method,
    /// It goes here.
    pub url: Url,
    /// It has these headers, besides those that say who sends it.
    pub headers: &'a [(&'a str, &'a str)],
    /// It carries this.
    pub body: Option<&'a Value>,
    /// If given, this token stands in for the client's own, until the server refuses it.
    pub token: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// Makes a request that carries nothing.
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: &[],
            body: None,
            token: None,
        }
    }

    /// Makes a request that carries JSON.
    pub fn post(url: Url, body: &'a Value) -> Self {
        Self {
            body: Some(body),
            ..Self::new(Method::POST, url)
        }
    }
}

/// The answer to a request.
pub struct Reply {
    /// This is its HTTP status.
    pub status: u16,
    /// A body that is no JSON is null.
    pub body: Value,
    retry_after: Option<Duration>,
}

impl Reply {
    /// Returns the name of the exception, if one of AWS's services has refused the request.
    pub fn exception(&self) -> &str {
        let name = self.body["__type"].as_str().unwrap_or_default();
        name.rsplit('#').next().unwrap_or_default()
    }

    /// Returns whether the server was too busy to look at the request.
    pub fn is_throttled(&self) -> bool {
        self.status == 429 || self.exception() == "ThrottlingException"
    }
}

/// Parses the uri of a catalog or of its OAuth2 server.
pub fn check_uri(uri: &str) -> Result<Url> {
    if let Ok(url) = Url::parse(uri)
        && matches!(url.scheme(), "http" | "https")
        && url.password().is_none()
    {
        crate::confinement::check_allowed(uri)?;
        return Ok(url);
    }
    Err(Error::statement(
        "the uri of a REST catalog is an http or https URL, without a password",
    ))
}

/// Reads the value of Retry-After, which is a number of seconds or a date.
fn pause_until(retry_after: &str) -> Option<Duration> {
    if let Ok(seconds) = retry_after.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = chrono::DateTime::parse_from_rfc2822(retry_after).ok()?;
    (date.to_utc() - chrono::Utc::now()).to_std().ok()
}

async fn receive(client: reqwest::Client, request: reqwest::Request) -> reqwest::Result<Reply> {
    let response = client.execute(request).await?;
    let status = response.status().as_u16();
    let retry_after = response.headers().get("retry-after");
    let retry_after = retry_after.and_then(|value| pause_until(value.to_str().ok()?));
    let body = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    Ok(Reply {
        status,
        body,
        retry_after,
    })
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

impl Service {
    /// Takes `uri`, and the properties that say who we are. It sends no request.
    pub fn new(properties: &Properties) -> Result<Self> {
        let properties = resolve(properties)?;
        // A redirect can turn a commit into a GET, whose 200 would pass for success.
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60))
            .build();
        Ok(Self {
            client: client.map_err(Error::internal)?,
            base: check_uri(properties.get("uri").unwrap_or_default())?,
            signing: Signing::of(&properties)?,
            token: Mutex::new(properties.get("token").map(str::to_owned)),
            issued: Mutex::default(),
            properties,
        })
    }

    /// Returns the catalog's uri.
    pub fn base(&self) -> &Url {
        &self.base
    }

    /// Returns the URL of a path below `/v1`. The prefix is taken as it is, and each segment is escaped.
    pub fn url(&self, prefix: &str, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/v1/{}",
            self.base.path().trim_end_matches('/'),
            prefix.trim_matches('/')
        ));
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Sends a request, and again for as long as the server says that it is too busy.
    fn exchange(&self, build: impl Fn() -> RequestBuilder) -> Result<Reply> {
        let began = Instant::now();
        let mut usual_pause = Duration::from_millis(250);
        loop {
            let mut request = build().build().map_err(Error::statement)?;
            if let Some(signing) = &self.signing {
                *request.headers_mut() = signing.sign(&request)?;
            }
            let host = self.base.origin().ascii_serialization();
            let receiving = receive(self.client.clone(), request);
            let reply =
                wait(async move { receiving.await.map_err(|error| no_answer(&host, &error)) })?;
            let pause = reply.retry_after.unwrap_or_default().max(usual_pause);
            if !reply.is_throttled() || pause > PATIENCE.saturating_sub(began.elapsed()) {
                return Ok(reply);
            }
            std::thread::sleep(pause);
            usual_pause *= 2;
        }
    }

    fn fetch_token(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let url = match self.properties.get("oauth2-server-uri") {
            Some(uri) => check_uri(uri)?,
            None => self.url("", &["oauth", "tokens"]),
        };
        let ask = |scope: &str| {
            let form = [
                ("grant_type", "client_credentials"),
                ("client_id", id),
                ("client_secret", secret),
                ("scope", scope),
            ];
            self.exchange(|| self.client.post(url.clone()).form(&form))
        };
        let scope = self.properties.get("scope");
        let mut reply = ask(scope.unwrap_or("catalog"))?;
        if scope.is_none() && reply.body["error"] == "invalid_scope" {
            reply = ask(POLARIS_SCOPE)?;
        }
        match reply.body["access_token"].as_str() {
            Some(token) if reply.status == 200 => {
                self.hide(token);
                Ok(token.to_owned())
            }
            _ => Err(self.refusal(&reply).at("asking for an OAuth2 token")),
        }
    }

    /// Keeps a token that the server gave out of the messages.
    fn hide(&self, token: &str) {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        issued.insert(0, token.to_owned());
        issued.truncate(4);
    }

    fn send_with(&self, request: &Request, token: Option<&str>) -> Result<Reply> {
        self.exchange(|| {
            let mut builder = self
                .client
                .request(request.method.clone(), request.url.clone());
            for (name, value) in request.headers {
                builder = builder.header(*name, *value);
            }
            if let Some(token) = token {
                builder = builder.bearer_auth(token);
            }
            if let Some(body) = request.body {
                if request
                    .headers
                    .iter()
                    .all(|(name, _)| *name != "content-type")
                {
                    builder = builder.header("content-type", "application/json");
                }
                builder = builder.body(body.to_string());
            }
            builder
        })
    }

    /// Sends a request, and again if its token had expired.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let is_expired = |reply: &Reply| matches!(reply.status, 401 | 419);
        if let Some(token) = request.token {
            self.hide(token);
            let reply = self.send_with(request, Some(token))?;
            if !is_expired(&reply) {
                return Ok(reply);
            }
        }
        let credential = self.properties.get("credential");
        let mut refused = None;
        loop {
            let mut held = self.token.lock().unwrap_or_else(PoisonError::into_inner);
            let mut is_fresh = refused.is_some();
            if let Some(credential) = credential
                && *held == refused
            {
                *held = Some(self.fetch_token(credential)?);
                is_fresh = true;
            }
            let token = held.clone();
            drop(held);
            let reply = self.send_with(request, token.as_deref())?;
            if !is_expired(&reply) || credential.is_none() || is_fresh {
                return Ok(reply);
            }
            refused = token;
        }
    }

    /// Sends a request that changes nothing, and again if the server fails.
    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let mut tries = 1;
        loop {
            let outcome = self.send(request);
            let has_failed = match &outcome {
                Ok(reply) => matches!(reply.status, 408 | 500..),
                Err(error) => error.is_retryable(),
            };
            if tries == TRIES || !has_failed {
                return outcome;
            }
            std::thread::sleep(Duration::from_millis(50 << tries));
            tries += 1;
        }
    }

    /// Fetches a resource. Returns `None` if there is no such thing.
    pub fn get(&self, url: Url, headers: &[(&str, &str)]) -> Result<Option<Value>> {
        let reply = self.ask(&Request {
            headers,
            ..Request::new(Method::GET, url)
        })?;
        match reply.status {
            200 => Ok(Some(reply.body)),
            404 => Ok(None),
            _ => Err(self.refusal(&reply)),
        }
    }

    /// Takes our secrets out of what a server said.
    fn hide_secrets(&self, said: &str) -> String {
        let mut secrets = self
            .issued
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        for key in ["token", "credential"] {
            if let Some(value) = self.properties.get(key) {
                let secret = value.split_once(':').map_or(value, |(_, secret)| secret);
                secrets.push(secret.to_owned());
            }
        }
        if let Some(signing) = &self.signing {
            secrets.extend_from_slice(&signing.secrets);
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
    pub fn refusal(&self, reply: &Reply) -> Error {
        let Reply { status, body, .. } = reply;
        let places = [
            &body["error"]["message"],
            &body["error_description"],
            &body["error"],
            &body["message"],
            &body["Message"],
            &body["__type"],
        ];
        let said = self.hide_secrets(
            places
                .into_iter()
                .find_map(Value::as_str)
                .unwrap_or("no message"),
        );
        let may_pass = matches!(status, 408 | 500..)
            || reply.is_throttled()
            || reply.exception().starts_with("ExpiredToken");
        let kind = if may_pass {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Storage
        };
        let hint = match status {
            300..=399 => ". A redirect is not followed: give its target as the uri",
            401 | 403 if self.signing.is_some() => ". Check the keys and the region",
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
