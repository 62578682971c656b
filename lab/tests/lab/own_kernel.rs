//! A host with a kernel of its own. It is slow, so one test takes one host through everything.

use joinctl_lab::{Drill, Host};

/// 10.96.0.1:443, as the kernel lists it.
const KUBERNETES_SERVICE: &str = "TCP  0A600001:01BB";

#[test]
fn one_vm() {
    let drill = Drill::on(Host::with_own_kernel());
    let host = &drill.host;
    host.set_proxy_mode("ipvs");
    host.sh("test $(stat -fc %T /sys/fs/cgroup) = cgroup2fs; test ! -e /sys/module/br_netfilter; test ! -e /sys/module/overlay
        fallocate -l 64M /swap.img; chmod 600 /swap.img; mkswap -q /swap.img
        echo '/swap.img none swap sw 0 0' >>/etc/fstab; swapon -a; grep /swap.img /proc/swaps");

    a_wrong_clock_stops_the_join(host);
    joins(host);
    an_unloaded_module_is_loaded_again(&drill);
    survives_a_reboot(host);
    is_removed(&drill);
}

fn a_wrong_clock_stops_the_join(host: &Host) {
    host.sh("date -s '-30 days'");
    host.add("").blocked_by("host.clock-skew").says("behind");
    assert!(!host.has_node());
    host.sh("date -s '+30 days'");
}

#[track_caller]
fn assert_kernel_is_set_up(host: &Host) {
    let state = "tail -n +2 /proc/swaps; sysctl -n net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables
        grep -cE '^(overlay|br_netfilter|nf_conntrack) ' /proc/modules";
    assert_eq!(host.sh(state), "1\n1\n3");
    host.until(&format!("grep '{KUBERNETES_SERVICE}' /proc/net/ip_vs"));
}

fn joins(host: &Host) {
    let steps = host.add("--wait-timeout 15m").ready().step_names();
    assert!(["swap", "modules"].iter().all(|step| steps.iter().any(|name| name == step)), "{steps:?}");
    assert_kernel_is_set_up(host);
    host.assert_works();
}

fn an_unloaded_module_is_loaded_again(drill: &Drill) {
    drill.fault("br-netfilter-unloaded", "running_pod; node 'rmmod br_netfilter'", "host.module-missing").fix();
}

fn survives_a_reboot(host: &Host) {
    let boot = host.sh("sync; cat /proc/sys/kernel/random/boot_id");
    host.reboot();
    assert_ne!(host.sh("cat /proc/sys/kernel/random/boot_id"), boot);
    assert_kernel_is_set_up(host);
    host.assert_works();
    assert_eq!(host.add("").ready().step_names(), [""; 0]);
}

fn is_removed(drill: &Drill) {
    drill.stage("kubectl delete pod $N --force");
    drill.host.run("joinctl remove $N --yes -o json").exits(0);
    assert!(!drill.host.has_node());
    let left = "ip -br link | grep kube-ipvs || true
        iptables-save | grep ^:KUBE- || true; ctr -n k8s.io task ls -q";
    assert_eq!(drill.host.sh(left), "");
}
