//! Encrypts a connection between two processes with TLS 1.3.
//!
//! Every process derives the same key pair from the cluster's secret, and trusts that key alone. So
//! there are no certificates to hand out, and each end proves that it knows the secret.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ring::hmac;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
};
use timely::communication::allocator::zero_copy::stream::Stream;

/// The name in every process's certificate.
const NAME: &str = "tideload";
/// An Ed25519 key in PKCS #8 is these bytes and then its seed (RFC 8410).
const PKCS8_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// So much is read from a socket, or encrypted, at once.
const CHUNK_BYTES: usize = 64 << 10;

/// What a process needs to encrypt its connections.
pub(super) struct Keys {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Keys {
    pub(super) fn derive(secret: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let master = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let seed = hmac::sign(&master, b"the key of a tideload cluster's links");
        let key = PrivatePkcs8KeyDer::from([PKCS8_HEADER, seed.as_ref()].concat());
        let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate = rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&pair)?;
        let chain = vec![certificate.der().clone()];
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone())?;
        let roots = Arc::new(roots);

        #[allow(deprecated, reason = "a second provider is a long C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let versions = [&rustls::version::TLS13];
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), PrivateKeyDer::from(key.clone_key()))?;
        let callers =
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(callers)
            .with_single_cert(chain, PrivateKeyDer::from(key))?;
        // No connection is ever resumed.
        server.send_tls13_tickets = 0;
        Ok(Self {
            client: Arc::new(client),
            server: Arc::new(server),
        })
    }

    /// Does the TLS handshake on a connection that this process opened.
    pub(super) fn call(&self, socket: TcpStream) -> io::Result<Channel> {
        let name = ServerName::try_from(NAME).expect("it is a valid name");
        let tls = ClientConnection::new(self.client.clone(), name).map_err(io::Error::other)?;
        Channel::encrypted(socket, tls.into())
    }

    /// Does the TLS handshake on a connection that this process accepted.
    pub(super) fn answer(&self, socket: TcpStream) -> io::Result<Channel> {
        let tls = ServerConnection::new(self.server.clone()).map_err(io::Error::other)?;
        Channel::encrypted(socket, tls.into())
    }
}

/// A connection to another process, which may be encrypted.
///
/// One clone may read while another writes. The state of TLS is never locked during a wait for the
/// socket, so neither blocks the other.
pub(crate) struct Channel {
    pub socket: TcpStream,
    tls: Option<Arc<Mutex<Connection>>>,
    /// What has been read from the socket, of which TLS has had the first `consumed` bytes.
    incoming: Vec<u8>,
    consumed: usize,
    outgoing: Vec<u8>,
}

fn lock(tls: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    tls.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Channel {
    pub(super) fn plain(socket: TcpStream) -> Self {
        Self {
            socket,
            tls: None,
            incoming: Vec::new(),
            consumed: 0,
            outgoing: Vec::new(),
        }
    }

    fn encrypted(mut socket: TcpStream, mut tls: Connection) -> io::Result<Self> {
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut socket)?;
        }
        tls.set_buffer_limit(None);
        Ok(Self {
            tls: Some(Arc::new(Mutex::new(tls))),
            ..Self::plain(socket)
        })
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else {
            return self.socket.read(buffer);
        };
        loop {
            let mut state = lock(tls);
            match state.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.consumed < self.incoming.len() {
                self.consumed += state.read_tls(&mut &self.incoming[self.consumed..])?;
                state.process_new_packets().map_err(io::Error::other)?;
                continue;
            }
            drop(state);
            self.incoming.resize(CHUNK_BYTES, 0);
            self.consumed = CHUNK_BYTES;
            let length = self.socket.read(&mut self.incoming)?;
            self.incoming.truncate(length);
            self.consumed = 0;
            if length == 0 {
                return Ok(0);
            }
        }
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else {
            return self.socket.write(bytes);
        };
        let mut state = lock(tls);
        let length = state
            .writer()
            .write(&bytes[..bytes.len().min(CHUNK_BYTES)])?;
        self.outgoing.clear();
        while state.wants_write() {
            state.write_tls(&mut self.outgoing)?;
        }
        drop(state);
        self.socket.write_all(&self.outgoing)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

impl Stream for Channel {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            tls: self.tls.clone(),
            ..Self::plain(self.socket.try_clone()?)
        })
    }

    fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(is_nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    fn pair(caller_secret: &'static str, answerer_secret: &str) -> [io::Result<Channel>; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let caller = thread::spawn(move || Keys::derive(caller_secret).unwrap().call(socket));
        let answered = Keys::derive(answerer_secret)
            .unwrap()
            .answer(listener.accept().unwrap().0);
        [caller.join().unwrap(), answered]
    }

    #[test]
    fn both_ends_send_more_than_their_sockets_hold_at_once() {
        let sent: Vec<u8> = (0..12_000_000_u32)
            .map(|index| (index % 251) as u8)
            .collect();
        thread::scope(|scope| {
            for end in pair("one", "one") {
                let mut reader = end.unwrap();
                let mut writer = reader.try_clone().unwrap();
                let sent = &sent;
                scope.spawn(move || {
                    writer.write_all(sent).unwrap();
                    writer.shutdown(Shutdown::Write).unwrap();
                });
                scope.spawn(move || {
                    let mut received = Vec::new();
                    reader.read_to_end(&mut received).unwrap();
                    assert!(received == *sent);
                });
            }
        });
    }

    #[test]
    fn another_secret_fails_both_ends() {
        assert!(pair("one", "other").iter().all(Result::is_err));
    }
}
