//! A blocking connection to PostgreSQL.

mod tls;
mod values;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tokio::sync::mpsc;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};
use url::Url;

pub use self::values::{SqlOutcome, SqlValue};
use crate::options::resolve;
use crate::runtime::{runtime, start, wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(45);

/// Where a database is, and who connects to it.
#[derive(Clone)]
pub struct PostgresAddress {
    config: Config,
    verifies_server: bool,
    /// Messages name the database by this.
    name: String,
}

impl PostgresAddress {
    /// Takes `uri`, in the spelling of libpq, JDBC or SQLAlchemy, and `user` and `password`.
    pub fn new(properties: &Properties) -> Result<Self> {
        let properties = resolve(
            &properties
                .clone()
                .take_if(|key| matches!(key, "uri" | "user" | "password")),
        )?;
        let invalid = || {
            Error::statement(
                "the uri of a PostgreSQL database is postgresql://user@host:5432/database",
            )
        };
        let uri = properties.get("uri").unwrap_or_default();
        let url = Url::parse(uri.strip_prefix("jdbc:").unwrap_or(uri)).map_err(|_| invalid())?;
        let is_postgres = matches!(
            url.scheme().split('+').next(),
            Some("postgresql" | "postgres")
        );
        let Some(host) = url
            .host_str()
            .filter(|host| is_postgres && !host.contains('%'))
        else {
            return Err(invalid());
        };
        if url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password") {
            return Err(Error::statement(
                "the uri is stored, so it cannot hold the password. Give that as \"password\" = \"env:NAME\"",
            ));
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let database = decoded(url.path().trim_start_matches('/'));
        let port = url.port().unwrap_or(5432);
        crate::confinement::check_allowed(&format!("postgresql://{host}:{port}"))?;
        let mut address = Self {
            config: Config::new(),
            verifies_server: false,
            name: format!("PostgreSQL at {host}:{port}/{database}"),
        };
        let mut user = decoded(url.username());
        for (key, value) in url.query_pairs() {
            match &*key {
                "user" => user = value.into_owned(),
                _ => address.take_parameter(&key, &value)?,
            }
        }
        let user = properties.get("user").unwrap_or(&user);
        if user.is_empty() {
            return Err(Error::statement(
                "PostgreSQL needs a user, in the uri or as the property user",
            ));
        }
        let config = &mut address.config;
        config
            .host(host.trim_matches(['[', ']']))
            .port(port)
            .dbname(database)
            .user(user);
        config
            .application_name("tideload")
            .keepalives_idle(Duration::from_secs(30));
        if let Some(password) = properties.get("password") {
            config.password(password);
        }
        Ok(address)
    }

    fn take_parameter(&mut self, key: &str, value: &str) -> Result<()> {
        match (key, value) {
            ("sslmode", "disable") => self.config.ssl_mode(SslMode::Disable),
            ("sslmode", "prefer") => self.config.ssl_mode(SslMode::Prefer),
            ("sslmode", "require") => self.config.ssl_mode(SslMode::Require),
            ("sslmode", "verify-full") => {
                self.verifies_server = true;
                self.config.ssl_mode(SslMode::Require)
            }
            ("currentSchema", _) => {
                let escaped = value.replace('\\', "\\\\").replace(' ', "\\ ");
                self.config.options(format!("-c search_path={escaped}"))
            }
            _ => {
                return Err(Error::statement(format_args!(
                    "this {key} in the uri is not supported. It can have user, currentSchema, and an sslmode of \
                     disable, prefer, require or verify-full"
                )));
            }
        };
        Ok(())
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let Some(refusal) = error.as_db_error() else {
            let mut cause: &dyn std::error::Error = error;
            while let Some(inner) = cause.source() {
                cause = inner;
            }
            let is_refused =
                cause.to_string().contains("password") || error.to_string().contains("TLS");
            let kind = if is_refused {
                ErrorKind::Storage
            } else {
                ErrorKind::Unavailable
            };
            return Error::new(kind, format_args!("{} cannot be used: {cause}", self.name));
        };
        // These classes are of connections, deadlocks, a lack of resources, and shutdowns.
        let may_pass = ["08", "40", "53", "55", "57"]
            .iter()
            .any(|class| refusal.code().code().starts_with(class));
        let kind = if may_pass {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Storage
        };
        Error::new(
            kind,
            format_args!("{} says: {}", self.name, refusal.message()),
        )
    }

    /// Waits for the server, but only for so long.
    fn wait_for<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T> {
        match wait(async move { Ok(tokio::time::timeout(limit, work).await) })? {
            Ok(outcome) => outcome.map_err(|error| self.explain(&error)),
            Err(_) => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("{} gave no answer in {} s", self.name, limit.as_secs()),
            )),
        }
    }

    /// Returns the name by which messages call the database.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens a connection.
    pub fn connect(&self) -> Result<Postgres> {
        let tls = tls::connector(self.verifies_server)?;
        let config = self.config.clone();
        let (client, connection) =
            self.wait_for(CONNECT_TIMEOUT, async move { config.connect(tls).await })?;
        // Its errors reach the client too.
        runtime().spawn(connection);
        Ok(Postgres {
            address: self.clone(),
            client: Arc::new(client),
        })
    }
}

