//! What a REST catalog says of a table's store: its settings, and keys that expire.
//!
//! Other hosts get nothing but a store's properties, so those also say how to ask the catalog again.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use object_store::aws::AwsCredential;
use serde_json::Value;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tokio::sync::Mutex;
use url::Url;

use crate::options::take_store_properties;
use crate::service::{DELEGATION, Service, check_uri};

/// The properties of the catalog have this before their names.
pub(crate) const VENDOR_PREFIX: &str = "vendor.";
const TABLE_URL: &str = "vendor.table";
const EXPIRY: &str = "vendor.expiry";
pub(super) const SIGNER_URL: &str = "vendor.signer";

/// Keys are renewed this long before they expire, or at half their life if that is later.
const MARGIN: Duration = Duration::from_secs(300);
/// If keys cannot be renewed, those at hand serve for this long before the next try.
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Returns the store properties in a server's `config` that are safe to use.
pub fn served_properties(config: &Value) -> Properties {
    let mut served = Properties::default();
    for (key, value) in config.as_object().into_iter().flatten() {
        let Some(value) = value.as_str() else {
            continue;
        };
        // A server must not make us read our environment, or ask the cloud for credentials.
        let is_unsafe = value.starts_with("env:")
            || ["provider", "role", "profile"]
                .iter()
                .any(|word| key.contains(word));
        if key.starts_with("s3.") && !is_unsafe {
            served.0.insert(key.clone(), value.to_owned());
        }
    }
    let mut served = take_store_properties(&mut served, &mut Vec::new()).unwrap_or_default();
    if let Some(region) = config["client.region"]
        .as_str()
        .filter(|region| !region.starts_with("env:"))
    {
        served
            .0
            .entry("s3.region".to_owned())
            .or_insert(region.to_owned());
    }
    served
}

/// Returns the `config` of a reply that loads a table, with the `storage-credentials` that fit its
/// location best.
pub fn table_config(reply: &Value) -> Value {
    let location = reply["metadata"]["location"].as_str().unwrap_or_default();
    let mut config = reply["config"].as_object().cloned().unwrap_or_default();
    let mut longest = 0;
    for offer in reply["storage-credentials"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let prefix = offer["prefix"]
            .as_str()
            .unwrap_or_default()
            .trim_end_matches('/');
        if location.starts_with(prefix) && prefix.len() >= longest {
            longest = prefix.len();
            config.extend(offer["config"].as_object().cloned().unwrap_or_default());
        }
    }
    Value::Object(config)
}

/// A catalog that grants access to the files of one table.
pub struct Vendor<'a> {
    /// The properties that reach the catalog, with any `env:` values unread.
    pub catalog: &'a Properties,
    /// A request to this URL loads the table.
    pub table_url: &'a Url,
    /// This is the table's config.
    pub config: &'a Value,
}

impl Vendor<'_> {
    /// Adds to a store's properties what renews its keys, or has its requests signed.
    pub fn add_to(&self, store: &mut Properties) {
        let text = |key: &str| {
            self.config[key]
                .as_str()
                .filter(|value| !value.starts_with("env:"))
        };
        let mut catalog = self.catalog.clone();
        let mut add = |key: &str, value: &str| store.0.insert(key.to_owned(), value.to_owned());
        if text("s3.access-key-id").is_some() {
            add(TABLE_URL, self.table_url.as_str());
            add(
                EXPIRY,
                text("s3.session-token-expires-at-ms").unwrap_or_default(),
            );
        } else if text("s3.remote-signing-enabled") == Some("true") {
            let base = text("signer.uri")
                .or(text("s3.signer.uri"))
                .or(catalog.get("uri"));
            let path = text("signer.endpoint")
                .or(text("s3.signer.endpoint"))
                .unwrap_or("v1/aws/s3/sign");
            let base = base.unwrap_or_default().trim_end_matches('/');
            add(
                SIGNER_URL,
                &format!("{base}/{}", path.trim_start_matches('/')),
            );
            if let Some(token) = text("token") {
                catalog.0.insert("token".to_owned(), token.to_owned());
            }
        } else {
            return;
        }
        for (key, value) in &catalog.0 {
            add(&format!("{VENDOR_PREFIX}catalog.{key}"), value);
        }
    }
}

