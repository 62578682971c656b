//! Turns a broken link into a finding, and names the causes that would account for it.

use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Confidence, Finding, Root};

use super::Cause;
use crate::causes;
use crate::context::login::FailedHop;
use crate::links::{BrokenLink, LinkFault, Symptom};

impl BrokenLink {
    pub fn finding(&self, cause: &Cause, confidence: Confidence, why: impl AsRef<str>) -> Finding {
        let finding = Finding::new(cause, confidence, format!("{}: {}", self.headline, why.as_ref()));
        let mut finding = Finding { evidence: self.evidence.clone(), path: Some(self.path.clone()), ..finding };
        // Two user-defined links, or the paths from two clients, may fail for different reasons.
        finding.relations.fault = match self.link {
            Link::Named(name) if !matches!(self.kind, LinkFault::ResolverSilent | LinkFault::ResolvConfMissing) => {
                name.to_string()
            }
            Link::Ssh | Link::Agent | Link::ReturnProxy if self.is_inward => self.dialler.clone(),
            _ => String::new(),
        };
        finding
            .on_link(self.link)
            .blocks_if(self.blocks)
            .fixed_by_add(self.fixed_by_add)
            .symptom_of(&self.symptom.map(roots).unwrap_or_default())
    }
}

impl FailedHop<'_> {
    pub fn finding(&self, cause: &Cause, confidence: Confidence, why: impl AsRef<str>) -> Finding {
        self.broken(LinkFault::Refused, "log in to").finding(cause, confidence, why)
    }
}

fn roots(symptom: Symptom) -> Vec<Root> {
    match symptom {
        Symptom::SshSilent => vec![
            Root::Cause(&causes::host::down::CAUSE),
            Root::Cause(&causes::host::cpu_starved::CAUSE),
            Root::Cause(&causes::host::memory_starved::CAUSE),
            Root::Cause(&causes::machine::not_provisioned::CAUSE),
        ],
        Symptom::KubeletSilent => vec![
            Root::Cause(&causes::host::down::CAUSE),
            Root::Cause(&causes::host::cpu_starved::CAUSE),
            Root::Cause(&causes::host::memory_starved::CAUSE),
            Root::Cause(&causes::net::mtu::CAUSE),
            Root::Cause(&causes::net::cidr_overlap::CAUSE),
            Root::Cause(&causes::net::no_route::CAUSE),
            Root::Cause(&causes::net::wrong_node_ip::CAUSE),
        ],
        Symptom::OverlayDeviceMissing => {
            vec![Root::Family(CauseFamily::Cni), Root::Link(Link::Api), Root::Family(CauseFamily::Runtime)]
        }
        Symptom::OverlaySilent => vec![
            Root::Family(CauseFamily::Cni),
            Root::Cause(&causes::net::wrong_node_ip::CAUSE),
            Root::Cause(&causes::net::no_route::CAUSE),
            Root::Cause(&causes::net::cidr_overlap::CAUSE),
            Root::Cause(&causes::host::module_missing::CAUSE),
        ],
        Symptom::ServiceSilent => vec![Root::Any],
        Symptom::OwnApiServerDown => vec![
            Root::Family(CauseFamily::Etcd),
            Root::Link(Link::EtcdPeer),
            Root::Link(Link::EtcdClient),
            Root::Cause(&causes::kubelet::stopped::CAUSE),
            Root::Cause(&causes::runtime::down::CAUSE),
        ],
        Symptom::LocalProxyDown => vec![Root::Family(CauseFamily::Kubelet), Root::Family(CauseFamily::Runtime)],
        Symptom::ReturnProxyDown => vec![Root::Link(Link::ReturnProxy)],
    }
}
