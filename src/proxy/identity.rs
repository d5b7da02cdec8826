//! The client certificate that a company's endpoint for the model may ask for.

use std::path::PathBuf;

use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::planner::Environment;

const CERTIFICATE: &str = "CLAUDE_CODE_CLIENT_CERT";
const KEY: &str = "CLAUDE_CODE_CLIENT_KEY";
const PASSPHRASE: &str = "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE";

pub struct Identity {
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
    pub key_file: PathBuf,
}

impl Identity {
    pub fn from_env(env: &Environment) -> Result<Option<Self>, String> {
        let Some(certificate_file) = env.get(CERTIFICATE) else { return Ok(None) };
        let key_file = env.get(KEY).ok_or(format!("{CERTIFICATE} is set without {KEY}. Set both"))?;
        let read = |file: &str| {
            crate::git::read(file.as_ref()).ok_or(format!("{file} cannot be read. Check {CERTIFICATE} and {KEY}"))
        };
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(certificate_file)?).flatten().collect();
        if chain.is_empty() {
            return Err(format!("{certificate_file} holds no certificate in PEM form. Check {CERTIFICATE}"));
        }
        let text = read(key_file)?;
        let key = PrivateKeyDer::from_pem_slice(&text).ok().or_else(|| decrypted(&text, env.get(PASSPHRASE)?));
        let key = key.ok_or(format!("{key_file} holds no key that can be used. Check {KEY} and {PASSPHRASE}"))?;
        Ok(Some(Self { chain, key, key_file: key_file.into() }))
    }
}

fn decrypted(text: &[u8], passphrase: &str) -> Option<PrivateKeyDer<'static>> {
    let (_, document) = SecretDocument::from_pem(str::from_utf8(text).ok()?).ok()?;
    let plain = EncryptedPrivateKeyInfoRef::try_from(document.as_bytes()).ok()?.decrypt(passphrase).ok()?;
    Some(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
}
