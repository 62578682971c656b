//! The kubelet's kubeconfig and client certificate.

use super::Kubelet;
use crate::facts::host::Section;
use crate::facts::host::output::{field, pem_field};
use crate::formats::certs::{self, Certificate};

/// The kubeconfig of a kubelet that has finished its bootstrap.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub path: String,
    pub server: Option<String>,
    /// PEM.
    pub ca: Option<String>,
    pub client: Option<Certificate>,
}

impl Credentials {
    pub fn node_name(&self) -> Option<&str> {
        self.client.as_ref()?.subject.split(", ").find_map(|part| part.strip_prefix("CN=system:node:"))
    }
}

impl<'a> Kubelet<'a> {
    pub fn credentials(self) -> Option<Credentials> {
        let text = self.host.text(Section::Credentials);
        Some(Credentials {
            path: field(text, "path")?.to_owned(),
            // A file that names no server is no kubeconfig.
            server: Some(field(text, "server")?.to_owned()),
            ca: pem_field(text, "certificate-authority-data"),
            client: pem_field(text, "client-certificate-data").and_then(|pem| certs::parse(&pem).into_iter().next()),
        })
    }
}
