//! Faults that no single rule was written for: the job that fails, and the state that accounts for it.

use joinctl_lab::{Drill, Host};
use serde_json::Value;

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/50-site.conf";
const TEST_PODS: &str =
    "kubectl get pod -n kube-system --field-selector spec.nodeName=$N -o name | grep -c joinctl-verify || true";

fn job_states(host: &Value) -> String {
    let states = host["jobs"].as_array().unwrap().iter().map(|job| format!("{} {}", job["job"], job["state"]));
    states.collect::<Vec<_>>().join(", ").replace('"', "")
}

#[test]
fn pods_that_cannot_start() {
    let mut drill = Drill::joined();
    let shim = "/usr/bin/containerd-shim-runc-v2";
    drill
        .fault("shim-missing-and-no-pod-has-tried", &format!("node 'mv {shim} /root/shim'"), "host.tool-missing")
        .says("containerd-shim-runc-v2")
        .undo(&format!("node 'mv /root/shim {shim}'"));
    drill
        .fault(
            "plugin-for-another-architecture",
            "save /opt/cni/bin/bridge; node 'printf \\\\267 | dd of=/opt/cni/bin/bridge bs=1 seek=18 conv=notrunc'",
            "host.path-unusable",
        )
        .says("is built for aarch64")
        .undo("restore /opt/cni/bin/bridge");
    drill
        .fault(
            "pod-logs-have-no-inodes",
            "node 'mount -t tmpfs -o size=1m,nr_inodes=1 tmpfs /var/log/pods'; pod",
            "host.disk-full",
        )
        .says("/var/log/pods has no free inodes")
        .undo("node 'umount /var/log/pods'; running_pod");
    let limit = "node 'systemctl set-property --runtime kubepods.slice TasksMax=$(systemctl show -p TasksCurrent --value kubepods.slice)'";
    drill
        .fault(
            "pods-task-limit",
            &format!("kubectl delete pod $N --force; sleep 3; {limit}; pod"),
            "host.limit-reached",
        )
        .says("kubepods.slice")
        .undo("node 'systemctl set-property --runtime kubepods.slice TasksMax=infinity'; running_pod");
    let leak = "node 'cd /var/lib/cni/networks/overlay; for i in $(seq 2 254); do f=10.244.${IP##*.}.$i; [ -e $f ] || echo gone$i >$f; done'";
    drill.fault("pod-addresses-leaked", leak, "cni.ip-exhausted").says("belong to no pod").fix();
    assert_eq!(
        drill.stage("node 'ls /var/lib/cni/networks/overlay | grep -c ^10'"),
        "1",
        "the running pod keeps its lease"
    );

    let old_address = "node 'ip addr flush dev cni0; ip addr add 10.244.9.1/24 dev cni0'; pod";
    drill
        .fault("bridge-has-an-old-address", old_address, "node.pods-failing")
        .says("ip link delete cni0")
        .never_says("reset");
    drill.with("$N --no-ssh");
    drill.fault("bridge-has-an-old-address-without-ssh", "", "host.stale-state").says("already has an IP address");
    drill.run("joinctl why -o json").exits(1).says("cannot start pods");
}

