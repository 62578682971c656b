//! One node over time: when to diagnose it, and when a cause is published or cleared.

use joinctl_model::report::{Confidence, Finding, HostReport, Status};

const MIN_INTERVAL_SECONDS: i64 = 5;
const MAX_INTERVAL_SECONDS: i64 = 300;

/// What the cluster shows of one machine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Symptoms {
    pub not_ready: bool,
    pub late_lease: bool,
    pub pending_csr: bool,
    pub failing_starts: bool,
    pub unregistered: bool,
}

impl Symptoms {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

#[derive(Debug, PartialEq)]
pub enum Transition {
    Raise(Box<Finding>),
    Clear,
}

/// A machine that shows a symptom, or has a published cause.
#[derive(Debug, Default)]
pub struct NodeState {
    pub symptoms: Symptoms,
    /// When the symptoms last changed.
    pub changed: i64,
    /// When it is to be diagnosed next.
    pub due: i64,
    pub published: Option<String>,
    pub report: Option<HostReport>,
    /// A cause that has shown once.
    candidate: Option<String>,
    published_at: i64,
    was_healthy: bool,
    interval: i64,
}

impl NodeState {
    pub fn with_cause(published: Option<&str>) -> Self {
        Self { published: published.map(str::to_owned), ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        !self.symptoms.any() && self.published.is_none() && self.candidate.is_none()
    }

    pub fn set_symptoms(&mut self, symptoms: Symptoms, now: i64) {
        if symptoms != self.symptoms {
            self.symptoms = symptoms;
            self.changed = now;
            self.due = self.due.min(now);
            self.interval = 0;
            self.was_healthy = false;
        }
    }

    /// For a diagnosis that cannot be trusted.
    pub fn postpone(&mut self, now: i64) {
        self.due = now + MIN_INTERVAL_SECONDS;
    }

    /// Whether its cause has been published for that long. If not, it is diagnosed again by then.
    pub fn has_lasted(&mut self, seconds: i64, now: i64) -> bool {
        let then = self.published_at + seconds;
        if now < then {
            self.due = self.due.min(then);
        }
        self.published.is_some() && now >= then
    }

    /// A cause is published when it is confirmed, or shows twice in a row. Replacing or clearing it takes two diagnoses.
    pub fn record(&mut self, report: HostReport, now: i64) -> Option<Transition> {
        let candidate = self.candidate.take();
        let was_healthy = std::mem::take(&mut self.was_healthy);
        let blocker = report.blockers().next().cloned();
        let is_healthy = blocker.is_none() && (report.status == Status::Ready || !self.symptoms.any());
        self.report = Some(report);
        self.interval = (self.interval * 2).clamp(MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS);
        self.due = now + self.interval;

        if let Some(finding) = blocker.filter(|finding| self.is_news(finding)) {
            let is_first_and_confirmed = self.published.is_none() && finding.confidence == Confidence::Confirmed;
            if is_first_and_confirmed || candidate.as_ref() == Some(&finding.cause) {
                self.published = Some(finding.cause.clone());
                self.published_at = now;
                return Some(Transition::Raise(Box::new(finding)));
            }
            self.candidate = Some(finding.cause);
            self.due = now;
        } else if is_healthy && was_healthy {
            return self.published.take().map(|_| Transition::Clear);
        } else if is_healthy && self.published.is_some() {
            self.was_healthy = true;
            self.postpone(now);
        }
        None
    }

    /// A cause that is only possible does not replace a published one.
    fn is_news(&self, finding: &Finding) -> bool {
        self.published
            .as_ref()
            .is_none_or(|cause| *cause != finding.cause && finding.confidence != Confidence::Possible)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::Cause;
    use crate::causes::kubelet::stopped;
    use crate::causes::net::filtered;
    use crate::causes::node::not_ready;
    use crate::watch::condition::reason;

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
        looks.iter().map(|look| word(state.record(report(*look), 0))).collect()
    }

    #[test]
    fn a_fault_that_comes_and_goes_is_said_once() {
        let sure = Some((&stopped::CAUSE, Confidence::Confirmed));
        let likely = Some((&filtered::CAUSE, Confidence::Likely));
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
            .map(|_| (state.record(report(Some((&stopped::CAUSE, Confidence::Confirmed))), 1000), state.due - 1000).1)
            .collect();
        assert_eq!(dues, [5, 10, 20, 40, 80, 160, 300, 300]);
        state.set_symptoms(Symptoms { not_ready: true, ..Symptoms::default() }, 1001);
        assert_eq!(state.due, 1001);
    }
}
