//! The properties of stores: their many spellings, and the secrets among them.

use tideload_base::{Error, ErrorKind, Properties, Result, is_secret};

use crate::confinement;
use crate::s3::VENDOR_PREFIX;

/// Each list holds our name for a property, and then its other spellings.
const ALIASES: &[&[&str]] = &[
    &[
        "s3.endpoint",
        "aws_endpoint",
        "endpoint",
        "aws.endpoint",
        "fs.s3a.endpoint",
        "fs.oss.endpoint",
    ],
    &["s3.region", "aws_region", "region", "aws.region"],
    &[
        "s3.access_key",
        "aws_access_key",
        "access_key",
        "s3.access-key-id",
        "fs.s3a.access.key",
        "fs.oss.accesskeyid",
    ],
    &[
        "s3.secret_key",
        "aws_secret_key",
        "secret_key",
        "s3.secret-access-key",
        "fs.s3a.secret.key",
        "fs.oss.accesskeysecret",
    ],
    &[
        "s3.session_token",
        "session_token",
        "s3.session-token",
        "aws_token",
    ],
    &[
        "use_path_style",
        "s3.path-style-access",
        "s3.use_path_style",
        "fs.s3a.path.style.access",
    ],
    &[
        "s3.credentials_provider_type",
        "aws_credentials_provider_type",
    ],
    &["s3.profile", "s3.profile-name", "aws_profile"],
    &["s3.role_arn", "s3.role-arn", "aws_role_arn", "role_arn"],
    &["s3.external_id", "aws_external_id", "external_id"],
    &["s3.sse.type", "fs.s3a.encryption.algorithm"],
    &["s3.sse.key", "fs.s3a.encryption.key"],
    &[
        "s3.requester_pays",
        "s3.requester-pays",
        "fs.s3a.requester.pays.enabled",
    ],
    &["s3.connection.maximum", "aws_max_connections"],
    &["s3.connection.request.timeout", "aws_request_timeout_ms"],
    &["s3.connection.timeout", "aws_connection_timeout_ms"],
    &["azure.endpoint"],
    &[
        "azure.account_name",
        "adls.account-name",
        "adls.auth.shared-key.account.name",
    ],
    &[
        "azure.account_key",
        "adls.account-key",
        "adls.auth.shared-key.account.key",
    ],
    &["azure.sas_token", "adls.sas-token"],
    &["azure.client_id", "adls.client-id"],
    &["azure.client_secret", "adls.client-secret"],
    &["azure.tenant_id", "adls.tenant-id"],
    &["azure.credentials_provider_type"],
    &["gcs.endpoint", "gcs.service.host"],
    &["gcs.key_file"],
    &["gcs.oauth2.token"],
    &["gcs.credentials_provider_type"],
    &["fs.defaultFS"],
    &["hadoop.username", "username"],
    &["hadoop.security.authentication", "hdfs.authentication.type"],
    &[
        "hadoop.kerberos.principal",
        "hdfs.authentication.kerberos.principal",
        "kerberos_principal",
    ],
    &[
        "hadoop.kerberos.keytab",
        "hdfs.authentication.kerberos.keytab",
        "kerberos_keytab",
    ],
    &["hadoop.rpc.protection"],
];

/// The common properties of stores, which are suggested when a user misspells one.
pub const STORE_PROPERTIES: &[&str] = &[
    "s3.endpoint",
    "s3.region",
    "s3.access_key",
    "s3.secret_key",
    "use_path_style",
    "fs.defaultFS",
    "hadoop.username",
];

/// These properties of other loaders are accepted with a note.
const WITHOUT_EFFECT: &[&str] = &[
    "password",
    "force_parsing_by_standard_uri",
    "backend_id",
    "shared_storage",
];

/// This text stands in the catalog for a secret that was given as a value.
pub(crate) const WITHHELD: &str = "<not stored>";

/// Takes the properties that concern a store out of `properties`, and returns each under its one
/// name. Those that have no effect are reported in `notes`.
pub fn take_store_properties(
    properties: &mut Properties,
    notes: &mut Vec<String>,
) -> Result<Properties> {
    // These hold names of services and hosts, so they keep their case.
    let mut taken = properties.take_if(|key| key.starts_with("dfs."));
    for names in ALIASES {
        let mut values: Vec<String> = names
            .iter()
            .filter_map(|name| properties.take(name))
            .collect();
        values.dedup();
        if values.len() > 1 {
            return Err(Error::statement(format_args!(
                "{} is given twice, under different spellings",
                names[0]
            )));
        }
        if let Some(value) = values.pop()
            && !value.is_empty()
        {
            taken.0.insert(names[0].to_owned(), value);
        }
    }
    refuse_unsupported(properties)?;
    if properties
        .take("provider")
        .is_some_and(|provider| provider.eq_ignore_ascii_case("azure"))
    {
        respell_for_azure(&mut taken);
    }
    let without_effect = properties.take_if(|key| WITHOUT_EFFECT.contains(&key));
    for (key, value) in &without_effect.0 {
        if !value.is_empty() {
            notes.push(format!("{key} has no effect in Tideload"));
        }
    }
    note_idle(&taken, notes);
    Ok(taken)
}

