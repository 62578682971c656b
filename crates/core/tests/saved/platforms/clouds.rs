//! What a cloud's word on a VM shows, and what it does not.

use std::sync::Arc;

use joinctl_core::context::HostContext;
use joinctl_core::diagnose::next_probes;
use joinctl_model::facts::capi::Hosted;
use joinctl_model::facts::cloud::{Vm, VmId, VmState};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{CloudUse, Facts};

use super::{capi_machine, changed};

#[cfg(test)]
fn id(text: &str) -> VmId {
    text.parse().unwrap()
}

fn answer(facts: &mut Facts, name: &str, vm: Vm) {
    facts.probe_results.push((Probe::Vm(id(name)), ProbeResult::Vm(Arc::new(vm))));
}

const OWN: &str = "aws:///eu-west-1a/i-0own";
const OTHER: &str = "aws:///eu-west-1b/i-0other";

/// The silent node is `OWN`, and every other is `OTHER`.
#[cfg(test)]
fn in_aws(facts: &mut Facts) {
    facts.intent.cloud_use = CloudUse::Always;
    let own = HostContext::new(facts).node.unwrap().name.clone();
    for node in crate::cluster(facts).nodes.iter_mut().flatten() {
        node.provider_id = if node.name == own { OWN } else { OTHER }.to_owned();
        if node.name == own {
            node.lease_renewed = Some(0);
        }
    }
}

#[test]
fn a_vm_that_is_not_listed_is_gone_only_if_the_login_sees_its_neighbour() {
    for (neighbour, is_gone) in [(VmState::Absent, false), (VmState::Running, true)] {
        let (_, said) = changed("cable-pulled", |facts| {
            in_aws(facts);
            answer(facts, OWN, Vm { state: VmState::Absent, ..Vm::default() });
            assert!(next_probes(facts).contains(&Probe::Vm(id(OTHER))));
            answer(facts, OTHER, Vm { state: neighbour, ..Vm::default() });
            assert!(joinctl_core::context::vm::powered_off(&HostContext::new(facts)).is_none());
        });
        assert_eq!(said.contains("finds no such VM"), is_gone, "{said}");
        assert_eq!(said.contains("another project or region"), !is_gone, "{said}");
    }
}

#[test]
fn a_vm_that_is_off_counts_only_if_it_is_this_nodes() {
    let off = Vm { state: VmState::Stopped, is_off: true, ..Vm::default() };
    for (named, vm, counts) in [
        (OWN, off.clone(), true),
        (OWN, Vm { is_off: false, ..off.clone() }, false),
        (OTHER, off.clone(), false),
        ("openstack:worker", off, false),
    ] {
        let mut facts = crate::facts("cable-pulled");
        in_aws(&mut facts);
        facts.intent.vm = Some(id(named));
        answer(&mut facts, named, vm);
        assert_eq!(joinctl_core::context::vm::powered_off(&HostContext::new(&facts)).is_some(), counts, "{named}");
    }
}

#[test]
fn a_machines_vm_is_known_before_its_provider_is_done() {
    let mut facts = crate::facts("provider-slow-v1beta2");
    let infrastructure = capi_machine(&mut facts).infrastructure.iter_mut().flatten().flatten().next().unwrap();
    infrastructure.provider_id = OWN.to_owned();
    assert_eq!(joinctl_core::context::vm::own_id(&HostContext::new(&facts)), Some(id(OWN)));
}

#[test]
fn a_hypershift_node_is_entered_as_core_whatever_its_cloud_says() {
    let (_, said) = changed("openstack-wrong-user", |facts| {
        facts.capi_machine = crate::facts("machine-without-node-v1beta1").capi_machine;
        capi_machine(facts).hosted = Some(Hosted { ssh_key_name: "own-key".to_owned(), ..Hosted::default() });
    });
    assert!(said.contains("Log in as core") && said.contains("own-key") && !said.contains("as ubuntu"), "{said}");
}

#[test]
fn a_platforms_own_cloud_controller_is_given_time_and_is_not_to_be_doubled() {
    let aged = |seconds: i64| {
        changed("external-cloud-provider", |facts| {
            let cluster = crate::cluster(facts);
            cluster.config_maps.insert("kubeadm-config".to_owned(), Ok(None));
            let created = cluster.now - seconds;
            cluster.nodes.iter_mut().flatten().for_each(|node| node.created = created);
        })
    };
    assert_eq!(aged(5).0, "");
    let (blockers, said) = aged(60);
    assert!(blockers == "cloud.not-initialized Confirmed" && said.contains("do not add another"), "{said}");

    let (_, said) = changed("two-cloud-controllers", |facts| {
        let cluster = crate::cluster(facts);
        cluster.cloud_controllers.truncate(1);
        cluster.server = "https://cluster.cfke.io".to_owned();
    });
    assert!(said.contains("cloud.controller-conflict") && said.contains("Cloudfleet's own"), "{said}");
}
