//! The links that a host dials: which walks to make, and what more to ask when one fails.

use std::net::{IpAddr, SocketAddr};

use super::checks::{Check, Expect};
use super::inquiry::Inquiry;
use super::verdict::{self, Snag};
use super::{Break, Broken, Links, tcp_walk};
use crate::cni::Port;
use crate::diagnose::{Case, Stage};
use crate::facts::host::Host;
use crate::facts::probe::{DialFailure, Leg};
use crate::facts::question::{Answer, Place, Question};
use crate::proxy;
use crate::report::Link;

pub const RESOLV_CONF: &str = "/etc/resolv.conf";

pub fn questions(case: &Case, check: &Check) -> Vec<Question> {
    let mut wanted = vec![check.question()];
    let routes = |name| Question::Routes { from: Place::Host, name };
    if check.link == Link::Api {
        wanted.extend(check.dialled_name(false).map(routes));
    }
    let Some((host, leg)) = case.seen.zip(case.last_leg(&check.question())) else { return wanted };
    if leg.addresses == Err(DialFailure::ResolverSilent) {
        wanted.extend(name_servers(host).into_iter().map(|server| query(server, leg)));
    }
    let Some(snag) = verdict::of_leg(check, leg).filter(|_| check.blocks) else { return wanted };
    wanted.extend((!check.is_local()).then(|| here(case, check)));
    wanted.extend(other_way(host, check).map(|(question, _)| question));
    match snag {
        Snag::Name(DialFailure::NameUnknown) => {
            wanted.extend(name_servers(host).into_iter().map(|server| query(server, leg)))
        }
        Snag::Name(_) => {}
        _ => {
            wanted.extend(verdict::decisive(leg).map(|attempt| routes(attempt.address.to_string())));
            wanted.extend(
                right_address(case, check, leg)
                    .map(|address| tcp_walk(Place::Host, "tcp", SocketAddr::new(address, leg.port))),
            );
        }
    }
    wanted
}

/// The same walk from the operator's machine, by its own clock.
pub fn here(case: &Case, check: &Check) -> Question {
    Question::Walk {
        from: Place::Here,
        walk: crate::facts::probe::Walk { proxy: None, via: None, now: case.facts.now, ..check.walk.clone() },
    }
}

/// Without the proxy when there is one; else through a proxy that some other program on the host uses.
pub fn other_way(host: &Host, check: &Check) -> Option<(Question, Option<String>)> {
    let known = || {
        let by_env = ["shell", "containerd", "kubelet"]
            .iter()
            .find_map(|program| host.proxy_env(program).proxy_for(&check.walk.url));
        by_env
            .or_else(|| proxy::for_packages(host, &check.walk.url))
            .filter(|_| check.link != Link::Api && check.expect != Expect::Open)
    };
    let proxy = if check.walk.proxy.is_some() { None } else { Some(known()?) };
    Some((check.from(Place::Host, proxy.clone()), proxy))
}

pub fn name_servers(host: &Host) -> Vec<IpAddr> {
    let listed = host.name_servers(RESOLV_CONF).unwrap_or_default();
    listed.into_iter().take(3).collect()
}

pub fn query(server: IpAddr, leg: &Leg) -> Question {
    Question::NameServer { server, name: leg.host.clone() }
}

/// A starved host's lookup times out too, so the name servers are blamed only when each was asked and gave no answer.
fn slow_lookup(case: &Case, host: &Host, leg: &Leg) -> Option<String> {
    leg.addresses.as_ref().err().filter(|failure| **failure == DialFailure::ResolverSilent)?;
    let doubt = name_servers(host).into_iter().find_map(|server| match case.facts.answer(&query(server, leg))? {
        Answer::ResponseCode(Some(0 | 3)) => Some(format!("though the name server {server} answers")),
        Answer::Unknown(why) => Some(format!("and the name server {server} could not be asked: {why}")),
        _ => None,
    })?;
    Some(format!("looking up {} took too long, {doubt}", leg.host))
}

