//! Checks MySQL's proofs of a password, without keeping the password.
//!
//! A client sends the digest of its password, masked by the digest of a nonce and of what we store.

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, digest};
use tideload_catalog::Verifier;

/// The kind of proof that a client sends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Proof {
    Native,
    CachingSha2,
}

fn hash(algorithm: &'static Algorithm, bytes: &[u8]) -> Vec<u8> {
    digest(algorithm, bytes).as_ref().to_vec()
}

pub(crate) fn verifier_of(password: &str) -> Verifier {
    Verifier {
        sha1: hash(&SHA1, &hash(&SHA1, password.as_bytes())),
        sha256: hash(&SHA256, &hash(&SHA256, password.as_bytes())),
    }
}

impl Proof {
    /// Returns whether the client that sent these bytes knows the password.
    pub(crate) fn holds(self, sent: &[u8], nonce: &[u8], verifier: &Verifier) -> bool {
        let (algorithm, stored, seed) = match self {
            Self::Native => (&SHA1, &verifier.sha1, [nonce, &verifier.sha1].concat()),
            Self::CachingSha2 => (
                &SHA256,
                &verifier.sha256,
                [&verifier.sha256, nonce].concat(),
            ),
        };
        let mask = hash(algorithm, &seed);
        let unmasked: Vec<u8> = sent
            .iter()
            .zip(&mask)
            .map(|(byte, mask)| byte ^ mask)
            .collect();
        // A proof holds for one nonce, so the time that this comparison takes tells nothing.
        sent.len() == mask.len() && hash(algorithm, &unmasked) == *stored
    }
}
