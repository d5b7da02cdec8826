//! TLS to the servers that the supervisor itself speaks to. A job's own TLS passes through unread.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::TlsConnector;

use super::dial::{Link, with_timeout};
use crate::planner::Environment;
use crate::rule::Host;

pub(super) struct Tls {
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's roots, as they do in OpenSSL.
    file: Option<PathBuf>,
    directories: Vec<PathBuf>,
    /// `NODE_EXTRA_CA_CERTS` adds to them.
    extra: Option<PathBuf>,
    /// Reading the roots takes milliseconds, and most sessions never need them.
    connector: OnceCell<Result<TlsConnector, String>>,
}

impl Tls {
    pub fn from_env(env: &Environment) -> Self {
        Self {
            file: env.get("SSL_CERT_FILE").map(PathBuf::from),
            directories: env.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths).collect(),
            extra: env.get("NODE_EXTRA_CA_CERTS").map(PathBuf::from),
            connector: OnceCell::new(),
        }
    }

    pub async fn encrypt(&self, link: Link, host: &Host) -> io::Result<Link> {
        let connector = self.connector.get_or_init(|| self.load()).clone().map_err(io::Error::other)?;
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Ip(address) => ServerName::from(*address),
        };
        Ok(Link::Wrapped(Box::new(with_timeout(connector.connect(name, link.boxed())).await?)))
    }

    fn load(&self) -> Result<TlsConnector, String> {
        let file = |path: &PathBuf| load_certs_from_paths(Some(path), None);
        let directory = |path: &Path| load_certs_from_paths(None, Some(path));
        let mut found: Vec<_> = self.file.iter().map(file).collect();
        found.extend(self.directories.iter().map(|path| directory(path)));
        if found.is_empty() {
            found.push(load_native_certs());
        }
        found.extend(self.extra.iter().map(file));

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.iter().flat_map(|found| found.certs.iter().cloned()));
        if roots.is_empty() {
            let cause = found.iter().flat_map(|found| &found.errors).next();
            return Err(cause.map_or_else(|| "no root certificate was found".into(), ToString::to_string));
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the alternative needs a C toolchain and cmake"
        )]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    }
}
