//! What a diagnosis costs the host. Processes are counted, because a time would depend on the machine.

use joinctl_lab::{ClusterChange, Drill};

const MAX_PROCESSES: usize = 150;

#[test]
fn a_healthy_node_is_diagnosed_with_few_processes() {
    // The diagnoses of other tests would log in to this node, to compare their hosts with it.
    let _alone = ClusterChange::none();
    let drill = Drill::joined();
    drill.stage("running_pod");
    let counted =
        drill.stage(r#""$FILES/count-processes" "$(node 'readlink /proc/self/ns/pid')" "$JOINCTL_BIN" why $N"#);
    let (report, count) = counted.rsplit_once('\n').unwrap();
    assert!(report.contains("is a working node") && !report.contains("timed out"), "{report}");
    // A login alone starts several, so a small number means that the count missed them.
    assert!((30..=MAX_PROCESSES).contains(&count.parse().unwrap()), "it started {count} processes");
}
