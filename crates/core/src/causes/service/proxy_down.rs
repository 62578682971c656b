use joinctl_model::facts::cluster::Pod;
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::Likely;
use joinctl_model::report::{CauseFamily, Finding, Grade, Root};
use joinctl_model::shell;
use joinctl_model::step::{Action, Step, StepKind};

use crate::causes::{self, Cause, Rule};
use crate::context::{HostContext, workload};
use crate::links::{LinkFault, Links, service};

pub static CAUSE: Cause = Cause {
    name: "service.proxy-down",
    title: "kube-proxy does not route Services on the node",
    explanation: "kube-proxy turns a Service's address into the address of a pod. Without it, the Node is Ready and \
        its pods reach neither DNS nor the API server.",
    check: "Run `kubectl -n kube-system get pods -l k8s-app=kube-proxy -o wide`, and read the log of the pod on this \
        node.",
    advice: "Fix the error in kube-proxy's log. If it has no pod on this node, check its DaemonSet's nodeSelector and \
        tolerations.",
    rule: Rule::OneWithLinks(rule),
    ..Cause::BLANK
};

const ROOTS: &[Root] = &[
    Root::Family(CauseFamily::Runtime),
    Root::Family(CauseFamily::Kubelet),
    Root::Family(CauseFamily::Host),
    Root::Link(Link::Api),
    Root::Cause(&causes::dns::resolv_conf_missing::CAUSE),
];

fn rule(context: &HostContext, links: &Links) -> Option<Finding> {
    let node = context.live_node().filter(|_| workload::pods_and_events(context).is_some())?;
    let set = context.cluster?.daemon_sets().iter().find(|set| set.name == "kube-proxy" && set.desired > 0)?;
    let is_proxy = |pod: &&Pod| {
        !pod.deleting && pod.namespace == set.namespace && pod.owner.as_ref().is_some_and(|(_, name)| *name == set.name)
    };
    let pod = workload::pods(context).iter().find(is_proxy);
    let untranslated = links.broken.iter().find(|broken| matches!(broken.kind, LinkFault::Untranslated));
    let finding = match (pod, untranslated) {
        (Some(pod), _) if pod.restarts > 0 && !pod.ready && context.age(node.created) > 15 => context
            .likely(&CAUSE, "does not route Services: kube-proxy is not running")
            .on_link(Link::Service)
            .with_evidence("cluster", format!("{} is not ready, after {} restarts", pod.full_name(), pod.restarts)),
        (Some(pod), Some(broken)) if !pod.is_running() => broken
            .finding(&CAUSE, Likely, "kube-proxy has not started")
            .with_evidence("cluster", format!("{} is {}", pod.full_name(), pod.phase)),
        (Some(pod), Some(broken)) => {
            restart(pod, broken.finding(&CAUSE, Likely, "kube-proxy has written no rule for the Service"))
        }
        (None, Some(broken)) => broken.finding(&CAUSE, Likely, "kube-proxy has no pod on this node"),
        (Some(pod), None) => {
            let finding =
                context.likely(&CAUSE, "does not route new Services: kube-proxy hangs").on_link(Link::Service);
            restart(
                pod,
                finding.with_evidence(
                    &context.name,
                    format!("{}: {}", pod.full_name(), service::proxy_complaint(context)?),
                ),
            )
        }
        (None, None) => return None,
    };
    Some(finding.symptom_of(ROOTS).fixed_by_add(true))
}

fn restart(pod: &Pod, finding: Finding) -> Finding {
    let restart = Action::DeletePod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() };
    let step = Step::new(StepKind::RestartProxy, "Restart kube-proxy, which writes its rules again", restart);
    let by_hand = format!("kubectl -n {} delete pod {}", shell::quote(&pod.namespace), shell::quote(&pod.name));
    finding.fix_with("the cluster", Grade::Consent, Some(step), Some(by_hand))
}
