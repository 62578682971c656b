//! What `watch` makes of symptoms and diagnoses over time: when to look, when to speak, and when to stop.
//! Times are seconds.

use std::collections::HashMap;

use joinctl_model::facts::cluster::Node;
use joinctl_model::report::{Confidence, Finding, HostReport, Status};

use crate::context::liveness::FRESH_LEASE_SECONDS;

/// On a Node while it has a blocker.
pub const CONDITION: &str = "JoinctlProblem";
/// A Lease that is no longer fresh calls for a diagnosis. The margin is for the watch that brings the renewals.
pub const LATE_LEASE: i64 = FRESH_LEASE_SECONDS + 3;
const STARTING: i64 = 60;
const MAX_PAUSE: i64 = 300;
const FIX_AGAIN: i64 = 3600;

/// What the cluster shows of one machine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Symptoms {
    pub not_ready: bool,
    pub late_lease: bool,
    pub pending_csr: bool,
    pub failing_sandboxes: bool,
    pub unregistered: bool,
}

impl Symptoms {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// A new Node passes through states that would be faults later.
pub fn is_starting(node: &Node, now: i64) -> bool {
    let was_never_ready = node
        .condition("Ready")
        .is_none_or(|ready| ready.status != "True" && ready.since.saturating_sub(node.created) < 5);
    was_never_ready && now.saturating_sub(node.created) < STARTING
}

/// The cause that a Node's condition names, which may be an earlier leader's.
pub fn published(node: &Node) -> Option<&str> {
    Some(node.true_condition(CONDITION)?.message.split_once(": ")?.0)
}

/// `kubelet.stopped` as `KubeletStopped`.
pub fn reason(cause: &str) -> String {
    let word =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>();
    cause.split(['.', '-']).map(word).collect()
}

pub fn message(finding: &Finding) -> String {
    let seen = finding.evidence.first().map(|seen| format!(" Seen from {}: {}.", seen.from, seen.text));
    let fix =
        finding.fix.first().map(|fix| format!(" Fix: {} {}", fix.text, fix.command.as_deref().unwrap_or_default()));
    let sureness = format!("{:?}", finding.confidence).to_lowercase();
    let text = format!(
        "{}: {} ({sureness}).{}{}",
        finding.cause,
        finding.summary,
        seen.unwrap_or_default(),
        fix.unwrap_or_default()
    );
    // It is read in a terminal, through kubectl.
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(1000).collect()
}

#[derive(Debug, PartialEq)]
pub enum Transition {
    Raise(Box<Finding>),
    Clear,
}

/// A machine that shows a symptom, or has a cause on record.
#[derive(Debug, Default)]
pub struct NodeState {
    pub symptoms: Symptoms,
    /// When the symptoms last changed.
    pub changed: i64,
    pub due: i64,
    pub published: Option<String>,
    pub report: Option<HostReport>,
    candidate: Option<String>,
    raised: i64,
    was_clean: bool,
    pause: i64,
}

impl NodeState {
    pub fn with_cause(published: Option<&str>) -> Self {
        Self { published: published.map(str::to_owned), ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        !self.symptoms.any() && self.published.is_none() && self.candidate.is_none()
    }

    pub fn see(&mut self, symptoms: Symptoms, now: i64) {
        if symptoms != self.symptoms {
            (self.symptoms, self.changed, self.due, self.pause, self.was_clean) =
                (symptoms, now, self.due.min(now), 0, false);
        }
    }

    /// Whether its cause has been on record that long. If not, it is looked at again by then.
    pub fn has_lasted(&mut self, seconds: i64, now: i64) -> bool {
        let then = self.raised + seconds;
        self.due = if now < then { self.due.min(then) } else { self.due };
        self.published.is_some() && now >= then
    }

    /// A cause is raised when it is confirmed, or shows twice. It is replaced, or cleared, only after two looks.
    pub fn judge(&mut self, report: HostReport, now: i64) -> Option<Transition> {
        let (candidate, was_clean) = (self.candidate.take(), std::mem::take(&mut self.was_clean));
        let blocker = report.blockers().next().cloned();
        let is_clean = blocker.is_none() && (report.status == Status::Ready || !self.symptoms.any());
        self.report = Some(report);
        self.pause = (self.pause * 2).clamp(5, MAX_PAUSE);
        self.due = now + self.pause;
        let says_more = |finding: &Finding| {
            self.published
                .as_ref()
                .is_none_or(|known| *known != finding.cause && finding.confidence != Confidence::Possible)
        };
        match blocker.filter(says_more) {
            Some(finding)
                if candidate.as_ref() == Some(&finding.cause)
                    || (finding.confidence == Confidence::Confirmed && self.published.is_none()) =>
            {
                (self.published, self.raised) = (Some(finding.cause.clone()), now);
                return Some(Transition::Raise(Box::new(finding)));
            }
            Some(finding) => (self.candidate, self.due) = (Some(finding.cause), now),
            None if is_clean && was_clean => return self.published.take().map(|_| Transition::Clear),
            None if is_clean && self.published.is_some() => (self.was_clean, self.due) = (true, now + 5),
            None => {}
        }
        None
    }
}

/// Allows a burst, and then one in each period.
#[derive(Debug)]
pub struct RateLimit {
    burst: i64,
    period: i64,
    full_at: i64,
}

impl RateLimit {
    pub fn new(burst: i64, period: i64) -> Self {
        Self { burst, period, full_at: 0 }
    }

