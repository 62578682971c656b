//! States that several topics put a host in.

use joinctl_lab::{Host, Process, cp1};

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/99-test.conf";

fn override_kubelet(host: &Host, lines: &str) {
    host.sh(&format!("install -Dm644 /dev/stdin {DROP_IN} <<'END'\n[Service]\n{lines}\nEND\nsystemctl daemon-reload"));
}

/// Makes the kubelet exit at every start.
pub fn break_kubelet(host: &Host) {
    override_kubelet(host, "ExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag");
}

pub fn repair_kubelet(host: &Host) {
    host.sh(&format!("rm {DROP_IN}; systemctl daemon-reload"));
}

/// Makes `kubeadm join` stand still where it starts the kubelet, until [`release_join`].
pub fn hold_join(host: &Host) {
    host.sh("touch /run/hold");
    override_kubelet(
        host,
        "ExecStartPre=/bin/sh -c 'while test -e /run/hold -a -e /etc/kubernetes/bootstrap-kubelet.conf; do touch /run/held; sleep 0.1; done'",
    );
}

/// Starts `joinctl add`, and returns while its `kubeadm join` stands still.
pub fn add_until_held(host: &Host, flags: &str) -> Process {
    hold_join(host);
    let mut add = host.spawn(&format!("joinctl add $N -o json {flags}"));
    joinctl_lab::wait_for("kubeadm to start the kubelet", || {
        assert!(add.is_running(), "joinctl ended before the join\n{}", add.finish());
        host.try_sh("test -e /run/held").code.filter(|code| *code == 0).ok_or("the kubelet was not started".into())
    });
    add
}

pub fn release_join(host: &Host) {
    host.sh("rm -f /run/hold /run/held");
}

pub fn join_command() -> String {
    cp1("kubeadm token create --ttl 10m --print-join-command")
}

/// Joins a prepared host without joinctl.
pub fn join_by_hand(host: &Host) {
    host.sh(&join_command());
    host.assert_works();
}

pub fn enable_ufw(host: &Host) {
    host.install("ufw");
    host.sh("ufw allow 22/tcp; ufw --force enable");
}

pub fn enable_firewalld(host: &Host) {
    host.install("firewalld");
    host.sh("systemctl enable --now firewalld");
    host.until("firewall-cmd --state");
}

/// Installs Docker's containerd.io, as a machine that runs Docker has it.
pub fn install_containerd_io(host: &Host) {
    host.sh(". /etc/os-release
        curl -fsS https://download.docker.com/linux/debian/gpg -o /etc/apt/keyrings/docker.asc
        echo deb [signed-by=/etc/apt/keyrings/docker.asc] https://download.docker.com/linux/debian $VERSION_CODENAME stable \
            >/etc/apt/sources.list.d/docker.list");
    host.install("containerd.io");
}

/// Makes the host prefer IPv6, over which the Kubernetes repository answers 403.
pub fn prefer_ipv6(host: &Host) {
    host.sh(r"ip addr add 2001:db8::${IP##*.}/64 dev eth0 nodad
        printf '2001:db8::1 pkgs.k8s.io\n203.0.113.10 pkgs.k8s.io\n' >>/etc/hosts");
    assert_eq!(host.sh("curl -s -o /dev/null -w '%{http_code}' https://pkgs.k8s.io/"), "403");
}
