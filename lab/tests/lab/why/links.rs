//! The links that a host dials, broken at each stage.

use joinctl_lab::Drill;

const FLUSH: &str = "node 'nft delete table inet filter'";

#[test]
fn names() {
    let drill = Drill::fresh();
    let resolv = "restore /etc/resolv.conf";
    drill
        .fault("name-server-filtered", "filter from 'udp dport 53 drop'", "dns.server-unreachable api")
        .undo("unfilter");
    drill
        .fault(
            "name-server-absent",
            "save /etc/resolv.conf; node 'echo nameserver 192.0.2.10 >/etc/resolv.conf'",
            "dns.server-unreachable api",
        )
        .undo(resolv);
    drill.fault("resolv-conf-deleted", "node 'rm /etc/resolv.conf'", "dns.resolv-conf-missing").fix();
    drill
        .fault("dns-firewalled", "firewall output 'udp dport 53 drop'", "net.host-firewall api")
        .says("dport 53")
        .undo(FLUSH);
    drill
        .fault("api-pinned-elsewhere", "node 'echo 203.0.113.10 api.cluster.test >>/etc/hosts'", "dns.wrong-answer api")
        .fix();
    drill
        .fault(
            "registry-pinned-to-loopback",
            "node 'sed -i \"1s/$/ registry.k8s.io/\" /etc/hosts'",
            "dns.wrong-answer registry",
        )
        .fix();
    drill.host.sh("getent hosts localhost");
}

#[test]
fn routes() {
    let drill = Drill::fresh();
    let bridge = |name: &str, address: &str| {
        format!("node 'ip link add {name} up type bridge; ip addr add {address} dev {name}'")
    };
    drill
        .fault("api-route-unreachable", "node 'ip route add unreachable 192.0.2.10'", "net.no-route api")
        .undo("node 'ip route del 192.0.2.10'");
    drill
        .fault("docker-bridge-hides-api", &bridge("docker0", "192.0.2.9/29"), "net.cidr-overlap api")
        .says("docker0")
        .undo("node 'ip link del docker0'");
    drill
        .fault("compose-bridge-hides-api", &bridge("br-1a2b3c", "192.0.2.10/30"), "net.cidr-overlap api")
        .undo("node 'ip link del br-1a2b3c'");
    drill.fault("api-security-group", "filter from 'tcp dport 6443 drop'", "net.filtered api").undo("unfilter");
    drill.fault("web-security-group", "filter from 'tcp dport 443 drop'", "net.filtered packages").undo("unfilter");
    drill.fault("api-mtu", "filter to 'ip saddr 192.0.2.10 meta length > 1300 drop'", "net.mtu api").undo("unfilter");
    let divert = "node \"echo 'table ip divert { chain output { type nat hook output priority -100; tcp dport 6443 dnat to 203.0.113.10:80; }; }' | nft -f -\"";
    drill.fault("api-diverted-to-web-server", divert, "net.wrong-service api").says("dnat");
}

#[test]
fn firewalls() {
    let drill = Drill::prepared();
    drill
        .fault("api-nft-drop", "firewall output 'tcp dport 6443 drop'", "net.host-firewall api")
        .says("tcp dport 6443 drop")
        .fix();
    drill
        .fault(
            "api-iptables-reject",
            "node 'iptables -A OUTPUT -p tcp -d 192.0.2.0/28 --dport 6000:7000 -j REJECT'",
            "net.host-firewall api",
        )
        .fix();
    drill
        .fault(
            "api-answers-dropped",
            &format!("{FLUSH}; firewall input 'tcp sport 6443 drop'"),
            "net.host-firewall api",
        )
        .undo(FLUSH);
    drill
        .fault("kubelet-port-before-the-join", "firewall input 'tcp dport 10250 drop'", "net.host-firewall kubelet")
        .undo(FLUSH);
    let two = "node 'iptables -F'; firewall output 'tcp dport 6443 drop'; listen 10250";
    drill.fault("two-faults", two, "net.host-firewall api, host.port-in-use");
}

#[test]
fn certificates() {
    let drill = Drill::fresh();
    drill
        .fault("api-inspected", "inspector api.cluster.test | impersonate 6443", "tls.intercepted api")
        .says("Inspector")
        .undo("stop_impersonating");
    drill
        .fault(
            "web-inspected",
            "inspector pkgs.k8s.io,DNS:registry.k8s.io | impersonate 443",
            "tls.intercepted packages",
        )
        .undo("stop_impersonating");
    let expired = "issue /CN=api -addext subjectAltName=DNS:api.cluster.test -not_before 20200101000000Z -not_after 20210101000000Z | impersonate 6443";
    drill.fault("api-certificate-expired", expired, "tls.cert-expired api").undo("stop_impersonating");
    drill
        .fault(
            "api-certificate-for-another-name",
            "issue /CN=api -addext subjectAltName=DNS:other.test | impersonate 6443",
            "tls.name-mismatch api",
        )
        .undo("stop_impersonating");
    let distrust = "node 'rm /usr/local/share/ca-certificates/*; update-ca-certificates --fresh'";
    drill.fault("trust-store-lacks-the-ca", distrust, "tls.ca-mismatch packages");
}

