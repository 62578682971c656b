//! Checks the links of every platform, and those that `--link` adds.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;

use super::ALL;
use crate::context::HostContext;
use crate::links::checks::{Check, Expect, check};
use crate::links::{Links, outbound, outcome};

fn named(context: &HostContext, host: &Host) -> Vec<Check> {
    let checks = context.facts.intent.links.iter().map(|link| {
        let expect = if link.url.starts_with("tcp:") { Expect::Open } else { Expect::Server };
        check(context, host, Link::Named(link.name), "shell", link.url.clone(), expect)
    });
    checks.collect()
}

fn host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    context.read_host.filter(|_| context.facts.intent.purpose == Purpose::Diagnose)
}

/// The server's log is of use for a host that has one of its agents, or that cannot be read.
fn server_log(context: &HostContext) -> Option<Probe> {
    let server = context.management_server()?;
    let may_call = context.read_host.is_none() || context.agents.iter().any(|agent| server.is_called_by(agent));
    let runs_server = context.facts.cluster.as_ref().is_ok_and(|cluster| cluster.runs_management_server == Some(true));
    (may_call && runs_server && !context.facts.is_host_pending).then_some(Probe::ServerLog)
}

pub fn probes(context: &HostContext, links: &Links) -> Vec<Probe> {
    let mut wanted = Vec::from_iter(server_log(context));
    if let Some(host) = host(context) {
        let checks = ALL.iter().flat_map(|platform| (platform.links.checks)(context, host));
        wanted.extend(checks.chain(named(context, host)).flat_map(|check| outbound::probes(context, &check)));
    }
    wanted.extend(ALL.iter().flat_map(|platform| (platform.links.probes)(context, links)));
    wanted
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(host) = host(context) else {
        let named = context.facts.intent.links.iter();
        return links
            .unchecked
            .extend(named.map(|link| (Link::Named(link.name), "the host could not be read".to_owned())));
    };
    for check in named(context, host) {
        outbound::assess(context, &check, links);
        if let Some(leg) = context.last_leg(&check.probe()).filter(|_| links.works(check.link)) {
            let seen = outcome::describe(&check, leg, outcome::decisive(leg));
            links.notes.push(format!("✓ {}: {seen}", check.link.name()));
        }
    }
    for hooks in ALL.iter().map(|platform| &platform.links) {
        links.unchecked.extend((hooks.unchecked)(context));
        for check in (hooks.checks)(context, host) {
            let mut found = Links::default();
            outbound::assess(context, &check, &mut found);
            (hooks.refine)(context, host, &check, links, &mut found);
            links.absorb(found);
        }
    }
}
