//! The cluster's secret, and the TLS credentials that follow from it.
//!
//! Anyone who can reach a node sees its public key and can test guesses at the token against it, so
//! the key is derived slowly. Neither token nor key can be formatted by accident.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use argon2::{Algorithm, Argon2, Params, Version};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::crypto::{CryptoError, HmacKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};

const MIN_TOKEN_CHARS: usize = 32;
/// Part of the protocol: other costs give another key.
const KDF_MEMORY_KIB: u32 = 16 * 1024;
const KDF_PASSES: u32 = 2;
/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410).
const ED25519_PKCS8_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// The one name in the one certificate.
pub(super) const TLS_NAME: &str = "streamd";

/// Why there is no usable token.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// It would be too easy to guess.
    #[error(
        "the token has {0} characters, but needs {MIN_TOKEN_CHARS} or more; `streamd token` makes a good one"
    )]
    TooShort(usize),
    /// Its file cannot be read.
    #[error("cannot read the token file {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// The secret that all nodes and clients of a cluster share.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    /// The environment variable that may hold the token.
    pub const VARIABLE: &str = "STREAMD_TOKEN";

    /// Takes `text`, less the white space and byte order mark that editors put around it.
    pub fn new(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        match text.chars().count() {
            length @ ..MIN_TOKEN_CHARS => Err(TokenError::TooShort(length)),
            _ => Ok(Self(text.to_owned())),
        }
    }

    /// Reads a file that holds just the token.
    pub fn read(path: &Path) -> Result<Self, TokenError> {
        Self::new(&fs::read_to_string(path).map_err(|cause| TokenError::Unreadable(path.to_owned(), cause))?)
    }

    /// Makes a token of 256 random bits.
    pub fn generate() -> Self {
        Self(format!("sd_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())))
    }

    /// The secret itself. Keep it out of logs.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What a [`Token`] is stretched to, and just as secret. It serializes so that a supervisor can
/// hand it to a worker, over a pipe.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterKey([u8; 32]);

impl ClusterKey {
    /// Runs Argon2id, which takes some tens of milliseconds.
    pub fn derive(token: &Token) -> Self {
        let costs = Params::new(KDF_MEMORY_KIB, KDF_PASSES, 1, None).expect("the costs are in range");
        let mut key = [0; 32];
        Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
            .hash_password_into(token.0.as_bytes(), b"streamd cluster key", &mut key)
            .expect("the salt and the key are long enough");
        Self(key)
    }

    /// TLS for both ends, each presenting the cluster's certificate and trusting no other.
    pub(super) fn tls(&self) -> Result<(QuicServerConfig, QuicClientConfig), Box<dyn std::error::Error>> {
        let seed = blake3::derive_key("streamd tls key", &self.0);
        let key = PrivatePkcs8KeyDer::from([ED25519_PKCS8_HEADER, &seed].concat());
        let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate = rcgen::CertificateParams::new([TLS_NAME.to_owned()])?.self_signed(&pair)?;
        let chain = vec![certificate.der().clone()];
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.der().clone())?;
        let roots = Arc::new(roots);

        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key().into())?;
        server.send_tls13_tickets = 0;
        let client = rustls::ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key.into())?;
        Ok((server.try_into()?, client.try_into()?))
    }

    /// A key that is the same for every process of this cluster that ever listens on `port`.
    pub(super) fn reset_key(&self, port: u16) -> ResetKey {
        ResetKey(blake3::derive_key("streamd stateless reset", &[&self.0[..], &port.to_le_bytes()].concat()))
    }
}

impl fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterKey(..)")
    }
}

/// Lets a restarted process tell its predecessor's peers, at their first packet, to reconnect.
pub(super) struct ResetKey([u8; 32]);

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(blake3::keyed_hash(&self.0, data).as_bytes());
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (blake3::keyed_hash(&self.0, data) == *signature).then_some(()).ok_or(CryptoError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_the_same_however_its_file_was_saved() {
        let token = Token::generate();
        assert_eq!(Token::new(&format!("\u{feff}{}\r\n", token.reveal())).unwrap(), token);
        assert!(!format!("{token:?}").contains(token.reveal()));
        assert!(matches!(Token::new(&format!("{:40}", "short")), Err(TokenError::TooShort(5))));
    }
}
