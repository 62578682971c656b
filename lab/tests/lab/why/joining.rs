//! Joins that were tried, and failed or still hang.

use joinctl_lab::{Drill, Host};

#[test]
fn what_kubeadm_was_told() {
    let drill = Drill::prepared();
    let join = |edit: &str| format!(r#"at_boot "$(join_command | sed -E '{edit}')""#);
    drill
        .fault(
            "token-expired",
            r#"command=$(join_command --ttl 1s); sleep 2; at_boot "$command""#,
            "identity.token-invalid",
        )
        .undo("forget_boot");
    drill
        .fault("token-mistyped", &join(r"s/(--token \w+\.)\w{4}/\1zzzz/"), "identity.token-invalid")
        .says("its secret is different")
        .undo("forget_boot");
    drill.fault("wrong-ca-hash", &join(r"s/sha256:.{8}/sha256:00000000/"), "tls.ca-mismatch").undo("forget_boot");
    drill
        .fault("endpoint-unknown", &join("s/api.cluster.test/api.elsewhere.test/"), "dns.name-unknown api")
        .undo("forget_boot");
    drill.fault("endpoint-wrong-port", &join("s/:6443/:6444/"), "net.refused api").undo("forget_boot");
    let alias = format!("node 'echo 192.0.2.10 alias.test >>/etc/hosts'; {}", join("s/api.cluster.test/alias.test/"));
    drill.fault("endpoint-not-in-the-certificate", &alias, "tls.name-mismatch api").undo("forget_boot");
    drill.fault("node-name-taken", &join("s/$/ --node-name cp1/"), "identity.duplicate-name").undo("forget_boot");
    drill.fault("host-name-taken", &format!("node 'hostname CP1'; {}", join("")), "identity.duplicate-name");
}

#[test]
fn what_the_host_lacks() {
    let drill = Drill::prepared();
    let join = r#"at_boot "$(join_command)""#;
    let after = |script: &str| format!("{script}; {join}");
    drill
        .fault("swap-at-the-join", &after("node 'swapon /swap.img'"), "host.swap-on")
        .undo("forget_boot; node 'swapoff -a'");
    drill
        .fault("port-10250-taken", &after("listen 10250"), "host.port-in-use")
        .says("python3")
        .undo("forget_boot; node 'systemctl stop listener'");
    drill.fault("port-10248-taken", "listen 10248", "host.port-in-use").undo("node 'systemctl stop listener'");
    let leftover = "cp1 cat /etc/kubernetes/pki/ca.crt | $LAB on $N install -D /dev/stdin /etc/kubernetes/pki/ca.crt";
    drill.fault("ca-left-over", &after(leftover), "host.stale-state").undo("forget_boot");
    let foreign = "inspector other | $LAB on $N install -D /dev/stdin /etc/kubernetes/pki/ca.crt";
    drill.fault("another-clusters-ca", foreign, "host.stale-state").says("--context").undo("forget_boot");
    drill
        .fault("losetup-missing", &after("node 'mv /usr/sbin/losetup /root'"), "host.tool-missing")
        .undo("node 'mv /root/losetup /usr/sbin'");
    drill.fault("cp-missing", "node 'mv /usr/bin/cp /root'", "host.tool-missing").undo("node 'mv /root/cp /usr/bin'");
    let forwarding =
        "node 'echo net.ipv4.ip_forward=0 >/etc/sysctl.d/local-hardening.conf; sysctl -w net.ipv4.ip_forward=0'";
    drill.fault("forwarding-hardened-off", forwarding, "host.ip-forward-off").says("local-hardening.conf").fix();
    let cri = r#"node 'echo "disabled_plugins = [\"cri\"]" >/etc/containerd/config.toml'; restart containerd"#;
    drill.fault("cri-disabled-at-the-join", cri, "runtime.cri-disabled").fix();
}

#[test]
fn the_machine_itself() {
    let drill = Drill::fresh();
    let release =
        |id: &str, version: &str| format!(r"node 'printf ID={id}\\nVERSION_ID={version}\\n >/usr/lib/os-release'");
    drill.fault(
        "ubuntu-18.04",
        &format!("save /usr/lib/os-release; {}", release("ubuntu", "18.04")),
        "host.unsupported-os",
    );
    drill.fault("alpine", &release("alpine", "3.20.0"), "host.unsupported-os").undo("restore /usr/lib/os-release");
    let small = |options: &str| {
        format!(
            "node 'mkdir -p /var/lib/containerd; mount -t tmpfs -o {options} tmpfs /var/lib/containerd; cd /var/lib/containerd"
        )
    };
    let unmount = "node 'umount /var/lib/containerd'";
    drill
        .fault("disk-out-of-space", &format!("{}; fallocate -l 19M big'", small("size=20M")), "host.disk-full")
        .undo(unmount);
    drill
        .fault(
            "disk-out-of-inodes",
            &format!("{}; touch $(seq 495)'", small("size=2G,nr_inodes=500")),
            "host.disk-full",
        )
        .undo(unmount);
    drill.fault(
        "machine-id-cloned",
        "cp1 cat /etc/machine-id >$T/id; $LAB on $N sh -c 'umount /etc/machine-id; cat >/etc/machine-id' <$T/id",
        "!identity.duplicate-machine",
    );
    let credentials = r#"node 'sysctl -w net.ipv4.ip_forward=1'; cp1 tar -ch /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client-current.pem | $LAB on $N tar -xC /"#;
    drill.fault("node-cloned", credentials, "identity.duplicate-machine");
}

#[test]
fn packages() {
    let drill = Drill::fresh();
    let (key, list) = ("/etc/apt/keyrings/k8s.asc", "/etc/apt/sources.list.d/k8s.list");
    let source = |url: &str| format!("node 'echo deb [signed-by={key}] {url} / >{list}'");
    let current = "https://pkgs.k8s.io/core:/stable:/v1.34/deb/";
    let install = "at_boot 'apt-get update && apt-get install -y kubeadm && kubeadm join'";
    drill.fault("key-missing", &format!("{}; {install}", source(current)), "packages.key-invalid").fix();
    drill
        .fault(
            "key-of-another-repository",
            &format!("node 'cat /usr/share/keyrings/debian-archive-*.asc /etc/apt/trusted.gpg.d/*.asc >{key} || true'"),
            "packages.key-invalid",
        )
        .fix();
    drill.fault("minor-not-published", &source("https://pkgs.k8s.io/core:/stable:/v1.19/deb/"), "packages.repo-gone");
    drill
        .fault("googles-repository", &source("https://apt.kubernetes.io/"), "packages.repo-gone")
        .undo(&format!("{}; forget_boot", source(current)));
    for (name, lock) in [("dpkg-locked", "/var/lib/dpkg/lock-frontend"), ("lists-locked", "/var/lib/apt/lists/lock")] {
        let hold = format!(
            r#"node 'systemd-run -q --collect -u holder python3 -c "import fcntl, time; f = open(\"{lock}\", \"w\"); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(200)"; sleep 1'"#
        );
        drill
            .fault(name, &format!("forget_boot; {hold}; {install}"), "packages.locked")
            .undo("node 'systemctl stop holder'");
    }
}

#[test]
fn user_data_that_cloud_init_rejects() {
    for (name, text) in [
        ("user-data-bad-yaml", "#cloud-config\nruncmd:\n - kubeadm join\n  bad: [\n"),
        ("user-data-no-header", "runcmd:\n - kubeadm join\n"),
    ] {
        let drill = Drill::on(Host::from_user_data(text.as_bytes()));
        drill.fault(name, "node 'cloud-init status --wait || true'", "boot.user-data-invalid");
    }
}
