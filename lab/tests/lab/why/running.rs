//! Nodes that joined, and then stopped working.

use joinctl_lab::Drill;

const CONFIG: &str = "/etc/containerd/config.toml";
const KUBELET: &str = "/var/lib/kubelet/config.yaml";

fn edit(file: &str, change: &str, service: &str) -> String {
    format!("save {file}; node \"sed -i '{change}' {file}\"; restart {service} || true")
}

#[test]
fn the_runtime() {
    let drill = Drill::joined();
    drill.fault("containerd-stopped", "node 'systemctl stop containerd'", "runtime.down").fix();
    drill.fault("containerd-masked", "node 'systemctl mask --now containerd'; restart kubelet", "runtime.down").fix();
    let disable = r#"s/^disabled_plugins.*/disabled_plugins = [\"io.containerd.grpc.v1.cri\"]/"#;
    drill.fault("cri-disabled-on-a-node", &edit(CONFIG, disable, "containerd"), "runtime.cri-disabled").fix();
    let unknown = r#"s/default_runtime_name = .*/default_runtime_name = \"absent\"/"#;
    drill
        .fault("containerd-unknown-runtime", &edit(CONFIG, unknown, "containerd"), "runtime.bad-config")
        .undo(&format!("restore {CONFIG}; restart containerd"));
    drill
        .fault("containerd-syntax-error", &edit(CONFIG, "1i [unclosed", "containerd"), "runtime.bad-config")
        .says("line 1 of")
        .undo(&format!("restore {CONFIG}; restart containerd"));
    drill.stage("renew_proxy");
    drill.host.assert_works();
}

#[test]
fn starting_pods() {
    let drill = Drill::joined();
    let with_pod = |script: String| format!("{script}; host_pod");
    drill
        .fault("cni-folder-wrong", &edit(CONFIG, "s,/opt/cni/bin,/usr/lib/cni,", "containerd"), "cni.plugin-missing")
        .fix();
    drill
        .fault("cni-plugin-deleted", "node 'rm /opt/cni/bin/host-local'", "cni.plugin-missing")
        .says("host-local")
        .fix();
    drill
        .fault(
            "pause-tag-unknown",
            &with_pod(edit(CONFIG, "s,pause:3[.0-9]*,pause:0.1,", "containerd")),
            "runtime.image-pull",
        )
        .fix();
    drill
        .fault("pause-name-unknown", &with_pod(edit(CONFIG, "s,/pause:,/absent:,", "containerd")), "runtime.image-pull")
        .fix();
    drill
        .fault(
            "cni-bound-noexec",
            "node 'mount --bind /opt/cni /opt/cni; mount -o remount,bind,noexec /opt/cni'",
            "host.noexec",
        )
        .fix();
    let opt = "node 'cp -a /opt/cni /root; mount -t tmpfs -o noexec tmpfs /opt; cp -a /root/cni /opt'";
    drill.fault("opt-noexec", opt, "host.noexec").fix();
    drill.stage("renew_proxy");
    drill.host.assert_works();
}

#[test]
fn the_pod_network() {
    let drill = Drill::joined();
    drill.fault("cni-config-deleted", "node 'rm /etc/cni/net.d/*'", "cni.not-configured").fix();
    drill
        .fault("cni-config-invalid", "node 'echo { >/etc/cni/net.d/00-broken.conflist'", "cni.not-configured")
        .undo("node 'rm /etc/cni/net.d/00-*'");
    drill
        .fault("forwarding-switched-off", "running_pod; node 'sysctl -w net.ipv4.ip_forward=0'", "host.ip-forward-off")
        .fix();
    drill.fault("bridge-not-filtered", "node 'sysctl -w net.bridge.bridge-nf-call-iptables=0'", "host.sysctl").fix();
    let dangling = "node 'echo 192.0.2.10 api.cluster.test >>/etc/hosts; ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf'; pod";
    drill.fault("resolv-conf-dangling", dangling, "dns.resolv-conf-missing").fix();
    let ubuntus = edit(KUBELET, r"\$a resolvConf: /run/systemd/resolve/resolv.conf", "kubelet");
    drill.fault("resolv-conf-of-another-distribution", &ubuntus, "dns.resolv-conf-missing").fix();
    drill.host.assert_works();
}

