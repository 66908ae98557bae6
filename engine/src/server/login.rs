//! The greeting, TLS, and the password of the one user, root.

use std::sync::Arc;

use mysql_common::constants::{CapabilityFlags as Capability, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse};
use mysql_common::scramble::{scramble_native, scramble_sha256};
use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tideload_base::{Error, Result, catch_panic};

use super::Flags;
use super::reply::UTF8MB4;
use super::wire::{Code, Hangup, Wire, malformed};
use crate::cluster::usage;
use crate::session::SERVER_VERSION;

const PASSWORD_VARIABLE: &str = "TIDELOAD_PASSWORD";
/// What a stranger can make us hold.
const MAX_LOGIN_BYTES: usize = 64 << 10;
/// A response that has only its fixed fields asks for TLS.
const TLS_REQUEST_BYTES: usize = 32;

const CAPABILITIES: Capability = Capability::CLIENT_LONG_PASSWORD
    .union(Capability::CLIENT_LONG_FLAG)
    .union(Capability::CLIENT_CONNECT_WITH_DB)
    .union(Capability::CLIENT_PROTOCOL_41)
    .union(Capability::CLIENT_TRANSACTIONS)
    .union(Capability::CLIENT_SECURE_CONNECTION)
    .union(Capability::CLIENT_MULTI_STATEMENTS)
    .union(Capability::CLIENT_MULTI_RESULTS)
    .union(Capability::CLIENT_PLUGIN_AUTH)
    .union(Capability::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

pub(super) struct Gate {
    password: String,
    tls: Option<Arc<ServerConfig>>,
    requires_tls: bool,
    /// Of the certificate, for clients that pin it.
    pub fingerprint: Option<String>,
}

pub(super) struct Login {
    pub database: Option<String>,
    pub sends_several_statements: bool,
}

impl Gate {
    pub(super) fn new(flags: &Flags, is_loopback: bool) -> Result<Self> {
        let password = match &flags.password_file {
            Some(path) => {
                let text = std::fs::read_to_string(path).map_err(|error| {
                    usage(format_args!("cannot read {}: {error}", path.display()))
                })?;
                let line = text.lines().next().filter(|line| !line.is_empty());
                line.ok_or_else(|| {
                    usage(format_args!(
                        "the first line of {} is empty",
                        path.display()
                    ))
                })?
                .to_owned()
            }
            None => std::env::var(PASSWORD_VARIABLE).unwrap_or_default(),
        };
        if password.is_empty() && !is_loopback {
            let address = &flags.listen;
            return Err(usage(format_args!(
                "{address} is not on loopback: give a password with --password-file or {PASSWORD_VARIABLE}"
            )));
        }
        let identity = identity(flags, !is_loopback || flags.require_tls)?;
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let fingerprint = identity
            .as_ref()
            .and_then(|(chain, _)| Some(hex(digest(&SHA256, chain.first()?).as_ref())));
        let configure = |(chain, key)| {
            #[allow(
                deprecated,
                reason = "the stores' clients use ring too, and a second provider is a long C build"
            )]
            let builder = ServerConfig::builder_with_provider(
                rustls::crypto::ring::default_provider().into(),
            );
            let config = builder
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key);
            config.map(Arc::new)
        };
        let tls = identity.map(configure).transpose().map_err(|error| {
            usage(format_args!(
                "--tls-cert and --tls-key do not go together: {error}"
            ))
        })?;
        Ok(Self {
            password,
            tls,
            requires_tls: flags.require_tls,
            fingerprint,
        })
    }

    /// All but the last OK.
    pub(super) fn admit(&self, wire: &mut Wire, id: u32) -> Result<Login, Hangup> {
        // Printable, since clients take a zero for its end.
        let random = [
            uuid::Uuid::new_v4().into_bytes(),
            uuid::Uuid::new_v4().into_bytes(),
        ]
        .concat();
        let mut nonce: Vec<u8> = random[..20].iter().map(|byte| b'0' + byte % 64).collect();
        nonce.push(0);
        let (head, tail) = nonce.split_first_chunk::<8>().expect("it has 21 bytes");
        let offered = if self.tls.is_some() {
            CAPABILITIES | Capability::CLIENT_SSL
        } else {
            CAPABILITIES
        };
        let (native, status) = (
            AuthPlugin::MysqlNativePassword,
            StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        );
        let (version, plugin) = (SERVER_VERSION.as_bytes(), Some(native.as_bytes()));
        wire.send_value(&HandshakePacket::new(
            10,
            version,
            id,
            *head,
            Some(tail),
            offered,
            UTF8MB4,
            status,
            plugin,
        ))?;

        let mut packet = wire.receive(MAX_LOGIN_BYTES)?;
        match self
            .tls
            .clone()
            .filter(|_| packet.len() == TLS_REQUEST_BYTES)
        {
            Some(tls) => {
                packet = wire
                    .start_tls(tls)
                    .map_err(Hangup::from)
                    .and_then(|()| wire.receive(MAX_LOGIN_BYTES))?
            }
            None if self.requires_tls => {
                return Err(Hangup::Refused(
                    Code(3159, "HY000"),
                    "this server requires TLS".into(),
                ));
            }
            None => {}
        }
        // Clients claim what they can do, and send the fields only of what we offered too.
        let claimed = packet
            .first_chunk_mut::<4>()
            .ok_or_else(|| malformed("the login is too short"))?;
        let agreed = Capability::from_bits_truncate(u32::from_le_bytes(*claimed)) & offered;
        *claimed = agreed.bits().to_le_bytes();
        let response = catch_panic(|| ParseBuf(&packet).parse::<HandshakeResponse>(()).ok())
            .ok()
            .flatten();
        let response = response.filter(|_| agreed.contains(Capability::CLIENT_PROTOCOL_41));
        let response = response.ok_or_else(|| malformed("it is not a login of protocol 4.1"))?;

        let is_sha2 = response.auth_plugin() == Some(&AuthPlugin::CachingSha2Password);
        let proof = if response
            .auth_plugin()
            .is_none_or(|plugin| *plugin == native)
        {
            response.scramble_buf().to_vec()
        } else {
            let plugin = if is_sha2 {
                AuthPlugin::CachingSha2Password
            } else {
                native
            };
            wire.send_value(&AuthSwitchRequest::new(plugin.as_bytes(), &nonce[..]))?;
            wire.receive(MAX_LOGIN_BYTES)?
        };
        let (nonce, password) = (&nonce[..20], self.password.as_bytes());
        let expected = match is_sha2 {
            true => scramble_sha256(nonce, password).map(Vec::from),
            false => scramble_native(nonce, password).map(Vec::from),
        };
        // A proof holds for one nonce, so the time that this takes gives nothing away. No password has no proof.
        if response.user() != b"root"
            || !expected.map_or(proof.is_empty() || proof == [0], |expected| {
                proof == expected
            })
        {
            let message = format!(
                "Access denied for user '{:.64}'",
                String::from_utf8_lossy(response.user())
            );
            return Err(Hangup::Refused(Code(1045, "28000"), message));
        }
        if is_sha2 && !password.is_empty() {
            const FAST_AUTHENTICATION_SUCCEEDED: [u8; 2] = [1, 3];
            wire.send(&FAST_AUTHENTICATION_SUCCEEDED)?;
        }
        Ok(Login {
            database: response
                .db_name()
                .filter(|name| !name.is_empty())
                .map(|name| String::from_utf8_lossy(name).into()),
            sends_several_statements: agreed.contains(Capability::CLIENT_MULTI_STATEMENTS),
        })
    }
}

fn identity(
    flags: &Flags,
    is_needed: bool,
) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
    if let Some((certificate, key)) = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref()) {
        let unreadable = |path: &std::path::Path, error| {
            usage(format_args!(
                "cannot read {} as PEM: {error}",
                path.display()
            ))
        };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| unreadable(certificate, error))?;
        return Ok(Some((
            chain,
            PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?,
        )));
    }
    let made = is_needed
        .then(|| rcgen::generate_simple_self_signed(["localhost".to_owned()]))
        .transpose();
    Ok(made
        .map_err(Error::internal)?
        .map(|made| (vec![made.cert.into()], made.signing_key.into())))
}
