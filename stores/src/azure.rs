//! Builds the client of a container in Azure Blob Storage or Data Lake Storage.

use std::sync::Arc;
use std::time::SystemTime;

use chrono::DateTime;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use tideload_base::{Error, Properties, Result};

use crate::confinement::check_trusted;
use crate::location::{Root, endpoint_url};
use crate::remote::{Client, Remote};
use crate::s3::{client_options, is_name, retry_config};
use crate::store::Store;

/// The schemes of Azure's locations.
pub(crate) const SCHEMES: &[&str] = &["az", "azure", "abfs", "abfss", "wasb", "wasbs"];

/// Builds the store of one container. The root is `container` or `container@account.host`.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let (container, host) = match root.authority.split_once('@') {
        Some((container, host)) => (container, Some(host)),
        None => (root.authority, None),
    };
    let in_host = host.and_then(|host| host.split('.').next());
    let account = in_host
        .or(properties.get("azure.account_name"))
        .unwrap_or_default();
    if [container, account]
        .iter()
        .any(|name| name.is_empty() || !is_name(name, b"-$"))
    {
        return Err(Error::statement(
            "an Azure path is abfss://container@account.dfs.core.windows.net/path, or az://container/path with azure.account_name",
        ));
    }
    let endpoint = match (properties.get("azure.endpoint"), host) {
        (Some(endpoint), _) => endpoint.to_owned(),
        // Data Lake Storage serves the same files by the protocol of blobs.
        (None, Some(host)) if host.contains('.') => host.replacen(".dfs.", ".blob.", 1),
        (None, _) => format!("{account}.blob.core.windows.net"),
    };
    let Some(endpoint) =
        endpoint_url(&endpoint).filter(|url| matches!(url.scheme(), "http" | "https"))
    else {
        return Err(Error::statement("azure.endpoint is a host or a URL"));
    };
    crate::confinement::check_allowed(endpoint.as_str())?;
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(container)
        .with_endpoint(endpoint.as_str().trim_end_matches('/').to_owned())
        .with_client_options(client_options(&mut properties.clone())?)
        .with_retry(retry_config());
    let store = with_credentials(builder, properties, endpoint.as_str())?.build();
    // The cause may quote a character of the key.
    let store = store.map_err(|_| {
        Error::statement("azure.account_key is not Base64, or azure.sas_token is no query")
    })?;
    let client = Client::of_blobs(store, properties)?.expiring_at(signature_expiry(properties));
    Ok(Arc::new(Remote::new(root.to_string(), client)))
}

/// Returns when the shared access signature runs out, if there is one.
fn signature_expiry(properties: &Properties) -> Option<SystemTime> {
    let token = properties.get("azure.sas_token")?.trim_start_matches('?');
    let (_, time) = url::form_urlencoded::parse(token.as_bytes()).find(|(name, _)| name == "se")?;
    Some(DateTime::parse_from_rfc3339(&time).ok()?.into())
}

/// Adds the account that a table's location names to its properties, so that a secret which is not
/// stored is never taken from the table of another account.
pub fn note_azure_account(location: &str, properties: &mut Properties) {
    let Some(root) = Root::of(location) else {
        return;
    };
    if SCHEMES.contains(&root.scheme.to_lowercase().as_str())
        && let Some((_, host)) = root.authority.split_once('@')
        && let Some(account) = host.split('.').next()
    {
        properties
            .0
            .insert("azure.account_name".to_owned(), account.to_owned());
    }
}

/// Left without credentials, object_store asks the cloud's metadata address. Only a property may
/// choose that.
fn with_credentials(
    builder: MicrosoftAzureBuilder,
    properties: &Properties,
    endpoint: &str,
) -> Result<MicrosoftAzureBuilder> {
    let client_id = properties.get("azure.client_id");
    if let Some(key) = properties.get("azure.account_key") {
        return Ok(builder.with_access_key(key));
    }
    if let Some(token) = properties.get("azure.sas_token") {
        return Ok(builder.with_config(AzureConfigKey::SasKey, token));
    }
    if let Some(secret) = properties.get("azure.client_secret") {
        let (Some(client_id), Some(tenant_id)) = (client_id, properties.get("azure.tenant_id"))
        else {
            return Err(Error::statement(
                "azure.client_secret needs azure.client_id and azure.tenant_id",
            ));
        };
        return Ok(builder.with_client_secret_authorization(client_id, secret, tenant_id));
    }
    let provider = properties
        .get("azure.credentials_provider_type")
        .unwrap_or("ANONYMOUS");
    match provider.to_uppercase().as_str() {
        "ANONYMOUS" if client_id.or(properties.get("azure.tenant_id")).is_some() => Err(
            Error::statement("azure.client_id and azure.tenant_id need azure.client_secret"),
        ),
        "ANONYMOUS" => Ok(builder
            .with_bearer_token_authorization("")
            .with_skip_signature(true)),
        "MANAGED_IDENTITY" => {
            check_trusted(Some(endpoint))?;
            match client_id {
                Some(id) => Ok(builder.with_client_id(id)),
                None => Ok(builder),
            }
        }
        _ => Err(Error::statement(
            "azure.credentials_provider_type is ANONYMOUS or MANAGED_IDENTITY",
        )),
    }
}
