//! Nothing that cannot be made again is lost unasked.

use joinctl_lab::{ClusterChange, Host, cp1};
use serde_json::Value;

const SERVER: &str =
    "{name: web, image: 'registry.k8s.io/toolbox:1', command: [httpd, -f], volumeMounts: [{name: d, mountPath: /d}]}";

fn joined_host() -> Host {
    let host = Host::boot();
    host.add("--no-verify").ready();
    host
}

/// A pod with no controller, and with an emptyDir.
pub fn start_bare_pod(host: &Host) {
    host.desk(&format!(
        "kubectl create -f - <<END
apiVersion: v1
kind: Pod
metadata: {{name: bare-$N, labels: {{lab-host: $N}}}}
spec: {{nodeName: $N, terminationGracePeriodSeconds: 1, containers: [{SERVER}], volumes: [{{name: d, emptyDir: {{}}}}]}}
END"
    ));
    host.desk_until("kubectl wait --for condition=Ready pod bare-$N --timeout 10s");
}

fn start_guarded_pod(host: &Host) {
    host.desk(&format!(
        "kubectl create -f - <<END
apiVersion: apps/v1
kind: ReplicaSet
metadata: {{name: $N, labels: {{lab-host: $N}}}}
spec:
  selector: {{matchLabels: {{app: $N}}}}
  template:
    metadata: {{labels: {{app: $N, lab-host: $N}}}}
    spec:
      nodeSelector: {{kubernetes.io/hostname: $N}}
      containers: [{SERVER}]
      volumes: [{{name: d, hostPath: {{path: /srv}}}}]
END
kubectl create pdb $N --selector app=$N --min-available 1; kubectl label pdb $N lab-host=$N"
    ));
    host.desk_until("kubectl wait --for condition=Ready pod -l app=$N --timeout 10s");
}

/// The UID of each pod on the host that is not being deleted.
pub fn pods(host: &Host) -> String {
    host.desk(
        "kubectl get pod --field-selector spec.nodeName=$N -o json |
            jq -r '.items[].metadata | select(.deletionTimestamp == null).uid'",
    )
}

