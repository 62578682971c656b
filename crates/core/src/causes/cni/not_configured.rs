use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::Case;
use crate::facts::cluster::{DaemonSet, Pod};
use crate::plan::{Action, Step};
use crate::report::Confidence::Confirmed;
use crate::report::{Finding, Grade};
use crate::{cni, shell};

pub static CAUSE: Cause = Cause {
    name: "cni.not-configured",
    title: "No network plugin is configured",
    explanation: "The runtime finds no usable file in its CNI configuration folder, so the node stays NotReady. No \
        CNI is installed, or its pod has not started on this node. This is normal for a short while after a join.",
    check: "`ls /etc/cni/net.d`, and `kubectl get pods -A -o wide --field-selector spec.nodeName=NAME` for the CNI's \
        pod.",
    advice: "Install a CNI, or find out why its pod does not run on this node.",
    explained_by: &["cni.plugin-missing", "cni.no-pod-cidr"],
    recovered_by: &[recovery::NODE_READY, recovery::SANDBOX_RUNS],
    patterns: &[
        Pattern::new(
            52,
            concat!(
                r"cni plugin not initialized|cni config uninitialized|no networks found in /etc/cni",
                r"|No CNI configuration file in|NetworkPluginNotReady|no valid networks found in"
            ),
        )
        .unless(r"failed to load cni during init")
        .symptom(),
        Pattern::new(
            55,
            concat!(
                r"subnet\.env: no such file|/var/lib/calico/nodename: no such file",
                r"|error (parsing|loading) (CNI )?config(uration)?( list)?( file)?.*/etc/cni",
                r"|cni config load failed: failed to load CNI config|invalid cni config|missing network name",
                r"|unable to connect to Cilium (daemon|agent)"
            ),
        ),
        Pattern::new(40, r"no network config found in /etc/cni").warning(),
        Pattern::new(
            54,
            concat!(
                r"waiting for file \S*(subnet\.env|/cni/)|failed to load flannel 'subnet\.env'",
                r"|cni plugin is not ready|no CNI config(uration)?s? (file )?found"
            ),
        ),
        Pattern::new(
            38,
            concat!(
                r"NetworkUnavailable +True|NoRouteCreated|network is not ready: ",
                r"|untolerated taint .node\.cilium\.io/agent-not-ready"
            ),
        )
        .symptom(),
        shared::LISTED_NOT_READY.odds(22),
        shared::SANDBOX_RESTARTS.odds(20),
        shared::ABOUT_CNI_CONFIG.odds(11),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    let seen = absence(case)?;
    let finding = case
        .likely(&CAUSE, "has no pod network")
        .saw(if case.host.is_some() { &case.name } else { "cluster" }, seen)
        .symptom_of(&["*"]);
    let Some(cluster) = case.cluster.filter(|cluster| cluster.daemon_sets.is_ok() && case.workload().is_some()) else {
        return Some(finding);
    };
    let node = case.live_node()?;
    let sets: Vec<&DaemonSet> = cluster.cni_daemon_sets().collect();
    let Some(set) = sets.first() else {
        // An operator makes its DaemonSet only once its own image is pulled, which may take minutes.
        let operator = case.pods().iter().find(|pod| pod.name.starts_with("tigera-operator-"));
        if operator.is_some() || !case.request().images.is_empty() {
            let advice = "Read the log of the pod network's operator. Calico's also needs an Installation resource.";
            let finding = finding.saw("cluster", "no DaemonSet installs one yet");
            return Some(finding.advise("the cluster", advice));
        }
        let finding = Finding { confidence: Confirmed, ..finding }.saw("cluster", "no DaemonSet installs one");
        return Some(finding.advise("the cluster", "Install a pod network, such as Calico, Cilium or Flannel."));
    };
    let is_agent = |pod: &&Pod| {
        !pod.deleting
            && pod
                .owner
                .as_ref()
                .is_some_and(|(_, name)| sets.iter().any(|set| set.name == *name && set.namespace == pod.namespace))
    };
    let Some(agent) = case.pods().iter().find(is_agent) else {
        let finding = Finding { confidence: Confirmed, ..finding }
            .saw("cluster", format!("{}/{} has no pod on this node", set.namespace, set.name));
        return (case.age(node.created) > 8).then(|| {
            finding.advise("the cluster", "Check that DaemonSet's nodeSelector and tolerations against the Node.")
        });
    };
    let logs =
        format!("kubectl -n {} logs {} --all-containers", shell::quote(&agent.namespace), shell::quote(&agent.name));
    if agent.ready {
        let command = format!("kubectl -n {} delete pod {}", shell::quote(&agent.namespace), shell::quote(&agent.name));
        let step = Step::new(
            "restart-agent",
            "Restart the pod that writes it",
            Action::DeletePod { namespace: agent.namespace.clone(), name: agent.name.clone(), uid: agent.uid.clone() },
        );
        let finding = finding.saw("cluster", format!("{} runs", agent.full_name())).add_mends(true);
        return (case.age(agent.created) > 4)
            .then(|| finding.mend("the cluster", Grade::Consent, Some(step), Some(command)));
    }
    let waiting = agent
        .waiting
        .iter()
        .map(|waiting| format!("{} {}", waiting.reason, waiting.message))
        .next()
        .unwrap_or_else(|| agent.phase.clone());
    let finding = finding
        .saw("cluster", format!("{} is not ready, after {} restarts: {waiting}", agent.full_name(), agent.restarts))
        .add_mends(true);
    (agent.restarts > 0 || !case.is_starting(node)).then(|| finding.suggest("here", "Read why its agent fails.", logs))
}

/// What shows that the runtime has no network to give a pod.
fn absence(case: &Case) -> Option<String> {
    let reported = case
        .live_node()
        .and_then(|node| node.condition("Ready"))
        .filter(|ready| ready.status == "False" && ready.message.contains("NetworkReady=false"));
    let folder = case.containerd_settings().and_then(|settings| settings.as_ref().ok()?.cni_config_folder.as_deref());
    match case.joined_host().filter(|_| case.uses_containerd()).zip(folder) {
        Some((host, "/etc/cni/net.d")) => match cni::active_config(host) {
            None => Some("/etc/cni/net.d has no config".to_owned()),
            Some((path, plugins)) => plugins.is_empty().then(|| format!("{path} is not a valid config")),
        },
        Some((_, other)) => reported.map(|ready| format!("containerd reads {other}, and says: {}", ready.message)),
        None => reported.map(|ready| ready.message.clone()),
    }
}
