//! When to stop waiting for a node, and what to say once a step has failed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::request::Request;
use crate::report::{Confidence, HostReport, Severity};

/// Something that is only likely may be a slow start, and is given this long to pass.
const PATIENCE: Duration = Duration::from_secs(20);

/// After the control plane is back, its controllers and the kubelet need this long to catch up.
const RECOVERY: Duration = Duration::from_secs(30);

/// A node that is coming up passes through states that would be faults if they lasted.
#[derive(Default)]
pub struct Vigil {
    first_seen: BTreeMap<String, Duration>,
    last_outage: Option<Duration>,
}

impl Vigil {
    /// The control plane is away or has just come back, so that for a while nothing is the node's fault.
    pub fn note_outage(&mut self, waited: Duration) {
        self.last_outage = Some(waited);
    }

    /// Takes each diagnosis in turn, with the time waited so far.
    pub fn is_certain(&mut self, report: &HostReport, waited: Duration, request: &Request) -> bool {
        if self.last_outage.is_some_and(|outage| waited < outage + RECOVERY) {
            self.first_seen.clear();
            return false;
        }
        // A control plane's own API server and etcd take a while to listen.
        let settling = if request.is_control_plane() { PATIENCE } else { Duration::from_nanos(1) };
        self.first_seen.retain(|cause, _| report.blockers().any(|finding| finding.cause == *cause));
        let mut is_certain = false;
        for finding in report.blockers() {
            let lasted = waited.saturating_sub(*self.first_seen.entry(finding.cause.clone()).or_insert(waited));
            is_certain |= match finding.confidence {
                _ if request.lacks_pod_network && finding.cause == crate::causes::cni::not_configured::CAUSE.name => {
                    false
                }
                Confidence::Confirmed => lasted >= settling,
                // Some pod networks take a minute to write their config.
                Confidence::Likely => {
                    lasted >= PATIENCE && finding.cause != crate::causes::cni::not_configured::CAUSE.name
                }
                Confidence::Possible => false,
            };
        }
        is_certain
    }
}

/// The diagnosis, if it names a cause. What the steps that did not run would have set up is none.
pub fn after_failure(mut report: HostReport, failed: &str) -> Option<HostReport> {
    let is_due = |finding: &crate::report::Finding| match failed {
        "swap" => finding.cause == "host.swap-on",
        "modules" | "sysctl" => finding.cause.starts_with("host.") && finding.cause != "host.swap-on",
        "containerd" => finding.cause.starts_with("runtime."),
        "leftovers" | "proxy" | "return-proxy" | "mirrors" | "download" | "evict" | "repositories" | "packages"
        | "images" | "firewall" => false,
        _ => true,
    };
    report.findings.retain(|finding| !finding.bearing.add_mends || is_due(finding));
    report.findings.iter().any(|finding| finding.severity == Severity::Blocker).then_some(report)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::{host::swap_on, net::filtered};
    use crate::report::Finding;

    fn report(findings: Vec<Finding>) -> HostReport {
        HostReport { findings, ..HostReport::default() }
    }

    #[test]
    fn a_fault_has_to_last() {
        let swap = report(vec![Finding::new(&swap_on::CAUSE, Confidence::Confirmed, "")]);
        let silence = report(vec![Finding::new(&filtered::CAUSE, Confidence::Likely, "")]);
        let mut vigil = Vigil::default();
        let looks =
            [(&swap, 5), (&report(vec![]), 7), (&swap, 9), (&swap, 11), (&silence, 13), (&silence, 30), (&silence, 33)];
        let verdicts =
            looks.map(|(seen, second)| vigil.is_certain(seen, Duration::from_secs(second), &Request::default()));
        assert_eq!(verdicts, [false, false, false, true, false, false, true]);
    }

    #[test]
    fn nothing_is_blamed_on_the_node_until_the_control_plane_has_recovered() {
        let swap = report(vec![Finding::new(&swap_on::CAUSE, Confidence::Confirmed, "")]);
        let mut vigil = Vigil::default();
        vigil.note_outage(Duration::from_secs(10));
        let verdicts = [11, 20, 39, 41, 43]
            .map(|second| vigil.is_certain(&swap, Duration::from_secs(second), &Request::default()));
        assert_eq!(verdicts, [false, false, false, false, true]);
    }
}
