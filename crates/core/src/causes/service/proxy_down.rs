use crate::causes::{Cause, Rule};
use crate::diagnose::Case;
use crate::diagnose::links::Break;
use crate::facts::cluster::Pod;
use crate::plan::{Action, Step};
use crate::report::Confidence::Likely;
use crate::report::{Finding, Grade, Link};
use crate::shell;

pub static CAUSE: Cause = Cause {
    name: "service.proxy-down",
    title: "kube-proxy does not route Services on the node",
    explanation: "kube-proxy turns a Service's address into the address of a pod. Without it, the Node is Ready and \
        its pods reach neither DNS nor the API server.",
    check: "Run `kubectl -n kube-system get pods -l k8s-app=kube-proxy -o wide`, and read the log of this node's.",
    advice: "Mend what its log names. If it has no pod here, check its DaemonSet's nodeSelector and tolerations.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

const ROOTS: &[&str] = &["runtime.", "kubelet.", "host.", "@api", "dns.resolv-conf-missing"];

fn rule(case: &Case) -> Option<Finding> {
    let node = case.live_node().filter(|_| case.workload().is_some())?;
    let set = case.cluster?.daemon_sets().iter().find(|set| set.name == "kube-proxy" && set.desired > 0)?;
    let is_proxy = |pod: &&Pod| {
        !pod.deleting && pod.namespace == set.namespace && pod.owner.as_ref().is_some_and(|(_, name)| *name == set.name)
    };
    let pod = case.pods().iter().find(is_proxy);
    let untranslated = case.links().broken.iter().find(|broken| matches!(broken.kind, Break::Untranslated));
    let finding = match (pod, untranslated) {
        (Some(pod), _) if pod.restarts > 0 && !pod.ready && case.age(node.created) > 15 => case
            .likely(&CAUSE, "does not route Services: kube-proxy does not run")
            .on_link(Link::Service)
            .saw("cluster", format!("{} is not ready, after {} restarts", pod.full_name(), pod.restarts)),
        (Some(pod), Some(broken)) => {
            let restart =
                Action::DeletePod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() };
            let step = Step::new("restart-proxy", "Restart kube-proxy, which writes its rules again", restart);
            let by_hand = format!("kubectl -n {} delete pod {}", shell::quote(&pod.namespace), shell::quote(&pod.name));
            broken.finding(&CAUSE, Likely, "kube-proxy has written no rule for it").mend(
                "the cluster",
                Grade::Consent,
                Some(step),
                Some(by_hand),
            )
        }
        (None, Some(broken)) => broken.finding(&CAUSE, Likely, "kube-proxy has no pod on this node"),
        _ => return None,
    };
    Some(finding.symptom_of(ROOTS).add_mends(true))
}
