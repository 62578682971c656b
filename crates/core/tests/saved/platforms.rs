//! What the lab's stand-ins for other platforms do not bring about, from their facts with one thing changed.

mod clouds;
mod policies;
mod rancher;
mod tunnels;

use std::sync::Arc;

use joinctl_core::diagnose::diagnose;
use joinctl_core::logs::explain;
use joinctl_model::facts::Facts;
use joinctl_model::facts::capi::{CapiMachine, Condition};
use joinctl_model::facts::cluster::{Csr, CsrState};
use joinctl_model::facts::probe::{Probe, ProbeResult};

use crate::{cluster, edit_section};

/// Each blocker, with its confidence, and then all that the report says.
fn changed(name: &str, change: impl FnOnce(&mut Facts)) -> (String, String) {
    let mut facts = crate::facts(name);
    change(&mut facts);
    let report = diagnose(&facts);
    let blockers: Vec<_> =
        report.blockers().map(|finding| format!("{} {:?}", finding.cause, finding.confidence)).collect();
    (blockers.join(", "), format!("{report:?}"))
}

#[cfg(test)]
fn capi_machine(facts: &mut Facts) -> &mut CapiMachine {
    Arc::make_mut(facts.capi_machine.as_mut().unwrap())
}

fn pending(facts: &mut Facts, change: impl Fn(&mut Csr)) {
    cluster(facts).csrs.iter_mut().flatten().filter(|csr| csr.state == CsrState::Pending).for_each(change);
}

fn condition(kind: &str, status: &str, reason: &str) -> Condition {
    Condition { kind: kind.to_owned(), status: status.to_owned(), reason: reason.to_owned(), ..Condition::default() }
}

#[test]
fn a_node_is_linked_only_to_the_machine_with_its_provider_id() {
    let with = |id: &str| {
        changed("joined", |facts| {
            facts.capi_machine = crate::facts("machine-without-node-v1beta1").capi_machine;
            cluster(facts).nodes.iter_mut().flatten().for_each(|node| node.provider_id = id.to_owned());
        })
    };
    let (blockers, said) = with("k3s://m1");
    assert_eq!(blockers, "machine.provider-id-mismatch Confirmed");
    assert!(said.contains("k3s://m1") && said.contains("lab://m1"), "{said}");
    assert_eq!(with("").0, "machine.provider-id-mismatch Likely");
    assert!(!with("lab://m1").0.contains("provider-id-mismatch"));
}

#[test]
fn each_rule_of_the_approver_is_named() {
    type Change = fn(&mut Facts);
    let rules: [(Change, &str); 3] = [
        (|facts| pending(facts, |csr| csr.created += 3 * 3600), "within 2 h"),
        (|facts| pending(facts, |csr| csr.usages.push("server auth".to_owned())), "the usages must be"),
        (
            |facts| capi_machine(facts).machine.as_mut().unwrap().node = Some("earlier".to_owned()),
            "its nodeRef is earlier",
        ),
    ];
    for (change, rule) in rules {
        let (blockers, said) = changed("approver-stopped", change);
        assert!(blockers.contains("identity.csr-mismatch Confirmed") && said.contains(rule), "{said}");
    }
}

#[test]
fn a_request_is_not_held_against_the_wrong_machine_or_too_soon() {
    let host = |facts: &mut Facts| facts.host.as_ref().unwrap().identity().hostname();
    let of_another = |facts: &mut Facts| capi_machine(facts).other_names = vec![format!("{}.corp.test", host(facts))];
    assert_eq!(changed("csr-for-another-name", of_another).0, "");
    let not_copied = |facts: &mut Facts| capi_machine(facts).machine.as_mut().unwrap().object.addresses.clear();
    assert_eq!(changed("csr-for-another-name", not_copied).0, "");
}

#[test]
fn what_a_healthy_start_looks_like_is_no_fault() {
    let starting =
        |facts: &mut Facts| capi_machine(facts).controllers.iter_mut().for_each(|controller| controller.wanted = 1);
    assert_eq!(changed("provider-stopped-v1beta2", starting).0, "");
    let held = |age: i64| {
        move |facts: &mut Facts| {
            let capi = capi_machine(facts);
            let set = capi.owners.last_mut().unwrap();
            (set.conditions, set.first_seen) =
                (vec![condition("MachinesCreated", "False", "PreflightCheckFailed")], capi.now - age);
        }
    };
    assert_eq!(changed("template-missing-v1beta1", held(60)).0, "");
    assert_eq!(changed("template-missing-v1beta1", held(6000)).0, "machine.not-created Likely");
    let booting = |facts: &mut Facts| {
        let vm = capi_machine(facts).infrastructure.iter_mut().flatten().flatten().next().unwrap();
        vm.conditions = vec![
            condition("VMProvisioned", "True", ""),
            condition("BootstrapExecSucceeded", "False", "BootstrapFailed"),
        ];
    };
    assert_eq!(changed("provider-stopped-v1beta2", booting).0, "");
}

