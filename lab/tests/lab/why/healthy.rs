//! Hosts that look odd, and work.

use joinctl_lab::Drill;

#[test]
fn before_a_join() {
    let drill = Drill::fresh();
    drill.oddity("fresh", "");
    drill.oddity("fresh-with-swap", "node 'swapon /swap.img'");
    drill.oddity(
        "fresh-with-a-dead-repository",
        "node 'echo deb http://gone.test/debian ./ >/etc/apt/sources.list.d/gone.list'",
    );
    drill.oddity(
        "fresh-with-unrouted-ipv6",
        r#"node 'printf "2001:db8:1::1 pkgs.k8s.io\n203.0.113.10 pkgs.k8s.io\n" >>/etc/hosts'"#,
    );
    crate::faults::enable_ufw(&drill.host);
    drill.oddity("fresh-with-ufw", "");
    drill.stage("node 'ufw --force disable'");
    drill.host.prepare();
    drill.oddity("kubelet-waiting-for-a-join", "restart kubelet; sleep 1");
}

#[test]
fn on_a_node() {
    let drill = Drill::joined();
    drill.oddity("joined", "running_pod");
    drill
        .oddity("unrelated-bridge", "node 'ip link add docker0 up type bridge; ip addr add 172.17.0.1/16 dev docker0'");
    drill.oddity("api-pinned-rightly", "node 'echo 192.0.2.10 api.cluster.test >>/etc/hosts'");
    let tight = r#"firewall input 'policy drop; iif lo accept; ct state established,related accept; tcp dport { 22, 10250 } accept; udp dport 8472 accept; tcp dport 6443 drop'"#;
    drill.oddity("tight-firewall", tight);
    drill.oddity("drop-rule-never-reached", "firewall output 'ip daddr 192.0.2.0/24 accept; tcp dport 6443 drop'");
    let old_log = "node 'echo \"error execution phase preflight: [ERROR Swap]: running with swap on is not supported; kubeadm join\" >/var/log/cloud-init-output.log'";
    drill.oddity("old-failure-in-the-boot-log", old_log);
    drill.oddity("cordoned", "kubectl cordon $N");
    let typo = r#"kubectl run $N-typo --image registry.k8s.io/absent:1 --overrides "{\"spec\": {\"nodeName\": \"$N\"}}"; sleep 3"#;
    drill.oddity("pod-with-a-typo", typo);
    let settle = "until kubectl get --raw /api/v1/nodes/$N/proxy/healthz; do sleep 1; ((++tries < 30)); done; sleep 2";
    let exempt = r#"node 'printf "HTTPS_PROXY=http://192.0.2.9:3128\nNO_PROXY=.cluster.test\n" >/etc/default/kubelet'"#;
    drill.oddity("proxy-with-exemption", &format!("{exempt}; restart kubelet; {settle}"));
    drill.oddity("swap-allowed", &format!("node 'swapon /swap.img'; kubelet_flags --fail-swap-on=false; {settle}"));
    drill.oddity(
        "old-errors-in-the-journal",
        &format!("node 'systemctl stop containerd'; restart kubelet; sleep 3; restart containerd kubelet; {settle}; sleep 5; renew_proxy; sleep 4"),
    );
    drill.oddity("renamed-since-the-join", "node 'hostname $N-new'");
    drill.oddity("sshd-stopped-on-a-node", "node 'systemctl stop ssh'");
}

#[test]
fn a_slow_lookup_does_not_blame_a_name_server_that_answers() {
    let drill = Drill::fresh();
    drill.stage(r##"node 'printf "#!/bin/sh\n[ \$1 != ahosts ] || sleep 9\nexec /usr/bin/getent \"\$@\"\n" | install /dev/stdin /usr/local/bin/getent'"##);
    drill.why().exits(3).never_says(r#""cause""#).says("took too long, though the name server");
}

#[test]
fn a_starved_ctr_says_nothing_about_containerd() {
    let drill = Drill::joined();
    let ctr = |body| format!(r##"node 'printf "#!/bin/sh\n{body}\n" | install /dev/stdin /usr/local/sbin/ctr'"##);
    for body in ["exec sleep 30", "sleep 1; exit 1"] {
        drill.stage(&ctr(body));
        drill.why().exits(3).never_says(r#""cause""#).says("the host's runtime");
    }
    drill.fault("ctr-is-refused", "node 'sed -i \"2c test \\$1 = --version\" /usr/local/sbin/ctr'", "runtime.down");
}
