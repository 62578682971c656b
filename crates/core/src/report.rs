//! The report. Its JSON form is public interface: fields may be added, never renamed.

use serde::{Deserialize, Serialize};

use crate::groups::Group;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub hosts: Vec<HostReport>,
    /// What was looked at, when that was more than the hosts listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// For several hosts: those that share a status and a first blocker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
}

impl Report {
    pub fn new(mut hosts: Vec<HostReport>) -> Self {
        hosts.iter_mut().for_each(HostReport::redact);
        Self { schema: SCHEMA, groups: crate::groups::of(&hosts), hosts, summary: None }
    }

    /// 1 when a host is broken, else 3 when one is unknown, else 0.
    pub fn exit_code(&self) -> u8 {
        let any = |status| self.hosts.iter().any(|host| host.status == status);
        match (any(Status::Broken), any(Status::Unknown)) {
            (true, _) => 1,
            (false, true) => 3,
            (false, false) => 0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub host: String,
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::IpAddr>,
    pub status: Status,
    /// Root causes only, the most likely first.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// What was changed, or in a dry run would be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepReport>,
    /// Worth a look, and no finding: a log's most repeated errors, for example.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What a drain lost, or would lose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// `namespace/name`.
    pub pod: String,
    pub uid: String,
    pub kind: LossKind,
    /// False for as long as it is only foreseen.
    pub lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossKind {
    /// A pod that no controller will make again.
    Pod,
    EmptyDir,
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pod = &self.pod;
        match (self.kind, self.lost) {
            (LossKind::Pod, false) => write!(f, "pod {pod} has no controller, and will not come back"),
            (LossKind::EmptyDir, false) => write!(f, "pod {pod} loses its emptyDir data"),
            (LossKind::Pod, true) => write!(f, "Lost: the pod {pod}, which had no controller."),
            (LossKind::EmptyDir, true) => write!(f, "Lost: the emptyDir data of the pod {pod}."),
        }
    }
}

impl HostReport {
    /// Gives the losses as notes too, for those who read the report.
    pub fn with_losses(mut self, losses: Vec<Loss>) -> Self {
        self.notes.extend(losses.iter().map(ToString::to_string));
        self.losses.extend(losses);
        self
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Blocker)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// A working node.
    Ready,
    /// Not a node, and nothing in the way.
    Joinable,
    Broken,
    /// No blocker was found, and nothing looked at could show the host to be ready or joinable.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: String,
    pub link: Option<Link>,
    pub severity: Severity,
    pub confidence: Confidence,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub fix: Vec<Fix>,
    /// Symptoms that this cause accounts for.
    pub explains: Vec<String>,
    /// The way from dialler to listener, for a finding about a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Path>,
    /// What would settle a finding that is not confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    #[serde(skip)]
    pub bearing: Bearing,
}

/// How a finding bears on others and on `add`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bearing {
    /// The blockers that explain it away: the start of a cause's name, `@` and a link, or `*` for any.
    pub symptom_of: &'static [&'static str],
    /// Tells two faults with one cause apart.
    pub fault: String,
    /// `add` puts it right, so it is no reason to refuse the host.
    pub add_mends: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    Warning,
}

/// Ordered from the surest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The evidence allows nothing else.
    Confirmed,
    Likely,
    Possible,
}

/// In the order in which a fault that cuts several links is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Ssh,
    Api,
    Kubelet,
    Overlay,
    Service,
    Packages,
    Registry,
    EtcdClient,
    EtcdPeer,
    ReturnProxy,
    Agent,
    /// One that `--link` adds.
    #[serde(untagged)]
    Named(LinkName),
}

pub type LinkName = arrayvec::ArrayString<40>;

impl Link {
    /// As in the JSON.
    pub fn name(&self) -> &str {
        match self {
            Self::Ssh => "ssh",
            Self::Api => "api",
            Self::Kubelet => "kubelet",
            Self::Overlay => "overlay",
            Self::Service => "service",
            Self::Packages => "packages",
            Self::Registry => "registry",
            Self::EtcdClient => "etcd-client",
            Self::EtcdPeer => "etcd-peer",
            Self::ReturnProxy => "return-proxy",
            Self::Agent => "agent",
            Self::Named(name) => name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub from: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub on: String,
    pub text: String,
    pub command: Option<String>,
    #[serde(default)]
    pub grade: Grade,
    /// What `--fix` runs.
    #[serde(skip)]
    pub step: Option<crate::plan::Step>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// It restores what a node needs, and takes nothing away.
    Safe,
    /// It changes something that someone may have chosen.
    Consent,
    /// joinctl will not do it.
    #[default]
    Advice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub places: Vec<String>,
    /// The index of the first place that was not reached.
    pub broken_before: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unchecked {
    pub what: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepReport {
    pub name: String,
    pub title: String,
    pub state: StepState,
    /// The shell commands, for a step that runs on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    Planned,
    Done,
    Failed,
}