/// A connection. Dropping it rolls back any open transaction.
pub struct Postgres {
    address: PostgresAddress,
    client: Arc<Client>,
}

impl Postgres {
    /// Returns whether the connection is known to have ended.
    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs a statement whose parameters and results are all text, and returns its rows.
    pub fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<Option<String>>>> {
        let parameters = parameters
            .iter()
            .map(|text| SqlValue::Text(text.to_string()));
        let as_text = |value| match value {
            SqlValue::Text(text) => Some(text),
            _ => None,
        };
        let rows = self.exchange(sql, parameters.collect())?.rows.into_iter();
        Ok(rows
            .map(|row| row.into_iter().map(as_text).collect())
            .collect())
    }

    /// Runs such a statement, and returns those values of its first column that are not NULL.
    pub fn column(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let rows = self.query(sql, parameters)?;
        Ok(rows
            .into_iter()
            .filter_map(|row| row.into_iter().next()?)
            .collect())
    }

    /// Runs a COPY ... TO STDOUT, and yields its text in pieces of whole rows. It waits for as long
    /// as the server works, and stops the server when it is dropped.
    pub fn copy_out(
        self,
        sql: String,
        piece_bytes: usize,
    ) -> impl Iterator<Item = Result<Vec<u8>>> {
        let (sender, mut pieces) = mpsc::channel(1);
        let task = start(async move {
            if let Err(error) = send_rows(&self.client, &sql, piece_bytes, &sender).await {
                // If nobody listens, nobody needs the error.
                sender.send(Err(self.address.explain(&error))).await.ok();
            }
            Ok(())
        });
        std::iter::from_fn(move || {
            let _runs_while_held = &task;
            pieces.blocking_recv()
        })
    }

    /// Runs statements that have neither parameters nor results.
    pub fn run(&self, script: &str) -> Result<()> {
        let client = self.client.clone();
        let script = script.to_owned();
        self.address.wait_for(STATEMENT_TIMEOUT, async move {
            client.batch_execute(&script).await
        })
    }
}

async fn send_rows(
    client: &Client,
    sql: &str,
    piece_bytes: usize,
    sender: &mpsc::Sender<Result<Vec<u8>>>,
) -> Result<(), tokio_postgres::Error> {
    let mut rows = std::pin::pin!(client.copy_out(sql).await?);
    let mut piece = Vec::new();
    // The server sends each row as one message.
    while let Some(row) = rows.try_next().await? {
        piece.extend_from_slice(&row);
        if piece.len() >= piece_bytes && sender.send(Ok(std::mem::take(&mut piece))).await.is_err()
        {
            return Ok(());
        }
    }
    if !piece.is_empty() {
        sender.send(Ok(piece)).await.ok();
    }
    Ok(())
}
