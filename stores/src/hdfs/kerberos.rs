//! Says who we are to an HDFS cluster that asks for Kerberos.
//!
//! The system's GSSAPI library does the rest. With a keytab, it gets a new ticket whenever a
//! connection is made and the last ticket is old, so a load of any length needs nothing from us.

use std::path::Path;

use hdfs_native::ClientBuilder;
use tideload_base::{Error, ErrorKind, Properties, Result};

use crate::confinement::{check_path, check_trusted};

/// Without a keytab, the ticket is taken from the cache that `kinit` has filled.
pub(super) struct Kerberos {
    principal: Option<String>,
    keytab: Option<String>,
}

impl Kerberos {
    /// Returns `None` for simple authentication.
    pub(super) fn of(root: &str, properties: &Properties) -> Result<Option<Self>> {
        let principal = properties
            .get("hadoop.kerberos.principal")
            .map(str::to_owned);
        let keytab = properties.get("hadoop.kerberos.keytab").map(str::to_owned);
        let is_implied = principal.is_some() || keytab.is_some();
        match properties
            .get("hadoop.security.authentication")
            .map(str::to_lowercase)
            .as_deref()
        {
            Some("kerberos") => {}
            None if is_implied => {}
            None | Some("simple") => return Ok(None),
            Some(_) => {
                return Err(Error::statement(
                    "hadoop.security.authentication is simple or kerberos",
                ));
            }
        }
        // A server's tickets and keytabs are its own credentials, unless a client may read the file.
        if keytab
            .as_ref()
            .is_none_or(|keytab| check_path(Path::new(keytab)).is_err())
        {
            check_trusted(Some(root)).map_err(|_| {
                Error::new(ErrorKind::Confined, format_args!(
                    "the server uses its own Kerberos identity only with --trusted-endpoint {root}"
                ))
            })?;
        }
        if let Some(keytab) = &keytab {
            if principal.is_none() {
                return Err(Error::statement(
                    "hadoop.kerberos.keytab needs hadoop.kerberos.principal",
                ));
            }
            if let Err(error) = std::fs::File::open(keytab) {
                return Err(Error::statement(format_args!(
                    "the file of hadoop.kerberos.keytab cannot be read: {error}"
                )));
            }
        }
        Ok(Some(Self { principal, keytab }))
    }

    pub(super) fn configure(self, mut builder: ClientBuilder) -> ClientBuilder {
        if let Some(principal) = self.principal {
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some(keytab) = self.keytab {
            builder = builder.with_kerberos_keytab(keytab);
        }
        builder
    }
}
