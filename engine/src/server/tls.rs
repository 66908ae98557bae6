//! The server's certificate: the operator's, or else a self-signed one.

use std::path::Path;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tideload_base::{Error, Result};

use crate::cluster::usage;

/// A certificate chain with its private key.
pub(super) struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// Reads a chain and its key from PEM files.
    pub(super) fn read(chain_file: &Path, key_file: &Path) -> Result<Self> {
        let chain = read_chain(chain_file).map_err(|error| unreadable(chain_file, error))?;
        let key =
            PrivateKeyDer::from_pem_file(key_file).map_err(|error| unreadable(key_file, error))?;
        Ok(Self { chain, key })
    }

    /// Makes a new key, and a certificate for `localhost` that it signs.
    pub(super) fn self_signed() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])
            .map_err(Error::internal)?;
        Ok(Self {
            chain: vec![made.cert.into()],
            key: made.signing_key.into(),
        })
    }

    /// Returns the SHA-256 of the server's own certificate, in hexadecimal.
    pub(super) fn fingerprint(&self) -> Option<String> {
        let hash = digest(&SHA256, self.chain.first()?);
        Some(
            hash.as_ref()
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        )
    }

    /// Makes the configuration with which connections start TLS.
    pub(super) fn into_config(self) -> Result<Arc<ServerConfig>> {
        let mismatch = |error: rustls::Error| {
            usage(format_args!(
                "--tls-cert and --tls-key do not go together: {error}"
            ))
        };
        #[allow(
            deprecated,
            reason = "the stores' clients use ring too, and a second provider is a long C build"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(mismatch)?
            .with_no_client_auth()
            .with_single_cert(self.chain, self.key)
            .map_err(mismatch)?;
        Ok(Arc::new(config))
    }
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_file_iter(path)?.collect()
}

fn unreadable(path: &Path, error: pem::Error) -> Error {
    usage(format_args!(
        "cannot read {} as PEM: {error}",
        path.display()
    ))
}
