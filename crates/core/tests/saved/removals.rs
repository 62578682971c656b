//! When `remove` takes a machine that nothing reaches for dead.

use joinctl_core::facts::Facts;
use joinctl_core::plan::{self, Removal};
use joinctl_core::report::Confidence;

use crate::cluster;

#[cfg(test)]
fn unplugged(ready: &str, lease_age: Option<i64>) -> Facts {
    let mut facts = crate::facts("cable-pulled");
    let name = facts.target.clone();
    let cluster = cluster(&mut facts);
    let node = cluster.nodes.iter_mut().flatten().find(|node| node.name == name).unwrap();
    node.lease_renewed = lease_age.map(|age| cluster.now - age);
    ready.clone_into(&mut node.conditions.iter_mut().find(|condition| condition.kind == "Ready").unwrap().status);
    facts
}

#[cfg(test)]
fn wait(facts: &Facts) -> (u64, Confidence) {
    let Removal::Wait(patience, report) = plan::remove(facts, false) else { panic!("it did not wait") };
    (patience.as_secs(), report.findings.last().unwrap().confidence)
}

#[test]
fn a_missed_renewal_or_a_node_that_is_not_ready_means_dead() {
    for facts in [unplugged("True", Some(20)), unplugged("Unknown", None)] {
        assert!(matches!(plan::remove(&facts, false), Removal::Proceed(..)));
    }
}

#[test]
fn a_fresh_lease_is_watched_for_one_renewal() {
    assert_eq!(wait(&unplugged("True", Some(3))), (18, Confidence::Confirmed));
}

#[test]
fn with_no_lease_the_node_controller_decides() {
    assert_eq!(wait(&unplugged("True", None)), (65, Confidence::Likely));
}
