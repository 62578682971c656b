//! What `add` records of a machine, by which its requests for a serving certificate are judged.

use std::net::IpAddr;

use super::cluster::Csr;
use crate::formats::certs::SERVING_SIGNER;

/// The names and addresses that are one machine's own.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct NodeRecord {
    pub node: String,
    pub names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl NodeRecord {
    /// Whether its kubelet filed this request for a serving certificate.
    pub fn has_filed(&self, csr: &Csr) -> bool {
        csr.signer == SERVING_SIGNER && csr.requester == format!("system:node:{}", self.node)
    }
}
