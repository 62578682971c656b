//! The return proxy: nodes in a network from which nothing can be dialled.

use joinctl_lab::{ClusterChange, Drill, Host, cp1, kubectl};

/// Dropping it forgets the tunnel, whatever became of the test.
struct Tunnel {
    proxy: Host,
    from: Host,
}

impl Tunnel {
    fn hosts() -> Self {
        Self { proxy: Host::beyond(None), from: Host::boot() }
    }

    fn up_command(&self) -> String {
        format!("joinctl tunnel up {} --from {} -o json", self.proxy.name, self.from.name)
    }

    fn up() -> Self {
        let tunnel = Self::hosts();
        tunnel.proxy.run(&tunnel.up_command()).ready();
        tunnel
    }

    fn await_answer(&self) {
        self.proxy.until("curl -fsk -m 2 https://$IP:37140/version");
    }

    fn on_proxy(&self, script: &str) -> String {
        format!("N={} IP={} node '{script}'", self.proxy.name, self.proxy.ip)
    }

    fn systemctl(&self, verb: &str) -> String {
        format!("N={} node 'systemctl {verb} joinctl-tunnel-{}-37140'", self.from.name, self.proxy.ip)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let forget =
            r#"kubectl -n kube-system patch configmap joinctl-tunnels -p "{\"data\": {\"$IP-37140\": null}}" || true"#;
        self.proxy.desk(forget);
    }
}

#[test]
fn a_node_joins_through_it_and_works_after_every_machine_restarts() {
    let (tunnel, node) = (Tunnel::hosts(), Host::beyond(None));
    let Tunnel { proxy, from } = &tunnel;
    node.assert_refused("", "net.filtered").on_link("api").says("--return-proxy");
    proxy.install("ufw");
    proxy.sh("ufw allow 22/tcp; ufw --force enable");
    proxy.configure_sshd("AllowUsers ops\nAllowTcpForwarding no");
    proxy.run(&tunnel.up_command()).ready();
    assert_eq!(proxy.run(&tunnel.up_command()).ready().step_names(), [""; 0]);
    assert_eq!(proxy.sh("ss -Hltn sport = :37140 | awk '{ print $4 }'"), format!("{}:37140", proxy.ip));

    node.assert_joins(&format!("--return-proxy {}", proxy.name));
    assert_eq!(node.add("").ready().step_names(), [""; 0]);
    node.filter("to", "tcp dport 10250 drop");
    let why = node.run("joinctl why $N -o json");
    let links: Vec<_> =
        why.ready().host()["findings"].as_array().unwrap().iter().map(|finding| finding["severity"].clone()).collect();
    assert!(!links.is_empty() && links.iter().all(|severity| severity == "warning"), "{why}");
    node.unfilter();
    node.shut_in();

    [proxy, from, &node].into_iter().for_each(Host::reboot);
    tunnel.await_answer();
    node.assert_works();
    proxy.run("joinctl tunnel status $N").exits(0).says("reaches the API server").never_says("✗");

    proxy.run("joinctl tunnel down $N").exits(2).says(&node.name);
    node.run("joinctl remove $N --yes").exits(0);
    assert_eq!(node.sh("nft list tables | grep joinctl || true; grep cluster.test /etc/hosts || true; find /etc -name '*return-proxy*'"), "");
    proxy.run("joinctl tunnel down $N").exits(0);
    let traces = "find /etc -name '*joinctl*'; getent passwd | grep joinctl || true; ss -Hltn sport = :37140; grep -rs 37140 /etc/ufw/user.rules || true";
    assert_eq!((proxy.sh(traces), from.sh(traces)), Default::default());
    proxy.run("joinctl tunnel status $N").exits(2).says("no record");
}

#[test]
fn its_key_can_do_nothing_else_and_it_comes_back_by_itself() {
    let tunnel = Tunnel::up();
    let Tunnel { proxy, from } = &tunnel;
    let ssh = |arguments: &str| {
        let config = "grep -v RemoteForward /etc/joinctl/tunnel-*/config >/run/config";
        from.try_sh(&format!("{config}; timeout 10 ssh -F /run/config {arguments}"))
    };
    ssh("proxy id").exits(0).never_says("uid=");
    from.try_sh("sftp -F /run/config proxy <<<ls").exits(255);
    ssh("-W 127.0.0.1:22 proxy").exits(255).says("prohibited");
    for listen in [format!("{}:37141", proxy.ip), "127.0.0.1:37140".to_owned()] {
        ssh(&format!("-N -R {listen}:127.0.0.1:22 proxy")).exits(255).says("forwarding failed");
    }

    tunnel.await_answer();
    let process = "systemctl show -p MainPID --value joinctl-tunnel-*.service";
    let first = from.sh(&format!("pid=$({process}); kill -KILL $pid; echo $pid"));
    tunnel.await_answer();
    assert_ne!(from.sh(process), first);

    // The proxy never hears that the connection has ended, so its port stays bound.
    let port = from.sh("ss -Htn state established dport = :22 | awk '{ print $3 }' | cut -d: -f2");
    from.filter("from", &format!("tcp sport {port} drop"));
    from.sh(&format!("kill -KILL $({process})"));
    tunnel.await_answer();

    proxy.sh("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh");
    from.sh("systemctl restart joinctl-tunnel-*.service");
    from.until("journalctl -q -t ssh | grep 'Host key verification failed'");
}

