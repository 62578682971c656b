//! The rules by which OpenShift's machine approver judges a request. It gives its reason only in its log.

use std::net::IpAddr;

use joinctl_model::facts::capi::MachineObject;
use joinctl_model::facts::cluster::{Cluster, Csr, CsrState};
use joinctl_model::formats::certs::{CLIENT_SIGNER, CsrContents, SERVING_SIGNER};
use joinctl_model::formats::time::duration;

use crate::context::HostContext;

const BOOTSTRAPPER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const EARLIEST_SECONDS: i64 = -10;
const LATEST_SECONDS: i64 = 2 * 3600;

/// A request that has not been granted, and that is this Machine's or may be.
pub struct PendingCsr<'a> {
    pub csr: &'a Csr,
    /// The name that it asks for.
    pub node: String,
    /// False when all that ties it to this Machine is that it is no other's.
    pub is_own: bool,
    /// The first rule that it fails.
    pub objection: Option<String>,
}

pub fn request<'a>(context: &HostContext<'a>) -> Option<PendingCsr<'a>> {
    let capi_machine = context
        .capi_machine()
        .filter(|capi_machine| capi_machine.has_approver() && capi_machine.has_vm() && !capi_machine.is_deleting())?;
    let (machine, cluster) = capi_machine.machine.as_ref().zip(context.cluster)?;
    let mut names = capi_machine.names();
    names.extend(context.host.map(|host| context.kubelet_name(host)));
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
    let is_among = |names: &[String], node: &str| names.iter().any(|name| short(name) == short(node));
    let signer = if machine.node.is_some() || context.live_node().is_some() { SERVING_SIGNER } else { CLIENT_SIGNER };
    // A node whose certificate has lapsed begins again.
    let is_new_start =
        |csr: &Csr| csr.signer == CLIENT_SIGNER && csr.requester == BOOTSTRAPPER && !context.has_ready_node();
    let asked =
        cluster.csrs.iter().flatten().filter(|csr| csr.signer == signer || is_new_start(csr)).filter_map(|csr| {
            let asked = csr.contents()?;
            let node = asked.common_names.first()?.strip_prefix("system:node:")?.to_owned();
            let is_own =
                names.contains(&node) || (is_among(&names, &node) && !capi_machine.other_names.contains(&node));
            let is_stray = signer == CLIENT_SIGNER
                && context.host.is_none()
                && csr.state == CsrState::Pending
                && csr.created >= machine.object.created
                && !is_among(&capi_machine.other_names, &node);
            (is_own || is_stray).then_some((csr, asked, node, is_own))
        });
    let (csr, asked, node, is_own) =
        asked.max_by_key(|(csr, .., is_own)| (*is_own, csr.created, csr.state == CsrState::Issued))?;
    let objection = match csr.signer.as_str() {
        // Cluster API has yet to copy them from the provider.
        _ if machine.object.addresses.is_empty() && capi_machine.is_young() => None,
        CLIENT_SIGNER => client_csr_objection(csr, &asked, &node, machine, cluster),
        _ => serving_csr_objection(csr, &asked, &node, machine),
    };
    (csr.state == CsrState::Pending).then_some(PendingCsr { csr, node, is_own, objection })
}

fn listed(machine: &MachineObject, kinds: &[&str]) -> Vec<String> {
    let addresses = machine.object.addresses.iter().filter(|(kind, _)| kinds.contains(&kind.as_str()));
    addresses.map(|(_, address)| address.trim_end_matches('.').to_lowercase()).collect()
}

fn shown(names: &[String]) -> String {
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

fn has_usages(csr: &Csr, purpose: &str) -> bool {
    let mut usages: Vec<&str> =
        csr.usages.iter().map(String::as_str).filter(|usage| *usage != "key encipherment").collect();
    usages.sort_by_key(|usage| *usage == purpose);
    usages == ["digital signature", purpose]
}

fn client_csr_objection(
    csr: &Csr,
    asked: &CsrContents,
    node: &str,
    machine: &MachineObject,
    cluster: &Cluster,
) -> Option<String> {
    let names = listed(machine, &["InternalDNS"]);
    let delay = csr.created.saturating_sub(machine.object.created);
    Some(if asked.organizations != ["system:nodes"] {
        format!("the organization must be system:nodes alone, but it is {}", shown(&asked.organizations))
    } else if !asked.names.is_empty() {
        format!("a client request must have no alternative names, but this one has {}", shown(&asked.names))
    } else if !has_usages(csr, "client auth") {
        format!("the usages must be digital signature and client auth, but they are {}", shown(&csr.usages))
    } else if csr.requester != BOOTSTRAPPER {
        format!("the requester must be {BOOTSTRAPPER}, but it is {}", csr.requester)
    } else if cluster.node(node).is_some() {
        format!("no Node may have the name yet, but {node} exists")
    } else if !names.contains(&node.trim_end_matches('.').to_lowercase()) {
        format!(
            "the name must be an InternalDNS address of the Machine: the request asks for {node}, but the Machine has {}",
            shown(&names)
        )
    } else if let Some(name) = &machine.node {
        format!("the Machine must have no Node yet, but its nodeRef is {name}")
    } else if !(EARLIEST_SECONDS..=LATEST_SECONDS).contains(&delay) {
        let when = if delay < 0 { "before" } else { "after" };
        format!(
            "the request must be created within 2 h of the Machine, but it was created {} {when} the Machine",
            duration(delay)
        )
    } else {
        return None;
    })
}

fn serving_csr_objection(csr: &Csr, asked: &CsrContents, node: &str, machine: &MachineObject) -> Option<String> {
    let names = listed(machine, &["InternalDNS", "ExternalDNS", "Hostname"]);
    let addresses = listed(machine, &["InternalIP", "ExternalIP"]);
    let foreign = asked.names.iter().find_map(|name| match name.parse::<IpAddr>() {
        Ok(address) => (!addresses.iter().any(|own| own.parse() == Ok(address))).then(|| {
            format!(
                "each address must be the Machine's: the request asks for {name}, but the Machine has {}",
                shown(&addresses)
            )
        }),
        Err(_) => (!names.contains(&name.trim_end_matches('.').to_lowercase())).then(|| {
            format!(
                "each name must be the Machine's: the request asks for {name}, but the Machine has {}",
                shown(&names)
            )
        }),
    });
    if csr.requester != format!("system:node:{node}") || !csr.groups.iter().any(|group| group == "system:nodes") {
        Some(format!("the requester must be the node {node} itself, but it is {}", csr.requester))
    } else if !asked.organizations.iter().any(|name| name == "system:nodes") {
        Some(format!("the organizations must include system:nodes, but they are {}", shown(&asked.organizations)))
    } else if !has_usages(csr, "server auth") {
        Some(format!("the usages must be digital signature and server auth, but they are {}", shown(&csr.usages)))
    } else {
        foreign
    }
}
