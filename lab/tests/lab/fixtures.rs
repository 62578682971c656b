//! The lab itself, proved with plain tools, so that a failure elsewhere is joinctl's.

use joinctl_lab::Host;

use crate::faults::{enable_firewalld, enable_ufw, install_containerd_io, join_by_hand};

/// Configures containerd 2 and joins, as the installation guide would.
fn finish_by_hand(host: &Host) {
    host.sh(
        "containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml
        sysctl -w net.ipv4.ip_forward=1; systemctl restart containerd",
    );
    join_by_hand(host);
}

#[test]
fn a_snapshot_ignores_a_login_and_a_running_node_and_sees_a_change() {
    let host = Host::boot();
    let fresh = host.snapshot();
    host.desk("ssh $N sudo true");
    fresh.assert_unchanged();

    host.prepare();
    join_by_hand(&host);
    let joined = host.snapshot();
    host.assert_works();
    joined.assert_unchanged();
    host.sh("touch /etc/fstab; systemctl restart containerd");
    let changes = joined.changes().join("\n");
    assert!(changes.contains("+ /etc/fstab") && changes.contains("+ containerd"), "{changes}");
}

#[test]
fn a_reboot_keeps_only_what_is_on_disk() {
    let host = Host::boot();
    host.sh("echo '/kept none swap sw 0 0' >>/etc/fstab; swapon /lost
        echo net.ipv4.tcp_syn_retries=3 >/etc/sysctl.d/kept.conf; sysctl -w net.ipv4.ip_forward=1; nft add table inet lost");
    host.reboot();
    assert_eq!(host.sh("awk 'NR > 1 { print $1 }' /proc/swaps"), "/kept");
    assert_eq!(host.sh("sysctl -n net.ipv4.tcp_syn_retries net.ipv4.ip_forward; nft list tables"), "3\n0");
    assert_eq!(host.sh("/sbin/swapoff -a; wc -l </proc/swaps"), "1");
}

#[test]
fn a_reboot_ends_a_frozen_process() {
    let host = Host::boot();
    host.sh("systemd-run -q -u frozen sleep 600; group=/sys/fs/cgroup/freezer
        if [ -d $group ]; then
            mkdir $group/frozen; systemctl show -P MainPID frozen >$group/frozen/cgroup.procs; echo FROZEN >$group/frozen/freezer.state
            timeout 10 sh -c \"until grep -q FROZEN $group/frozen/freezer.state; do sleep 0.1; done\"
        else
            systemctl freeze frozen
        fi");
    host.reboot();
    assert_eq!(host.sh("systemctl is-active frozen || true"), "inactive");
}

#[test]
fn debian_12_joins_with_dockers_containerd() {
    let host = Host::from_image("debian-12");
    host.prepare();
    host.sh("containerd --version | grep ' 1\\.6\\.'; apt-get purge -y -qq containerd");
    install_containerd_io(&host);
    host.sh(r#"systemctl is-active containerd; grep -F 'disabled_plugins = ["cri"]' /etc/containerd/config.toml"#);
    finish_by_hand(&host);
}

#[test]
fn the_rpm_host_joins_with_signed_packages() {
    let host = Host::from_image("rpm");
    host.sh(r#"test -z "$(command -v apt-get dpkg)"
        repo() { printf '[%s]\nname=%s\nbaseurl=%s\ngpgkey=%s\ngpgcheck=1\n' $1 $1 $2 $3 >/etc/yum.repos.d/$1.repo; }
        repo kubernetes https://pkgs.k8s.io/core:/stable:/v1.34/rpm/{,repodata/repomd.xml.key}
        repo docker https://download.docker.com/linux/rhel/{'$releasever/$basearch/stable',gpg}
        dnf install -y containerd.io kubelet kubeadm 2>/tmp/errors; test -e /etc/sysconfig/kubelet
        test -z "$(grep -E 'Traceback|Failed|Error' /tmp/errors)""#);
    finish_by_hand(&host);
}

#[test]
fn ufw_and_firewalld_block_the_kubelets_port() {
    for enable in [enable_ufw, enable_firewalld] {
        let host = Host::boot();
        let answer = || host.desk("curl -s -m 2 -o /dev/null -w '%{http_code}' $IP:10250 || true");
        host.sh("systemd-run python3 -m http.server 10250");
        host.until("curl -s $IP:10250");
        assert_eq!(answer(), "200");
        enable(&host);
        assert_eq!(answer(), "000");
    }
}

#[test]
fn cloud_init_runs_user_data_and_writes_to_the_console() {
    let host = Host::from_user_data(b"#cloud-config\nruncmd: [echo from-stdout, echo from-console >/dev/console]\n");
    host.desk("ssh $N sudo cloud-init status --wait");
    let console = host.console();
    assert!(console.contains("from-stdout") && console.contains("from-console"), "{console}");
}
