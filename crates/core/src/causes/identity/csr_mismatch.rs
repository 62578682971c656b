use joinctl_model::facts::capi::ControllerRole;
use joinctl_model::facts::cluster::CsrState;
use joinctl_model::formats::certs::SERVING_SIGNER;
use joinctl_model::formats::time::ago;
use joinctl_model::link::Link;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule};
use crate::context::{HostContext, kubelet_health};
use crate::platforms::capi::{CapiEvidence, approver};

pub static CAUSE: Cause = Cause {
    name: "identity.csr-mismatch",
    title: "The certificate request does not match its Machine",
    explanation: "The approver is running but will not approve the request. The name or addresses in the request do \
        not match the Machine, or the request came too late.",
    check: "Compare the names and addresses in the request with the Machine's `status.addresses`; the approver's log \
        names the rule that failed.",
    advice: "Make the host name and addresses agree with the Machine, or widen the approver's allowed names and \
        ranges.",
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"failed to find machine for node|Unable to find machine for node",
                r"|not in machine (names|addresses)|No target machine|Missing SAN in ",
                r"|CSR.* creation time .* not in range|machine for node \S+ already has node ref",
                r"|cannot be associated with node|Denying kubelet-serving CSR",
                r"|SAN (DNS Name|IP address).* (is not|isn't|could not|not part|not contained)",
                r"|certificate signing request is denied"
            ),
        ),
        Pattern::new(
            72,
            concat!(
                r"CSR \S+ not authorized|csr-\S+ CSR not authorized|Could not authorize CSR",
                r"|csr-\S+ .*\bDenied\b"
            ),
        ),
        Pattern::new(
            88,
            concat!(
                r"failed to find machine with InternalDNS",
                r"|Subject Alternate Names? (values do not match|includes unknown)|mismatched CommonName",
                r"|Unrecoverable serving cert error|CSR.* does not match (the )?(machine|node|instance)",
                r"|exhausted all authorization methods|Could not use Machine for serving cert"
            ),
        ),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    machine_mismatch(context).or_else(|| denied(context))
}

fn machine_mismatch(context: &HostContext) -> Option<Finding> {
    let (capi_machine, request) = context.capi_machine().zip(approver::request(context))?;
    let objection = request.objection.filter(|_| request.is_own || !capi_machine.is_young())?;
    let rest = "has a certificate request that the approver will not approve";
    let finding = if request.is_own { context.confirmed(&CAUSE, rest) } else { context.likely(&CAUSE, rest) };
    let whose =
        if request.is_own { "" } else { "; no Machine has that name, so the request may come from this machine" };
    let filed = format!(
        "{} was created {} for {}{whose}",
        request.csr.name,
        ago(context.now(), request.csr.created),
        request.node
    );
    let finding = finding.with_evidence("cluster", filed).with_evidence("cluster", objection);
    let finding = if capi_machine.stopped(ControllerRole::Approver).is_some() {
        finding
    } else {
        finding.with_controller(capi_machine, ControllerRole::Approver)
    };
    let advice = "Make the host's name and addresses agree with the Machine, or delete the Machine so that it is \
        created again. Approve the request manually only if you know that it comes from this machine.";
    Some(scope_to_request(context, finding.advise("here", advice)))
}

/// An approver such as kubelet-csr-approver denies the request and gives a reason.
fn denied(context: &HostContext) -> Option<Finding> {
    let node = context.live_node().filter(|node| kubelet_health::fails(context, &node.name))?;
    let requester = format!("system:node:{}", node.name);
    let filed =
        context.cluster?.csrs.iter().flatten().filter(|csr| csr.signer == SERVING_SIGNER && csr.requester == requester);
    let csr = filed
        .max_by_key(|csr| (csr.created, csr.state != CsrState::Denied))
        .filter(|csr| csr.state == CsrState::Denied)?;
    let finding = context.likely(&CAUSE, "has no serving certificate: its request was denied");
    Some(scope_to_request(
        context,
        finding.with_evidence("cluster", format!("{} was denied: {}", csr.name, csr.denial)).fixed_by_add(true),
    ))
}

/// A node's request is for a serving certificate, which only the kubelet link needs.
pub(super) fn scope_to_request(context: &HostContext, finding: Finding) -> Finding {
    match context.live_node() {
        Some(node) => finding.on_link(Link::Kubelet).blocks_if(kubelet_health::fails(context, &node.name)),
        None => finding,
    }
}
