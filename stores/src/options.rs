//! The properties of stores: their many spellings, and the secrets among them.

use tideload_base::{Error, Properties, Result, is_secret};

use super::confinement;

/// Each of our names, then its other spellings.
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
    &["s3.connection.maximum", "aws_max_connections"],
    &["s3.connection.request.timeout", "aws_request_timeout_ms"],
    &["s3.connection.timeout", "aws_connection_timeout_ms"],
    &["fs.defaultFS"],
    &["hadoop.username", "username"],
];

/// For suggestions.
pub const STORE_PROPERTIES: &[&str] = &[
    "s3.endpoint",
    "s3.region",
    "s3.access_key",
    "s3.secret_key",
    "use_path_style",
    "fs.defaultFS",
    "hadoop.username",
];

const WITHOUT_EFFECT: &[&str] = &[
    "password",
    "force_parsing_by_standard_uri",
    "backend_id",
    "shared_storage",
];

/// Stands in the catalog for a secret that was given as a value.
const WITHHELD: &str = "<not stored>";

/// Takes out the properties that concern a store, and gives each its one name.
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
        taken.0.extend(
            values
                .pop()
                .filter(|value| !value.is_empty())
                .map(|value| (names[0].to_owned(), value)),
        );
    }
    let authentication =
        properties.take_if(|key| key.contains("authentication") || key.contains("kerberos"));
    if authentication
        .0
        .values()
        .any(|value| !value.is_empty() && !value.eq_ignore_ascii_case("simple"))
    {
        return Err(Error::statement(
            "Kerberos is not supported: HDFS is reached with simple authentication",
        ));
    }
    let role = properties.take_if(|key| key.ends_with("role_arn") || key.ends_with("external_id"));
    if let Some(key) = role.0.keys().next() {
        return Err(Error::statement(format_args!(
            "{key} is not supported: assume the role first, and give its keys and s3.session_token"
        )));
    }
    if properties
        .take("provider")
        .is_some_and(|provider| provider.eq_ignore_ascii_case("azure"))
    {
        return Err(Error::statement(
            "the provider AZURE is not supported: a store must speak S3 or HDFS",
        ));
    }
    let idle = properties.take_if(|key| WITHOUT_EFFECT.contains(&key));
    let idle = idle.0.iter().filter(|(_, value)| !value.is_empty());
    notes.extend(idle.map(|(key, _)| format!("{key} has no effect in Tideload")));
    Ok(taken)
}

/// Whether a secret is given as a value.
pub fn holds_secret(properties: &Properties) -> bool {
    let is_value =
        |value: &str| !value.is_empty() && !value.starts_with("env:") && value != WITHHELD;
    properties
        .0
        .iter()
        .any(|(key, value)| is_secret(key) && is_value(value))
}

/// The properties as they may be stored or shown.
pub fn without_secrets(properties: &Properties) -> Properties {
    let keep = |key: &str, value: &String| !is_secret(key) || value.starts_with("env:");
    let pairs = properties
        .0
        .iter()
        .map(|(key, value)| (key, if keep(key, value) { value } else { WITHHELD }));
    Properties(
        pairs
            .map(|(key, value)| (key.clone(), value.to_owned()))
            .collect(),
    )
}

/// Fills in the secrets that were not stored, from the latest of `lent` that is for the same endpoint.
pub fn restore_secrets(stored: &Properties, lent: &[Properties]) -> Properties {
    let lacking = || {
        stored
            .0
            .iter()
            .filter(|(_, value)| *value == WITHHELD)
            .map(|(key, _)| key)
    };
    let is_match = |other: &&Properties| {
        ["s3.endpoint", "uri"]
            .iter()
            .all(|key| other.get(key) == stored.get(key))
            && lacking().any(|key| other.get(key).is_some_and(|value| value != WITHHELD))
    };
    let Some(lender) = lent.iter().rfind(is_match) else {
        return stored.clone();
    };
    let mut restored = stored.clone();
    restored.take_if(is_secret);
    restored.0.extend(lender.clone().take_if(is_secret).0);
    restored
}

/// Reads each `env:NAME`. Keys that were not stored are left to the standard AWS variables.
pub fn resolve(properties: &Properties) -> Result<Properties> {
    let mut resolved = Properties::default();
    for (key, value) in &properties.0 {
        if value.starts_with("env:") && confinement::is_imposed() {
            // Any other value may show in a message.
            if !is_secret(key) {
                return Err(Error::statement(format_args!(
                    "{key} cannot be env:NAME in the server: only a secret can"
                )));
            }
            let endpoints =
                ["s3.endpoint", "uri", "oauth2-server-uri"].map(|key| properties.get(key));
            endpoints
                .into_iter()
                .try_for_each(confinement::check_trusted)?;
        }
        let value = match value.strip_prefix("env:") {
            Some(name) => std::env::var(name).map_err(|_| {
                Error::statement(format_args!(
                    "{key} names the environment variable {name}, which is not set"
                ))
            })?,
            None if value != WITHHELD => value.clone(),
            None if key.starts_with("s3.") && std::env::var_os("AWS_ACCESS_KEY_ID").is_some() => {
                continue;
            }
            None => {
                return Err(Error::statement(format_args!(
                    "{key} was not stored, since it is a secret. Give it as \"env:NAME\" when you create the table or \
                     catalog, or repeat the CREATE with IF NOT EXISTS. S3 keys also come from the standard AWS variables"
                )));
            }
        };
        resolved.0.insert(key.clone(), value);
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(pairs: &[(&str, &str)]) -> Result<Properties> {
        let mut properties = Properties(
            pairs
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        );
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
    fn what_cannot_work_is_refused_by_name() {
        assert!(
            taken(&[("hadoop.security.authentication", "kerberos")])
                .unwrap_err()
                .message
                .contains("Kerberos")
        );
        assert!(
            taken(&[("s3.role_arn", "x")])
                .unwrap_err()
                .message
                .contains("s3.role_arn")
        );
        assert!(
            taken(&[("region", "a"), ("s3.region", "b")])
                .unwrap_err()
                .message
                .contains("twice")
        );
    }
}
