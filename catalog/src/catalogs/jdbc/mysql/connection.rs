//! Connections to MySQL or MariaDB.

use std::time::Duration;

use ::mysql::prelude::Queryable;
use ::mysql::{Conn, OptsBuilder, SslOpts};
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_stores::{check_allowed, check_path, resolve};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
/// The settings fix how values are printed, and let a load keep the server waiting.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615";
/// The server is full or shutting down, or has ended a statement or a wait for a lock.
const PASSING_CODES: [u16; 7] = [1040, 1053, 1203, 1205, 1213, 1317, 1927];

/// Where a server is, and who connects to it.
#[derive(Clone)]
pub(super) struct Address {
    options: OptsBuilder,
    /// Messages name the server by this.
    name: String,
}

/// Returns the kind of TLS that the parameters of a URL ask for, in the words of MySQL's or MariaDB's
/// driver. Fails for a parameter that asks for anything else but what we do anyway.
fn tls_of(url: &Url) -> Result<Option<SslOpts>> {
    let mut tls = None;
    let mut authority = None;
    for (key, value) in url.query_pairs() {
        match (&*key, value.to_lowercase().as_str()) {
            ("useSSL", "false") | ("sslMode", "disabled" | "disable") => tls = None,
            ("useSSL", "true") | ("sslMode", "required" | "trust") => {
                tls = Some(SslOpts::default().with_danger_accept_invalid_certs(true));
            }
            ("sslMode", "verify_identity" | "verify-full") => tls = Some(SslOpts::default()),
            ("serverSslCert", _) => authority = Some(std::path::PathBuf::from(&*value)),
            // Java's driver is told by these how to do what ours always does.
            (
                "useUnicode" | "characterEncoding" | "allowPublicKeyRetrieval" | "useCursorFetch",
                _,
            ) => {}
            _ => {
                return Err(Error::statement(format_args!(
                    "this {key} in jdbc_url is not supported. It can have serverSslCert, and an sslMode of DISABLED, \
                     REQUIRED or VERIFY_IDENTITY. The user and the password are properties"
                )));
            }
        }
    }
    let Some(authority) = authority else {
        return Ok(tls);
    };
    check_path(&authority)?;
    match tls {
        Some(tls) if !tls.accept_invalid_certs() => {
            Ok(Some(tls.with_root_cert_path(Some(authority))))
        }
        _ => Err(Error::statement(
            "serverSslCert needs sslMode=VERIFY_IDENTITY",
        )),
    }
}

impl Address {
    pub(super) fn new(properties: &Properties) -> Result<Self> {
        let properties = resolve(properties)?;
        let uri = properties.get("uri").unwrap_or_default();
        let url = Url::parse(uri.trim_start_matches("jdbc:")).ok();
        let Some(url) = url
            .filter(|url| url.has_host() && url.username().is_empty() && url.password().is_none())
        else {
            return Err(Error::statement(
                "jdbc_url is jdbc:mysql://host:3306, and the user and the password are properties",
            ));
        };
        let host = url.host_str().unwrap_or_default();
        let port = url.port().unwrap_or(3306);
        check_allowed(&format!("mysql://{host}:{port}"))?;
        let options = OptsBuilder::new()
            .ssl_opts(tls_of(&url)?)
            .ip_or_hostname(Some(host.trim_matches(['[', ']'])))
            .tcp_port(port)
            .user(properties.get("user"))
            .pass(properties.get("password"))
            // It would otherwise connect again, to a socket file that the server names.
            .prefer_socket(false)
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
            .tcp_keepalive_time_ms(Some(30_000))
            .init(vec![SETTINGS]);
        Ok(Self {
            options,
            name: format!("MySQL at {host}:{port}"),
        })
    }

    pub(super) fn explain(&self, error: ::mysql::Error) -> Error {
        if let ::mysql::Error::MySqlError(refusal) = &error {
            let may_pass = PASSING_CODES.contains(&refusal.code);
            let kind = if may_pass {
                ErrorKind::Unavailable
            } else {
                ErrorKind::Storage
            };
            return Error::new(
                kind,
                format_args!("{} says: {}", self.name, refusal.message),
            );
        }
        let kind = if error.is_connectivity_error() && !error.to_string().contains("ertificate") {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Storage
        };
        Error::new(kind, format_args!("{} cannot be used: {error}", self.name))
    }

    /// Opens a connection that waits for as long as the server works.
    pub(super) fn connect(&self) -> Result<Conn> {
        Conn::new(self.options.clone()).map_err(|error| self.explain(error))
    }

    /// Runs a short query whose results are all text. NULL is empty.
    pub(super) fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let explain = |error| self.explain(error);
        let mut connection =
            Conn::new(self.options.clone().read_timeout(Some(ANSWER_TIMEOUT))).map_err(explain)?;
        let mut rows = Vec::new();
        for row in connection
            .exec_iter(sql, parameters.to_vec())
            .map_err(explain)?
        {
            let values = row.map_err(explain)?.unwrap();
            rows.push(
                values
                    .into_iter()
                    .map(|value| ::mysql::from_value_opt(value).unwrap_or_default())
                    .collect(),
            );
        }
        Ok(rows)
    }
}
