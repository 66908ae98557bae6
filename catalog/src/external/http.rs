//! Requests to a REST catalog, with a bearer token or OAuth2 client credentials.

use std::sync::Mutex;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_stores::{resolve, wait};
use url::Url;

/// Of a request that changes nothing.
const TRIES: u32 = 5;

pub(super) struct Http {
    client: reqwest::Client,
    base: Url,
    /// With its secrets read.
    properties: Properties,
    token: Mutex<Option<String>>,
    /// The latest tokens that the server gave, which it may quote in a refusal.
    issued: Mutex<Vec<String>>,
}

pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
}

pub(super) fn check_uri(uri: &str) -> Result<Url> {
    let url = Url::parse(uri)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
    url.ok_or_else(|| {
        Error::statement("the uri of a REST catalog is an http or https URL, without a password")
    })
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
        let (base, token) = (
            check_uri(properties.get("uri").unwrap_or_default())?,
            properties.get("token").map(str::to_owned),
        );
        Ok(Self {
            client: client.map_err(Error::internal)?,
            base,
            token: Mutex::new(token),
            issued: Mutex::default(),
            properties,
        })
    }

    /// Each segment is escaped.
    pub(super) fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .iter_mut()
            .for_each(|path| _ = path.pop_if_empty().push("v1").extend(segments));
        url
    }

    fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let host = self.base.origin().ascii_serialization();
        wait(async move {
            let reply = async {
                let response = request.send().await?;
                Ok((response.status().as_u16(), response.bytes().await?))
            };
            let (status, body) = reply.await.map_err(|error: reqwest::Error| {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                        error.source()
                    })
                    .last();
                Error::new(
                    ErrorKind::Unavailable,
                    format_args!(
                        "the catalog at {host} gave no answer: {}",
                        cause.unwrap_or(&error)
                    ),
                )
            })?;
            Ok(Reply {
                status,
                body: serde_json::from_slice(&body).unwrap_or_default(),
            })
        })
    }

    fn fetch_token(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let url = self
            .properties
            .get("oauth2-server-uri")
            .map_or(Ok(self.url(&["oauth", "tokens"])), check_uri)?;
        let scope = self.properties.get("scope").unwrap_or("catalog");
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", scope),
        ];
        let reply = self.exchange(self.client.post(url).form(&form))?;
        let token = reply.body["access_token"]
            .as_str()
            .filter(|_| reply.status == 200);
        if let (Some(token), Ok(mut issued)) = (token, self.issued.lock()) {
            issued.insert(0, token.to_owned());
            issued.truncate(4);
        }
        token
            .map(str::to_owned)
            .ok_or_else(|| self.refusal(&reply).at("asking for an OAuth2 token"))
    }

    /// Sends it once; or twice if its token had expired.
    pub(super) fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Reply> {
        let (mut token, credential) = (
            self.token
                .lock()
                .unwrap_or_else(|poisoned| poisoned.into_inner()),
            self.properties.get("credential"),
        );
        let mut is_fresh = false;
        loop {
            if let (None, Some(credential)) = (&*token, credential) {
                (*token, is_fresh) = (Some(self.fetch_token(credential)?), true);
            }
            let request = token.iter().fold(
                self.client.request(method.clone(), url.clone()),
                RequestBuilder::bearer_auth,
            );
            let request = body.iter().fold(request, |request, body| {
                request
                    .header("content-type", "application/json")
                    .body(body.to_string())
            });
            let reply = self.exchange(request)?;
            if !matches!(reply.status, 401 | 419) || credential.is_none() || is_fresh {
                return Ok(reply);
            }
            *token = None;
        }
    }

    /// `None` if there is no such thing.
    pub(super) fn get(&self, url: Url) -> Result<Option<Value>> {
        let mut tries = 1;
        loop {
            let outcome =
                self.send(Method::GET, url.clone(), None)
                    .and_then(|reply| match reply.status {
                        200 => Ok(Some(reply.body)),
                        404 => Ok(None),
                        _ => Err(self.refusal(&reply)),
                    });
            if tries == TRIES || !outcome.as_ref().is_err_and(Error::is_retryable) {
                return outcome;
            }
            std::thread::sleep(Duration::from_millis(50 << tries));
            tries += 1;
        }
    }

    pub(super) fn refusal(&self, reply: &Reply) -> Error {
        let said = [
            &reply.body["error"]["message"],
            &reply.body["error_description"],
            &reply.body["error"],
        ]
        .into_iter()
        .find_map(Value::as_str);
        let secrets = ["token", "credential"]
            .into_iter()
            .filter_map(|key| self.properties.get(key)?.splitn(2, ':').last());
        let issued = self
            .issued
            .lock()
            .map(|issued| issued.clone())
            .unwrap_or_default();
        let secrets = secrets.chain(issued.iter().map(String::as_str));
        let said = secrets
            .filter(|secret| !secret.is_empty())
            .fold(said.unwrap_or("no message").to_owned(), |said, secret| {
                said.replace(secret, "***")
            });
        let (kind, hint) = match reply.status {
            300..=399 => (
                ErrorKind::Storage,
                ". A redirect is not followed: give its target as the uri",
            ),
            401 | 403 | 419 => (ErrorKind::Storage, ". Check the token or the credential"),
            408 | 429 | 500.. => (ErrorKind::Unavailable, ""),
            _ => (ErrorKind::Storage, ""),
        };
        Error::new(
            kind,
            format_args!(
                "the catalog at {} answered {} ({said}){hint}",
                self.base.origin().ascii_serialization(),
                reply.status
            ),
        )
    }
}
