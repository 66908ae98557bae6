//! Logs a client in: the greeting, the start of TLS, and the user's password.

use std::sync::Arc;

use mysql_common::constants::{CapabilityFlags as Capability, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse};
use rustls::ServerConfig;
use tideload_base::{Result, catch_panic};
use tideload_catalog::Warehouse;

use super::Flags;
use super::codes;
use super::columns::UTF8MB4;
use super::tls::Identity;
use super::wire::{Hangup, Wire, malformed};
use crate::cluster::usage;
use crate::context::{Proof, ROOT, Rights, verifier_of};
use crate::session::SERVER_VERSION;

const PASSWORD_VARIABLE: &str = "TIDELOAD_PASSWORD";
/// The longest packet that the server holds for a client that has not logged in.
const MAX_LOGIN_BYTES: usize = 64 << 10;
/// A response that has only its fixed fields asks for TLS.
const TLS_REQUEST_BYTES: usize = 32;
const PROTOCOL_VERSION: u8 = 10;
const NONCE_BYTES: usize = 20;
/// The packet that tells a `caching_sha2_password` client that its proof was enough.
const FAST_AUTHENTICATION_SUCCEEDED: [u8; 2] = [1, 3];

const CAPABILITIES: Capability = Capability::CLIENT_LONG_PASSWORD
    .union(Capability::CLIENT_LONG_FLAG)
    .union(Capability::CLIENT_CONNECT_WITH_DB)
    .union(Capability::CLIENT_LOCAL_FILES)
    .union(Capability::CLIENT_PROTOCOL_41)
    .union(Capability::CLIENT_TRANSACTIONS)
    .union(Capability::CLIENT_SECURE_CONNECTION)
    .union(Capability::CLIENT_MULTI_STATEMENTS)
    .union(Capability::CLIENT_MULTI_RESULTS)
    .union(Capability::CLIENT_PLUGIN_AUTH)
    .union(Capability::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

/// Decides which clients get in.
pub(super) struct Gate {
    password: String,
    tls: Option<Arc<ServerConfig>>,
    requires_tls: bool,
    /// The SHA-256 of the server's certificate, for clients that pin it.
    pub fingerprint: Option<String>,
}

/// What a client asked for as it logged in.
pub(super) struct Login {
    /// The database to start in.
    pub database: Option<String>,
    /// Whether it may put several statements into one packet.
    pub sends_several_statements: bool,
    /// Whether it may be asked for the file of a LOAD DATA LOCAL INFILE.
    pub sends_files: bool,
    pub rights: Rights,
}

impl Gate {
    /// Reads the password and the certificate. Off loopback, the server needs both.
    pub(super) fn new(flags: &Flags, is_loopback: bool) -> Result<Self> {
        let password = read_password(flags)?;
        if password.is_empty() && !is_loopback {
            let address = &flags.listen;
            return Err(usage(format_args!(
                "{address} is not on loopback: give a password with --password-file or {PASSWORD_VARIABLE}"
            )));
        }
        let mut gate = Self {
            password,
            tls: None,
            requires_tls: flags.require_tls,
            fingerprint: None,
        };
        if let Some(identity) = identity(flags, is_loopback)? {
            gate.fingerprint = identity.fingerprint();
            gate.tls = Some(identity.into_config()?);
        }
        Ok(gate)
    }

    /// Does the login of connection `id`, up to the last OK, which the caller sends.
    pub(super) fn admit(
        &self,
        wire: &mut Wire,
        id: u32,
        warehouse: &Warehouse,
    ) -> Result<Login, Hangup> {
        let nonce = new_nonce();
        let mut offered = CAPABILITIES;
        if self.tls.is_some() {
            offered |= Capability::CLIENT_SSL;
        }
        send_greeting(wire, id, &nonce, offered)?;

        let mut packet = self.receive_response(wire)?;
        let agreed = keep_offered_capabilities(&mut packet, offered)?;
        let Some(response) = parse_response(&packet, agreed) else {
            return Err(malformed("it is not a login of protocol 4.1"));
        };
        let rights = self.authenticate(wire, &response, &nonce, warehouse)?;

        let database = match response.db_name() {
            Some(name) if !name.is_empty() => Some(String::from_utf8_lossy(name).into_owned()),
            _ => None,
        };
        Ok(Login {
            database,
            rights,
            sends_files: agreed.contains(Capability::CLIENT_LOCAL_FILES),
            sends_several_statements: agreed.contains(Capability::CLIENT_MULTI_STATEMENTS),
        })
    }

    /// Receives the response to the greeting, under TLS if the client asks for that first.
    fn receive_response(&self, wire: &mut Wire) -> Result<Vec<u8>, Hangup> {
        let packet = wire.receive(MAX_LOGIN_BYTES)?;
        if let Some(tls) = &self.tls
            && packet.len() == TLS_REQUEST_BYTES
        {
            wire.start_tls(tls.clone())?;
            return wire.receive(MAX_LOGIN_BYTES);
        }
        if self.requires_tls {
            let message = "this server requires TLS".to_owned();
            return Err(Hangup::Refused(codes::SECURE_TRANSPORT_REQUIRED, message));
        }
        Ok(packet)
    }

    /// Checks the user's name, and the proof that the client knows the password.
    fn authenticate(
        &self,
        wire: &mut Wire,
        response: &HandshakeResponse,
        nonce: &[u8],
        warehouse: &Warehouse,
    ) -> Result<Rights, Hangup> {
        let plugin = response.auth_plugin();
        let proof = match plugin {
            None | Some(AuthPlugin::MysqlNativePassword) => response.scramble_buf().to_vec(),
            Some(AuthPlugin::CachingSha2Password) => {
                ask_for_proof(wire, AuthPlugin::CachingSha2Password, nonce)?
            }
            Some(_) => ask_for_proof(wire, AuthPlugin::MysqlNativePassword, nonce)?,
        };

        let is_sha2 = plugin == Some(&AuthPlugin::CachingSha2Password);
        let kind = if is_sha2 {
            Proof::CachingSha2
        } else {
            Proof::Native
        };
        let nonce = &nonce[..NONCE_BYTES];
        let name = String::from_utf8_lossy(response.user());
        let rights = if name != ROOT {
            let user = warehouse
                .user(&name)
                .map_err(|error| Hangup::Refused(codes::UNKNOWN_ERROR, error.message))?;
            user.filter(|user| kind.holds(&proof, nonce, &user.verifier))
                .map(Rights::Granted)
        } else if self.password.is_empty() {
            // An empty password has no proof, and gets no answer to one.
            if proof.is_empty() || proof == [0] {
                return Ok(Rights::Root);
            }
            None
        } else {
            kind.holds(&proof, nonce, &verifier_of(&self.password))
                .then_some(Rights::Root)
        };
        let Some(rights) = rights else {
            let message = format!("Access denied for user '{name:.64}'");
            return Err(Hangup::Refused(codes::ACCESS_DENIED_ERROR, message));
        };
        if is_sha2 {
            wire.send(&FAST_AUTHENTICATION_SUCCEEDED)?;
        }
        Ok(rights)
    }

    /// Returns whether anyone who reaches the server can be root.
    pub(super) fn is_open(&self) -> bool {
        self.password.is_empty()
    }
}

fn read_password(flags: &Flags) -> Result<String> {
    let Some(path) = &flags.password_file else {
        return Ok(std::env::var(PASSWORD_VARIABLE).unwrap_or_default());
    };
    let name = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|error| usage(format_args!("cannot read {name}: {error}")))?;
    let password = text.lines().next().unwrap_or_default();
    if password.is_empty() {
        return Err(usage(format_args!("the first line of {name} is empty")));
    }
    Ok(password.to_owned())
}