/// Where the name leads from the operator's machine, when that works and the host's resolver says otherwise.
pub fn right_address(case: &Case, check: &Check, leg: &Leg) -> Option<IpAddr> {
    let own =
        leg.addresses.as_ref().ok().filter(|_| check.walk.proxy.is_none() && leg.host.parse::<IpAddr>().is_err())?;
    let is_pinned = !case.seen?.hosts_lines(&leg.host).is_empty();
    let is_api_server = |address: &IpAddr| {
        case.cluster.is_some_and(|cluster| cluster.api_addresses.iter().any(|api| api.ip() == *address))
    };
    let seen = case.last_leg(&here(case, check)).filter(|seen| seen.host == leg.host)?;
    let right = verdict::decisive(seen).filter(|attempt| {
        attempt.tcp.is_ok() && (check.link != Link::Api || verdict::of_attempt(check, attempt).is_none())
    })?;
    // A public name rightly has other addresses elsewhere, unless /etc/hosts gave them.
    let differs =
        seen.addresses.iter().flatten().all(|address| !own.contains(address)) && !own.iter().any(is_api_server);
    (differs && (check.link == Link::Api || is_pinned)).then_some(right.address)
}

/// A break of this check's link, of no kind yet.
pub fn unexplained(case: &Case, check: &Check, leg: &Leg) -> Broken {
    let what = Some(check.what).filter(|what| !what.is_empty()).unwrap_or(check.link.name());
    let headline = format!("{} cannot reach {what}", case.name);
    let mut broken = Broken::new(check.link, Break::Refused, headline, &case.name, &leg.host, &[Port::Tcp(leg.port)]);
    let hops = case
        .facts
        .ssh
        .iter()
        .flat_map(|attempt| attempt.hops.split_last())
        .flat_map(|(_, jumps)| jumps)
        .map(|hop| hop.alias.clone());
    let before: Vec<String> =
        case.facts.ssh.iter().map(|_| super::ssh::HERE.to_owned()).chain(hops).chain([case.name.clone()]).collect();
    broken.path.broken_before = before.len();
    broken.path.places = [before, vec![format!("{}:{}", leg.host, leg.port)]].concat();
    (broken.program, broken.blocks, broken.address) =
        (check.program, check.blocks, verdict::decisive(leg).map(|attempt| attempt.address));
    broken.wanted =
        url::Url::parse(&leg.url).ok().and_then(|url| proxy::host_of(&url)).unwrap_or_else(|| leg.host.clone());
    let route = broken.address.and_then(|address| case.routes(Place::Host, &address.to_string()).first());
    broken.source = route.and_then(|found| found.route.as_ref().ok()?.source);
    broken
}

pub fn assess(case: &Case, check: &Check, links: &mut Links) {
    let Some(host) = case.seen else { return };
    let Some(leg) = case.last_leg(&check.question()) else {
        return links.unchecked.push((check.link, "the probe did not finish".to_owned()));
    };
    let Some(snag) = verdict::of_leg(check, leg) else { return links.working.push(check.link) };
    if let Some(reason) = snag.not_tried().or_else(|| slow_lookup(case, host, leg)) {
        return links.unchecked.push((check.link, reason));
    }
    let (attempt, mut broken) = (verdict::decisive(leg), unexplained(case, check, leg));
    broken.saw(&case.name, verdict::describe(check, leg, attempt));
    broken.kind = Inquiry { case, host, check, leg, broken: &mut broken }.conclude(&snag);
    if check.link == Link::Api && matches!(broken.kind, Break::Refused) && host.control_plane_sign().is_some() {
        broken.symptom_of = &["etcd.", "@etcd-peer", "@etcd-client", "kubelet.stopped", "runtime.down"];
    }
    if matches!(broken.kind, Break::Ipv6) && check.link == Link::Packages {
        if host.installs_over_ipv4() {
            return links.working.push(check.link);
        }
        broken.add_mends = true;
        broken.blocks &= case.stage != Stage::Fresh;
    }
    links.broken.push(broken);
}
