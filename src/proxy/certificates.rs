//! The certificate authority of one session. Its keys are made on first use, and never leave this process.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use sha1::{Digest, Sha1};

use super::tls::{self, Roots};
use crate::rule::Host;

const MOST_HOSTS: usize = 1024;

#[derive(Default)]
pub struct Authority {
    keys: OnceCell<Result<Keys, String>>,
    /// By host, and by whether the client speaks HTTP/2 alone.
    servers: RefCell<HashMap<(Host, bool), Arc<ServerConfig>>>,
}

struct Keys {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Every host's certificate is for this one.
    server: KeyPair,
}

/// What a job's clients read to trust the session, beside whatever the user trusts.
pub struct TrustFiles {
    /// For clients whose variable replaces their own roots.
    pub bundle: Vec<u8>,
    /// For those whose variable adds to them.
    pub additions: Vec<u8>,
    pub java_store: Vec<u8>,
}

fn parameters(name: &str) -> Result<CertificateParams, Box<dyn Error>> {
    let day = |offset: i32| -> Result<_, jiff::Error> {
        let date = Offset::UTC.to_datetime(Timestamp::now()).date().checked_add(offset.days())?;
        Ok(rcgen::date_time_ymd(date.year().into(), date.month().cast_unsigned(), date.day().cast_unsigned()))
    };
    let mut serial = [0; 16];
    rustix::rand::getrandom(&mut serial, rustix::rand::GetRandomFlags::empty())?;
    let mut parameters = CertificateParams::default();
    parameters.not_before = day(-1)?;
    parameters.not_after = day(365)?;
    parameters.serial_number = Some(SerialNumber::from_slice(&serial));
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}

impl Keys {
    fn new() -> Result<Self, Box<dyn Error>> {
        let mut own = parameters("Corral, for one session")?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(own, KeyPair::generate()?)?, server: KeyPair::generate()? })
    }

    fn server(&self, host: &Host, protocol: &[u8]) -> Result<ServerConfig, Box<dyn Error>> {
        let mut own = parameters("A host, as Corral shows it")?;
        own.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Ip(address) => SanType::IpAddress(*address),
        }];
        own.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        own.use_authority_key_identifier_extension = true;
        let certificate = own.signed_by(&self.server, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.server.serialize_der());
        let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(config)
    }
}

impl Authority {
    fn keys(&self) -> Result<&Keys, String> {
        self.keys.get_or_init(|| Keys::new().map_err(|error| error.to_string())).as_ref().map_err(String::clone)
    }

    pub(super) fn server(&self, host: &Host, is_http2: bool) -> Result<Arc<ServerConfig>, String> {
        let mut servers = self.servers.borrow_mut();
        let key = (host.clone(), is_http2);
        if let Some(config) = servers.get(&key) {
            return Ok(config.clone());
        }
        let config =
            self.keys()?.server(host, if is_http2 { b"h2" } else { b"http/1.1" }).map_err(|error| error.to_string())?;
        if servers.len() == MOST_HOSTS {
            servers.clear();
        }
        Ok(servers.entry(key).or_insert(config.into()).clone())
    }

    pub(super) fn trust_files(
        &self,
        roots: &Roots,
        projects: &[CertificateDer<'static>],
    ) -> Result<TrustFiles, String> {
        let additions: Vec<_> = [self.keys()?.issuer.der()].into_iter().chain(&roots.extra).chain(projects).collect();
        let all: Vec<_> = additions.iter().copied().chain(&roots.usual).collect();
        Ok(TrustFiles { bundle: pem(&all), additions: pem(&additions), java_store: java_store(&all) })
    }
}

fn pem(certificates: &[&CertificateDer<'_>]) -> Vec<u8> {
    let mut text = Vec::new();
    for certificate in certificates {
        text.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            text.extend(line);
            text.push(b'\n');
        }
        text.extend(b"-----END CERTIFICATE-----\n");
    }
    text
}

/// A key store in the format JKS, which every Java reads without a password. Its checksum is for the usual one.
fn java_store(certificates: &[&CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    let counted = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(counted(&number.to_string()));
        // When it was added.
        store.extend(0_u64.to_be_bytes());
        store.extend(counted("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    store.extend(Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&store).finalize());
    store
}