#[test]
fn a_pods_own_fault_is_not_its_nodes() {
    let drill = Drill::joined();
    let stuck = |spec: &str| {
        format!(
            r#"kubectl delete pod $N --force --ignore-not-found
            kubectl run $N --image registry.k8s.io/toolbox:1 --overrides '{{"spec": {{"nodeName": "'$N'", {spec}}}}}'
            until kubectl get event --field-selector type=Warning,involvedObject.uid=$(kubectl get pod $N -o jsonpath={{.metadata.uid}}) -o name | grep -q .; do sleep 0.5; done
            sleep 4"#
        )
    };
    let container =
        |more: &str| format!(r#""containers": [{{"name": "c", "image": "registry.k8s.io/toolbox:1", {more}}}]"#);
    let mount = container(r#""volumeMounts": [{"name": "v", "mountPath": "/v"}]"#);
    drill.oddity(
        "pod-lacks-its-secret",
        &stuck(&format!(r#""volumes": [{{"name": "v", "secret": {{"secretName": "absent"}}}}], {mount}"#)),
    );
    drill.oddity("pod-lacks-its-command", &stuck(&container(r#""command": ["/no/such/program"]"#)));
    let sysctl = r#""securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "none"}]}"#;
    drill.oddity(
        "pod-asks-for-a-bad-sysctl",
        &stuck(&format!("{sysctl}, {}", container(r#""command": ["sleep", "99"]"#))),
    );
    drill
        .fault(
            "out-of-service-taint",
            "kubectl taint node $N node.kubernetes.io/out-of-service=x:NoSchedule",
            "!node.takes-no-pods",
        )
        .says("out-of-service-");
}

#[test]
fn services_that_exit_or_hang() {
    let drill = Drill::joined();
    let drop_in = |lines: &str| {
        format!(
            "node 'mkdir -p $(dirname {DROP_IN}); printf \"[Service]\\n{lines}\\n\" >{DROP_IN}'; restart kubelet || true"
        )
    };
    let remove = format!("node 'rm {DROP_IN}'; restart kubelet");
    drill
        .fault(
            "drop-in-names-a-deleted-program",
            &drop_in("ExecStart=\\nExecStart=/opt/gone/kubelet"),
            "kubelet.stopped",
        )
        .says("50-site.conf has ExecStart=/opt/gone/kubelet, which does not exist")
        .never_says("enable --now")
        .undo(&remove);
    let corrupt = "node 'echo {} >/var/lib/kubelet/cpu_manager_state'; restart kubelet";
    drill.fault("cpu-manager-state-corrupt", corrupt, "host.corrupt-state").says("cpu_manager_state").fix();
    drill
        .fault("kubelet-stopped-by-a-signal", "node 'systemctl kill -s STOP kubelet'", "node.network-failing kubelet")
        .says("state T")
        .fix();
    let database = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db";
    let damage = format!(
        "node 'systemctl stop containerd; head -c 16384 /dev/urandom 1<>{database}'; restart containerd || true"
    );
    drill.fault("containerd-database-corrupt", &damage, "host.corrupt-state").says(database).never_says("reset");
}

#[test]
fn traffic_that_the_host_itself_stops() {
    let drill = Drill::joined();
    drill.stage("running_pod");
    let working = "pods works, pod-traffic works, services works, dns works, logs works";
    assert_eq!(job_states(&drill.oddity("all-jobs-proven", "").outcome().host()), working);
    let vpn =
        "node 'ip route add default via 192.0.2.1 table 77; ip rule add from 10.244.0.0/16 lookup 77 priority 100'";
    drill
        .fault("rule-captures-pod-traffic", vpn, "node.network-failing overlay")
        .says("ip rule del priority 100")
        .never_says("security group")
        .undo("node 'ip rule del priority 100'");
    drill
        .fault(
            "bridge-does-not-forward",
            "node 'sysctl -w net.ipv4.conf.cni0.forwarding=0'",
            "node.network-failing overlay",
        )
        .says("net.ipv4.conf.cni0.forwarding")
        .fix();
    drill
        .fault("tunnel-mtu-below-the-pods", "node 'ip link set vx0 mtu 1000'", "net.mtu overlay")
        .says("ip link set vx0 mtu 1450")
        .undo("node 'ip link set vx0 mtu 1450'");
    drill
        .fault("dns-queries-dropped", "firewall forward 'udp dport 53 drop'", "net.host-firewall dns")
        .undo("node 'nft delete table inet filter'");
    let config = "/var/lib/kubelet/config.yaml";
    drill
        .fault(
            "cluster-dns-of-another-cluster",
            &format!("save {config}; node 'sed -i s/10.96.0.10/10.233.0.3/ {config}'; restart kubelet"),
            "dns.cluster-dns-mismatch dns",
        )
        .says("10.233.0.3")
        .undo(&format!("restore {config}; restart kubelet"));
    drill
        .fault(
            "kubelet-serves-no-logs",
            &format!("node 'echo enableDebuggingHandlers: false >>{config}'; restart kubelet"),
            "node.network-failing kubelet",
        )
        .says("enableDebuggingHandlers is false here");
}

#[test]
fn a_lookup_that_the_host_itself_stops() {
    let drill = Drill::fresh();
    let reserve = |ports: &str| format!("node 'echo {ports} >/proc/sys/net/ipv4/ip_local_reserved_ports'");
    drill
        .fault("every-source-port-reserved", &reserve("30000-65535"), "host.limit-reached api")
        .says("ip_local_reserved_ports")
        .undo(&reserve(""));
    drill
        .fault(
            "name-service-switch-without-dns",
            "save /etc/nsswitch.conf; node 'echo hosts: files >/etc/nsswitch.conf'",
            "dns.name-unknown api",
        )
        .says("/etc/nsswitch.conf")
        .undo("restore /etc/nsswitch.conf");
    drill.fault("default-route-lost", "node 'ip route del default'", "net.no-route api").says("no default route");
}

#[test]
fn a_probe_proves_each_job_and_leaves_no_pod() {
    let drill = Drill::joined();
    let unproven = job_states(&drill.why().ready().host());
    assert!(unproven.starts_with("pods unproven") && unproven.contains("dns unproven"), "{unproven}");
    let probed = drill.run("joinctl why $N --probe -o json");
    assert_eq!(
        job_states(&probed.ready().host()),
        "pods works, pod-traffic works, services works, dns works, logs works"
    );
    assert_eq!(drill.stage(TEST_PODS), "0");

    // Nothing in the node's state shows this, and no pod has tried.
    drill.stage(r##"node 'printf "#!/bin/sh\necho the licence has run out >&2; exit 1\n" | install /dev/stdin /opt/cni/bin/host-local'"##);
    drill.why().ready();
    drill.run("joinctl why $N --probe -o json").blocked_by("node.pods-failing").says("the licence has run out");
    assert_eq!(drill.stage(TEST_PODS), "0");
}

#[test]
fn add_shows_the_event_of_a_pod_that_cannot_start_and_proves_dns() {
    let host = Host::boot();
    host.prepare();
    host.sh(r#"mv /opt/cni/bin/host-local /root/
        printf '#!/bin/sh\necho the licence has run out >&2; exit 1\n' | install /dev/stdin /opt/cni/bin/host-local"#);
    host.add("").blocked_by("node.pods-failing").says("the licence has run out");
    host.assert_nothing_left();
    host.sh("mv /root/host-local /opt/cni/bin/
        echo 'table inet filter { chain forward { type filter hook forward priority 0; udp dport 53 drop; }; }' | nft -f -");
    host.add("").blocked_by("net.host-firewall").on_link("dns");
    host.assert_nothing_left();
}

#[test]
fn a_unit_that_holds_up_the_first_boot() {
    let drill = Drill::prepared();
    let unit = r#"printf '[Unit]\nBefore=kubelet.service\n[Service]\nType=oneshot\nExecStart=/bin/sh -c "while sleep 0.3; do echo Error: cannot fetch the site profile: quota used up; done"\n' >/etc/systemd/system/site-setup.service"#;
    drill.host.sh(&format!("{unit}\nsystemctl daemon-reload; systemctl start --no-block site-setup; sleep 2"));
    drill.oddity("unit-loops-and-nothing-waits-for-it", "").says("site-setup.service is activating");
    drill
        .fault(
            "unit-holds-up-the-kubelet",
            "node 'systemctl stop kubelet; systemctl start --no-block kubelet'",
            "boot.script-failed",
        )
        .says("quota used up");
}

#[test]
fn a_token_whose_groups_lack_the_rights() {
    let drill = Drill::prepared();
    let join = r#"at_boot "$(join_command --groups system:bootstrappers:workers)""#;
    drill.fault("token-of-another-group", join, "identity.permission-missing").says("auth-extra-groups");
}

#[test]
fn a_node_that_an_admission_policy_refuses() {
    let drill = Drill::prepared();
    let policy = r#"jq -n '{apiVersion: "admissionregistration.k8s.io/v1", metadata: {name: env.N}} as $object
        | $object + {kind: "ValidatingAdmissionPolicy", spec: {
            matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["nodes"]}]},
            validations: [{expression: "object.metadata.name != \"\(env.N)\"", message: "it has no owner"}]}},
        $object + {kind: "ValidatingAdmissionPolicyBinding", spec: {policyName: env.N, validationActions: ["Deny"]}}' | kubectl create -f -
        sleep 3; at_boot "$(join_command)""#;
    drill
        .fault("node-refused-by-a-policy", policy, "node.not-ready")
        .says("it has no owner")
        .undo("kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding $N");
}
