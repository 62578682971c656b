//! Commands that fail or print nonsense, addresses that are not the machine's, and registries that redirect.

use std::net::IpAddr;

use joinctl_core::context::HostContext;
use joinctl_core::diagnose::{diagnose, next_probes};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{Facts, Purpose};
use joinctl_model::firewall::{Direction, Packet, Protocol, Verdict};
use joinctl_model::report::Status;
use joinctl_model::spec::NodeSpec;
use joinctl_model::spec::{AddRequest, NodeIp};
use joinctl_model::step::Action;
use serde_json::json;

use super::{adding, own_address, plan, print_sections, refusal};
use crate::{blockers, edit_section, host};

fn unchecked(facts: &Facts) -> String {
    diagnose(facts).unchecked.iter().map(|gap| format!("{}: {}\n", gap.what, gap.reason)).collect()
}

#[test]
fn ubuntus_ip_loses_no_interface() {
    let vxlan = r#""info_kind":"vxlan","info_data":{"#;
    let interfaces = |old: &str, new: &str| {
        let mut facts = crate::facts("overlay-nft");
        edit_section(&mut facts, "network", old, new);
        assert_eq!(blockers(&diagnose(&facts)), ["net.host-firewall"], "{new}");
        format!("{:?}", host(&mut facts).network().interfaces)
    };
    let clean = interfaces(vxlan, vxlan);
    assert!(clean.contains("port: Some(8472)"), "{clean}");
    assert_eq!(interfaces(vxlan, &format!("info: Using default fan map value (33)\n{vxlan}")), clean);
    assert_eq!(interfaces(r#","port":8472"#, r#"fan-map ,"port":8472"#), clean);
}

#[test]
fn a_device_whose_details_are_no_json_keeps_its_kind_and_addresses() {
    let mut clean = crate::facts("joined");
    let mut facts = crate::facts("joined");
    edit_section(
        &mut facts,
        "network",
        r#""info_kind":"bridge","info_data":{"#,
        r#""info_kind":"bridge","info_data":{"a","#,
    );
    assert_eq!(format!("{:?}", host(&mut facts).network()), format!("{:?}", host(&mut clean).network()));
}

#[test]
fn what_could_not_be_read_is_never_none() {
    for (section, printed, reason) in [
        ("network", "[{\"ifindex\":1,\"ifname\":\"lo\"\n[]\n[]\n", "could not be parsed"),
        ("network", "@@joinctl-failed network ip failed with status 127\n", "status 127"),
        ("listeners", "usage: ss\n", "could not be parsed"),
        ("listeners", "@@joinctl-failed listeners ss failed with status 1\n", "ss failed"),
        ("units", "@@joinctl-failed units systemctl failed with status 1: no bus\n", "no bus"),
        ("agents", "@@joinctl-slow\n", "timed out"),
        ("kubelet_unit", "@@joinctl-failed kubelet_unit head failed with status 1\n", "head failed"),
    ] {
        let mut facts = crate::facts("fresh");
        print_sections(&mut facts, &[(section, printed)]);
        let report = diagnose(&facts);
        assert_eq!((report.status, blockers(&report)), (Status::Unknown, vec![]), "{section}");
        assert!(unchecked(&facts).contains(reason), "{}", unchecked(&facts));
        assert!(refusal(&adding(facts, AddRequest::default())).contains(reason), "{section}");

        let mut facts = crate::facts("joined");
        print_sections(&mut facts, &[(section, printed)]);
        facts.intent.purpose = Purpose::Remove;
        assert!(HostContext::new(&facts).host.is_none(), "{section} would be taken for empty by a reset");
    }
}

#[test]
fn a_package_database_that_fails_is_not_an_empty_one() {
    let mut facts = crate::facts("fresh");
    print_sections(&mut facts, &[("packages", "@@joinctl-failed package_database dpkg-query failed with status 2\n")]);
    assert!(unchecked(&facts).contains("the host's package database: dpkg-query failed"));
    assert!(refusal(&adding(facts, AddRequest::default())).contains("dpkg-query failed"));
}

#[test]
fn a_failure_of_one_part_leaves_the_rest_of_its_line() {
    let mut facts = crate::facts("joined");
    let printed = "answered\nimage registry.exa@@joinctl-failed images ctr failed with status 124\nmple/a:1\n";
    print_sections(&mut facts, &[("runtime", printed)]);
    assert!(host(&mut facts).containerd().has_image("registry.example/a:1"));
    assert!(unchecked(&facts).contains("the host's images"));
}

#[test]
fn rules_that_were_not_listed_let_nothing_pass_for_sure() {
    let address = IpAddr::from([203, 0, 113, 1]);
    let packet = Packet::new(Direction::Out, Protocol::Tcp, IpAddr::from([203, 0, 113, 2]), address, Some(443));
    let passes = |failing: &[&str]| {
        let marks: Vec<String> = failing.iter().map(|name| format!("@@joinctl-failed {name} status 139\n")).collect();
        let printed: Vec<(&str, &str)> = failing.iter().copied().zip(marks.iter().map(String::as_str)).collect();
        let mut facts = crate::facts("joined");
        print_sections(&mut facts, &printed);
        let passes = host(&mut facts).firewall().evaluate(&packet) == Verdict::Passes;
        assert_eq!(unchecked(&facts).contains("its firewall"), !passes, "{failing:?}");
        passes
    };
    assert!(passes(&[]) && passes(&["nft_text"]) && passes(&["iptables_nft"]));
    assert!(!passes(&["nft_json"]) && !passes(&["nft_json", "nft_text"]) && !passes(&["iptables_legacy"]));
}

/// A member with the devices of kube-proxy's IPVS mode, NodeLocal DNS, Calico, Cilium and Docker, and a floating address.
#[cfg(test)]
fn with_borrowed_addresses() -> Facts {
    let mut facts = crate::facts("joined");
    let device = |name: &str, kind: &str, addresses: &[(&str, u8)]| {
        let listed: Vec<_> =
            addresses.iter().map(|(local, length)| json!({"local": local, "prefixlen": length})).collect();
        json!({"ifname": name, "linkinfo": {"info_kind": kind}, "addr_info": listed})
    };
    let devices = json!([
        device("kube-ipvs0", "dummy", &[("10.96.0.1", 32), ("203.0.113.80", 32)]),
        device("nodelocaldns", "dummy", &[("169.254.25.10", 32)]),
        device("tunl0", "ipip", &[("172.20.1.0", 32)]),
        device("cilium_host", "veth", &[("10.0.3.7", 32)]),
        device("docker0", "bridge", &[("172.17.0.1", 16)]),
        device("eth1", "", &[("198.51.100.9", 24), ("198.51.100.100", 32)]),
    ]);
    host(&mut facts).sections.get_mut("network").unwrap().push_str(&format!("\n{devices}\n"));
    facts
}

#[test]
fn a_machines_addresses_are_only_its_own() {
    let facts = with_borrowed_addresses();
    assert_eq!(
        joinctl_core::links::addresses::node_record(&HostContext::new(&facts)).addresses,
        [own_address(&facts), IpAddr::from([198, 51, 100, 9])]
    );
    let chosen = IpAddr::from([198, 51, 100, 100]);
    let facts = adding(facts, crate::request(NodeSpec { ip: Some(NodeIp::Address(chosen)), ..NodeSpec::default() }));
    assert!(joinctl_core::links::addresses::node_record(&HostContext::new(&facts)).addresses.contains(&chosen));
}

#[test]
fn a_record_that_is_too_wide_is_corrected() {
    let recorded = |extra: &[IpAddr]| {
        let mut facts = adding(with_borrowed_addresses(), AddRequest::default());
        let mut known = joinctl_core::links::addresses::node_record(&HostContext::new(&facts));
        known.addresses.extend(extra);
        let question = Probe::Record { node: known.node.clone() };
        assert!(next_probes(&facts).contains(&question));
        facts.probe_results.push((question, ProbeResult::Output(json!(known).to_string())));
        plan(&facts).steps.into_iter().find_map(|step| match step.action {
            Action::Record(machine) => Some(machine.addresses.len()),
            _ => None,
        })
    };
    assert_eq!(recorded(&[]), None);
    assert_eq!(recorded(&[IpAddr::from([10, 96, 0, 1])]), Some(2));
}

#[test]
fn the_registry_is_asked_for_the_pause_images_manifest() {
    let mut facts = crate::facts("fresh");
    facts.probe_results.clear();
    let urls = next_probes(&facts).into_iter().filter_map(|question| match question {
        Probe::Link { link_probe: walk, .. } => Some(walk.url),
        _ => None,
    });
    let urls: Vec<String> = urls.filter(|url| url.contains("/v2/")).collect();
    assert_eq!(urls, ["https://registry.k8s.io/v2/pause/manifests/3.10.1"]);
}
