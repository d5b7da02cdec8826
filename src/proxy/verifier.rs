//! Verifies a server's certificate as rustls does, and also accepts one that is itself a trusted root, as OpenSSL does.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

#[derive(Debug)]
pub(super) struct Verifier {
    pub chains: Arc<WebPkiServerVerifier>,
    pub roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(own, intermediates, name, ocsp, now) {
            // webpki gets that far only with a certificate whose dates are right.
            Err(error) if error.to_string().contains("CaUsedAsEndEntity") && self.roots.contains(own) => {
                verify_server_name(&ParsedCertificate::try_from(own)?, name).map(|()| ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_self_signed_certificate_counts_if_it_is_trusted_current_and_for_the_name() {
        let [trusted, other] = [(); 2].map(|()| {
            let mut terms = rcgen::CertificateParams::new(["a.test".to_owned()]).unwrap();
            terms.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            terms.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().clone()
        });
        let mut store = rustls::RootCertStore::empty();
        store.add(trusted.clone()).unwrap();
        let provider = crate::proxy::tls::provider();
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build().unwrap();
        let verifier = Verifier { chains, roots: vec![trusted.clone()] };
        let passes = |own, name, now| {
            verifier.verify_server_cert(own, &[], &ServerName::try_from(name).unwrap(), &[], now).is_ok()
        };
        assert!(passes(&trusted, "a.test", UnixTime::now()));
        assert!(!passes(&trusted, "b.test", UnixTime::now()) && !passes(&other, "a.test", UnixTime::now()));
        assert!(!passes(&trusted, "a.test", UnixTime::since_unix_epoch(Duration::from_secs(1 << 37))));
    }
}