/// The hosts share one clock, so a wrapper around `date` stands in for a wrong one.
#[test]
fn clocks() {
    let drill = Drill::fresh();
    let shift = |by: &str| {
        format!(
            r##"node 'printf "#!/bin/sh\nexec /usr/bin/date -d \"{by}\" \"\$@\"\n" >/usr/local/bin/date; chmod +x /usr/local/bin/date'"##
        )
    };
    drill.fault("clock-years-behind", &shift("3 years ago"), "host.clock-skew api");
    drill.fault("clock-years-ahead", &shift("2 years"), "host.clock-skew api");
    drill.fault("clock-minutes-ahead", &shift("2 minutes"), "!host.clock-skew");
}

#[test]
fn proxies_and_ipv6() {
    let drill = Drill::fresh();
    let apt =
        r#"node 'echo "Acquire::http::Proxy \"http://user:hunter2@192.0.2.10:3128\";" >/etc/apt/apt.conf.d/proxy'"#;
    drill.fault("apt-proxy-dead", apt, "net.proxy packages").undo("node 'rm /etc/apt/apt.conf.d/proxy'");
    let prefer = |name: &str| format!(r#"node 'printf "2001:db8::1 {name}\n203.0.113.10 {name}\n" >>/etc/hosts'"#);
    drill.stage("node 'ip addr add 2001:db8::${IP##*.}/64 dev eth0 nodad'");
    drill.fault("packages-ipv6-before-a-join", &prefer("pkgs.k8s.io"), "!net.ipv6-blocked packages");
    let install = "at_boot 'curl -fsS https://pkgs.k8s.io/core:/stable:/v1.34/deb/Release.key && apt-get install kubeadm && kubeadm join'";
    drill.fault("packages-ipv6", install, "net.ipv6-blocked packages").fix();
    drill.fault("registry-ipv6", &prefer("registry.k8s.io"), "net.ipv6-blocked registry");
}

#[test]
fn between_nodes() {
    let drill = Drill::joined();
    drill.stage("running_pod");
    drill.fault("overlay-nft", "firewall input 'udp dport 8472 drop'", "net.host-firewall overlay").says("8472").fix();
    drill
        .fault("overlay-security-group", &format!("{FLUSH}; filter to 'udp dport 8472 drop'"), "net.filtered overlay")
        .undo("unfilter");
    drill
        .fault("overlay-mtu", "filter to 'udp dport 8472 meta length > 1200 drop'", "net.mtu overlay")
        .undo("unfilter");
    drill
        .fault(
            "forwarding-rejected",
            "firewall forward 'reject with icmpx admin-prohibited'",
            "net.host-firewall overlay",
        )
        .fix();
    drill
        .fault(
            "forwarding-policy-drop",
            &format!("{FLUSH}; node 'iptables -P FORWARD DROP'"),
            "net.host-firewall overlay",
        )
        .fix();
}

#[test]
fn to_the_kubelet() {
    let drill = Drill::joined();
    drill.fault("kubelet-security-group", "filter to 'tcp dport 10250 drop'", "net.filtered kubelet").undo("unfilter");
    drill
        .fault("kubelet-iptables", "node 'iptables -A INPUT -p tcp --dport 10250 -j DROP'", "net.host-firewall kubelet")
        .fix();
    drill
        .fault("kubelet-on-loopback", "kubelet_flags --address=127.0.0.1", "net.refused kubelet")
        .undo("kubelet_flags ''");
    let hidden = "node 'iptables -F INPUT; ip link add other up type bridge; ip addr add 198.51.100.${IP##*.}/32 dev other'; kubelet_flags --node-ip=198.51.100.${IP##*.}";
    drill.fault("node-ip-on-another-interface", hidden, "net.wrong-node-ip kubelet").fix();
    drill.fault("node-ip-not-on-the-host", "kubelet_flags --node-ip=$SPARE", "net.wrong-node-ip kubelet").fix();
    drill
        .fault(
            "kubelet-proxied",
            "node 'echo HTTPS_PROXY=http://203.0.113.10:80 >/etc/default/kubelet'; restart kubelet",
            "net.proxy api",
        )
        .fix();
}

#[test]
fn ufw_and_firewalld_on_a_node() {
    let drill = Drill::joined();
    drill.stage("running_pod");
    crate::faults::enable_ufw(&drill.host);
    drill.fault("ufw-switched-on", "", "net.host-firewall kubelet").says("ufw").fix();
    drill.stage("node 'ufw --force disable'");
    crate::faults::enable_firewalld(&drill.host);
    drill.fault("firewalld-switched-on", "", "net.host-firewall kubelet").says("firewall-cmd").fix();
    drill.host.assert_works();
}
