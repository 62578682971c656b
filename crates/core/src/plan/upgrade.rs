//! Brings a node's kubelet level with the control plane.

use joinctl_model::facts::host::Host;
use joinctl_model::formats::version::Version;
use joinctl_model::report::Finding;
use joinctl_model::step::{Action, Drain, Plan, PodTermination, Step, StepKind};

use super::add::refusal;
use super::drain;
use crate::causes::kubelet::version_skew;
use crate::causes::runtime::too_old;
use crate::context::{HostContext, container_runtime};
use crate::steps::packages::{self, PackageNeeds, oldest_containerd};
use crate::steps::{NodeSetup, kernel, offline, runtime};

/// On a Node from its cordon to the end of its upgrade. The value says whether the cordon is joinctl's to lift.
pub const UPGRADING: &str = "joinctl/uncordon-after-upgrade";
const PACKAGED_KUBELET: [&str; 2] = ["/usr/bin/kubelet", "/bin/kubelet"];

pub(super) struct Upgrade<'a> {
    /// At the new version.
    setup: NodeSetup<'a>,
    node_uid: String,
    from: Version,
    is_control_plane: bool,
    pub uncordons: bool,
}

/// Without `--upgrade`, a node that is behind only gets a note.
pub(super) fn due<'a>(
    context: &HostContext<'a>,
    host: &Host,
    setup: &NodeSetup<'a>,
    plan: &mut Plan,
) -> Result<Option<Upgrade<'a>>, Box<Finding>> {
    let Some((node, from)) = context
        .node
        .filter(|_| context.is_member())
        .and_then(|node| Some((node, Version::find_in(&node.kubelet_version)?)))
    else {
        return Ok(None);
    };
    // `kubeadm upgrade apply` sets this, and the other control planes follow it.
    let newest = setup.cluster.kubeadm_config()["kubernetesVersion"]
        .as_str()
        .and_then(Version::find_in)
        .unwrap_or(setup.version);
    let to = if node.is_control_plane() { newest } else { setup.version };
    let begun = node.annotations.get(UPGRADING).filter(|_| from <= to);
    let is_due = from < to || begun.is_some();
    // A worker that has to wait for the control planes is drained later in the same run.
    if setup.request.options.upgrade && (is_due || from < newest) {
        plan.losses = drain::losses(drain::known_pods(context)?);
    }
    if !is_due || !setup.request.options.upgrade {
        let next = if is_due {
            format!("{} --upgrade", context.add_command())
        } else {
            "upgrade the control planes first".to_owned()
        };
        plan.notes.extend(
            (from < newest).then(|| format!("The kubelet is {from}, behind the control plane's {newest}: {next}")),
        );
        plan.notes
            .extend(begun.filter(|_| from >= newest).map(|_| format!("The node's upgrade was interrupted: {next}")));
        return Ok(None);
    }
    if let Some(seen) = unpackaged_kubelet(host).filter(|_| begun.is_none()) {
        let finding = refusal(
            context,
            &version_skew::CAUSE,
            "cannot be upgraded because its kubelet was not installed from a package",
            seen,
        );
        return Err(Box::new(
            finding.advise(&context.name, format!("Upgrade the kubelet to {to} with the tool that installed it.")),
        ));
    }
    if to.minor > from.minor + 1 {
        let finding = refusal(
            context,
            &version_skew::CAUSE,
            "cannot be upgraded because kubeadm cannot skip a minor version",
            format!("the kubelet is at {from}, and the control plane is at {to}"),
        );
        return Err(Box::new(finding.advise("here", "Remove the node with joinctl remove, and add it again.")));
    }
    if let Some(old) = host
        .packages()
        .program_version("containerd")
        .filter(|version| container_runtime::is_containerd(context) && *version < oldest_containerd(to))
    {
        let finding = refusal(
            context,
            &too_old::CAUSE,
            &format!("cannot be upgraded because its containerd is too old for {to}"),
            format!("containerd is {old}"),
        );
        return Err(Box::new(
            finding.advise(&context.name, format!("Install containerd {} or later first.", oldest_containerd(to))),
        ));
    }
    let uncordons = begun.map_or(!node.unschedulable, |value| value == "true");
    Ok(Some(Upgrade {
        setup: NodeSetup { version: to, ..setup.clone() },
        node_uid: node.uid.clone(),
        from,
        is_control_plane: node.is_control_plane(),
        uncordons,
    }))
}

fn unpackaged_kubelet(host: &Host) -> Option<String> {
    let Some(package) = host.packages().installed("kubelet") else {
        return Some("no kubelet package is installed".to_owned());
    };
    let running = host.kubelet().process().and_then(|process| process.command.split(' ').next());
    let elsewhere = running.into_iter().chain(host.basic("tool_kubelet")).find(|path| !PACKAGED_KUBELET.contains(path));
    let replaced = host.packages().program_version("kubelet").filter(|version| *version != package.version);
    elsewhere
        .map(|path| format!("its kubelet is {path}"))
        .or(replaced.map(|version| format!("the package is {}, but the kubelet binary is {version}", package.version)))
}

impl Upgrade<'_> {
    /// All that can fail because of a download comes before the drain.
    pub fn begin(&self, plan: &mut Plan) {
        let setup = &self.setup;
        let to = setup.version;
        plan.downloads = offline::allowed_downloads(setup, PackageNeeds::UPGRADE);
        plan.then(packages::repositories(setup, PackageNeeds::UPGRADE));
        plan.then([Step::script(
            StepKind::Download,
            format!("Download kubelet and kubeadm {to}"),
            packages::download(setup),
        )]);
        let has_images = plan.steps().any(|step| step.kind == StepKind::Images);
        plan.then(runtime::images(setup).filter(|_| setup.request.spec.egress.offline && !has_images));
        let mut commands = packages::upgrade_package(setup, "kubeadm");
        if self.is_control_plane {
            commands += &offline::control_plane_images(setup);
        }
        commands += &kernel::call_kubeadm(setup, "env -u HTTPS_PROXY -u https_proxy kubeadm upgrade node", &[]);
        commands += &packages::upgrade_package(setup, "kubelet");
        commands += "systemctl daemon-reload\nrestart_service kubelet\n";
        let cordon = Action::BeginUpgrade { node_uid: self.node_uid.clone(), uncordons: self.uncordons };
        let drain = Drain {
            node_uid: self.node_uid.clone(),
            ending: PodTermination::Kubelet,
            consent: setup.request.options.consent.clone(),
        };
        plan.then([
            Step::new(StepKind::Cordon, "Cordon the Node", cordon),
            Step::new(StepKind::Evict, "Evict its pods", Action::Evict(drain)),
            Step::script(StepKind::Upgrade, format!("Upgrade from {} to {to}", self.from), commands),
            Step::new(StepKind::Version, format!("Wait for the kubelet to report {to}"), Action::AwaitKubelet(to)),
        ]);
    }

    pub fn end(self) -> Step {
        let title = if self.uncordons { "Uncordon the Node" } else { "Leave the Node cordoned, as it was" };
        Step::new(StepKind::Uncordon, title, Action::EndUpgrade { uncordons: self.uncordons })
    }
}
