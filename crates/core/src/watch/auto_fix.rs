//! Which fix `watch --fix safe` applies with nobody to ask, and the limits on that.

use joinctl_model::facts::cluster::Node;
use joinctl_model::report::{Confidence, Finding, Grade, HostReport};
use joinctl_model::step::{Action, Step};

use super::{Cooldowns, RateLimit};

const SAME_FIX_COOLDOWN_SECONDS: i64 = 3600;

/// The safe fix for the first blocker, if that is confirmed.
pub fn choose(report: &HostReport) -> Option<(&Finding, &Step)> {
    let finding = report.blockers().next().filter(|finding| finding.confidence == Confidence::Confirmed)?;
    let step = finding.fix.iter().filter(|fix| fix.grade == Grade::Safe).find_map(|fix| fix.step.as_ref())?;
    // Only scripts: a CSR is approved by the record alone, not by what the host now says of itself.
    matches!(step.action, Action::Script(_)).then_some((finding, step))
}

#[derive(Clone, Copy, Debug)]
pub struct NodeCounts {
    pub unhealthy: usize,
    pub total: usize,
}

impl NodeCounts {
    /// When many fail at once, the cause is most likely not on the nodes, and a fix on each could do harm.
    fn is_mass_failure(self) -> bool {
        self.unhealthy >= (self.total / 20).clamp(3, 25)
    }
}

#[derive(Debug)]
pub struct FixLimits {
    rate: RateLimit,
    recent: Cooldowns,
}

impl Default for FixLimits {
    fn default() -> Self {
        Self { rate: RateLimit::new(3, 200), recent: Cooldowns::new(SAME_FIX_COOLDOWN_SECONDS) }
    }
}

impl FixLimits {
    /// Counts the fix as applied, or says why it is held back.
    pub fn admit(&mut self, node: &Node, cause: &str, counts: NodeCounts, now: i64) -> Result<(), String> {
        let key = format!("{} {cause}", node.name);
        if counts.is_mass_failure() {
            Err(format!("{} nodes are failing at once", counts.unhealthy))
        } else if node.unschedulable {
            // Someone is working on it, and may have stopped its kubelet on purpose.
            Err("the node is cordoned".to_owned())
        } else if self.recent.is_active(&key, now) {
            Err("the same fix was applied within the last hour".to_owned())
        } else if !self.rate.try_acquire(now) {
            Err("the rate limit on fixes has been reached".to_owned())
        } else {
            self.recent.try_acquire(key, now);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_is_held_back_by_each_limit_and_one_that_is_held_back_does_not_count() {
        let mut limits = FixLimits::default();
        let node = |name: &str| Node { name: name.to_owned(), ..Node::default() };
        let mut admit = |node: Node, unhealthy, now| {
            limits.admit(&node, "kubelet.stopped", NodeCounts { unhealthy, total: 10 }, now).err().unwrap_or_default()
        };
        assert_eq!(admit(node("a"), 3, 1000), "3 nodes are failing at once");
        assert_eq!(admit(Node { unschedulable: true, ..node("a") }, 1, 1000), "the node is cordoned");
        assert_eq!(["a", "b", "c"].map(|name| admit(node(name), 1, 1000)), [""; 3]);
        assert_eq!(admit(node("d"), 1, 1199), "the rate limit on fixes has been reached");
        assert_eq!(admit(node("d"), 1, 1200), "");
        assert_eq!(admit(node("a"), 1, 4599), "the same fix was applied within the last hour");
        assert_eq!(admit(node("a"), 1, 4600), "");
    }

    #[test]
    fn a_mass_failure_is_one_node_in_twenty_but_at_least_3_and_at_most_25() {
        let verdicts = [(2, 3), (3, 10), (9, 200), (10, 200), (24, 5000), (25, 5000)]
            .map(|(unhealthy, total)| NodeCounts { unhealthy, total }.is_mass_failure());
        assert_eq!(verdicts, [false, true, false, true, false, true]);
    }
}
