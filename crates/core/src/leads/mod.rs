//! The second and third layers of a diagnosis: the state of what an error names, and how the node differs from
//! working nodes and from its own past.
//!
//! They know about files, units, limits, routes and settings. What they find is a lead, and a lead is no blocker
//! without a job that fails.

pub(crate) mod boot;
mod changes;
mod client_ca;
mod compare;
mod denials;
mod devices;
mod directives;
mod filters;
mod limits;
mod paths;
mod pod_network;
pub(crate) mod prerequisites;
mod programs;
mod routes;
mod state_files;
mod units;
mod wanted;

use joinctl_model::facts::inspection::Record;
use joinctl_model::formats::time::ago;
use joinctl_model::report::{Finding, Fix, Grade};
use joinctl_model::step::{Step, StepKind};

pub use self::wanted::probes;
use crate::context::HostContext;
use crate::inspect::Inspected;
use crate::jobs::{Failure, Scope};

/// Ordered from the surest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// This state is enough to make the job fail.
    Proven,
    /// It is unusual, and known to be able to.
    Strong,
    /// It bears on the job.
    Weak,
}

/// The kinds of state that a diagnosis tells apart. The catalogue has a cause for most of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeadKind {
    NoSpace,
    NoExec,
    MissingProgram,
    UnusablePath,
    CorruptState,
    LimitReached,
    Denied,
    LeasesLeaked,
    NoRoute,
    Mtu,
    /// systemd has been told to start the unit, and waits for another first.
    HeldUp,
    Other,
}

#[derive(Clone, Debug)]
pub struct Lead {
    pub strength: Strength,
    pub kind: LeadKind,
    /// What was found, as a clause.
    pub summary: String,
    pub details: Vec<String>,
    /// The smallest change that would undo it.
    pub advice: String,
    pub command: Option<String>,
    /// What `--fix` may do, after asking.
    pub fix: Option<Step>,
}

impl Lead {
    fn new(strength: Strength, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            strength,
            kind: LeadKind::Other,
            summary: summary.into(),
            details: Vec::new(),
            advice: advice.into(),
            command: None,
            fix: None,
        }
    }

    fn proven(kind: LeadKind, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { kind, ..Self::new(Strength::Proven, summary, advice) }
    }

    /// Gives the finding this lead's details as evidence, and its advice as the fix.
    pub fn support(&self, host: &str, finding: Finding) -> Finding {
        let lacks_evidence = finding.evidence.is_empty() && self.details.is_empty();
        let seen = self.details.iter().chain(lacks_evidence.then_some(&self.summary));
        let mut finding = seen.fold(finding, |finding, text| finding.with_evidence(host, text));
        finding.fix.push(Fix {
            on: host.to_owned(),
            text: self.advice.clone(),
            command: self.command.clone(),
            grade: if self.fix.is_some() { Grade::Consent } else { Grade::Advice },
            step: self.fix.clone(),
        });
        finding
    }

    fn with_detail(mut self, detail: Option<impl Into<String>>) -> Self {
        self.details.extend(detail.map(Into::into));
        self
    }

    fn with_command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    /// A command that `--fix` may run as well.
    fn with_fix(self, title: impl Into<String>, command: impl Into<String>) -> Self {
        let command = command.into();
        let step = Step::script(StepKind::Fix, title, format!("{command}\n"));
        Self { fix: Some(step), command: Some(command), ..self }
    }
}

/// What every kind of lead is looked for in.
struct Search<'a> {
    context: &'a HostContext<'a>,
    failure: &'a Failure,
    inspected: Inspected<'a>,
}

impl<'a> Search<'a> {
    fn new(context: &'a HostContext<'a>, failure: &'a Failure) -> Self {
        Self { context, failure, inspected: Inspected::host(context.facts) }
    }

    /// A time that the host's clock gave, by the API server's.
    fn cluster_time(&self, host_time: u64) -> i64 {
        i64::try_from(host_time).unwrap_or(i64::MAX).saturating_sub(self.context.clock_skew().unwrap_or_default())
    }

    fn ago(&self, host_time: u64) -> String {
        ago(self.context.now(), self.cluster_time(host_time).min(self.context.now()))
    }

    /// The units that were inspected and bear on the failure, each with its full name.
    fn units(&self) -> Vec<&'a Record> {
        wanted::units(self.context, self.failure).iter().filter_map(|name| self.inspected.get("unit", name)).collect()
    }
}

/// The strongest first.
pub fn find(context: &HostContext, failure: &Failure) -> Vec<Lead> {
    let search = Search::new(context, failure);
    let mut leads = Vec::new();
    if failure.flow.is_some() {
        leads.extend(pod_network::of_traffic(&search));
        leads.extend(devices::of_traffic(&search));
        leads.extend(routes::find(&search));
        leads.extend(filters::find(&search));
    } else {
        leads.extend(client_ca::find(&search));
        leads.extend(state_files::find(&search));
        leads.extend(pod_network::of_starts(&search));
        leads.extend(programs::find(&search));
        leads.extend(paths::find(&search));
        leads.extend(denials::find(&search));
        leads.extend(devices::named_by_errors(&search));
    }
    if failure.scope != Scope::Join {
        leads.extend(limits::find(&search));
        leads.extend(units::find(&search));
        leads.extend(prerequisites::of_failure(&search));
        leads.extend(directives::find(&search));
        leads.extend(compare::find(&search));
        leads.extend(changes::find(&search));
    }
    leads.sort_by_key(|lead| lead.strength);
    let mut seen = std::collections::HashSet::new();
    leads.retain(|lead| seen.insert(lead.summary.clone()));
    leads
}

/// Whether what its error missed has been put there since. The pod has then only to be tried again.
pub fn has_been_repaired(context: &HostContext, failure: &Failure) -> bool {
    paths::has_appeared(&Search::new(context, failure))
}
