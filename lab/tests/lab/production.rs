//! What production clusters and hosts have: CoreDNS, kube-proxy's modes, Docker, and other core utilities.

use joinctl_lab::{Drill, Host};

#[test]
fn kube_proxy_in_iptables_mode() {
    let drill = Drill::joined();
    drill.stage("running_pod");
    drill.host.until("iptables -t nat -S KUBE-SERVICES | grep kube-dns");
    let broken = "service.proxy-down service";
    drill.fault("service-chain-flushed", "node 'iptables -t nat -F KUBE-SERVICES'", broken).fix();
    drill.fault("nat-table-flushed", "node 'iptables -t nat -F'", broken).fix();
    drill.host.assert_works();
}

#[test]
fn kube_proxy_in_nftables_mode() {
    let drill = Drill::prepared();
    drill.host.set_proxy_mode("nftables");
    let drill = drill.join();
    drill.stage("running_pod");
    drill.host.until("nft list map ip kube-proxy service-ips | grep kube-dns");
    let broken = "service.proxy-down service";
    drill.fault("service-rules-flushed", "node 'nft flush map ip kube-proxy service-ips'", broken).fix();
    drill.fault("service-table-deleted", "node 'nft delete table ip kube-proxy'", broken).fix();
    drill.host.assert_works();

    drill.stage("kubectl delete pod $N --force");
    drill.host.run("joinctl remove $N --yes -o json").exits(0);
    assert_eq!(drill.host.sh("nft list tables | grep kube-proxy || true"), "");
}