/// Returns a client of the catalog that a store's properties name.
pub(super) fn vendor_of(store: &Properties) -> Result<Arc<Service>> {
    let mut catalog = Properties::default();
    for (key, value) in &store.0 {
        if let Some(key) = key
            .strip_prefix(VENDOR_PREFIX)
            .and_then(|key| key.strip_prefix("catalog."))
        {
            catalog.0.insert(key.to_owned(), value.clone());
        }
    }
    Ok(Arc::new(Service::new(&catalog)?))
}

/// Returns when to renew keys that expire at this time.
pub(super) fn renewal_time(expiry: SystemTime) -> SystemTime {
    let now = SystemTime::now();
    let left = expiry.duration_since(now).unwrap_or_default();
    // A clock that runs ahead must not have us ask before every request.
    now + (left - MARGIN.min(left / 2)).max(Duration::from_millis(200))
}

/// One set of keys.
struct Grant {
    keys: Arc<AwsCredential>,
    /// Keys whose expiry is not told serve until the store refuses them.
    renew_at: Option<SystemTime>,
}

impl Grant {
    fn new(store: &Properties, expiry_millis: Option<&str>) -> Result<Self> {
        let key = |name: &str| {
            let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic());
            store.get(name).filter(is_plain).map(str::to_owned)
        };
        let (Some(key_id), Some(secret_key)) = (key("s3.access_key"), key("s3.secret_key")) else {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "the catalog gave no keys for the table",
            ));
        };
        let mut renew_at = None;
        if let Some(millis) = expiry_millis.and_then(|millis| millis.parse().ok()) {
            renew_at = Some(renewal_time(UNIX_EPOCH + Duration::from_millis(millis)));
        }
        let keys = AwsCredential {
            key_id,
            secret_key,
            token: key("s3.session_token"),
        };
        Ok(Self {
            keys: Arc::new(keys),
            renew_at,
        })
    }
}

/// Keys that a catalog renews.
pub(super) struct VendedKeys {
    catalog: Arc<Service>,
    table_url: Url,
    grant: Mutex<Grant>,
}

impl VendedKeys {
    /// Returns `None` unless the keys in the properties are a catalog's.
    pub(super) fn of(store: &Properties) -> Result<Option<Self>> {
        let Some(table_url) = store.get(TABLE_URL) else {
            return Ok(None);
        };
        Ok(Some(Self {
            catalog: vendor_of(store)?,
            table_url: check_uri(table_url)?,
            grant: Mutex::new(Grant::new(store, store.get(EXPIRY))?),
        }))
    }

    /// Returns the keys to sign with. Those that the store has `refused` are renewed first.
    pub(super) async fn current(
        &self,
        refused: Option<&Arc<AwsCredential>>,
    ) -> Result<Arc<AwsCredential>> {
        let mut grant = self.grant.lock().await;
        if refused.is_some_and(|refused| Arc::ptr_eq(refused, &grant.keys)) {
            *grant = self.fetch().await?;
        } else if grant.renew_at.is_some_and(|due| due <= SystemTime::now()) {
            match self.fetch().await {
                Ok(new) => *grant = new,
                Err(error) => {
                    tracing::debug!("the keys are not renewed yet: {error}");
                    grant.renew_at = Some(SystemTime::now() + PAUSE_AFTER_FAILURE);
                }
            }
        }
        Ok(grant.keys.clone())
    }

    async fn fetch(&self) -> Result<Grant> {
        let catalog = self.catalog.clone();
        let url = self.table_url.clone();
        let asked = tokio::task::spawn_blocking(move || catalog.get(url, &[DELEGATION]));
        let reply = asked.await.map_err(Error::internal)?;
        let reply = reply.map_err(|error| error.at("renewing its keys"))?;
        let config = table_config(&reply.unwrap_or_default());
        Grant::new(
            &served_properties(&config),
            config["s3.session-token-expires-at-ms"].as_str(),
        )
    }
}
