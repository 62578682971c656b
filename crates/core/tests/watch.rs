//! Which machines `watch` takes for unhealthy, from what its watches bring.
#![cfg(test)]

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use joinctl_core::watch::registration::{ExpectedHost, Registrations};
use joinctl_core::watch::{Cache, LATE_LEASE_SECONDS, Leadership, Tracker, Watched, condition};
use joinctl_model::facts::cluster::{Condition, LeaseRenewal, Node};
use joinctl_model::report::Status;

const START: i64 = 1000;

fn node(name: &str, ready: &str) -> Node {
    let ready = Condition { kind: "Ready".into(), status: ready.into(), since: 9, ..Condition::default() };
    Node { name: name.to_owned(), conditions: vec![ready], ..Node::default() }
}

fn renew(cache: &mut Cache, name: &str, now: i64) {
    cache.put_lease(name.to_owned(), LeaseRenewal { time: now, is_timed_by_server: true }, now);
}

fn synced(names: [&str; 2]) -> Cache {
    let mut cache = Cache::default();
    for name in names {
        cache.put_node(node(name, "True"));
        renew(&mut cache, name, START);
    }
    for watched in [Watched::Nodes, Watched::Leases] {
        cache.finish_listing(watched, &names.map(str::to_owned).into(), START);
    }
    cache
}

#[test]
fn a_lease_is_late_only_while_others_arrive_and_the_watch_has_worked_for_a_while() {
    let late = |cache: &Cache, now| cache.symptoms(now).into_keys().collect::<Vec<_>>();
    let now = START + 2 * LATE_LEASE_SECONDS + 1;
    let mut cache = synced(["a", "b"]);
    assert!(late(&cache, now).is_empty(), "every kubelet is silent");
    renew(&mut cache, "a", now);
    assert_eq!(late(&cache, now), ["b"]);
    cache.mark_unsynced(Watched::Leases);
    assert!(late(&cache, now).is_empty(), "the watch is down");
    cache.finish_listing(Watched::Leases, &["a", "b"].map(str::to_owned).into(), now - 1);
    assert!(late(&cache, now).is_empty(), "the watch has only just come back");
}

#[test]
fn a_listing_drops_what_is_gone_and_times_no_join() {
    let mut cache = synced(["a", "b"]);
    assert_eq!(cache.put_node(node("new", "False")), None);
    assert_eq!(cache.put_node(node("new", "True")), Some(9));
    assert_eq!(cache.put_node(node("new", "True")), None);
    cache.mark_unsynced(Watched::Nodes);
    assert_eq!(cache.put_node(node("listed", "True")), None);
    cache.finish_listing(Watched::Nodes, &["listed".to_owned()].into(), START);
    assert_eq!(cache.nodes().keys().collect::<Vec<_>>(), ["listed"]);
}

#[test]
fn a_host_is_registered_by_its_name_its_address_or_its_nodes_name() {
    let address = "10.0.0.7".parse().unwrap();
    let host = |name: &str, address| ExpectedHost { name: name.to_owned(), address };
    let hosts = vec![host("A", None), host("by-address", Some(address)), host("alias", None), host("missing", None)];
    let nodes = BTreeMap::from([("a".to_owned(), Node { internal_ips: vec![address], ..node("a", "True") })]);
    let mut registrations = Registrations::new(hosts, Duration::from_secs(60));
    registrations.learn_node_name("alias", "a");
    assert!(registrations.overdue(&nodes, START).is_empty());
    assert_eq!(registrations.overdue(&nodes, START + 60), ["missing"]);
}

#[test]
fn an_earlier_leaders_cause_is_checked_again_and_a_made_up_one_is_not_counted() {
    let mut tracker = Tracker::default();
    for (name, message) in [("a", "kubelet.stopped: it is"), ("b", "made\"up: it is")] {
        let mut node = node(name, "True");
        let kind = condition::TYPE.into();
        node.conditions.push(Condition { kind, status: "True".into(), message: message.into(), since: 0 });
        tracker.cache.put_node(node);
    }
    let summaries: Vec<_> = tracker.summaries().into_iter().map(|node| (node.status, node.cause)).collect();
    assert_eq!(summaries, [(Status::Broken, Some("kubelet.stopped")), (Status::Ready, None)]);
    tracker.sync(Leadership::Follower, START);
    assert_eq!(tracker.next_due(&HashSet::new(), START), None);
    tracker.sync(Leadership::Leader, START);
    assert_eq!(tracker.next_due(&["b".to_owned()].into(), START).as_deref(), Some("a"));
}