/// Names the properties that have no effect because of the others.
fn note_idle(properties: &Properties, notes: &mut Vec<String>) {
    let has = |key: &str| properties.get(key).is_some();
    if has("s3.external_id") && !has("s3.role_arn") {
        notes.push("s3.external_id has no effect without s3.role_arn".to_owned());
    }
    let has_other_provider = properties
        .get("s3.credentials_provider_type")
        .is_some_and(|provider| !provider.eq_ignore_ascii_case("profile"));
    if has("s3.profile") && (has("s3.access_key") || has_other_provider) {
        notes.push(
            "s3.profile has no effect beside keys or another s3.credentials_provider_type"
                .to_owned(),
        );
    }
}

/// With the provider AZURE, Doris gives an account under the names of S3.
fn respell_for_azure(properties: &mut Properties) {
    for (of_s3, of_azure) in [
        ("s3.endpoint", "azure.endpoint"),
        ("s3.access_key", "azure.account_name"),
        ("s3.secret_key", "azure.account_key"),
    ] {
        if let Some(value) = properties.take(of_s3) {
            properties.0.insert(of_azure.to_owned(), value);
        }
    }
    properties
        .0
        .insert("provider".to_owned(), "azure".to_owned());
}

/// Takes out the properties about authentication, and fails if one asks for something that we
/// cannot do.
fn refuse_unsupported(properties: &mut Properties) -> Result<()> {
    let authentication =
        properties.take_if(|key| key.contains("authentication") || key.contains("kerberos"));
    for (key, value) in &authentication.0 {
        if !value.is_empty() && !value.eq_ignore_ascii_case("simple") {
            return Err(Error::statement(format_args!(
                "{key} is not supported: Kerberos is only for HDFS, with the path of a keytab or with a ticket cache"
            )));
        }
    }
    Ok(())
}

/// Returns whether any secret is given as a value, rather than as `env:NAME`. Keys from a
/// catalog do not count, since it gives them again.
pub fn holds_secret(properties: &Properties) -> bool {
    let is_vended = properties
        .0
        .keys()
        .any(|key| key.starts_with(VENDOR_PREFIX));
    for (key, value) in &properties.0 {
        if is_vended && key.starts_with("s3.") {
            continue;
        }
        let is_value = !value.is_empty() && !value.starts_with("env:") && value != WITHHELD;
        if is_secret(key) && is_value {
            return true;
        }
    }
    false
}

/// Returns the values that no message may show. A token may show in parts, such as its signature.
pub(crate) fn secrets_in(properties: &Properties) -> Vec<String> {
    let mut secrets = Vec::new();
    for (key, value) in &properties.0 {
        if is_secret(key) && !value.is_empty() {
            secrets.push(value.clone());
        }
    }
    let token = properties.get("azure.sas_token").unwrap_or_default();
    for (name, value) in url::form_urlencoded::parse(token.trim_start_matches('?').as_bytes()) {
        if name == "sig" && !value.is_empty() {
            secrets.push(url::form_urlencoded::byte_serialize(value.as_bytes()).collect());
            secrets.push(value.into_owned());
        }
    }
    secrets
}

/// Returns the properties as they may be stored or shown, with a placeholder for each secret.
pub fn without_secrets(properties: &Properties) -> Properties {
    let mut shown = properties.clone();
    for (key, value) in &mut shown.0 {
        if is_secret(key) && !value.starts_with("env:") {
            *value = WITHHELD.to_owned();
        }
    }
    shown
}

/// Fills in the secrets that `stored` lacks, from the last of `candidates` that has one of them and
/// is for the same endpoint and catalog.
pub fn restore_secrets(stored: &Properties, candidates: &[Properties]) -> Properties {
    let mut restored = stored.clone();
    if let Some(source) = candidates.iter().rfind(|other| can_restore(stored, other)) {
        restored.take_if(is_secret);
        let secrets = source.clone().take_if(is_secret);
        restored.0.extend(secrets.0);
    }
    restored
}

