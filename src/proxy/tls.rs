//! TLS to servers. Every certificate is verified, against the roots that the user's own tools trust.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{CertificateResult, load_certs_from_paths, load_native_certs};
use tokio_rustls::TlsConnector;

use super::dial::{Link, with_timeout};
use super::identity::Identity;
use super::verifier::Verifier;
use crate::planner::Environment;
use crate::rule::Host;

/// The variables by which one tool or another is told of a company's authority.
const ADDING: [&str; 8] = [
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

pub(super) struct Tls {
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's roots, as they do in OpenSSL.
    file: Option<PathBuf>,
    directories: Vec<PathBuf>,
    extra: Vec<PathBuf>,
    /// Finds further files, in the settings of the user's tools.
    pub more: Box<dyn Fn() -> Vec<PathBuf>>,
    pub identity: Option<Identity>,
    /// Reading the roots takes milliseconds, and most sessions never need them.
    roots: OnceCell<Roots>,
    connector: OnceCell<Result<TlsConnector, String>>,
}

pub(super) struct Roots {
    pub usual: Vec<CertificateDer<'static>>,
    /// Those that the user has added.
    pub extra: Vec<CertificateDer<'static>>,
    first_error: Option<String>,
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative needs a C toolchain and cmake"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A job may have put a pipe in a file's place.
pub(super) fn load_file(path: &Path) -> CertificateResult {
    load_certs_from_paths(path.is_file().then_some(path), None)
}

impl Tls {
    pub fn from_env(env: &Environment) -> Self {
        Self {
            file: env.get("SSL_CERT_FILE").map(PathBuf::from),
            directories: env.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths).collect(),
            extra: ADDING.iter().filter_map(|name| env.get(name)).map(PathBuf::from).collect(),
            more: Box::new(Vec::new),
            identity: None,
            roots: OnceCell::new(),
            connector: OnceCell::new(),
        }
    }

    pub async fn encrypt(&self, link: Link, host: &Host) -> io::Result<Link> {
        self.encrypt_for(link, host, Vec::new()).await
    }

    /// `protocols` are offered in the handshake.
    pub async fn encrypt_for(&self, link: Link, host: &Host, protocols: Vec<Vec<u8>>) -> io::Result<Link> {
        let connector = self.connector.get_or_init(|| self.connector()).clone().map_err(io::Error::other)?;
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Ip(address) => ServerName::from(*address),
        };
        Ok(Link::Wrapped(Box::new(with_timeout(connector.with_alpn(protocols).connect(name, link.boxed())).await?)))
    }

    pub fn roots(&self) -> &Roots {
        self.roots.get_or_init(|| {
            let mut found: Vec<_> = self.file.iter().map(|path| load_file(path)).collect();
            found.extend(self.directories.iter().map(|path| load_certs_from_paths(None, Some(path))));
            if found.is_empty() {
                found.push(load_native_certs());
            }
            let first_error = found.iter().flat_map(|found| &found.errors).next().map(ToString::to_string);
            let usual: Vec<_> = found.into_iter().flat_map(|found| found.certs).collect();
            let mut extra: Vec<_> =
                self.extra.iter().chain(&(self.more)()).flat_map(|path| load_file(path).certs).collect();
            let mut seen = HashSet::new();
            extra.retain(|certificate| seen.insert(certificate.clone()));
            Roots { usual, extra, first_error }
        })
    }

    fn connector(&self) -> Result<TlsConnector, String> {
        let Roots { usual, extra, first_error } = self.roots();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(usual.iter().chain(extra).cloned());
        if store.is_empty() {
            return Err(first_error.clone().unwrap_or_else(|| "no root certificate was found".into()));
        }
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build();
        let roots = usual.iter().chain(extra).cloned().collect();
        let verifier = Arc::new(Verifier { chains: chains.map_err(|cause| cause.to_string())?, roots });
        let config = ClientConfig::builder_with_provider(provider());
        let config = config.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
        let config = config.dangerous().with_custom_certificate_verifier(verifier);
        let config = match &self.identity {
            Some(Identity { chain, key, .. }) => config.with_client_auth_cert(chain.clone(), key.clone_key()),
            None => Ok(config.with_no_client_auth()),
        };
        Ok(Arc::new(config.map_err(|cause| format!("the client certificate cannot be used: {cause}"))?).into())
    }
}
