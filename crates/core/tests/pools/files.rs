//! What is stored with a pool's machines.

use serde_json::json;

use crate::pool;

/// A hash that changed with a release would replace every machine of every pool.
#[test]
fn a_templates_hash_is_stable_and_covers_only_what_goes_into_a_machine() {
    let hash = |spec| pool("p", spec).spec.unwrap().template_hash();
    let plain = hash(json!({"replicas": 1}));
    assert_eq!(plain, "68e61589ff");
    assert_eq!(
        hash(
            json!({"autoscale": {"max": 3}, "repair": {"after": "1m"}, "drain": {"force": true}, "node": {"taints": []}})
        ),
        plain
    );
    assert_ne!(hash(json!({"replicas": 1, "node": {"taints": ["a:NoSchedule"]}})), plain);
    assert_eq!(hash(json!({"replicas": 1, "hosts": ["a"]})), hash(json!({"replicas": 1, "hosts": ["b", "c"]})));
}
