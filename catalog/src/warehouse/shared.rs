//! A warehouse whose catalog is in PostgreSQL, where many hosts can share it.
//!
//! Its directory remembers the catalog's URL, so that a command without `--catalog` finds it too.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_stores::{PostgresAddress, write_error};
use url::Url;

pub(crate) const URL_FILE: &str = "catalog.url";
const PASSWORD_VARIABLE: &str = "PGPASSWORD";

pub(crate) fn address_of(url: &str) -> Result<PostgresAddress> {
    let has_password = Url::parse(url.trim_start_matches("jdbc:")).is_ok_and(|url| {
        url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password")
    });
    if has_password {
        let message = format!(
            "--catalog cannot hold a password, since others can see it. Set {PASSWORD_VARIABLE}"
        );
        return Err(Error::new(ErrorKind::Usage, message));
    }
    let mut properties = Properties::default();
    properties.0.insert("uri".to_owned(), url.to_owned());
    if std::env::var_os(PASSWORD_VARIABLE).is_some() {
        properties
            .0
            .insert("password".to_owned(), format!("env:{PASSWORD_VARIABLE}"));
    }
    PostgresAddress::new(&properties)
        .map_err(|error| Error::new(ErrorKind::Usage, error).at("--catalog"))
}

/// Returns the URL that a directory remembers.
pub(crate) fn remembered_url(directory: &Path) -> Result<Option<String>> {
    let path = directory.join(URL_FILE);
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::new(
            ErrorKind::Storage,
            format_args!("cannot read {}: {error}", path.display()),
        )),
    }
}

/// Has a directory remember a URL. The file appears whole or not at all.
pub(crate) fn remember_url(directory: &Path, url: &str) -> Result<()> {
    let path = directory.join(URL_FILE);
    let write = || -> io::Result<()> {
        let draft = directory.join(format!(".{}", uuid::Uuid::new_v4()));
        let mut file = fs::File::create_new(&draft)?;
        writeln!(file, "{url}")?;
        file.sync_all()?;
        fs::rename(draft, &path)
    };
    write().map_err(|error| write_error(&path, error))
}
