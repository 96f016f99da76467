//! Chooses the root certificates that TLS trusts.

use std::sync::Arc;

use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};

/// The system CA bundles of Debian, Fedora and Alpine.
const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

fn config(roots: RootCerts) -> TlsConfig {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange; docs/architecture.md says why it is used")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build()
}

/// `None` if `pem` holds no certificate.
pub fn trust(pem: &[u8]) -> Option<TlsConfig> {
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let certificates: Vec<Certificate<'static>> = parse_pem(pem).filter_map(certificate).collect();
    (!certificates.is_empty()).then(|| config(RootCerts::new_with_certs(&certificates)))
}

/// The machine's certificates, as PEM.
pub fn system_bundle() -> Option<Vec<u8>> {
    BUNDLES.iter().find_map(|path| std::fs::read(path).ok())
}

/// The machine's bundle, or else Mozilla's, which is inside the binary.
pub fn system_trust() -> TlsConfig {
    BUNDLES.iter().find_map(|path| trust(&std::fs::read(path).ok()?)).unwrap_or_else(|| config(RootCerts::WebPki))
}
