//! Verifies a certificate chain's issuer, name and dates, and reports each result separately.

use std::net::IpAddr;
use std::time::Duration;

use joinctl_model::facts::link_probe::Handshake;
use joinctl_model::formats::certs::Certificate;
use ring::digest::{SHA256, digest};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::tls::PROVIDER;
use crate::util::{find, hex};

const MAX_CHAIN: usize = 10;

pub fn verify(chain: &[CertificateDer<'_>], host: &str, roots: Option<&str>, now: i64) -> Handshake {
    let chain = chain.get(..MAX_CHAIN).unwrap_or(chain);
    let described: Vec<_> = chain.iter().map(describe).collect();
    let leaf = chain.first().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
    let name = ServerName::try_from(host).ok();
    let name_matches = leaf.zip(name).is_some_and(|(leaf, name)| verify_server_name(&leaf, &name).is_ok());
    let leaf_in_date = described.first().is_some_and(|leaf| is_in_date(leaf, now));
    let (trusted, in_date) = match roots.and_then(|pem| possible_roots(pem, chain)) {
        None => (None, leaf_in_date),
        Some(roots) => {
            // rustls ignores a root's own dates. Go and OpenSSL, which the nodes use, do not.
            let current: Vec<_> = roots.iter().filter(|root| is_in_date(&describe(root), now)).cloned().collect();
            // If the certificates were ever all valid, they were valid at the latest `not_before`.
            let times = [now].into_iter().chain(described.iter().map(|certificate| certificate.not_before));
            let verdicts: Vec<_> = times.map(|time| chains_to_root(chain, &roots, time)).collect();
            if verdicts.contains(&Some(true)) {
                (Some(true), leaf_in_date && chains_to_root(chain, &current, now) == Some(true))
            } else {
                (if verdicts.contains(&None) { None } else { Some(false) }, leaf_in_date)
            }
        }
    };
    Handshake { chain: described, trusted, name_matches, in_date }
}

fn is_in_date(certificate: &Certificate, now: i64) -> bool {
    (certificate.not_before..=certificate.not_after).contains(&now)
}

/// The roots that mention an issuer of the chain, to spare parsing the rest. `None` when the PEM holds no certificate.
fn possible_roots(pem: &str, chain: &[CertificateDer<'_>]) -> Option<Vec<CertificateDer<'static>>> {
    let pem = pem.trim_start_matches('\u{feff}');
    let mut roots: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).filter_map(Result::ok).collect();
    if roots.is_empty() {
        return None;
    }
    let issuer = |der: &CertificateDer<'_>| Some(X509Certificate::from_der(der).ok()?.1.issuer().as_raw().to_vec());
    let issuers: Vec<_> = chain.iter().filter_map(issuer).collect();
    roots.retain(|root| issuers.iter().any(|issuer| find(root, issuer).is_some()));
    Some(roots)
}

/// `None` when a signature is of a kind that cannot be checked here.
fn chains_to_root(chain: &[CertificateDer<'_>], roots: &[CertificateDer<'static>], time: i64) -> Option<bool> {
    let (leaf, intermediates) = chain.split_first()?;
    if roots.iter().any(|root| root.as_ref() == leaf.as_ref()) {
        return Some(true);
    }
    if roots.is_empty() {
        return Some(false);
    }
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let time = UnixTime::since_unix_epoch(Duration::from_secs(time.try_into().unwrap_or(0)));
    let leaf = ParsedCertificate::try_from(leaf).ok()?;
    let algorithms = PROVIDER.signature_verification_algorithms.all;
    match verify_server_cert_signed_by_trust_anchor(&leaf, &store, intermediates, time, algorithms) {
        Err(Error::InvalidCertificate(CertificateError::UnsupportedSignatureAlgorithmContext { .. })) => None,
        verdict => Some(verdict.is_ok()),
    }
}

fn describe(der: &CertificateDer<'_>) -> Certificate {
    let Ok((_, parsed)) = X509Certificate::from_der(der) else { return Certificate::default() };
    let name = |name: &GeneralName<'_>| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
        }
        _ => None,
    };
    let alternatives = parsed.subject_alternative_name().ok().flatten();
    Certificate {
        subject: parsed.subject().to_string(),
        issuer: parsed.issuer().to_string(),
        names: alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(name).collect(),
        not_before: parsed.validity().not_before.timestamp(),
        not_after: parsed.validity().not_after.timestamp(),
        pin: format!("sha256:{}", hex(digest(&SHA256, parsed.public_key().raw).as_ref())),
    }
}
