//! Ready is not success, and a certain failure is not waited out.

use joinctl_lab::{Host, lab_folder};

use crate::faults::{break_kubelet, repair_kubelet};

const VERIFICATION_EVENTS: &str = r#"kubectl get event -n kube-system -o json | jq -r '.items[]
    | select(.source.host == env.N and (.involvedObject.name | startswith("joinctl-verify-"))) | .reason'"#;

#[test]
fn a_pod_is_started_from_an_image_that_the_cluster_already_needs() {
    let host = Host::boot();
    let requests = || std::fs::read_to_string(lab_folder().join("access.log")).unwrap();
    let earlier = requests().lines().count();
    host.add("").ready();
    host.assert_nothing_left();
    host.desk_until(&format!("{VERIFICATION_EVENTS} | grep Started"));

    let requests = requests();
    let own = requests.lines().skip(earlier).filter(|line| line.starts_with(&format!("{} ", host.ip)));
    let images: Vec<_> =
        own.filter_map(|line| Some(line.split_once(" /v2/")?.1.split_once("/manifests/")?.0)).collect();
    assert!(images.contains(&"pause"), "{images:?}");
    assert!(images.iter().all(|image| ["pause", "kube-proxy", "toolbox"].contains(image)), "{images:?}");
}

#[test]
fn a_filtered_kubelet_port_fails_a_ready_node_unless_no_verify() {
    let host = Host::boot();
    host.filter("to", "tcp dport 10250 drop");
    host.add("--no-verify").exits(0);
    host.desk("kubectl wait --for condition=Ready node/$N --timeout 0");
    assert_eq!(host.desk(VERIFICATION_EVENTS), "");

    host.add("").blocked_by("net.filtered").on_link("kubelet");
    host.assert_nothing_left();
    host.unfilter();
    host.assert_joins("");
}

#[test]
fn a_missing_cni_plugin_fails_a_ready_node() {
    let host = Host::boot();
    host.prepare();
    host.sh("rm /opt/cni/bin/bridge");
    host.add("--wait-timeout 10m").blocked_by("cni.plugin-missing").says("bridge");
    host.assert_nothing_left();
}

#[test]
fn a_node_that_never_gets_ready_ends_at_the_timeout() {
    let host = Host::boot();
    host.sh("mkdir -p /etc/cni/net.d; mount -t tmpfs -o ro tmpfs /etc/cni/net.d");
    host.add("--wait-timeout 20s").blocked_by("cni.not-configured");
    host.assert_nothing_left();
}

#[test]
fn a_kubelet_that_cannot_start_stops_the_join_early_and_a_later_run_finishes() {
    let host = Host::boot();
    break_kubelet(&host);
    // The harness gives up long before this timeout, and before kubeadm's own.
    host.add("--wait-timeout 10m").blocked_by("kubelet.bad-config").says("no-such-flag");
    host.assert_nothing_left();
    repair_kubelet(&host);
    host.assert_joins("");
}