/// Docker with a container that publishes a port, one on a network of its own, and a rule of the operator's.
fn docker_host() -> Host {
    let host = Host::boot();
    host.install("--no-install-recommends docker.io docker-cli");
    // As Docker's own package of containerd has it.
    host.sh(r#"echo 'disabled_plugins = ["cri"]' >/etc/containerd/config.toml; systemctl restart containerd"#);
    host.until("docker info");
    host.sh("serve() { docker run -qd --name $1 ${@:2} registry.k8s.io/toolbox:1 sh -c \"echo $1 >/index.html; exec httpd -f\"; }
        docker network create backend
        serve web -p 8080:80
        serve database --network backend -v data:/data
        docker network connect backend web
        docker exec database sh -c 'echo rows >/data/table'
        iptables -I DOCKER-USER -s 198.51.100.0/24 -m comment --comment 'not from the KUBE-less office' -j DROP");
    host
}

/// Docker's processes, data and rules, once its containers have answered from outside and from one another.
#[track_caller]
fn docker_state(host: &Host) -> String {
    assert_eq!(host.desk_until("curl -fsS -m 3 $IP:8080"), "web");
    assert_eq!(host.until("docker exec web wget -qO- -T 3 http://database/"), "database");
    host.sh("systemctl show -p MainPID -p InvocationID -p UnitFileState docker
        docker inspect -f '{{.Name}} {{.State.Status}} {{.State.Pid}} {{.State.StartedAt}}' web database
        docker exec database cat /data/table
        docker image ls -q
        iptables-save | grep -iE '^-A.*(docker|br-)|^:FORWARD DROP' | cut -d'[' -f1")
}

#[test]
fn dockers_containers_outlive_joining_and_leaving() {
    let drill = Drill::on(docker_host());
    let host = &drill.host;
    let before = docker_state(host);
    assert!(before.contains(":FORWARD DROP") && before.contains("--dport 8080 -j DNAT"), "{before}");

    // The lab's pod network has no rules of its own that would get pods past Docker's policy.
    host.add("").blocked_by("net.host-firewall").says("FORWARD policy DROP");
    assert_eq!(docker_state(host), before, "after add");

    drill.fault("dockers-forward-policy", "running_pod", "net.host-firewall overlay").says("FORWARD policy DROP").fix();
    host.assert_works();
    assert_eq!(docker_state(host), before, "after why --fix");

    drill.stage("kubectl delete pod $N --force");
    host.run("joinctl remove $N --yes -o json").exits(0);
    assert!(!host.has_node());
    assert_eq!(docker_state(host), before, "after remove");
    assert_eq!(host.sh("ctr -n k8s.io task ls -q; iptables-save | grep '^:KUBE-' || true"), "");
    assert_eq!(host.sh("docker run --rm --network backend registry.k8s.io/toolbox:1 wget -qO- http://web/"), "web");
}

/// sudo-rs and Rust coreutils at the paths of sudo and GNU coreutils, as Ubuntu 26.04 has them.
fn host_with_rust_utilities() -> Host {
    let host = Host::boot();
    host.install("sudo-rs rust-coreutils");
    host.sh("for program in /usr/lib/cargo/bin/{sudo,coreutils/*}; do coreutils ln -sf $program /usr/bin; done");
    assert!(host.desk("ssh $N sudo --version 2>&1").starts_with("sudo-rs"));
    assert_eq!(host.sh("readlink -f /usr/bin/{timeout,head,cp,stat,date,install} | uniq"), "/usr/bin/coreutils");
    host
}

#[test]
fn rust_coreutils_serve_a_nodes_whole_life() {
    let drill = Drill::on(host_with_rust_utilities());
    let host = &drill.host;
    host.sh("echo '/swap.img none swap sw 0 0' | tee -a /etc/fstab >/root/swap-line; swapon -a; chmod 640 /etc/fstab");
    host.assert_joins("");
    host.sh("grep -Ff /root/swap-line /var/lib/joinctl/backup/etc/fstab");
    assert_eq!(host.sh("stat -c %a /etc/fstab; tail -n +2 /proc/swaps"), "640");
    assert_eq!(host.add("").ready().step_names(), [""; 0]);

    drill.oddity("rust-coreutils", "running_pod").never_says("could not be read");
    drill.fault("containerd-stopped-under-rust-coreutils", "node 'systemctl stop containerd'", "runtime.down").fix();
    let wrong_folder = "node 'sed -i s,/opt/cni/bin,/usr/lib/cni, /etc/containerd/config.toml'; restart containerd";
    drill.fault("cni-folder-wrong-under-rust-coreutils", wrong_folder, "cni.plugin-missing").fix();

    drill.stage("kubectl delete pod $N --force");
    host.run("joinctl remove $N --yes -o json").exits(0);
    assert!(!host.has_node());
    let left = "ls -d /etc/kubernetes/kubelet.conf /etc/cni/net.d/* 2>/dev/null || true; ctr -n k8s.io task ls -q";
    assert_eq!(host.sh(left), "");
}

#[test]
fn sudo_rs_with_a_password_a_wrong_one_and_no_right() {
    let host = host_with_rust_utilities();
    host.sh("echo 'ops:open sesame' | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops");
    host.desk("echo 'open sesame' >$T/right; echo 'open barley' >$T/wrong");

    host.dry_run("").blocked_by("ssh.sudo-denied").says("sudo requires a password");
    let refused = host.dry_run("--sudo-password-file $T/wrong");
    refused.never_says("barley").never_says("] Password:");
    refused.blocked_by("ssh.sudo-denied").says("sudo rejects the password");
    host.add("--sudo-password-file $T/right -v").ready().never_says("sesame");

    host.sh("rm /etc/sudoers.d/ops");
    let denied = host.run("joinctl why $N --sudo-password-file $T/right -o json");
    denied.says("ssh.sudo-denied").says("sudoers does not allow this user").never_says("sesame");
}

#[test]
fn a_very_slow_host_is_still_read() {
    let host = Host::boot();
    host.sh(r#"for program in nproc ss; do
            printf '#!/bin/sh\nsleep 14\nexec /usr/bin/%s "$@"\n' $program | install /dev/stdin /usr/local/sbin/$program
        done"#);
    host.dry_run("").joinable();
}