#[test]
fn the_kubelet() {
    let drill = Drill::joined();
    let back = format!("restore {KUBELET}; restart kubelet");
    drill.fault("kubelet-stopped", "node 'systemctl stop kubelet'", "kubelet.stopped").fix();
    drill.fault("kubelet-masked", "node 'systemctl mask --now kubelet'", "kubelet.stopped").fix();
    drill.fault("swap-on-a-node", "node 'swapon /swap.img'; restart kubelet", "host.swap-on").fix();
    drill.fault("kubelet-removed-flag", "kubelet_flags --network-plugin=cni", "kubelet.bad-config");
    drill
        .fault(
            "kubelet-role-label",
            "kubelet_flags --node-labels=node-role.kubernetes.io/worker=",
            "kubelet.bad-config",
        )
        .undo("kubelet_flags ''");
    drill.fault("kubelet-config-malformed", &edit(KUBELET, "1i : [", "kubelet"), "kubelet.bad-config").undo(&back);
    let insist = format!(
        "node 'echo 0 >/.host/proc/sys/vm/overcommit_memory'; {}",
        edit(KUBELET, r"\$a protectKernelDefaults: true", "kubelet")
    );
    drill
        .fault("kernel-defaults-protected", &insist, "host.sysctl")
        .undo(&format!("node 'echo 1 >/.host/proc/sys/vm/overcommit_memory'; {back}"));
    drill.fault(
        "kubelet-uses-cgroupfs",
        &edit(KUBELET, "s/cgroupDriver: systemd/cgroupDriver: cgroupfs/", "kubelet"),
        "runtime.cgroup-driver-mismatch",
    );
}

#[test]
fn identity() {
    let drill = Drill::joined();
    drill.fault("node-deleted", "kubectl delete node $N", "identity.node-deleted").fix();
    drill.fault("host-renamed", "node 'hostname $N-new'; restart kubelet", "identity.name-mismatch").fix();
    drill.fault("name-overridden", "kubelet_flags --hostname-override=$N-other", "identity.name-mismatch").fix();
    drill
        .fault(
            "node-deleted-while-stopped",
            "node 'systemctl stop kubelet'; kubectl delete node $N",
            "identity.node-deleted, kubelet.stopped",
        )
        .fix();
    let taint = "node.cloudprovider.kubernetes.io/uninitialized";
    drill
        .fault(
            "tainted-uninitialized",
            &format!("kubectl taint node $N {taint}=true:NoSchedule"),
            "cloud.not-initialized",
        )
        .undo(&format!("kubectl taint node $N {taint}-"));
    let external = "node 'systemctl stop kubelet'; kubectl delete node $N; kubelet_flags \"--cloud-provider=external --node-ip=$IP\"; kubectl wait --for create node/$N";
    drill
        .fault("external-cloud-provider", external, "cloud.not-initialized")
        .undo(&format!("kubectl taint node $N {taint}-"));
    let expire = "issue /O=system:nodes/CN=system:node:$N -not_before 20200101000000Z -not_after 20210101000000Z |
        $LAB on $N tee /var/lib/kubelet/pki/kubelet-client-current.pem >/dev/null; restart kubelet";
    drill.fault("kubelet-certificate-expired", expire, "tls.cert-expired");
}

#[test]
fn a_dead_machine() {
    let mut drill = Drill::joined();
    drill.fault("cable-pulled", "router ip link set v-$N down", "host.down");
    drill.with("$N --no-ssh").fault(
        "all-traffic-dropped",
        "filter to drop; filter from drop; router ip link set v-$N up",
        "host.down",
    );
}

/// The hosts share two cores, so stopping sshd and the kubelet stands in for their getting no CPU time.
#[test]
fn a_starved_machine() {
    let mut drill = Drill::joined();
    let freeze = "running_pod; node 'systemctl kill -s STOP ssh kubelet'";
    drill
        .fault("cpu-starved", freeze, "host.cpu-starved")
        .says("default/t")
        .says("limit")
        .undo("node 'systemctl kill -s CONT ssh kubelet'");
    drill.fault("memory-pressure", "kubelet_flags --eviction-hard=memory.available\\<99.9%", "host.memory-starved");
    drill.with("$N --no-ssh").fault("memory-pressure-from-the-api", "", "host.memory-starved");
}