#[test]
fn up_refuses_untouched_and_never_reloads_a_bad_config() {
    let tunnel = Tunnel::hosts();
    let Tunnel { proxy, from } = &tunnel;
    let before = [proxy.snapshot(), from.snapshot()];
    from.filter("from", "tcp dport 22 drop");
    proxy.run(&tunnel.up_command()).blocked_by("net.filtered").on_link("return-proxy").says("sshd");
    from.unfilter();
    proxy.run(&format!("{} --dry-run", tunnel.up_command())).exits(0).says("PermitListen");
    before.iter().for_each(|snapshot| snapshot.assert_unchanged());

    proxy.sh("sed -i /^Include/d /etc/ssh/sshd_config");
    proxy.run(&tunnel.up_command()).blocked_by("join.unfinished").says("Include");
    assert_eq!(proxy.sh("ls /etc/ssh/sshd_config.d; journalctl -q -u ssh | grep -i reload || true"), "");
}

#[test]
fn why_tells_the_legs_apart() {
    let tunnel = Tunnel::up();
    let Tunnel { proxy, from } = &tunnel;
    let drill = Drill::on(Host::beyond(None));
    drill.host.add(&format!("--return-proxy {}:37140", proxy.ip)).ready();
    let (stop, start) = (tunnel.systemctl("stop"), tunnel.systemctl("restart"));
    drill.oddity("behind-a-return-proxy", "");
    drill.fault("tunnel-stopped", &stop, "tunnel.down return-proxy").says("is inactive").undo(&start);
    drill.fault("return-rules-deleted", "node 'nft delete table ip joinctl-return'", "tunnel.down return-proxy").fix();

    let gateway = |from: &str, to: &str| {
        let edit = format!(
            "sed -i \"s/GatewayPorts {from}/GatewayPorts {to}/\" /etc/ssh/sshd_config.d/joinctl-*; systemctl reload ssh"
        );
        format!("{}; sleep 1; {start}; sleep 1", tunnel.on_proxy(&edit))
    };
    drill
        .fault("tunnel-on-loopback", &gateway("clientspecified", "no"), "tunnel.down return-proxy")
        .says("loopback")
        .undo(&gateway("no", "clientspecified"));

    let outside = |host: &Host, rule: &str| format!("N={} filter {rule}", host.name);
    let open = |host: &Host| format!("N={} unfilter", host.name);
    drill
        .fault("proxy-port-filtered", &outside(proxy, "to 'tcp dport 37140 drop'"), "net.filtered return-proxy")
        .says("TCP 37140")
        .undo(&open(proxy));
    drill
        .fault("proxy-sshd-filtered", &outside(from, "from 'tcp dport 22 drop'"), "net.filtered return-proxy")
        .says("cannot reach sshd")
        .undo(&format!("{}; {start}; sleep 15", open(from)));

    let impostor =
        "systemd-run -q --collect -u listener openssl s_server -quiet -www -accept 37140 -cert /root/tls.pem; sleep 1";
    let impostor = format!(
        "{stop}; inspector api.cluster.test | \"$LAB\" on {} tee /root/tls.pem; {}",
        proxy.name,
        tunnel.on_proxy(impostor)
    );
    drill.fault("proxy-shows-another-certificate", &impostor, "tls.intercepted return-proxy");
}

#[test]
fn the_api_server_behind_it_is_down() {
    let _alone = ClusterChange::none();
    let tunnel = Tunnel::up();
    let node = Host::beyond(None);
    node.add(&format!("--return-proxy {} --no-verify", tunnel.proxy.name)).ready();
    cp1(
        "mv /etc/kubernetes/manifests/kube-apiserver.yaml /root; pkill -KILL -x kube-apiserver; sleep 2; pkill -KILL -x kube-apiserver || true",
    );
    let why = node.run("joinctl why $N -o json");
    cp1("mv /root/kube-apiserver.yaml /etc/kubernetes/manifests");
    node.desk_until("kubectl get --raw /readyz");
    why.blocked_by("net.refused").on_link("api").says("far end of the tunnel");
    node.desk_until("test $(($(date +%s) - $(date +%s -d $(kubectl -n kube-system get lease kube-controller-manager -o jsonpath={.spec.renewTime})))) -lt 4");
}

#[test]
fn user_data_joins_through_it() {
    let tunnel = Tunnel::up();
    let user_data = tunnel.proxy.run("joinctl cloud-init --os debian-13 --ttl 5m --return-proxy $N");
    let node = Host::beyond(Some(user_data.exits(0).stdout.as_bytes()));
    node.assert_works();
    node.run("joinctl why $N -o json").ready();
    let token = user_data.stderr.split_whitespace().find(|word| word.starts_with("bootstrap-token-")).unwrap();
    kubectl(&format!("-n kube-system delete secret {token}"));
}

#[test]
fn a_replacement_of_kube_proxy_is_refused() {
    let _change = ClusterChange::new(
        "kubectl -n kube-system create configmap cilium-config --from-literal kube-proxy-replacement=true",
        "kubectl -n kube-system delete configmap cilium-config",
    );
    let (tunnel, node) = (Tunnel::up(), Host::beyond(None));
    node.assert_refused(&format!("--return-proxy {}", tunnel.proxy.name), "join.unfinished")
        .says("kube-proxy-replacement");
}

#[test]
fn api_calls_go_through_a_host_that_has_no_shell() {
    let (via, host) = (Host::boot(), Host::boot());
    via.sh("echo '192.0.2.10 kubernetes.default' >>/etc/hosts; usermod -s /usr/sbin/nologin ops");
    host.desk("sed s/api.cluster.test/kubernetes.default/ ~/.kube/config >$T/config");
    host.add("--kubeconfig $T/config").exits(2).says("cannot reach the API server");
    host.assert_joins(&format!("--kubeconfig $T/config --api-via {}", via.name));
    host.run(&format!("joinctl why $N --no-ssh -o json --kubeconfig $T/config --api-via {}", via.name)).ready();
}
