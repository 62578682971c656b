//! Changes the flags of a kubelet that is already set up. Nothing restarts for a value that it already has.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Step;
use super::request::quantity;
use crate::causes;
use crate::diagnose::Case;
use crate::facts::host::Host;
use crate::report::{Finding, Grade};
use crate::{shell, yaml};

type Flag = (&'static str, String);

/// What `add` does about a member's kubelet. `node_ip` is the address that `--node-ip` comes to.
pub(super) fn reconcile(case: &Case, host: &Host, node_ip: Option<IpAddr>) -> Result<Option<Step>, Box<Finding>> {
    let request = case.request();
    let address = node_ip.filter(|address| request.node_ip.is_some() && !has_node_ip(case, host, *address));
    let mut flags: Vec<Flag> = address.map(|address| node_ip_flag(host, address)).into_iter().collect();
    flags.extend(request.system_reserved.as_ref().and_then(|reserved| reservation_flag(host, &reserved.text)));
    if flags.is_empty() {
        let is_stopped = host.service("kubelet").is_some_and(|unit| !unit.is_running() || !unit.is_enabled());
        let start = Step::script("kubelet", "Start the kubelet, now and at boot", "start_service kubelet\n");
        return Ok(is_stopped.then_some(start));
    }
    restart_with(host, &flags).map(Some).ok_or_else(|| {
        let finding = case.confirmed(&causes::join::unfinished::CAUSE, "has a kubelet whose flags joinctl cannot set");
        let seen = format!("no edit of the EnvironmentFiles of kubelet.service would give it {}", spelled(&flags));
        Box::new(by_hand(case, finding.saw(&case.name, seen), &flags))
    })
}

/// Gives a finding the fix that sets a flag, or else the advice to set it by hand.
pub(crate) fn with_fix(case: &Case, host: &Host, finding: Finding, flag: Flag) -> Finding {
    if host.kubelet_flag(flag.0).as_ref() == Some(&flag.1) {
        return finding;
    }
    let flags = [flag];
    match restart_with(host, &flags) {
        Some(step) => finding.mend(&case.name, Grade::Consent, Some(step), None),
        None => by_hand(case, finding, &flags),
    }
}

/// A dual-stack kubelet keeps its address of the other family.
pub(crate) fn node_ip_flag(host: &Host, address: IpAddr) -> Flag {
    let mut addresses = flagged_addresses(host);
    match addresses.iter().position(|old| old.is_ipv4() == address.is_ipv4()).filter(|_| addresses.len() == 2) {
        Some(index) => addresses.iter_mut().skip(index).take(1).for_each(|old| *old = address),
        None => addresses = vec![address],
    }
    ("node-ip", addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

fn by_hand(case: &Case, finding: Finding, flags: &[Flag]) -> Finding {
    finding.advise(&case.name, format!("Set {} where the kubelet gets its flags, and restart it.", spelled(flags)))
}

fn flagged_addresses(host: &Host) -> Vec<IpAddr> {
    let flag = host.kubelet_flag("node-ip").unwrap_or_default();
    let addresses = flag.split(',').filter_map(|text| text.trim().parse::<IpAddr>().ok());
    addresses.filter(|address| !address.is_unspecified()).collect()
}

/// Without the flag the kubelet, or its cloud, chooses an address, and the Node shows which.
fn has_node_ip(case: &Case, host: &Host, address: IpAddr) -> bool {
    let flagged = flagged_addresses(host);
    if !flagged.is_empty() {
        return flagged.contains(&address);
    }
    let mut advertised = case.node.iter().flat_map(|node| &node.internal_ips);
    advertised.find(|own| own.is_ipv4() == address.is_ipv4()) == Some(&address)
}

/// `None` when each amount is reserved already. The flag replaces the config's whole list, so it repeats the rest.
fn reservation_flag(host: &Host, wanted: &str) -> Option<Flag> {
    let pairs = |text: &str| -> BTreeMap<String, String> {
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(resource, amount)| (resource.trim().to_owned(), amount.trim().to_owned())).collect()
    };
    let configured = || {
        let config = host.kubelet_config().unwrap_or_default();
        let listed = config["systemReserved"].as_object().into_iter().flatten();
        listed.filter_map(|(resource, amount)| Some((resource.clone(), yaml::text(amount)?))).collect()
    };
    let mut reserved = host.kubelet_flag("system-reserved").map_or_else(configured, |flag| pairs(&flag));
    // Kubernetes keeps a quantity to a thousandth.
    let thousandths = |amount: &str| quantity(amount).map(|number| (number * 1000.0).round() as u128);
    let wanted = pairs(wanted);
    let is_in_effect = wanted.iter().all(|(resource, amount)| {
        thousandths(reserved.get(resource).map_or("0", String::as_str)) == thousandths(amount)
    });
    if is_in_effect {
        return None;
    }
    reserved.extend(wanted);
    let listed: Vec<String> = reserved.iter().map(|(resource, amount)| format!("{resource}={amount}")).collect();
    Some(("system-reserved", listed.join(",")))
}

/// There is nothing to edit after a run that was killed between its edit and the restart.
fn restart_with(host: &Host, flags: &[Flag]) -> Option<Step> {
    let edits = host.kubelet_edits(flags)?;
    let commands: String = edits.iter().map(|edit| shell::edit(&edit.path, Some(&edit.old), &edit.new)).collect();
    let title = format!("Restart the kubelet with {}", spelled(flags));
    Some(Step::script("kubelet-flags", title, commands + "restart_service kubelet\n"))
}

fn spelled(flags: &[Flag]) -> String {
    flags.iter().map(|(name, value)| format!("--{name}={value}")).collect::<Vec<_>>().join(" ")
}
