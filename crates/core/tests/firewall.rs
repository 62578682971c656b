//! Verdicts on saved rule sets. `firewall_kernel` compares verdicts with real packets.
#![allow(clippy::unwrap_used, clippy::panic)]

use joinctl_model::firewall::Direction::{self, Forward, In, Out};
use joinctl_model::firewall::Protocol::{self, Other, Tcp, Udp};
use joinctl_model::firewall::{Dumps, Firewall, Manager, Packet, Stop, Traffic, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const UFW: &str = include_str!("data/firewall/ufw.iptables");
const FIREWALLD_JSON: &str = include_str!("data/firewall/firewalld.json");
const FIREWALLD_TEXT: &str = include_str!("data/firewall/firewalld.nft");
const KUBE_PROXY_JSON: &str = include_str!("data/firewall/kube-proxy.json");
const KUBE_PROXY_TEXT: &str = include_str!("data/firewall/kube-proxy.nft");
const KUBELET: &str = include_str!("data/firewall/kube-proxy.iptables");
const KUBERNETES: &str = include_str!("data/firewall/stock-kubernetes.iptables");
const DOCKER: &str = include_str!("data/firewall/stock-docker.iptables");
const CALICO: &str = include_str!("data/firewall/stock-calico.iptables");

fn packet(direction: Direction, protocol: Protocol, from: &str, to: &str, port: u16) -> Packet {
    Packet::new(direction, protocol, from.parse().unwrap(), to.parse().unwrap(), Some(port))
}

fn inbound(protocol: Protocol, port: u16) -> Packet {
    packet(In, protocol, "192.0.2.2", "192.0.2.1", port)
}

fn between_pods(from: &str, to: &str) -> Packet {
    let packet = packet(Forward, Tcp, "10.244.1.5", "10.244.2.5", 80);
    Packet { in_interface: Some(from.into()), out_interface: Some(to.into()), ..packet }
}

fn legacy(save: &str) -> Firewall {
    Firewall::parse(&Dumps { iptables_legacy: save, ..Dumps::default() })
}

fn input_rules(policy: &str, rules: &str) -> Firewall {
    legacy(&format!("*filter\n:INPUT {policy} [0:0]\n{rules}\nCOMMIT\n"))
}

fn nft(nft_json: &str, nft_text: &str) -> Firewall {
    Firewall::parse(&Dumps { nft_json, nft_text, ..Dumps::default() })
}

fn kube_proxy() -> Firewall {
    let (nft_json, nft_text) = (KUBE_PROXY_JSON, KUBE_PROXY_TEXT);
    Firewall::parse(&Dumps { nft_json, nft_text, iptables_nft: KUBELET, ..Dumps::default() })
}

#[track_caller]
fn stopped(firewall: &Firewall, packet: &Packet) -> Stop {
    match firewall.evaluate(packet) {
        Verdict::Stopped(stop) => stop,
        other => panic!("{other:?}"),
    }
}

fn is_unsure(firewall: &Firewall, packet: &Packet) -> bool {
    matches!(firewall.evaluate(packet), Verdict::Unsure(_))
}

#[test]
fn stock_rules_pass_ordinary_traffic() {
    for firewall in [Firewall::parse(&Dumps::default()), kube_proxy(), legacy(KUBERNETES)] {
        for packet in [
            inbound(Tcp, 22),
            inbound(Tcp, 10250),
            inbound(Udp, 8472),
            packet(Out, Tcp, "192.0.2.1", "192.0.2.10", 6443),
            packet(Out, Tcp, "127.0.0.1", "127.0.0.1", 10248),
            packet(Out, Tcp, "192.0.2.1", "10.96.0.1", 443),
            packet(Forward, Tcp, "10.244.1.5", "10.96.0.1", 443),
            Packet { dnat: true, ..packet(Forward, Tcp, "10.244.1.5", "192.0.2.10", 6443) },
            between_pods("cni0", "flannel.1"),
        ] {
            assert_eq!(firewall.evaluate(&packet), Verdict::Passes, "{packet:?}");
            assert_eq!(firewall.evaluate(&packet.to_reply()), Verdict::Passes, "the answer to {packet:?}");
        }
    }
}

#[test]
fn stock_rules_stop_what_they_really_stop() {
    let no_service = packet(Out, Tcp, "192.0.2.1", "10.96.0.10", 53);
    for firewall in [kube_proxy(), legacy(KUBERNETES)] {
        let stop = stopped(&firewall, &no_service);
        assert_eq!((stop.manager, stop.allow), (Manager::Kubernetes, None));
    }
    assert!(stopped(&legacy(KUBERNETES), &packet(In, Tcp, "203.0.113.9", "192.0.2.1", 22)).rejects);

    let docker = stopped(&legacy(DOCKER), &between_pods("cni0", "eth0"));
    assert_eq!(docker.quote, "iptables-legacy: filter FORWARD policy DROP");
    let from = |range: &str| docker.allow_for(&Traffic { source: range.parse().ok(), ..Traffic::default() });
    assert_eq!(from("10.244.0.1/16").unwrap(), "iptables-legacy -w -I FORWARD -s 10.244.0.0/16 -j ACCEPT");
    assert_eq!([from("0.0.0.0/0"), from("any"), from("fd00::/8")], [None, None, None]);
}

#[test]
fn calico_is_followed_through_its_marks_and_unsure_at_its_ipsets() {
    let calico = legacy(CALICO);
    assert_eq!(calico.evaluate(&between_pods("cali1", "tunl0")), Verdict::Passes);
    assert!(is_unsure(&calico, &inbound(Other(4), 0)));
    assert!(is_unsure(&calico, &inbound(Tcp, 10250)));
    assert_eq!(calico.evaluate(&Packet { in_interface: Some("eth0".into()), ..inbound(Tcp, 10250) }), Verdict::Passes);
}

#[test]
fn nat_rules_are_quoted() {
    let service = "10.96.0.1".parse().unwrap();
    assert!(
        kube_proxy().nat_rules_for(service, 443)[0].ends_with("handle 61: meta l4proto tcp dnat to 192.0.2.10:6443")
    );
    assert_eq!(legacy(KUBERNETES).nat_rules_for(service, 443).len(), 2);
    assert!(kube_proxy().nat_rules_for("192.0.2.10".parse().unwrap(), 6443).is_empty());
}

#[test]
fn a_ufw_rule_gets_a_ufw_command() {
    let ufw = Firewall::parse(&Dumps { iptables_nft: UFW, ..Dumps::default() });
    let allow = |packet| stopped(&ufw, &packet).allow.unwrap();
    assert_eq!(stopped(&ufw, &inbound(Tcp, 179)).manager, Manager::Ufw);
    assert_eq!(allow(inbound(Tcp, 179)), "ufw allow in proto tcp from 192.0.2.2 to 192.0.2.1 port 179");
    assert_eq!(allow(inbound(Udp, 8472)), "ufw prepend allow in proto udp from 192.0.2.2 to 192.0.2.1 port 8472");
    assert_eq!(allow(between_pods("a", "b")), "ufw route allow proto tcp from 10.244.1.5 to 10.244.2.5 port 80");
    assert_eq!(allow(inbound(Other(4), 0)), "iptables-nft -w -I INPUT -s 192.0.2.2/32 -d 192.0.2.1/32 -p 4 -j ACCEPT");
    assert!(is_unsure(&ufw, &inbound(Tcp, 22)));

    let same_as_the_deny = Traffic { protocol: Some(Udp), destination_port: Some(8472), ..Traffic::default() };
    let replacing = stopped(&ufw, &inbound(Udp, 8472)).allow_for(&same_as_the_deny);
    assert_eq!(replacing.unwrap(), "ufw allow in proto udp from any to any port 8472");
}

#[test]
fn firewalld_names_the_zone() {
    let firewalld = nft(FIREWALLD_JSON, FIREWALLD_TEXT);
    let from = |source| stopped(&firewalld, &packet(In, Tcp, source, "192.0.2.1", 10250));
    assert_eq!(from("198.51.100.2").manager, Manager::Firewalld { zone: Some("internal".into()) });
    let change = "--zone=public --add-rich-rule='rule family=ipv4 source address=192.0.2.2 \
                  destination address=192.0.2.1 port port=10250 protocol=tcp accept'";
    assert_eq!(from("192.0.2.2").allow.unwrap(), format!("firewall-cmd {change} && firewall-cmd --permanent {change}"));
    assert!(from("192.0.2.66").allow.unwrap().contains("priority=-32768"));
    assert!(stopped(&firewalld, &between_pods("cni0", "eth1")).allow.unwrap().contains("--policy=joinctl-forward"));
    let from_pods = Traffic { source: "10.244.0.0/16".parse().ok(), ..Traffic::default() };
    let for_pods = stopped(&firewalld, &between_pods("cni0", "eth1")).allow_for(&from_pods).unwrap();
    assert!(for_pods.starts_with("firewall-cmd --zone=trusted --add-source=10.244.0.0/16 && "), "{for_pods}");
    assert_eq!(firewalld.evaluate(&inbound(Tcp, 30080)), Verdict::Passes);
}

#[test]
fn an_uncertain_match_is_unsure_unless_both_branches_agree() {
    let packet = inbound(Tcp, 80);
    for doubt in ["-m set --match-set a src", "-m limit --limit 1/sec", "-i eth0", "-p tcp -m tcp --sport 40000"] {
        assert!(is_unsure(&input_rules("ACCEPT", &format!("-A INPUT {doubt} -j DROP")), &packet), "{doubt}");
        assert!(is_unsure(&input_rules("DROP", &format!("-A INPUT {doubt} -j ACCEPT")), &packet), "{doubt}");
        assert_eq!(input_rules("ACCEPT", &format!("-A INPUT {doubt} -j ACCEPT")).evaluate(&packet), Verdict::Passes);
        assert!(stopped(&input_rules("DROP", &format!("-A INPUT {doubt} -j DROP")), &packet).quote.contains("policy"));
    }
    assert!(is_unsure(&input_rules("DROP", "-A INPUT -j NFQUEUE --queue-num 1"), &packet));
}

#[test]
fn unreadable_rules_give_an_unsure_verdict() {
    let packet = inbound(Tcp, 22);
    assert!(is_unsure(&nft(&FIREWALLD_JSON[..9000], ""), &packet));
    assert!(is_unsure(&nft("", FIREWALLD_TEXT), &packet));
    assert!(is_unsure(&legacy(&UFW[..2000]), &packet));
    let incompatible = "# Table `filter' is incompatible, use 'nft' tool.";
    assert!(is_unsure(&Firewall::parse(&Dumps { iptables_nft: incompatible, ..Dumps::default() }), &packet));
    assert!(is_unsure(&input_rules("ACCEPT", ":a - [0:0]\n-A INPUT -j a\n-A a -j a"), &packet));

    let doubling: String = (0..40).map(|n| format!(":c{n} - [0:0]\n")).collect::<String>()
        + &(1..40).map(|n| format!("-A c{} -j c{n}\n", n - 1).repeat(2)).collect::<String>();
    assert!(is_unsure(&input_rules("ACCEPT", &format!("{doubling}-A INPUT -j c0")), &packet));
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let saved_on_windows = format!("\u{feff}{}", UFW.replace('\n', "\r\n"));
    assert_eq!(stopped(&legacy(&saved_on_windows), &inbound(Udp, 8472)), stopped(&legacy(UFW), &inbound(Udp, 8472)));
}

#[test]
fn a_concatenation_may_hold_ranges() {
    let field = |protocol, field| json!({"payload": {"protocol": protocol, "field": field}});
    let element = json!({"concat": [{"prefix": {"addr": "192.0.2.0", "len": 24}}, {"range": [80, 90]}]});
    let left = json!({"concat": [field("ip", "saddr"), field("tcp", "dport")]});
    let steps = json!([{"match": {"op": "==", "left": left, "right": {"set": [element]}}}, {"drop": null}]);
    let ruleset = json!({"nftables": [
        {"chain": {"family": "inet", "table": "t", "name": "c", "hook": "input", "prio": 0}},
        {"rule": {"family": "inet", "table": "t", "chain": "c", "handle": 2, "expr": steps}},
    ]});
    let firewall = nft(&ruleset.to_string(), "");
    assert!(stopped(&firewall, &inbound(Tcp, 90)).quote.starts_with("nft: table inet t, chain c, handle 2: "));
    assert_eq!([inbound(Tcp, 91), inbound(Udp, 90)].map(|p| firewall.evaluate(&p)), [Verdict::Passes, Verdict::Passes]);
}

#[test]
fn an_odd_name_never_reaches_a_command() {
    let allow = |name| {
        let chain = json!({"family": "ip", "table": name, "name": "c", "hook": "input", "prio": 0, "policy": "drop"});
        stopped(&nft(&json!({"nftables": [{"chain": chain}]}).to_string(), ""), &inbound(Tcp, 22)).allow
    };
    assert_eq!(allow("t").unwrap(), "nft insert rule ip t c ip saddr 192.0.2.2 ip daddr 192.0.2.1 tcp dport 22 accept");
    assert_eq!([allow("t; flush ruleset"), allow("$(id)"), allow("-f")], [None, None, None]);
}

/// Copies some of the words between `separator`s over others.
fn garbled(dump: &str, separator: &str, swaps: &[(usize, usize)]) -> String {
    let mut words: Vec<_> = dump.split(separator).collect();
    let count = words.len();
    for (to, from) in swaps {
        words[to % count] = words[from % count];
    }
    words.join(separator)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn garbled_dumps_give_a_verdict_with_a_quote(
        swaps in prop::collection::vec(any::<(usize, usize)>(), 1..12),
        noise in "\\PC{0,40}",
    ) {
        let firewall = Firewall::parse(&Dumps {
            nft_json: &garbled(KUBE_PROXY_JSON, "\"", &swaps.iter().map(|(a, b)| (a | 1, b | 1)).collect::<Vec<_>>()),
            nft_text: &garbled(KUBE_PROXY_TEXT, " ", &swaps),
            iptables_nft: &garbled(KUBERNETES, " ", &swaps),
            iptables_legacy: &garbled(UFW, " ", &swaps).replace("3/min", &noise),
            ip6tables_nft: &noise,
            ip6tables_legacy: "",
        });
        for packet in [inbound(Udp, 8472), packet(Out, Tcp, "192.0.2.1", "10.96.0.1", 443).to_reply()] {
            if let Verdict::Stopped(stop) | Verdict::Unsure(stop) = firewall.evaluate(&packet) {
                prop_assert!(!stop.quote.is_empty());
                prop_assert!(!stop.allow.unwrap_or_default().contains(['$', '`', '"', '\\', '\n']));
            }
        }
    }

    #[test]
    fn a_cut_dump_never_passes_what_the_whole_one_stops(length in 100..UFW.len() - 2) {
        prop_assert_ne!(legacy(&UFW[..length]).evaluate(&inbound(Tcp, 179)), Verdict::Passes);
    }
}