    pub fn spend(&mut self, now: i64) -> bool {
        let after = self.full_at.max(now) + self.period;
        let is_allowed = after - now <= self.burst * self.period;
        self.full_at = if is_allowed { after } else { self.full_at };
        is_allowed
    }
}

/// When many fail at once, the cause is most likely not on the nodes, and a fix on each could do harm.
fn is_outbreak(unwell: usize, nodes: usize) -> bool {
    unwell >= (nodes / 20).clamp(3, 25)
}

/// The limits on fixes that nobody is asked about.
#[derive(Debug)]
pub struct FixLimits {
    rate_limit: RateLimit,
    /// When each node last had the fix for each cause.
    applied: HashMap<(String, String), i64>,
}

impl Default for FixLimits {
    fn default() -> Self {
        Self { rate_limit: RateLimit::new(3, 200), applied: HashMap::new() }
    }
}

impl FixLimits {
    /// Counts the fix as applied, or says why it is held back.
    pub fn admit(&mut self, node: &Node, cause: &str, unwell: usize, nodes: usize, now: i64) -> Result<(), String> {
        self.applied.retain(|_, at| now - *at < FIX_AGAIN);
        let fix = (node.name.clone(), cause.to_owned());
        if is_outbreak(unwell, nodes) {
            Err(format!("{unwell} nodes are failing at once"))
        } else if node.unschedulable {
            // It is being worked on, and its kubelet may be stopped on purpose.
            Err("it is cordoned".to_owned())
        } else if self.applied.contains_key(&fix) {
            Err("the same fix was applied within the hour".to_owned())
        } else if !self.rate_limit.spend(now) {
            Err("too many fixes were applied of late".to_owned())
        } else {
            self.applied.insert(fix, now);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::Cause;
    use crate::causes::kubelet::stopped;
    use crate::causes::net::filtered;
    use crate::causes::node::not_ready;

    fn report(found: Option<(&Cause, Confidence)>) -> HostReport {
        let findings: Vec<_> =
            found.map(|(cause, confidence)| Finding::new(cause, confidence, "")).into_iter().collect();
        HostReport {
            status: if findings.is_empty() { Status::Ready } else { Status::Broken },
            findings,
            ..HostReport::default()
        }
    }

    fn transitions(looks: &[Option<(&Cause, Confidence)>]) -> Vec<String> {
        let mut state = NodeState::default();
        let word = |transition| match transition {
            Some(Transition::Raise(finding)) => reason(&finding.cause),
            Some(Transition::Clear) => "clear".to_owned(),
            None => String::new(),
        };
        looks.iter().map(|look| word(state.judge(report(*look), 0))).collect()
    }

    #[test]
    fn a_fault_that_comes_and_goes_is_said_once() {
        let (sure, likely) =
            (Some((&stopped::CAUSE, Confidence::Confirmed)), Some((&filtered::CAUSE, Confidence::Likely)));
        let vague = Some((&not_ready::CAUSE, Confidence::Possible));
        assert_eq!(
            transitions(&[sure, None, sure, likely, vague, vague, None, None]),
            ["KubeletStopped", "", "", "", "", "", "", "clear"]
        );
        assert_eq!(
            transitions(&[likely, None, likely, likely, sure, sure]),
            ["", "", "", "NetFiltered", "", "KubeletStopped"]
        );
    }

    #[test]
    fn looks_grow_rarer_until_the_signs_change() {
        let mut state = NodeState::default();
        let dues: Vec<_> = (0..8)
            .map(|_| (state.judge(report(Some((&stopped::CAUSE, Confidence::Confirmed))), 1000), state.due - 1000).1)
            .collect();
        assert_eq!(dues, [5, 10, 20, 40, 80, 160, 300, 300]);
        state.see(Symptoms { not_ready: true, ..Symptoms::default() }, 1001);
        assert_eq!(state.due, 1001);
    }

    #[test]
    fn a_fix_is_held_back_by_each_limit_and_one_that_is_held_back_does_not_count() {
        let mut limits = FixLimits::default();
        let mut admit = |name: &str, unschedulable, unwell, now| {
            let node = Node { name: name.to_owned(), unschedulable, ..Node::default() };
            limits.admit(&node, "kubelet.stopped", unwell, 10, now).err().unwrap_or_default()
        };
        assert_eq!(admit("a", false, 3, 1000), "3 nodes are failing at once");
        assert_eq!(admit("a", true, 1, 1000), "it is cordoned");
        assert_eq!(["a", "b", "c"].map(|name| admit(name, false, 1, 1000)), [""; 3]);
        assert_eq!(admit("d", false, 1, 1199), "too many fixes were applied of late");
        assert_eq!(admit("d", false, 1, 1200), "");
        assert_eq!(admit("a", false, 1, 4599), "the same fix was applied within the hour");
        assert_eq!(admit("a", false, 1, 4600), "");
    }

    #[test]
    fn a_budget_allows_a_burst_and_then_a_trickle() {
        let mut rate_limit = RateLimit::new(2, 10);
        assert_eq!(
            [100, 100, 100, 109, 110, 110].map(|now| rate_limit.spend(now)),
            [true, true, false, false, true, false]
        );
        assert!(!is_outbreak(2, 3) && is_outbreak(3, 10) && !is_outbreak(24, 5000) && is_outbreak(25, 5000));
    }
}
