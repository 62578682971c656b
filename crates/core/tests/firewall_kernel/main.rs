//! Loads rules into the kernel, sends real packets, and compares what happens with the verdict.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic)]

mod net;

use joinctl_model::firewall::{Direction, Packet, Protocol, Stop, Verdict};
use net::Net;

fn flows() -> Vec<(&'static str, Packet)> {
    use {Direction::*, Protocol::*};
    let flow = |way, protocol, from: &str, to: &str, port| {
        let interface = |name: &str| Some(name.to_owned());
        let (in_interface, out_interface) = match way {
            In => (interface("eth0"), None),
            Out if to == "127.0.0.1" => (None, None),
            Out => (None, interface("eth0")),
            Forward => (interface("eth0"), interface("eth1")),
        };
        let packet = Packet::new(way, protocol, from.parse().unwrap(), to.parse().unwrap(), Some(port));
        Packet { in_interface, out_interface, uid: Some(0), ..packet }
    };
    vec![
        ("in", flow(In, Tcp, "192.0.2.2", "192.0.2.1", 10250)),
        ("udp", flow(In, Udp, "192.0.2.2", "192.0.2.1", 8472)),
        ("in6", flow(In, Tcp, "fd00:1::2", "fd00:1::1", 10250)),
        ("out", flow(Out, Tcp, "192.0.2.1", "192.0.2.2", 6443)),
        ("out6", flow(Out, Tcp, "fd00:1::1", "fd00:1::2", 6443)),
        ("lo", flow(Out, Tcp, "127.0.0.1", "127.0.0.1", 10248)),
        ("fwd", flow(Forward, Tcp, "192.0.2.2", "198.51.100.2", 80)),
    ]
}

/// The rule that stops the packet or its answer, once the kernel has been seen to agree.
fn verified_stop(net: &Net, packet: &Packet, rules: &str) -> Option<Stop> {
    let firewall = net.firewall();
    let stop = [packet, &packet.to_reply()].into_iter().find_map(|packet| match firewall.evaluate(packet) {
        Verdict::Passes => None,
        Verdict::Stopped(stop) => Some(stop),
        Verdict::Unsure(stop) => panic!("unsure of {packet:?}: {stop:?}\n{rules}"),
    });
    assert_eq!(net.exchange(packet, stop.is_none()), stop.is_none(), "{packet:?}: {stop:?}\n{rules}");
    stop
}

/// Exactly the named flows are stopped, and each stays so until its own `allow` commands have run.
fn check(rules: &str, expected: &str) {
    let Some(net) = Net::new() else { return };
    net.host.sh(rules);
    let mut stopped = Vec::new();
    for (name, packet) in flows() {
        for round in 0.. {
            let Some(stop) = verified_stop(&net, &packet, rules) else { break };
            assert!(round < 4, "{name} is still stopped: {stop:?}\n{rules}");
            net.host.sh(&stop.allow.unwrap());
            stopped.push(name);
        }
    }
    stopped.dedup();
    assert_eq!(stopped.join(" "), expected, "{rules}");
}

fn nft(ruleset: &str) -> String {
    format!("nft -f - <<'END'\n{ruleset}\nEND\n")
}

fn chain(name: &str, hook: &str, priority: i32, rules: &str) -> String {
    format!("chain {name} {{ type filter hook {hook} priority {priority}; {rules}; }}\n")
}

