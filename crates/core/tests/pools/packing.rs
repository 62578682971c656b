//! Which pods a new machine can take. The lab checks the same against the real scheduler.

use joinctl_core::pools::packing::{Fit, NodeModel, Packer, gathering_ends};
use joinctl_model::pool::{HostPort, NodeTerm, Operator, PodNeeds, Requirement, Shape, Toleration};
use serde_json::json;

use crate::{GIB, node, pending, pool};

fn model(is_observed: bool) -> NodeModel {
    let node_spec = json!({"labels": {"tier": "web", "rank": 5}, "taints": ["own=yes:NoSchedule", "soft:PreferNoSchedule"], "systemReserved": "cpu=500m"});
    let spec = pool("p", json!({"replicas": 1, "node": node_spec})).spec.unwrap();
    let shape = Shape { cores: 4, memory_mib: 8192, disk_gib: 20, ..Shape::default() };
    NodeModel::new("p", &spec.node, Some(&shape), is_observed.then(|| node("p", "m", true)).as_ref())
}

fn tolerant(name: &str, millicores: u64) -> PodNeeds {
    PodNeeds {
        tolerations: vec![Toleration { key: "own".into(), value: Some("yes".into()), effect: String::new() }],
        ..pending(name, millicores)
    }
}

#[test]
fn a_pod_fits_by_taints_labels_and_room() {
    let with_term = |key: &str, operator, value: &str| PodNeeds {
        terms: vec![NodeTerm {
            labels: vec![Requirement { key: key.into(), operator, values: vec![value.into()] }],
            fields: vec![],
        }],
        ..tolerant("a", 100)
    };
    let asking =
        |resource: &str, amount| PodNeeds { requests: [(resource.to_owned(), amount)].into(), ..tolerant("a", 0) };
    // Before the pool has a Node, and after.
    for (pod, fits) in [
        (tolerant("a", 3500), [Fit::Yes; 2]),
        (tolerant("a", 3501), [Fit::No, Fit::Yes]),
        (pending("a", 100), [Fit::No; 2]),
        (asking("memory", 8 * GIB), [Fit::No, Fit::Yes]),
        (asking("nvidia.com/gpu", 1000), [Fit::Maybe, Fit::No]),
        (with_term("joinctl.dev/pool", Operator::In, "p"), [Fit::Yes; 2]),
        (with_term("tier", Operator::NotIn, "web"), [Fit::No; 2]),
        (with_term("rank", Operator::Gt, "4"), [Fit::Yes; 2]),
        (with_term("rank", Operator::Lt, "5"), [Fit::No; 2]),
        (with_term("disk", Operator::Exists, ""), [Fit::No; 2]),
        (with_term("kubernetes.io/hostname", Operator::In, "m"), [Fit::No; 2]),
        (with_term("topology.kubernetes.io/zone", Operator::In, "b"), [Fit::Maybe, Fit::No]),
        (PodNeeds { terms: vec![NodeTerm::default()], ..tolerant("a", 100) }, [Fit::No; 2]),
    ] {
        assert_eq!([false, true].map(|is_observed| Packer::new(&model(is_observed), &[]).fit(&pod)), fits, "{pod:?}");
    }
}

#[test]
fn daemon_sets_and_host_ports_take_their_share() {
    let model = model(true);
    let machines = |daemon_sets: &[PodNeeds], pods: &[PodNeeds]| {
        Packer::new(&model, daemon_sets).pack(&pods.iter().collect::<Vec<_>>(), 9).0.len()
    };
    let pods = [3000, 2000, 1000, 2000].map(|millicores| tolerant("a", millicores));
    assert_eq!(machines(&[], &pods), 2);
    assert_eq!(machines(&[pending("kept off by the taint", 100)], &pods), 2);
    assert_eq!(machines(&[tolerant("agent", 100)], &pods), 3);
    let listening = |protocol: &str, address: Option<&str>| PodNeeds {
        host_ports: vec![HostPort { protocol: protocol.into(), address: address.map(Into::into), port: 80 }],
        ..tolerant("a", 1)
    };
    assert_eq!(
        machines(
            &[],
            &[listening("TCP", Some("10.0.0.1")), listening("TCP", Some("10.0.0.2")), listening("UDP", None)]
        ),
        1
    );
    assert_eq!(machines(&[], &[listening("TCP", Some("10.0.0.1")), listening("TCP", None)]), 2);
    assert_eq!(Packer::new(&model, &[listening("TCP", None)]).fit(&listening("TCP", None)), Fit::No);
}

#[test]
fn pods_are_gathered_for_a_second_and_at_most_ten() {
    assert_eq!([0, 700, 9_500].map(|last| gathering_ends(0, last)), [1_000, 1_700, 10_000]);
}
