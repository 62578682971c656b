//! The first layer of a diagnosis: which of a node's jobs fail, whether or not any cause for that is known.

pub mod agents;
pub mod blame;
pub(crate) mod checks;
mod joining;
mod logs;
mod network;
pub(crate) mod pods;
mod services;

use std::net::IpAddr;

use joinctl_model::facts::Purpose;
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;
use joinctl_model::report::{Evidence, Job};

use crate::context::HostContext;
use crate::error_text::{self, Errno, ErrorText};
use crate::links::Links;

/// What fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Job(Job),
    /// The kubelet or the runtime, by the name of its unit.
    Service(&'static str),
    /// The pod that does this job for the node.
    Agent(Job),
    /// The Node is not Ready, and both services run.
    Node,
    ApiLink,
    Join,
}

/// One thing that shows a failure.
#[derive(Clone, Debug)]
pub struct Signal {
    pub evidence: Evidence,
    /// The whole message, and its parts.
    pub error: Option<(String, ErrorText)>,
    /// It was logged near the failure, and may have nothing to do with it.
    pub is_nearby: bool,
}

impl Signal {
    fn plain(from: &str, text: impl AsRef<str>) -> Self {
        Self { evidence: Evidence::new(from, text), error: None, is_nearby: false }
    }
}

/// Traffic that gets no answer.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub far: Option<IpAddr>,
    /// The pod that sent it, unless the host did.
    pub pod: Option<IpAddr>,
    pub loses_only_large: bool,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub scope: Scope,
    pub headline: String,
    /// Otherwise it may be a pod's own fault or a slow start, and counts only if the host's state accounts for it.
    pub is_certain: bool,
    pub link: Option<Link>,
    pub flow: Option<Flow>,
    /// When its error was last reported, if that may be a while ago.
    pub failed_at: Option<i64>,
    pub signals: Vec<Signal>,
}

impl Failure {
    pub(crate) fn new(scope: Scope, headline: String) -> Self {
        Self { scope, headline, is_certain: true, link: None, flow: None, failed_at: None, signals: Vec::new() }
    }

    /// An error like an earlier one adds nothing.
    fn add_error(&mut self, from: &str, source: &str, message: &str) {
        let error = ErrorText::read(message);
        if self.errors().all(|known| error_text::shape(&known.innermost) != error_text::shape(&error.innermost)) {
            let evidence = Evidence::new(from, format!("{source}: {}", error.innermost));
            self.signals.push(Signal { evidence, error: Some((message.to_owned(), error)), is_nearby: false });
        }
    }

    fn add_side_error(&mut self, from: &str, source: &str, message: &str) {
        let known = self.signals.len();
        self.add_error(from, source, message);
        self.signals.iter_mut().skip(known).for_each(|signal| signal.is_nearby = true);
    }

    /// The most telling first.
    pub fn errors(&self) -> impl Iterator<Item = &ErrorText> {
        self.signals.iter().filter_map(|signal| Some(&signal.error.as_ref()?.1))
    }

    pub fn has_errno(&self, wanted: &[Errno]) -> bool {
        self.errors().any(|error| error.errno.is_some_and(|errno| wanted.contains(&errno)))
    }

    /// Whether one of its errors holds these words.
    pub fn mentions(&self, words: &str) -> bool {
        self.signals.iter().filter_map(|signal| signal.error.as_ref()).any(|(message, _)| message.contains(words))
    }

    /// Whether it is a failure of the node's own programs, and not of traffic.
    pub fn is_of_programs(&self) -> bool {
        self.flow.is_none() && self.scope != Scope::Join
    }
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    logs::probe(context).into_iter().chain(agents::probe(context)).collect()
}

/// A service that is down stops every job, so then it is the only failure of the node's programs.
pub fn failures(context: &HostContext, links: &Links) -> Vec<Failure> {
    let intent = &context.facts.intent;
    // Before its steps have run, `add` has the causes alone say what is in its way.
    if intent.purpose != Purpose::Diagnose && (intent.purpose != Purpose::Add || intent.failed_step.is_none()) {
        return Vec::new();
    }
    if context.facts.is_host_pending {
        return Vec::new();
    }
    let of_programs =
        match (services::failure(context), services::not_ready(context).or_else(|| services::unregistered(context))) {
            (Some(failure), _) => vec![Some(failure)],
            (None, Some(failure)) => vec![Some(failure), agents::failure(context)],
            (None, None) => vec![pods::failure(context), logs::failure(context, links), agents::failure(context)],
        };
    of_programs.into_iter().flatten().chain(network::failure(context, links)).chain(joining::failure(context)).collect()
}