#[test]
fn nft_matches() {
    for (hook, rules, expected) in [
        ("output", "tcp dport 6443 counter drop", "out out6"),
        ("output", "meta skuid 0 ip daddr 192.0.2.0/24 ct state new reject", "out"),
        ("output", "meta skuid != 0 ct state new drop; oifname \"eth*\" udp sport 8472 drop", "udp"),
        ("input", "policy drop; ct state established,related accept; iif lo accept", "in udp in6"),
        ("input", "policy drop; tcp dport { 22, 10000-11000 } accept", "udp out out6 lo"),
        ("input", "ct state != { established, related } tcp dport != 10250 drop", "lo"),
        ("input", "ip saddr != 127.0.0.0/8 tcp flags & (syn|ack) == syn reject with tcp reset", "in"),
        ("input", "tcp flags ! ack meta nfproto ipv6 drop; tcp flags != syn tcp sport 6443 drop", "in6 out out6"),
        ("input", "ip saddr . meta l4proto . th dport { 192.0.2.2 . udp . 8472 } drop", "udp"),
        ("input", "ct state vmap { established : accept, invalid : drop }; th dport vmap { 8472 : drop }", "udp"),
        ("input", "ct state new fib daddr type local meta pkttype host fib saddr type != local drop", "in udp in6"),
        ("input", "tcp dport > 10249 tcp dport <= 10250 meta length < 200 drop", "in in6"),
        ("input", "limit rate 1/hour log; ip frag-off & 0x1fff != 0 drop; rt type 0 drop; frag id 1 drop", ""),
        ("prerouting", "iifname eth0 ip daddr != 192.0.2.1 drop", "fwd"),
        ("forward", "policy drop; iifname eth0 oifname eth1 accept", "fwd"),
        ("postrouting", "ip6 daddr fd00:1::/64 tcp dport 6443 drop", "out6"),
    ] {
        check(&nft(&format!("table inet t {{ {} }}", chain("c", hook, 0, rules))), expected);
    }
}

#[test]
fn nft_structure() {
    let table =
        |family: &str, name: &str, parts: &[&str]| format!("table {family} {name} {{\n{}\n}}\n", parts.join("\n"));
    let input = |priority, rules| chain("i", "input", priority, rules);
    let drop_kubelet = input(0, "tcp dport 10250 drop");
    let sets = "set bad { type ipv4_addr; flags interval; elements = { 192.0.2.2-192.0.2.9 comment \"x\" }; }
        set none { type ipv6_addr; }
        map ports { type inet_service : verdict; elements = { 10250 : jump a, 8472 : goto a }; }
        chain a { ip6 saddr @none drop; ip saddr @bad return; accept; }";
    let raw = chain("raw", "prerouting", -300, "udp dport 8472 notrack; tcp dport 80 drop");
    let connection_mark = chain("o", "output", 0, "ct state new ip daddr 192.0.2.2 ct mark set 7");
    for (ruleset, expected) in [
        (table("inet", "a", &[&input(-5, "accept")]) + &table("ip", "b", &[&drop_kubelet]), "in"),
        (table("inet", "a", &["flags dormant;", &drop_kubelet]), ""),
        (table("inet", "a", &[sets, &input(0, "th dport vmap @ports; th dport { 8472, 10250 } drop")]), "in"),
        (table("netdev", "a", &[&chain("i", "ingress device eth1", 0, "tcp sport { 80, 6443 } drop")]), "fwd"),
        (table("inet", "a", &[&raw, &input(0, "ct state untracked drop")]), "udp fwd"),
        (table("inet", "a", &[&connection_mark, &input(0, "ct mark 7 drop")]), "out"),
        (
            table("inet", "late", &[&input(9, "meta mark & 4 == 4 drop")])
                + &table("inet", "soon", &[&input(-9, "udp dport 8472 meta mark set meta mark | 6")]),
            "udp",
        ),
        (table("ip", "filter", &[&chain("INPUT", "input", 0, "tcp dport { 1, 10250 } drop")]), "in"),
    ] {
        check(&nft(&ruleset), expected);
    }
}

