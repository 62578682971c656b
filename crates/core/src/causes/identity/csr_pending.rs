use crate::capi::approver;
use crate::causes::{Cause, LogWeight, Pattern, Rule, shared};
use crate::diagnose::{Case, Stage, ago};
use crate::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight, Cluster, Csr, CsrState, Node};
use crate::facts::machine::{Lineage, Role};
use crate::plan::{Action, Step};
use crate::report::{Finding, Grade, Link};
use crate::{certs, shell};

pub static CAUSE: Cause = Cause {
    name: "identity.csr-pending",
    title: "Nobody approves the node's certificate request",
    explanation: "A client request that stays pending keeps the node from registering. A serving request that does \
        breaks logs and exec; Kubernetes itself never approves those.",
    check: "`kubectl get csr`, and the log of whatever should approve them.",
    advice: "Check that the request is this machine's and approve it. Then repair the approver, or each renewal will \
        wait too.",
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
const PATIENCE_SECONDS: i64 = 4;
/// OpenShift's may first have to wait for the Machine's status.
const APPROVER_SECONDS: i64 = 30;

fn rule(case: &Case) -> Option<Finding> {
    if let Some(lineage) = case.lineage().filter(|lineage| lineage.has_approver()) {
        return by_the_machine_approver(case, lineage);
    }
    let cluster = case.cluster?;
    let subject = format!("system:node:{}", case.node_name());
    let signer = if case.live_node().is_some() { certs::SERVING_SIGNER } else { certs::CLIENT_SIGNER };
    let is_own = |csr: &&Csr| {
        csr.signer == signer && certs::requested(csr).is_some_and(|asked| asked.common_names.contains(&subject))
    };
    let latest =
        cluster.csrs.iter().flatten().filter(is_own).max_by_key(|csr| (csr.created, csr.state == CsrState::Issued));
    let csr = latest.filter(|csr| {
        matches!(csr.state, CsrState::Pending | CsrState::Approved)
            && (case.age(csr.created) >= PATIENCE_SECONDS || case.live_node().is_some() || is_unbound(cluster))
    });
    let state = csr.map(|csr| {
        let state = if csr.state == CsrState::Approved { "approved, and not issued" } else { "pending" };
        format!("{} was filed {}, and is {state}", csr.name, ago(case.now(), csr.created))
    });
    match case.live_node() {
        Some(node) => serving(case, node, csr?, state?),
        None if case.stage == Stage::Joined => None,
        None => client(case, cluster, state.filter(|_| case.stage != Stage::Fresh)),
    }
}

fn by_the_machine_approver(case: &Case, lineage: &Lineage) -> Option<Finding> {
    let request = approver::request(case).filter(|request| request.is_own)?;
    let finding = match lineage.stopped(Role::Approver) {
        Some(_) => case.confirmed(&CAUSE, "waits for a certificate: the machine approver does not run"),
        None if request.objection.is_none() && case.age(request.csr.created) >= APPROVER_SECONDS => {
            case.likely(&CAUSE, "waits for a certificate: its request matches the Machine, and is not approved")
        }
        None => return None,
    };
    let filed = format!("{} was filed {}, and is pending", request.csr.name, ago(case.now(), request.csr.created));
    let finding = finding.saw("cluster", filed).with_controller(lineage, Role::Approver);
    let finding = match request.objection {
        Some(_) => finding,
        None => finding.suggest(
            "the cluster",
            "Until then, check that the request is this machine's, and approve it.",
            format!("kubectl certificate approve {}", shell::quote(&request.csr.name)),
        ),
    };
    Some(super::csr_mismatch::of_its_kind(case, finding))
}

fn is_unbound(cluster: &Cluster) -> bool {
    cluster.bootstrap_lacks.iter().flatten().any(|right| *right == BootstrapRight::AutoApproval)
        && !cluster.lacks_config_map("kubeadm-config")
}

fn client(case: &Case, cluster: &Cluster, state: Option<String>) -> Option<Finding> {
    let is_unbound = is_unbound(cluster);
    let finding = match &state {
        Some(_) if !is_unbound && cluster.may_be_restarting() => case
            .likely(
                &CAUSE,
                "has no credentials yet: kube-controller-manager, which approves them, stopped a moment ago",
            )
            .advise("here", "If the control plane is restarting, wait a minute and try again.")
            .advise("a control plane", "Otherwise, read the log of kube-controller-manager, and start it again.")
            .add_mends(case.facts.intent.failed_step.is_none()),
        Some(_) => case
            .confirmed(&CAUSE, "has no credentials: nobody approves its request for a certificate")
            .add_mends(case.facts.intent.failed_step.is_none()),
        None if is_unbound && case.host.is_some() => case
            .likely(&CAUSE, "will have to wait for someone to approve its request for a certificate")
            .blocks_if(false),
        None => return None,
    };
    let finding = finding.saw_if("cluster", state).saw_if("cluster", case.controller_silence());
    let finding = finding
        .saw_if("cluster", is_unbound.then(|| format!("the group {BOOTSTRAP_GROUP} is not approved automatically")));
    let step = Step::new(
        "grant",
        "Restore kubeadm's binding that approves new nodes",
        Action::GrantBootstrap(BootstrapRight::AutoApproval),
    );
    Some(finding.mend(
        "the cluster",
        Grade::Consent,
        is_unbound.then_some(step),
        Some("kubeadm init phase bootstrap-token".into()),
    ))
}

fn serving(case: &Case, node: &Node, csr: &Csr, state: String) -> Option<Finding> {
    let finding = case
        .confirmed(&CAUSE, "has a serving certificate that nobody approves: logs and exec need it")
        .saw("cluster", state);
    let finding = finding.on_link(Link::Kubelet).blocks_if(case.kubelet_fails(&node.name)).add_mends(true);
    if case.host.is_none() || csr.state != CsrState::Pending {
        return Some(finding.suggest(
            "here",
            "Check that it names only this machine, and approve it.",
            format!("kubectl certificate approve {}", shell::quote(&csr.name)),
        ));
    }
    let machine = case.machine();
    Some(match machine.objection(csr) {
        Some(objection) => {
            finding.saw("cluster", objection).advise("here", "Do not approve it until you know why it asks for that.")
        }
        None => {
            let step = Step::new(
                "serving-certificate",
                "Approve it, since it names only this machine",
                Action::ApproveServing(machine),
            );
            finding.mend(
                "the cluster",
                Grade::Safe,
                Some(step),
                Some(format!("kubectl certificate approve {}", shell::quote(&csr.name))),
            )
        }
    })
}