pub fn lost(report: &Value) -> Vec<String> {
    let losses = report["losses"].as_array().into_iter().flatten().filter(|loss| loss["lost"] == true);
    losses.map(|loss| loss["kind"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_machine_that_answers_keeps_its_pods_and_their_budget_when_its_kubelet_is_dead() {
    let host = joined_host();
    start_guarded_pod(&host);
    let before = pods(&host);
    host.sh("systemctl stop kubelet; mv /home/ops/.ssh/authorized_keys /root/");
    // Only sshd is left to show that it runs.
    host.filter("to", "tcp dport 10250 drop");
    host.desk_until("kubectl wait --for condition=Ready=Unknown node/$N --timeout 20s");
    for flags in ["", "--skip-reset"] {
        host.run(&format!("joinctl remove $N --yes {flags}")).exits(1).says("is running").says("ssh.login-refused");
    }
    assert!(host.node()["spec"]["unschedulable"].is_null());

    host.sh("mv /root/authorized_keys /home/ops/.ssh/");
    host.run("joinctl remove $N --yes --drain-timeout 3s").exits(1).says("budget");
    assert_eq!(pods(&host), before);
    host.sh("pgrep -x httpd");

    // kubeadm cannot end the containers of a runtime that is down.
    host.desk("kubectl delete pdb $N");
    host.sh("systemctl stop containerd");
    host.run("joinctl remove $N --yes").exits(0);
    assert_eq!(host.sh("pgrep -x httpd || true"), "");
    assert!(!host.has_node());
}

#[test]
fn pods_and_data_are_lost_only_with_their_flags_and_the_result_lists_them() {
    let host = joined_host();
    start_bare_pod(&host);
    let (files, before) = (host.snapshot(), pods(&host));
    host.run("joinctl remove $N --dry-run").exits(0).says("has no controller").says("--force --delete-emptydir-data");
    host.run("joinctl remove $N --yes -o json").blocked_by("drain.data-loss").says("--force --delete-emptydir-data");
    host.run("joinctl remove $N --yes --force -o json").blocked_by("drain.data-loss").says("emptyDir");
    host.run("joinctl remove $N --yes --delete-emptydir-data -o json").blocked_by("drain.data-loss").says("controller");
    files.assert_unchanged();
    assert!(pods(&host) == before && host.node()["spec"]["unschedulable"].is_null());

    // The run fails after the eviction, and still says what is gone.
    host.sh("printf '#!/bin/sh\\nexit 1\\n' >/usr/local/sbin/kubeadm; chmod +x /usr/local/sbin/kubeadm");
    let failed = host.run("joinctl remove $N --yes --force --delete-emptydir-data -o json");
    assert_eq!(lost(&failed.exits(1).host()), ["pod", "emptydir"]);
}

#[test]
fn an_answer_covers_the_pods_and_the_node_that_the_question_was_about() {
    let host = joined_host();
    let mut first = host.spawn_on_terminal("joinctl remove $N");
    first.expect("?");
    host.desk("kubectl delete node $N");
    host.sh("systemctl restart kubelet");
    host.desk_until("kubectl wait --for condition=Ready node/$N --timeout 10s");
    first.answer("?", "y").finish().exits(1).says("deleted and created again");
    assert!(host.node()["spec"]["unschedulable"].is_null());

    let mut second = host.spawn_on_terminal("joinctl remove $N");
    second.expect("?");
    start_bare_pod(&host);
    second.answer("?", "y").answer("loses its emptyDir data", "y");
    second.finish().exits(0).says(&format!("Lost: the pod default/bare-{}", host.name));
    assert!(!host.has_node());
}

#[test]
fn a_reset_keeps_the_hosts_own_rules_and_backs_up_its_files() {
    let host = joined_host();
    let files = "etc/kubernetes/manifests/kube-vip.yaml etc/kubernetes/pki/encryption.yaml var/lib/kubelet/config.json \
        var/lib/kubelet/seccomp/audit.json";
    host.until("iptables-save | grep -q KUBE-FIREWALL");
    host.sh(&format!(
        r#"iptables -N MYKUBE-ADMIN; iptables -A MYKUBE-ADMIN -j DROP; iptables -A INPUT -p tcp --dport 9999 -j MYKUBE-ADMIN
        iptables -A INPUT -s 203.0.113.2 -p tcp --dport 5432 -j DROP -m comment --comment "block cali-office"
        iptables -A INPUT -p tcp --dport 8888 -j LOG --log-prefix "KUBE-API "
        mkdir /var/lib/kubelet/seccomp; for file in {files}; do echo '{{}}' >/$file; done
        echo '{{"cniVersion": "1.0.0", "name": "own", "type": "ptp"}}' >/etc/cni/net.d/90-own.conf"#
    ));
    let listed =
        ["manifests/kube-vip.yaml", "pki/encryption.yaml", "kubelet/config.json", "kubelet/seccomp", "90-own.conf"];
    for flag in ["--dry-run", "--yes"] {
        let notes = host.run(&format!("joinctl remove $N {flag} -o json")).exits(0).host()["notes"].clone();
        assert_eq!(notes.as_array().map(Vec::len), Some(listed.len()), "{notes:#}");
        assert!(listed.iter().all(|file| notes.to_string().contains(file)), "{notes:#}");
    }
    host.sh(&format!("cd /var/lib/joinctl/backup; ls {files} /etc/cni/net.d/90-own.conf"));
    let rules = r#"-N MYKUBE-ADMIN
-A INPUT -p tcp -m tcp --dport 9999 -j MYKUBE-ADMIN
-A INPUT -s 203.0.113.2/32 -p tcp -m tcp --dport 5432 -m comment --comment "block cali-office" -j DROP
-A INPUT -p tcp -m tcp --dport 8888 -j LOG --log-prefix "KUBE-API "
-A MYKUBE-ADMIN -j DROP"#;
    assert_eq!(host.sh("for table in filter nat mangle; do iptables -t $table -S; done | grep -v ^-P"), rules);
}

#[test]
fn remove_logs_in_again_and_waits_for_its_own_step() {
    let host = joined_host();
    host.sh(
        "printf '#!/bin/sh\\ntouch /run/resetting; sleep 3; exec /usr/bin/kubeadm \"$@\"\\n' >/usr/local/sbin/kubeadm
        chmod +x /usr/local/sbin/kubeadm",
    );
    let mut killed = host.spawn("joinctl remove $N --yes");
    host.until("rm /run/resetting");
    killed.signal("KILL").finish();

    let mut cut = host.spawn("joinctl remove $N --yes");
    cut.expect("[reset]");
    host.until("rm /run/resetting");
    host.sh("pkill -9 -f '^sshd(-session)?: ops'");
    cut.finish().exits(0).says("logging in again");
    assert!(!host.has_node());
}

#[test]
fn an_api_server_that_restarts_during_a_join_is_waited_for() {
    let _alone =
        ClusterChange::new(":", "for _ in $(seq 120); do kubectl get --raw /readyz && exit; sleep 1; done; exit 1");
    let host = Host::boot();
    let mut add = host.spawn("joinctl add $N -o json");
    add.expect("[join]");
    // Long enough for kube-controller-manager to lose its Lease and exit.
    cp1("for _ in $(seq 24); do pkill -9 -x kube-apiserver || true; sleep 0.5; done");
    add.finish().ready();
    host.assert_works();
}
