//! Turns facts into the steps that `add`, `remove`, `cloud-init` and `--fix` carry out.

mod add;
pub(crate) mod address;
mod cloud_init;
mod control_plane;
pub mod create;
pub mod departure;
pub mod drain;
pub(crate) mod egress;
mod half_joined;
pub(crate) mod host_firewall;
pub(crate) mod join;
pub(crate) mod kernel;
pub(crate) mod kubelet_flags;
mod network_manager;
mod offline;
pub(crate) mod packages;
mod pod_network;
pub mod record;
pub mod remote;
mod remove;
pub mod request;
pub mod reset;
mod return_proxy;
pub(crate) mod runtime;
mod step_report;
pub mod tunnel;
mod upgrade;
pub mod vigil;

use std::time::Duration;

pub use self::add::{Decision, add};
pub use self::cloud_init::{FirstBoot, first_boot};
use self::departure::Departure;
use self::drain::Drain;
pub use self::half_joined::roll_back;
pub use self::offline::Supplies;
pub(crate) use self::remove::node_to_remove;
pub use self::remove::{Removal, RemoveOptions, Removing, remove};
use self::request::Request;
pub use self::upgrade::UPGRADING;
use crate::certs::Machine;
use crate::facts::cluster::{BootstrapRight, Cluster, Taint};
use crate::facts::host::{Family, Host, Os};
use crate::report::Loss;
use crate::version::Version;

pub(crate) const LOCK_FUNCTIONS: &str = include_str!("lock.sh");
const LIBRARY: &str = concat!(include_str!("library.sh"), "\n", include_str!("packages/keys.sh"));

pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// There from `add`'s first change until the node is proven.
pub const UNFINISHED_MARK: &str = "/var/lib/joinctl/unfinished";
/// There while a control plane is joining, so that what a failure leaves is known to be joinctl's.
pub(crate) const JOINING_MARK: &str = "/var/lib/joinctl/joining-control-plane";
/// Left by `remove`, so that the logs of the old join are not taken for a failed one.
pub const REMOVED_MARK: &str = "/var/lib/joinctl/removed";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub node: String,
    pub steps: Vec<Step>,
    /// What is left for the operator to do or know afterwards.
    pub notes: Vec<String>,
    /// What its drain would lose.
    pub losses: Vec<Loss>,
    /// With `--offline`.
    pub supplies: Option<Supplies>,
}

impl Plan {
    fn then(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: &'static str,
    pub title: String,
    pub action: Action,
}

/// Every change that joinctl can make. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Shell commands, as root on the host.
    Script(String),
    /// Makes a token, runs the commands with it in `$token`, and deletes it.
    Join(String),
    /// The same, with what `fetch` prints on `donor` in `$certificates`.
    JoinControlPlane {
        commands: String,
        donor: String,
        fetch: String,
    },
    /// Shell commands, as root on another control plane.
    OnPeer {
        node: String,
        commands: String,
    },
    /// Ends the run, since the steps after it are only what a new look is expected to call for.
    LookAgain,
    /// Creates or updates these objects.
    Apply(Vec<serde_json::Value>),
    DeleteTokens(Vec<String>),
    /// kubeadm refuses a name whose Node is Ready, as this machine's is for a while after a reset.
    MarkNotReady,
    /// Waits for the Node first.
    Label {
        labels: Vec<(String, String)>,
        taints: Vec<Taint>,
    },
    /// Waits for the Node first.
    Annotate(&'static str, String),
    /// Keeps the machine's names and addresses where the node cannot rewrite them.
    Record(Machine),
    AwaitReady,
    /// Waits for the kubelet's request, and approves it if it names only this machine.
    ApproveServing(Machine),
    /// Starts a pod from this image, reads its log through the kubelet, and deletes it.
    Verify {
        image: String,
        reads_log: bool,
        /// How long the kubelet may fail to give the log.
        patience: Duration,
    },
    /// Fails if a later Node has taken the name.
    Cordon {
        node_uid: String,
    },
    /// Cordons, unless another control plane is leaving.
    CordonControlPlane(Departure),
    /// Cordons, and notes on the Node whether that is to be undone.
    BeginUpgrade {
        node_uid: String,
        uncordons: bool,
    },
    AwaitKubelet(Version),
    EndUpgrade {
        uncordons: bool,
    },
    Evict(Drain),
    DeleteNode {
        drain: Drain,
        /// The machine is off or was reset, so no pod has to be waited for.
        pods_have_ended: bool,
    },
    /// Within its grace period.
    DeletePod {
        namespace: String,
        name: String,
        uid: String,
    },
    GrantBootstrap(BootstrapRight),
}

impl Step {
    pub fn new(name: &'static str, title: impl Into<String>, action: Action) -> Self {
        Self { name, title: title.into(), action }
    }

    pub fn script(name: &'static str, title: impl Into<String>, commands: impl Into<String>) -> Self {
        Self::new(name, title, Action::Script(commands.into()))
    }

    /// For a fix: a kubelet that exited would otherwise wait 10 s before it tried again.
    pub(crate) fn then_restart_kubelet(mut self) -> Self {
        if let Action::Script(commands) = &mut self.action {
            *commands += "[ \"$(systemctl is-active kubelet)\" != activating ] || restart_service kubelet\n";
        }
        self
    }

    pub fn commands(&self) -> Option<&str> {
        match &self.action {
            Action::Script(commands) | Action::Join(commands) | Action::JoinControlPlane { commands, .. } => {
                Some(commands)
            }
            _ => None,
        }
    }
}

/// A machine to be set up. `host` is `None` for one that has not booted yet, of which nothing may be assumed.
#[derive(Clone)]
pub(crate) struct Subject<'a> {
    pub host: Option<&'a Host>,
    pub os: Os,
    pub family: Family,
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    /// The one that its Node has, or will have.
    pub address: Option<std::net::IpAddr>,
    pub version: Version,
    /// A machine that is a node already keeps its versions, and the settings that it has chosen.
    pub is_member: bool,
}

impl<'a> Subject<'a> {
    pub fn new(host: Option<&'a Host>, os: Os, cluster: &'a Cluster, request: &'a Request) -> Option<Self> {
        Some(Self {
            host,
            family: os.family()?,
            os,
            cluster,
            request,
            address: None,
            version: cluster.node_version()?,
            is_member: false,
        })
    }

    /// A member's own setting, as a flag or in its config; else the cluster's.
    fn kubelet_setting(&self, flag: &str, field: &str) -> Option<String> {
        let own = self.host.filter(|_| self.is_member);
        let config = own.and_then(Host::kubelet_config).unwrap_or_else(|| self.cluster.kubelet_config());
        own.and_then(|host| host.kubelet_flag(flag)).or_else(|| crate::yaml::text(&config[field]))
    }

    /// Everything up to `kubeadm join`.
    fn prepare(&self, plan: &mut Plan) -> Result<(), String> {
        let wanted = packages::Needs::of(self);
        // A module may have to be downloaded, and may turn out not to be there.
        plan.then(egress::proxy(self));
        plan.then(kernel::modules(self));
        plan.then(kernel::swap(self));
        plan.then(kernel::sysctls(self));
        plan.then(network_manager::exempt_calico(self));
        plan.then(egress::registry_mirrors(self)?);
        plan.then(packages::repositories(self, wanted));
        plan.then(runtime::containerd(self, wanted)?);
        plan.then(packages::install(self, wanted));
        plan.then(runtime::images(self));
        plan.supplies = offline::supplies(self, wanted);
        Ok(())
    }
}
