//! etcd: as Kubespray leaves it before any API server runs, and as kubeadm's static pod.

use joinctl_lab::{ClusterChange, Drill, Host, ROOT};

#[test]
fn a_run_that_stopped_at_wait_for_etcd() {
    let other = Host::boot();
    let mut drill = Drill::fresh();
    drill.stage(&format!(
        "printf '[etcd]\\n%s ip=%s\\n{}\\n[kube_control_plane]\\n%s\\n' $N $IP $N >$T/hosts.ini",
        other.name
    ));
    let cluster = format!("one=http://{}:2380,two=http://{}:2380", drill.host.ip, other.ip);
    for (name, host) in [("one", &drill.host), ("two", &other)] {
        host.sh("printf '#!/bin/sh\\nexit 101\\n' | install /dev/stdin /usr/sbin/policy-rc.d");
        host.install("etcd-server etcd-client");
        host.sh(&format!(
            "printf '%s\\n' ETCD_NAME={name} ETCD_INITIAL_CLUSTER={cluster} ETCD_{{LISTEN,INITIAL_ADVERTISE}}_PEER_URLS=http://$IP:2380 \
                ETCD_LISTEN_CLIENT_URLS=http://$IP:2379,http://127.0.0.1:2379 ETCD_ADVERTISE_CLIENT_URLS=http://$IP:2379 >/etc/default/etcd"
        ));
    }
    let drill = drill.without_kubeconfig().with("-i $T/hosts.ini $N");
    let start = "node 'systemctl reset-failed etcd; systemctl restart --no-block etcd'";
    drill.fault("etcd-service-stopped", "", "etcd.down").says("do not apply to loopback");
    let unwritable = format!("node 'echo ETCD_DATA_DIR=/proc/etcd >>/etc/default/etcd'; {start}");
    drill.fault("etcd-exits", &unwritable, "etcd.down").says("/proc/etcd");
    drill
        .fault("etcd-alone", &format!("node 'sed -i /DATA_DIR/d /etc/default/etcd'; {start}"), "etcd.no-quorum")
        .says(&other.name);
    other.filter("to", "tcp dport 2380 drop");
    other.sh("nft 'add table inet t; add chain inet t c { type filter hook output priority 0; }; add rule inet t c tcp dport 2380 drop'");
    other.sh("systemctl start --no-block etcd");
    drill.fault("etcd-peer-filtered", "", "net.filtered etcd-peer").says("no quorum");
    other.unfilter();
    other.sh("nft delete table inet t");
    drill.host.until("etcdctl endpoint health");
    let healthy = drill.host.run("KUBECONFIG=/nonexistent joinctl why -i $T/hosts.ini -o json");
    assert!(healthy.exits(3).hosts().iter().all(|host| host["findings"][0].is_null()), "{healthy}");
}

#[test]
fn a_static_pod_and_its_members() {
    let _alone = ClusterChange::none();
    let [host, fresh] = Host::apart();
    host.run(&format!(
        "joinctl create $N --kubeadm-config {ROOT}/lab/files/created.yaml --cni {ROOT}/lab/files/overlay.yaml"
    ))
    .exits(0);
    let drill = Drill::on(host);
    let etcdctl = "node \"nsenter -t \\$(pgrep -x etcd) -m -r /usr/local/bin/etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt \
        --cert /etc/kubernetes/pki/etcd/peer.crt --key /etc/kubernetes/pki/etcd/peer.key $*\"";
    let etcdctl = format!("etcdctl() {{ {etcdctl}; }}");
    drill.oddity("control-plane", "");
    drill.fault(
        "etcd-learner",
        &format!("{etcdctl}; etcdctl member add late --learner --peer-urls https://$SPARE:2380"),
        "!etcd.learner-busy",
    );
    fresh.assert_refused("--role control-plane", "etcd.learner-busy");
    drill.stage(&format!("{etcdctl}; etcdctl member remove $(etcdctl member list | grep unstarted | cut -d, -f1)"));

    let manifest = "/etc/kubernetes/manifests/etcd.yaml";
    // The API server runs on, and hangs.
    let misname = format!(
        "save {manifest}; node 'sed -i s,etcd/server.crt,etcd/absent.crt, {manifest}; while pgrep -x etcd; do sleep 0.5; done'"
    );
    drill.fault("etcd-pod-gone", &misname, "etcd.down");
    // etcd also logs the path as it starts, and then holds its port until it has won an election.
    drill
        .host
        .until("pkill -KILL -x kube-apiserver || true; grep -rq 'fatal.*absent.crt' /var/log/pods/kube-system_etcd-*");
    drill.fault("etcd-pod-exits", "", "etcd.down").says("absent.crt");
    drill.stage(&format!("restore {manifest}; restart kubelet"));
    drill.host.desk_until("kubectl get --raw /readyz --request-timeout 3s");
    // What a join of a second member leaves when that member never starts.
    drill.fault(
        "etcd-second-member-lost",
        &format!("{etcdctl}; etcdctl member add lost --peer-urls https://$SPARE:2380"),
        "etcd.no-quorum",
    );
}
