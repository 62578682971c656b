use joinctl_model::facts::capi::{CapiMachine, ControllerRole};
use joinctl_model::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight, Cluster, Csr, CsrState, Node};
use joinctl_model::formats::certs;
use joinctl_model::formats::time::ago;
use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::shell;
use joinctl_model::step::{Action, Step, StepKind};

use super::csr_mismatch;
use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::{HostContext, Stage, kubelet_health, restart, serving_csr};
use crate::links::addresses;
use crate::platforms::capi::{CapiEvidence, approver};

pub static CAUSE: Cause = Cause {
    name: "identity.csr-pending",
    title: "The node's certificate signing request (CSR) is not approved",
    explanation: "A client request that stays pending keeps the node from registering. A serving request that stays \
        pending breaks logs and exec. Kubernetes itself never approves serving requests.",
    check: "Run `kubectl get csr`, and read the log of the controller that should approve the requests.",
    advice: "Check that the request comes from this machine, and approve it. Then fix the approver, or every renewal \
        will also stay pending.",
    command: Some("kubectl certificate approve NAME"),
    explained_by: &["identity.csr-mismatch"],
    recovered_by: &[r"(is|approved,) issued|Rotating certificates|Certificate expiration is"],
    patterns: &[
        Pattern::new(
            82,
            concat!(
                r"no serving certificate available for the kubelet|csr-\S+ .*\bPending\b",
                r"|certificate request was not signed|(Timed out|failed) waiting for (the )?(certificate|CSR)",
                r"|Pending CSRs: \d+; Max pending|too many recent pending CSRs",
                r"|not permitted to approve requests with signerName",
                r"|recognized csr .* but subject access review was not approved"
            ),
        ),
        Pattern::new(
            72,
            concat!(
                r":10250\b.*remote error: tls: internal error",
                r"|error dialing backend: remote error: tls: internal error"
            ),
        )
        .on(Link::Kubelet),
        Pattern::new(
            40,
            concat!(
                r"Waiting for client certificate to be issued",
                r"|certificate signing request \S+ is approved, waiting to be issued"
            ),
        )
        .symptom(),
        Pattern::new(
            74,
            concat!(
                r"Node approval failed|Could not find csr for nodes|Timed out accepting certificate signing",
                r"|CSRs? .*(not (been |yet )?approved|pending approval|awaiting approval)|Unable to approve CSR",
                r"|rejected as the flow is disabled|Failed to list (CSRs|machines in API group)|no approver"
            ),
        ),
        shared::ANONYMOUS.odds(45),
        shared::NO_NODE_FOR_MACHINE.odds(22),
        shared::ABOUT_CSRS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

/// A working approver takes well under a second.
const APPROVAL_TIMEOUT_SECONDS: i64 = 4;
/// OpenShift's approver may first have to wait for the Machine's status.
const MACHINE_APPROVER_TIMEOUT_SECONDS: i64 = 30;

fn rule(context: &HostContext) -> Option<Finding> {
    if let Some(capi_machine) = context.capi_machine().filter(|capi_machine| capi_machine.has_approver()) {
        return by_the_machine_approver(context, capi_machine);
    }
    let cluster = context.cluster?;
    let subject = format!("system:node:{}", context.node_name());
    let signer = if context.live_node().is_some() { certs::SERVING_SIGNER } else { certs::CLIENT_SIGNER };
    let is_own =
        |csr: &&Csr| csr.signer == signer && csr.contents().is_some_and(|asked| asked.common_names.contains(&subject));
    let latest =
        cluster.csrs.iter().flatten().filter(is_own).max_by_key(|csr| (csr.created, csr.state == CsrState::Issued));
    let csr = latest.filter(|csr| {
        matches!(csr.state, CsrState::Pending | CsrState::Approved)
            && (context.age(csr.created) >= APPROVAL_TIMEOUT_SECONDS
                || context.live_node().is_some()
                || lacks_auto_approval(cluster))
    });
    let state = csr.map(|csr| {
        let state = if csr.state == CsrState::Approved { "approved but not issued" } else { "pending" };
        format!("{} was created {}, and is {state}", csr.name, ago(context.now(), csr.created))
    });
    match context.live_node() {
        Some(node) => serving(context, node, csr?, state?),
        None if context.stage == Stage::Joined => None,
        None => client(context, cluster, state.filter(|_| context.stage != Stage::Fresh)),
    }
}

fn by_the_machine_approver(context: &HostContext, capi_machine: &CapiMachine) -> Option<Finding> {
    let request = approver::request(context).filter(|request| request.is_own)?;
    let finding = match capi_machine.stopped(ControllerRole::Approver) {
        Some(_) => context.confirmed(&CAUSE, "waits for a certificate: the machine approver is not running"),
        None if request.objection.is_none() && context.age(request.csr.created) >= MACHINE_APPROVER_TIMEOUT_SECONDS => {
            context.likely(&CAUSE, "waits for a certificate: its request matches the Machine but is not approved")
        }
        None => return None,
    };
    let filed = format!("{} was created {}, and is pending", request.csr.name, ago(context.now(), request.csr.created));
    let finding = finding.with_evidence("cluster", filed).with_controller(capi_machine, ControllerRole::Approver);
    let finding = match request.objection {
        Some(_) => finding,
        None => finding.suggest(
            "the cluster",
            "Until then, check that the request comes from this machine, and approve it.",
            format!("kubectl certificate approve {}", shell::quote(&request.csr.name)),
        ),
    };
    Some(csr_mismatch::scope_to_request(context, finding))
}

fn lacks_auto_approval(cluster: &Cluster) -> bool {
    cluster.bootstrap_lacks.iter().flatten().any(|right| *right == BootstrapRight::AutoApproval)
        && !cluster.lacks_config_map("kubeadm-config")
}

fn client(context: &HostContext, cluster: &Cluster, state: Option<String>) -> Option<Finding> {
    let lacks_auto_approval = lacks_auto_approval(cluster);
    let finding = match &state {
        Some(_) if !lacks_auto_approval && cluster.may_be_restarting() => context
            .likely(
                &CAUSE,
                "has no credentials yet: kube-controller-manager, which approves certificates, stopped a moment ago",
            )
            .advise("here", "If the control plane is restarting, wait a minute and try again.")
            .advise("a control plane", "Otherwise, read the log of kube-controller-manager, and start it again.")
            .fixed_by_add(context.facts.intent.failed_step.is_none()),
        Some(_) => context
            .confirmed(&CAUSE, "has no credentials: its certificate request has not been approved")
            .fixed_by_add(context.facts.intent.failed_step.is_none()),
        None if lacks_auto_approval && context.host.is_some() => context
            .likely(&CAUSE, "will have to wait for someone to approve its request for a certificate")
            .blocks_if(false),
        None => return None,
    };
    let finding = finding
        .with_optional_evidence("cluster", state)
        .with_optional_evidence("cluster", restart::controller_silence(context));
    let finding = finding.with_optional_evidence(
        "cluster",
        lacks_auto_approval.then(|| format!("the group {BOOTSTRAP_GROUP} is not approved automatically")),
    );
    let step = Step::new(
        StepKind::Grant,
        "Restore kubeadm's binding that approves new nodes",
        Action::GrantBootstrap(BootstrapRight::AutoApproval),
    );
    Some(finding.fix_with(
        "the cluster",
        Grade::Consent,
        lacks_auto_approval.then_some(step),
        Some("kubeadm init phase bootstrap-token".into()),
    ))
}

fn serving(context: &HostContext, node: &Node, csr: &Csr, state: String) -> Option<Finding> {
    let finding = context
        .confirmed(&CAUSE, "has a serving certificate request that is not approved: logs and exec need the certificate")
        .with_evidence("cluster", state);
    let finding =
        finding.on_link(Link::Kubelet).blocks_if(kubelet_health::fails(context, &node.name)).fixed_by_add(true);
    if context.host.is_none() || csr.state != CsrState::Pending {
        return Some(finding.suggest(
            "here",
            "Check that the request names only this machine, and approve it.",
            format!("kubectl certificate approve {}", shell::quote(&csr.name)),
        ));
    }
    let machine = addresses::node_record(context);
    Some(match serving_csr::objection(&machine, csr) {
        Some(objection) => finding
            .with_evidence("cluster", objection)
            .advise("here", "Do not approve the request until you know the reason for this mismatch."),
        None => {
            let step = Step::new(
                StepKind::ServingCertificate,
                "Approve the certificate request, which names only this machine",
                Action::ApproveServing(machine),
            );
            finding.fix_with(
                "the cluster",
                Grade::Safe,
                Some(step),
                Some(format!("kubectl certificate approve {}", shell::quote(&csr.name))),
            )
        }
    })
}
