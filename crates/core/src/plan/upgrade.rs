//! Brings a node's kubelet level with the control plane.

use super::add::refusal;
use super::drain::{self, Drain, Ending};
use super::packages::{self, Needs, oldest_containerd};
use super::{Action, Plan, Step, Subject, offline, runtime};
use crate::causes::kubelet::version_skew;
use crate::causes::runtime::too_old;
use crate::diagnose::Case;
use crate::facts::host::Host;
use crate::report::Finding;
use crate::version::Version;

/// On a Node from its cordon to the end of its upgrade. The value says whether the cordon is joinctl's to lift.
pub const UPGRADING: &str = "joinctl/uncordon-after-upgrade";
const PACKAGED_KUBELET: [&str; 2] = ["/usr/bin/kubelet", "/bin/kubelet"];

pub(super) struct Upgrade<'a> {
    /// At the new version.
    subject: Subject<'a>,
    node_uid: String,
    from: Version,
    is_control_plane: bool,
    pub uncordons: bool,
}

/// Without `--upgrade`, a node that is behind only gets a note.
pub(super) fn due<'a>(
    case: &Case<'a>,
    host: &Host,
    subject: &Subject<'a>,
    plan: &mut Plan,
) -> Result<Option<Upgrade<'a>>, Box<Finding>> {
    let Some((node, from)) =
        case.node.filter(|_| case.is_member()).and_then(|node| Some((node, Version::find_in(&node.kubelet_version)?)))
    else {
        return Ok(None);
    };
    // `kubeadm upgrade apply` sets this, and the other control planes follow it.
    let newest = subject.cluster.kubeadm_config()["kubernetesVersion"]
        .as_str()
        .and_then(Version::find_in)
        .unwrap_or(subject.version);
    let to = if node.is_control_plane() { newest } else { subject.version };
    let begun = node.annotations.get(UPGRADING).filter(|_| from <= to);
    let is_due = from < to || begun.is_some();
    // A worker that has to wait for the control planes is drained later in the same run.
    if subject.request.upgrade && (is_due || from < newest) {
        plan.losses = drain::losses(drain::known_pods(case)?);
    }
    if !is_due || !subject.request.upgrade {
        let next = if is_due {
            format!("{} --upgrade", case.add_command())
        } else {
            "upgrade the control planes first".to_owned()
        };
        plan.notes.extend(
            (from < newest).then(|| format!("Its kubelet is {from}, behind the control plane's {newest}: {next}")),
        );
        plan.notes.extend(begun.filter(|_| from >= newest).map(|_| format!("Its upgrade was interrupted: {next}")));
        return Ok(None);
    }
    if let Some(seen) = origin_doubt(host).filter(|_| begun.is_none()) {
        let finding =
            refusal(case, &version_skew::CAUSE, "cannot be upgraded: its kubelet did not come from packages", seen);
        return Err(Box::new(finding.advise(&case.name, format!("Bring it to {to} with whatever installed it."))));
    }
    if to.minor > from.minor + 1 {
        let finding = refusal(
            case,
            &version_skew::CAUSE,
            "cannot be upgraded: kubeadm skips no minor version",
            format!("it is at {from}, and the control plane at {to}"),
        );
        return Err(Box::new(finding.advise("here", "Take it out with joinctl remove, and add it again.")));
    }
    if let Some(old) =
        host.program_version("containerd").filter(|version| case.uses_containerd() && *version < oldest_containerd(to))
    {
        let finding = refusal(
            case,
            &too_old::CAUSE,
            &format!("cannot be upgraded: its containerd is too old for {to}"),
            format!("containerd is {old}"),
        );
        return Err(Box::new(
            finding.advise(&case.name, format!("Install containerd {} or later first.", oldest_containerd(to))),
        ));
    }
    let uncordons = begun.map_or(!node.unschedulable, |value| value == "true");
    Ok(Some(Upgrade {
        subject: Subject { version: to, ..subject.clone() },
        node_uid: node.uid.clone(),
        from,
        is_control_plane: node.is_control_plane(),
        uncordons,
    }))
}

fn origin_doubt(host: &Host) -> Option<String> {
    let Some(package) = host.package("kubelet") else { return Some("no kubelet package is installed".to_owned()) };
    let running = host.kubelet_process().and_then(|process| process.command.split(' ').next());
    let elsewhere = running.into_iter().chain(host.basic("tool_kubelet")).find(|path| !PACKAGED_KUBELET.contains(path));
    let replaced = host.program_version("kubelet").filter(|version| *version != package.version);
    elsewhere
        .map(|path| format!("its kubelet is {path}"))
        .or(replaced.map(|version| format!("the package is {}, and the program is {version}", package.version)))
}

impl Upgrade<'_> {
    /// All that can fail for want of a download comes before the drain.
    pub fn begin(&self, plan: &mut Plan) {
        let (subject, to) = (&self.subject, self.subject.version);
        plan.supplies = offline::supplies(subject, Needs::UPGRADE);
        plan.then(packages::repositories(subject, Needs::UPGRADE));
        plan.then([Step::script(
            "download",
            format!("Download kubelet and kubeadm {to}"),
            packages::download(subject),
        )]);
        let has_images = plan.steps().any(|step| step.name == "images");
        plan.then(runtime::images(subject).filter(|_| subject.request.egress.offline && !has_images));
        let images = if self.is_control_plane { offline::control_plane_images(subject) } else { String::new() };
        let commands = format!(
            "{}{images}env -u HTTPS_PROXY -u https_proxy kubeadm upgrade node{}\n{}systemctl daemon-reload\nrestart_service kubelet\n",
            packages::raise(subject, "kubeadm"),
            super::kernel::preflight_flags(subject),
            packages::raise(subject, "kubelet")
        );
        let cordon = Action::BeginUpgrade { node_uid: self.node_uid.clone(), uncordons: self.uncordons };
        let drain = Drain {
            node_uid: self.node_uid.clone(),
            ending: Ending::Kubelet,
            consent: subject.request.consent.clone(),
        };
        plan.then([
            Step::new("cordon", "Cordon the Node", cordon),
            Step::new("evict", "Evict its pods", Action::Evict(drain)),
            Step::script("upgrade", format!("Upgrade from {} to {to}", self.from), commands),
            Step::new("version", format!("Wait for the kubelet to report {to}"), Action::AwaitKubelet(to)),
        ]);
    }

    pub fn end(self) -> Step {
        let title = if self.uncordons { "Uncordon the Node" } else { "Leave the Node cordoned, as it was" };
        Step::new("uncordon", title, Action::EndUpgrade { uncordons: self.uncordons })
    }
}

impl Plan {
    /// The title of its upgrade, if it drains the node for one.
    pub fn upgrade(&self) -> Option<&str> {
        self.steps().find(|step| step.name == "upgrade").map(|step| step.title.as_str())
    }
}