const IPTABLES_CASES: [(&str, &str); 11] = [
    ("v4 -A OUTPUT -p tcp --dport 6443 -m comment --comment 'a \" -j ACCEPT' -j REJECT", "out"),
    ("v4 -P INPUT DROP; v4 -A INPUT -m state --state ESTABLISHED -j ACCEPT; v4 -A INPUT -i lo -j ACCEPT", "in udp"),
    ("v6 -P INPUT DROP; v4 -P FORWARD DROP", "in6 out6 fwd"),
    ("v4 -t raw -A PREROUTING -i eth+ -p tcp -m multiport --ports 80,6000:7000 -j DROP", "out fwd"),
    ("v4 -t mangle -A PREROUTING -p udp -j MARK --or-mark 4; v4 -A INPUT -m mark --mark 4/4 -j DROP", "udp"),
    ("v4 -A INPUT -m iprange --src-range 192.0.2.2-192.0.2.3 -p tcp --syn -m length --length 0:200 -j DROP", "in"),
    ("v4 -A OUTPUT -m owner --uid-owner 0 -m addrtype ! --dst-type LOCAL -m conntrack --ctstate NEW -j DROP", "out"),
    ("v4 -N a; v4 -N b; v4 -A INPUT -j a; v4 -A a -p udp -g b; v4 -A a -j ACCEPT; v4 -A INPUT -j DROP", "udp"),
    ("v4 -t security -A INPUT ! -s 127.0.0.0/8 ! -p tcp -m pkttype --pkt-type unicast -j DROP", "udp"),
    ("v4 -A INPUT -s 192.0.0.2/255.255.0.255 -p tcp ! --dport 1:10249 --syn -j DROP; v4 -A INPUT -f -j DROP", "in"),
    (
        "v4 -A OUTPUT -p tcp --dport 6443 -j CONNMARK --set-mark 3
         v4 -A INPUT -j CONNMARK --restore-mark; v4 -A INPUT -m mark --mark 3 -j DROP",
        "out",
    ),
];

fn check_iptables(backend: &str) {
    let programs = format!("v4() {{ iptables-{backend} -w \"$@\"; }}; v6() {{ ip6tables-{backend} -w \"$@\"; }}");
    for (rules, expected) in IPTABLES_CASES {
        check(&format!("{programs}\n{rules}"), expected);
    }
}

#[test]
fn iptables_nft() {
    check_iptables("nft");
    let native_chain = nft(&format!("table ip filter {{ {} }}", chain("own", "input", 5, "udp dport 8472 drop")));
    check(&format!("iptables-nft -A OUTPUT -p tcp --dport 6443 -j DROP\n{native_chain}"), "udp out");
}

#[test]
fn iptables_legacy() {
    match Net::new() {
        Some(net) if net.host.has_legacy_iptables() => check_iptables("legacy"),
        Some(_) => net::skip("this kernel has no legacy iptables"),
        None => {}
    }
}

#[test]
fn the_rules_of_ufw_and_firewalld() {
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/firewall");
    let ufw = format!("iptables-nft-restore <'{data}/ufw.iptables'; ip6tables-nft-restore <'{data}/ufw.ip6tables'");
    // Its reverse-path check needs the routes, so every IPv6 verdict would be unsure.
    let firewalld = format!("grep -v 'fib saddr' '{data}/firewalld.nft' | nft -f -");
    for (rules, expected) in [(ufw, "udp in6 out out6 fwd"), (firewalld, "in udp in6 fwd")] {
        let Some(net) = Net::new() else { return };
        net.host.sh(&rules);
        let stopped = flows().into_iter().filter(|(_, packet)| verified_stop(&net, packet, &rules).is_some());
        assert_eq!(stopped.map(|(name, _)| name).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn filters_see_the_address_after_dnat() {
    let Some(net) = Net::new() else { return };
    net.host.sh(&nft("table ip t {
        chain n { type nat hook output priority 50; ip daddr 192.0.2.99 tcp dport 443 dnat to 192.0.2.2:6443; }
        chain f { type filter hook output priority 0; ip daddr 192.0.2.99 accept; tcp dport 6443 drop; }
    }"));
    let service = "192.0.2.99".parse().unwrap();
    let packet = Packet::new(Direction::Out, Protocol::Tcp, "192.0.2.1".parse().unwrap(), service, Some(443));
    let firewall = net.firewall();
    assert!(firewall.nat_rules_for(service, 443)[0].ends_with("dnat to 192.0.2.2:6443"));
    assert!(firewall.nat_rules_for(service, 444).is_empty());
    let Verdict::Stopped(stop) = firewall.evaluate(&packet) else { panic!("not stopped") };
    let backend = "192.0.2.2:6443".parse().unwrap();
    assert!(!net.exchange_via(&packet, backend, false));
    net.host.sh(&stop.allow.unwrap());
    assert_eq!(net.firewall().evaluate(&packet), Verdict::Passes);
    assert!(net.exchange_via(&packet, backend, true));
}
