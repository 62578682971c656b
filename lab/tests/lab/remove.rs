//! `joinctl remove`.

use joinctl_lab::Host;

fn joined_host() -> Host {
    let host = Host::boot();
    host.assert_joins("");
    host
}

/// A pod that only this host can run.
fn start_workload(host: &Host) {
    host.desk(
        "kubectl create -f - <<END
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: $N, labels: {lab-host: $N}}
spec:
  selector: {matchLabels: {app: $N}}
  template:
    metadata: {labels: {app: $N, lab-host: $N}}
    spec:
      nodeSelector: {kubernetes.io/hostname: $N}
      terminationGracePeriodSeconds: 1
      containers: [{name: pause, image: 'registry.k8s.io/pause:3.10.1'}]
END",
    );
    host.desk_until("kubectl wait --for condition=Ready pod -l app=$N --timeout 10s");
}

fn running_pods(host: &Host) -> usize {
    host.desk("kubectl get pod -l app=$N --field-selector spec.nodeName=$N -o name").lines().count()
}

#[test]
fn removes_a_node_and_adds_it_again() {
    let host = joined_host();
    start_workload(&host);
    host.run("joinctl remove $N --yes -o json").exits(0).host();
    assert!(!host.has_node());
    assert_eq!(running_pods(&host), 0);
    let left = host.sh("ls -d /etc/kubernetes/{kubelet.conf,pki/ca.crt} /etc/cni/net.d/* /var/lib/cni/* /sys/class/net/cni0 2>/dev/null || true
        ctr -n k8s.io task ls -q; nft list tables | grep kube-proxy || true; iptables-save | grep KUBE- || true");
    assert_eq!(left, "");
    host.assert_joins("");
}

#[test]
fn asks_first() {
    let host = joined_host();
    let before = host.snapshot();
    host.run("joinctl remove $N").exits(2).says("--yes");
    assert!(!host.run("joinctl remove $N --dry-run -o json").exits(0).step_names().is_empty());
    host.spawn_on_terminal("joinctl remove $N").answer("?", "n").finish();
    before.assert_unchanged();
    assert!(host.node()["spec"]["unschedulable"].is_null());

    host.spawn_on_terminal("joinctl remove $N").answer("?", "y").finish().exits(0);
    assert!(!host.has_node());
}

#[test]
fn honours_a_disruption_budget() {
    let host = joined_host();
    start_workload(&host);
    host.desk(
        "kubectl create pdb $N-budget --selector app=$N --min-available 1; kubectl label pdb $N-budget lab-host=$N",
    );
    host.run("joinctl remove $N --yes --drain-timeout 8s").exits(1).says("budget");
    assert_eq!(running_pods(&host), 1);
    assert_eq!(host.node()["spec"]["unschedulable"], true);
    host.sh("systemctl is-active kubelet; test -e /etc/kubernetes/kubelet.conf");

    host.desk("kubectl delete pdb $N-budget");
    host.run("joinctl remove $N --yes").exits(0);
    assert!(!host.has_node());
}

#[test]
fn finds_the_node_from_the_host_and_the_host_from_the_node() {
    let host = Host::boot();
    for target in ["ops@$IP", "$N-named"] {
        host.add("--node-name $N-named --no-verify").ready();
        host.run(&format!("joinctl remove {target} --yes")).exits(0);
        assert_eq!(host.desk("kubectl get node $N-named --ignore-not-found"), "");
        host.sh("test ! -e /etc/kubernetes/kubelet.conf");
    }
}

#[test]
fn removes_a_machine_that_died_before_it_had_a_lease() {
    let host = joined_host();
    host.unplug();
    host.desk("kubectl -n kube-node-lease delete lease $N --ignore-not-found");
    host.run("joinctl remove $N --yes").exits(0);
    assert!(!host.has_node());
}

/// The hosts share one clock, so kubectl stands in for a kubelet whose clock is wrong.
#[test]
fn tells_the_living_from_the_dead_whatever_their_clock() {
    let host = joined_host();
    host.desk_until("kubectl -n kube-node-lease get lease $N");
    host.unplug();
    host.desk(
        r#"cat >$T/renew <<'END'
kubectl -n kube-node-lease patch lease $1 --type merge -p '{"spec": {"renewTime": "'$(date -ud "$2" +%FT%T.%6NZ)'"}}'
END"#,
    );
    let mut behind = host.spawn("sh -c 'for _ in $(seq 100); do sh $0 $1 -1hour; sleep 2; done' $T/renew $N");
    behind.expect("patched");
    host.run("joinctl remove $N --yes").exits(1).says("is running");
    drop(behind);

    host.desk("sh $T/renew $N +1hour");
    host.run("joinctl remove $N --yes").exits(0);
    assert!(!host.has_node());
}

#[test]
fn removes_a_dead_machine_which_can_be_added_when_it_returns() {
    let host = joined_host();
    start_workload(&host);
    host.unplug();
    host.run("joinctl remove $N --yes").exits(0);
    assert!(!host.has_node());
    host.reboot();
    host.assert_joins("");
}