/// Returns the server's certificate, or `None` if it offers no TLS.
fn identity(flags: &Flags, is_loopback: bool) -> Result<Option<Identity>> {
    if let Some(chain_file) = &flags.tls_cert
        && let Some(key_file) = &flags.tls_key
    {
        return Ok(Some(Identity::read(chain_file, key_file)?));
    }
    if !is_loopback || flags.require_tls {
        return Ok(Some(Identity::self_signed()?));
    }
    Ok(None)
}

/// Makes a random nonce and a closing zero. It is printable, since clients take a zero for its end.
fn new_nonce() -> Vec<u8> {
    let mut nonce = uuid::Uuid::new_v4().as_bytes().to_vec();
    nonce.extend_from_slice(uuid::Uuid::new_v4().as_bytes());
    nonce.truncate(NONCE_BYTES);
    for byte in &mut nonce {
        *byte = b'0' + *byte % 64;
    }
    nonce.push(0);
    nonce
}

fn send_greeting(
    wire: &mut Wire,
    id: u32,
    nonce: &[u8],
    offered: Capability,
) -> Result<(), Hangup> {
    let (nonce_head, nonce_tail) = nonce.split_first_chunk::<8>().expect("it has 21 bytes");
    let plugin = AuthPlugin::MysqlNativePassword;
    wire.send_value(&HandshakePacket::new(
        PROTOCOL_VERSION,
        SERVER_VERSION.as_bytes(),
        id,
        *nonce_head,
        Some(nonce_tail),
        offered,
        UTF8MB4,
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        Some(plugin.as_bytes()),
    ))?;
    Ok(())
}

/// Clears the capabilities in a response that the server did not offer, and returns the rest.
///
/// Clients claim all that they can do, but send the fields only of what both sides can. The parser
/// goes by the claim.
fn keep_offered_capabilities(packet: &mut [u8], offered: Capability) -> Result<Capability, Hangup> {
    let Some(claimed) = packet.first_chunk_mut::<4>() else {
        return Err(malformed("the login is too short"));
    };
    let agreed = Capability::from_bits_truncate(u32::from_le_bytes(*claimed)) & offered;
    *claimed = agreed.bits().to_le_bytes();
    Ok(agreed)
}

fn parse_response(packet: &[u8], agreed: Capability) -> Option<HandshakeResponse<'_>> {
    if !agreed.contains(Capability::CLIENT_PROTOCOL_41) {
        return None;
    }
    // A panic of the parser means a malformed packet, as its errors do.
    match catch_panic(|| ParseBuf(packet).parse::<HandshakeResponse>(())) {
        Ok(Ok(response)) => Some(response),
        _ => None,
    }
}

/// Has the client make its proof anew, with this plugin.
fn ask_for_proof(wire: &mut Wire, plugin: AuthPlugin, nonce: &[u8]) -> Result<Vec<u8>, Hangup> {
    wire.send_value(&AuthSwitchRequest::new(plugin.as_bytes(), nonce))?;
    wire.receive(MAX_LOGIN_BYTES)
}