fn can_restore(stored: &Properties, candidate: &Properties) -> bool {
    if stored
        .get("name")
        .is_some_and(|name| candidate.get("name") != Some(name))
    {
        return false;
    }
    for key in [
        "s3.endpoint",
        "azure.endpoint",
        "azure.account_name",
        "gcs.endpoint",
        "uri",
    ] {
        if candidate.get(key) != stored.get(key) {
            return false;
        }
    }
    for (key, value) in &stored.0 {
        if value == WITHHELD && candidate.get(key).is_some_and(|other| other != WITHHELD) {
            return true;
        }
    }
    false
}

/// Replaces each `env:NAME` with the value of that environment variable. S3 keys that were not
/// stored are left out if the standard AWS variables can stand in for them.
pub fn resolve(properties: &Properties) -> Result<Properties> {
    let mut resolved = Properties::default();
    for (key, value) in &properties.0 {
        if key.starts_with(VENDOR_PREFIX) {
            // The client of the catalog reads these, by the rules for its own address.
            resolved.0.insert(key.clone(), value.clone());
        } else if let Some(name) = value.strip_prefix("env:") {
            check_may_read_environment(key, properties)?;
            let Ok(value) = std::env::var(name) else {
                return Err(Error::statement(format_args!(
                    "{key} names the environment variable {name}, which is not set"
                )));
            };
            resolved.0.insert(key.clone(), value);
        } else if value != WITHHELD {
            resolved.0.insert(key.clone(), value.clone());
        } else if !has_standard_variable(key) {
            return Err(Error::statement(format_args!(
                "{key} was not stored, since it is a secret. Give it as \"env:NAME\" when you create the table or \
                 catalog, or repeat the CREATE with IF NOT EXISTS. S3 keys also come from the standard AWS variables"
            )));
        }
    }
    Ok(resolved)
}

fn has_standard_variable(key: &str) -> bool {
    key.starts_with("s3.") && std::env::var_os("AWS_ACCESS_KEY_ID").is_some()
}

/// A server reads its environment for a client only to send a secret to a trusted endpoint.
fn check_may_read_environment(key: &str, properties: &Properties) -> Result<()> {
    if !confinement::is_imposed() {
        return Ok(());
    }
    // Any value that is not a secret may show in a message.
    if !is_secret(key) {
        return Err(Error::statement(format_args!(
            "{key} cannot be env:NAME in the server: only a secret can"
        )));
    }
    // The path of a file could otherwise choose the host.
    if key.starts_with("azure.") && properties.get("azure.endpoint").is_none() {
        return Err(Error::new(
            ErrorKind::Confined,
            format_args!(
                "{key} can be env:NAME in the server only with an azure.endpoint that is a --trusted-endpoint"
            ),
        ));
    }
    for endpoint_key in [
        "s3.endpoint",
        "azure.endpoint",
        "gcs.endpoint",
        "uri",
        "oauth2-server-uri",
    ] {
        confinement::check_trusted(properties.get(endpoint_key))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(pairs: &[(&str, &str)]) -> Result<Properties> {
        let mut properties = Properties::default();
        for (key, value) in pairs {
            properties.0.insert(key.to_string(), value.to_string());
        }
        take_store_properties(&mut properties, &mut Vec::new())
    }

    #[test]
    fn a_secret_is_lent_only_to_its_own_endpoint() {
        let full = taken(&[("AWS_ENDPOINT", "one"), ("AWS_SECRET_KEY", "hush")]).unwrap();
        let elsewhere = taken(&[("endpoint", "two"), ("secret_key", "other")]).unwrap();
        let stored = without_secrets(&full);
        assert_eq!(stored.get("s3.secret_key"), Some(WITHHELD));
        assert_eq!(
            restore_secrets(&stored, std::slice::from_ref(&elsewhere)),
            stored
        );
        assert_eq!(restore_secrets(&stored, &[full.clone(), elsewhere]), full);
    }

    #[test]
    fn a_catalog_gets_no_secret_of_another() {
        let catalog = |name: &str| {
            let pairs = [("name", name), ("signing.secret_key", name)];
            Properties(
                pairs
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .into(),
            )
        };
        let both = [catalog("prod"), catalog("dev")];
        assert_eq!(restore_secrets(&without_secrets(&both[0]), &both), both[0]);
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        let error = taken(&[("hive.metastore.authentication.type", "kerberos")]).unwrap_err();
        assert!(error.message.contains("Kerberos"));
        let error = taken(&[("region", "a"), ("s3.region", "b")]).unwrap_err();
        assert!(error.message.contains("twice"));
    }
}
