//! Works out how the files of a REST catalog's table are reached.

use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use serde_json::Value;
use tideload_base::{Properties, Result, is_secret};
use tideload_stores::{DELEGATION, Request, Service, Vendor, served_properties, table_config};
use url::Url;

/// What the user and the server have said of the stores, for all tables.
pub(super) struct Access {
    /// These properties reach the catalog itself.
    catalog: Properties,
    /// The user gave these, and they beat all that the server says.
    given: Properties,
    /// These are the server's overrides, and then its defaults. A table's config beats them.
    served: Properties,
    /// Whether the catalog is asked for keys.
    delegates: AtomicBool,
}

/// Adds the properties that `store` lacks. Keys come as a set, or not at all.
fn fill(store: &mut Properties, mut from: Properties) {
    if store.get("s3.access_key").is_some() {
        from.take_if(is_secret);
    }
    store.fill_from(&from);
}

impl Access {
    pub(super) fn new(mut catalog: Properties, given: Properties, config: &Value) -> Result<Self> {
        let mut served = served_properties(&config["overrides"]);
        fill(&mut served, served_properties(&config["defaults"]));
        let has_keys = given.get("s3.access_key").is_some();
        let delegates = catalog.take_flag("delegation")?.unwrap_or(!has_keys);
        Ok(Self {
            catalog,
            given,
            served,
            delegates: delegates.into(),
        })
    }

    /// Returns the reply that loads a table, or `None` if there is no such table.
    pub(super) fn load(&self, service: &Service, url: &Url) -> Result<Option<Value>> {
        if !self.delegates.load(Ordering::Relaxed) {
            return service.get(url.clone(), &[]);
        }
        let reply = service.ask(&Request {
            headers: &[DELEGATION],
            ..Request::new(Method::GET, url.clone())
        })?;
        match reply.status {
            200 => Ok(Some(reply.body)),
            404 => Ok(None),
            // A catalog that cannot give keys may refuse the whole request. The user's own may do.
            400 | 403 | 406 | 422 => {
                let plain = service.get(url.clone(), &[])?;
                tracing::debug!("the catalog gives no keys: {}", service.refusal(&reply));
                self.delegates.store(false, Ordering::Relaxed);
                Ok(plain)
            }
            _ => Err(service.refusal(&reply)),
        }
    }

    /// Returns the properties that reach the files of the table that a reply has loaded.
    pub(super) fn store_of(&self, reply: &Value, table_url: &Url) -> Properties {
        let config = table_config(reply);
        let mut store = self.given.clone();
        let mut of_table = served_properties(&config);
        let was_asked = self.delegates.load(Ordering::Relaxed);
        let has_grant = of_table.get("s3.access_key").is_some()
            || (was_asked && config["s3.remote-signing-enabled"] == "true");
        if has_grant && (was_asked || store.get("s3.access_key").is_none()) {
            store.take_if(is_secret);
            Vendor {
                catalog: &self.catalog,
                table_url,
                config: &config,
            }
            .add_to(&mut of_table);
        }
        fill(&mut store, of_table);
        fill(&mut store, self.served.clone());
        store
    }
}