#[test]
fn a_denied_request_gives_its_reason() {
    let deny = |csr: &mut Csr| {
        (csr.state, csr.denial) = (CsrState::Denied, "The SAN DNS Name could not be resolved".to_owned())
    };
    let (blockers, said) = changed("serving-csr-pending", |facts| pending(facts, deny));
    assert!(blockers == "identity.csr-mismatch Likely" && said.contains("could not be resolved"), "{said}");
}

#[test]
fn only_a_failure_message_says_that_a_provider_has_given_up() {
    let (blockers, said) = changed("provider-slow-v1beta2", |facts| {
        let vm = capi_machine(facts).infrastructure.iter_mut().flatten().flatten().next().unwrap();
        vm.conditions = vec![Condition { severity: "Error".to_owned(), ..condition("VMRunning", "False", "Failed") }];
    });
    assert!(blockers == "machine.not-provisioned Likely" && !said.contains("delete the failed Machine"), "{said}");
}

#[test]
fn a_machine_of_a_pool_waits_for_no_bootstrap_data() {
    let (_, said) = changed("provider-slow-v1beta2", |facts| {
        let machine = capi_machine(facts).machine.as_mut().unwrap();
        machine.data_name = None;
        machine.is_pooled = true;
    });
    assert!(said.contains("its provider has not started one"), "{said}");
}

#[test]
fn a_hypershift_machine_has_twenty_minutes_to_start() {
    let (blockers, said) = changed("ignition-not-fetched", |facts| {
        let capi = capi_machine(facts);
        capi.machine.as_mut().unwrap().object.first_seen = capi.now - 900;
    });
    assert!(blockers.is_empty() && said.contains("startup timeout is 20 min"), "{said}");
}

#[test]
fn calicos_vxlan_port_is_the_one_that_its_device_has() {
    let calico = |facts: &mut Facts| {
        ["network", "nft_json", "nft_text"].iter().for_each(|section| edit_section(facts, section, "8472", "4789"));
        edit_section(facts, "network", "vx0", "vxlan.calico");
    };
    let (blockers, said) = changed("overlay-nft", calico);
    assert!(blockers == "net.host-firewall Confirmed" && said.contains("UDP 4789"), "{said}");
}

#[test]
fn an_etcd_that_keeps_exiting_is_the_cause_even_while_it_holds_its_port() {
    let listens = |facts: &mut Facts| {
        let listeners = crate::host(facts).sections.get_mut("listeners").unwrap();
        listeners.push_str("\nLISTEN 0 4096 127.0.0.1:2379 0.0.0.0:* users:((\"etcd\",pid=9,fd=7))\n");
    };
    assert_eq!(changed("etcd-pod-exits", listens).0, "etcd.down Likely");
}

#[test]
fn each_of_cycleclouds_messages_leads_to_a_cause() {
    for (message, cause) in [
        ("Timeout awaiting system boot-up", "net.filtered"),
        ("Timed out connecting to CycleCloud at https://10.1.0.4", "net.filtered"),
        ("Connection refused to CycleCloud through return-proxy tunnel at https://10.1.0.5:37140", "tunnel.down"),
        ("Unable to setup return proxy: cannot connect to 10.1.0.5:22", "net.filtered"),
        ("Timed out waiting for return proxy", "net.filtered"),
        ("Could not connect to 10.1.0.4", "net.filtered"),
        ("Certificate validation failed for CycleCloud", "tls.ca-mismatch"),
    ] {
        assert_eq!(
            explain("", message).findings.first().map(|finding| finding.cause.as_str()),
            Some(cause),
            "{message}"
        );
    }
}

#[test]
fn an_address_that_many_hosts_hold_does_not_tie_one_to_ranchers_log() {
    let refusal = "Failed to handle tunnel request from remote address 172.17.0.1:4: response 400: cluster not found";
    for (name, kind, is_tied) in [("bond0", "bond", true), ("docker0", "bridge", false), ("kube-ipvs0", "dummy", false)]
    {
        let (blockers, _) = changed("rancher-filtered", |facts| {
            facts.probe_results.push((Probe::ServerLog, ProbeResult::Output(refusal.to_owned())));
            let interface = serde_json::json!([{"ifname": name, "linkinfo": {"info_kind": kind},
                "addr_info": [{"local": "172.17.0.1", "prefixlen": 16, "scope": "global"}]}]);
            crate::host(facts).sections.get_mut("network").unwrap().push_str(&format!("\n{interface}\n"));
        });
        assert_eq!(blockers.contains("identity.cluster-gone"), is_tied, "{name}: {blockers}");
    }
}
