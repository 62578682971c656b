//! The report. Its JSON form is public interface: fields may be added, never renamed.

mod cause;
mod finding;
pub mod groups;
mod jobs;
mod redaction;
mod steps;

use serde::{Deserialize, Serialize};

pub use self::cause::{CauseFamily, NamedCause, Root};
pub use self::finding::{Confidence, Evidence, Finding, Fix, Grade, Path, Relations, Severity};
pub use self::groups::Group;
pub use self::jobs::{Job, JobCheck, JobState};
pub use self::steps::{StepReport, StepState};
use crate::loss::Loss;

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
        Self { schema: SCHEMA, groups: groups::of(&hosts), hosts, summary: None }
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
    /// For a node: what its status rests on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobCheck>,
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
pub struct Unchecked {
    pub what: String,
    pub reason: String,
}
