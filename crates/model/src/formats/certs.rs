//! Certificates and signing requests.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_parser::prelude::*;

pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// DNS names and addresses.
    pub names: Vec<String>,
    pub not_before: i64,
    pub not_after: i64,
    /// `sha256:` and the hex digest of the SubjectPublicKeyInfo, as kubeadm pins it.
    pub pin: String,
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_der(der: &[u8]) -> Option<Certificate> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let names = certificate.subject_alternative_name().ok().flatten();
    Some(Certificate {
        subject: certificate.subject().to_string(),
        issuer: certificate.issuer().to_string(),
        names: names.iter().flat_map(|names| &names.value.general_names).map(name_text).collect(),
        not_before: certificate.validity().not_before.timestamp(),
        not_after: certificate.validity().not_after.timestamp(),
        pin: format!("sha256:{}", sha256_hex(certificate.public_key().raw)),
    })
}

pub fn parse(pem: &str) -> Vec<Certificate> {
    Pem::iter_from_buffer(pem.as_bytes()).map_while(Result::ok).filter_map(|block| from_der(&block.contents)).collect()
}

pub fn pins(pem: &str) -> Vec<String> {
    parse(pem).into_iter().map(|certificate| certificate.pin).collect()
}

/// Each SHA-256 by which a platform's agent may pin this bundle: of its text, as served or as `jq` prints it, or of one root.
pub fn bundle_digests(pem: &str) -> Vec<String> {
    let texts = [pem.to_owned(), format!("{}\n", pem.trim_end()), format!("{pem}\n"), pem.trim_end().to_owned()];
    let blocks = Pem::iter_from_buffer(pem.as_bytes()).map_while(Result::ok).map(|block| block.contents);
    texts.into_iter().map(String::into_bytes).chain(blocks).map(|bytes| sha256_hex(&bytes)).collect()
}

fn name_text(name: &GeneralName) -> String {
    match name {
        GeneralName::DNSName(name) => (*name).to_owned(),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))
                .map_or_else(|_| name.to_string(), |address| address.to_string())
        }
        other => other.to_string(),
    }
}

/// What a CSR asks for.
#[derive(Debug, Default)]
pub struct CsrContents {
    pub common_names: Vec<String>,
    pub organizations: Vec<String>,
    pub names: Vec<String>,
}

/// `None` unless it parses and is signed by its own key.
pub fn parse_request(pem: &str) -> Option<CsrContents> {
    let block = Pem::iter_from_buffer(pem.as_bytes()).next()?.ok()?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
    request.verify_signature().ok()?;
    let subject = &request.certification_request_info.subject;
    let text = |value: &AttributeTypeAndValue| value.as_str().unwrap_or("?").to_owned();
    let mut names = Vec::new();
    for extension in request.requested_extensions().into_iter().flatten() {
        if let ParsedExtension::SubjectAlternativeName(listed) = extension {
            names.extend(listed.general_names.iter().map(name_text));
        }
    }
    Some(CsrContents {
        common_names: subject.iter_common_name().map(text).collect(),
        organizations: subject.iter_organization().map(text).collect(),
        names,
    })
}
