//! The way to the API server through a return proxy, leg by leg: node to proxy, tunnel, and tunnel to API server.

use std::net::SocketAddr;

use super::{Break, Broken, Links, arriving_rule, checks, describe_dial, stopped, unspecified, verdict};
use crate::cni::Port;
use crate::diagnose::Case;
use crate::facts::Purpose;
use crate::facts::host::Host;
use crate::facts::probe::{DialFailure, StreamFailure, Walk};
use crate::facts::question::{Answer, Place, Question};
use crate::firewall::{Packet, Protocol, Way};
use crate::report::{Link, Path};
use crate::tunnel::{ANNOTATION, Ends, NODE_UNIT, Tunnel, host_in};

impl<'a> Case<'a> {
    /// The cluster's record of a tunnel outranks the node's.
    pub fn tunnel(&self) -> Option<Tunnel> {
        self.request().return_proxy.clone().or_else(|| {
            let own = self.host?.return_proxy().filter(|_| self.facts.intent.purpose != Purpose::Tunnel)?;
            let recorded = self.cluster.map(|cluster| cluster.tunnels()).unwrap_or_default();
            Some(recorded.into_iter().find(|tunnel| tunnel.listen == own.listen).unwrap_or(own))
        })
    }

    pub fn is_behind_return_proxy(&self) -> bool {
        self.tunnel().is_some()
            || (self.host.is_none() && self.node.is_some_and(|node| node.annotations.contains_key(ANNOTATION)))
    }

    fn tunnel_end(&self, target: &str) -> Option<&'a Host> {
        if let Some(Answer::Peer(host)) = self.facts.answer(&login(target)) { Some(host) } else { None }
    }

    /// Advice for a node whose way to the API server is shut, while the operator has a way to both.
    pub(crate) fn tunnel_advice(&self, broken: &Broken) -> Option<(String, String)> {
        let helps = broken.link == Link::Api
            && broken.dialler == self.name
            && self.cluster.is_some()
            && self.tunnel().is_none();
        let known = self.cluster?.tunnels().first().map(|tunnel| tunnel.listen.to_string());
        let up = if known.is_none() { "joinctl tunnel up PROXY --from HOST && " } else { "" };
        let command = format!("{up}{} --return-proxy {}", self.add_command(), known.as_deref().unwrap_or("PROXY"));
        helps.then(|| {
            (
                "If that way has to stay shut, a return proxy in the node's network carries it over SSH.".to_owned(),
                command,
            )
        })
    }
}

fn login(target: &str) -> Question {
    Question::Peer { node: target.to_owned(), address: None }
}

fn dial(ends: &Ends, to: &str) -> Question {
    let walk = Walk::plain(format!("tcp://{to}"));
    Question::Walk { from: Place::Peer(ends.from.clone()), walk }
}

fn snag<'a>(case: &Case<'a>) -> Option<verdict::Snag<'a>> {
    checks::api(case).iter().find_map(|check| verdict::of_leg(check, case.last_leg(&check.question())?))
}

pub fn questions(case: &Case) -> Vec<Question> {
    let is_due = match case.facts.intent.purpose {
        Purpose::Tunnel => true,
        Purpose::Diagnose => case.facts.ssh.is_some() && case.tunnel().is_some() && snag(case).is_some(),
        Purpose::Add | Purpose::Remove => false,
    };
    let Some(ends) = is_due.then(|| case.tunnel()?.ends).flatten() else { return Vec::new() };
    let dials = case.tunnel_end(&ends.from).map(|_| [dial(&ends, &ends.ssh), dial(&ends, &ends.api)]);
    [login(&ends.from), login(&ends.proxy)].into_iter().chain(dials.into_iter().flatten()).collect()
}

/// For `tunnel status`: each leg, and whether it was seen to work.
pub fn legs(case: &Case) -> Vec<(String, bool)> {
    let Some((tunnel, ends)) = case.tunnel().and_then(|tunnel| Some((tunnel.clone(), tunnel.ends?))) else {
        return Vec::new();
    };
    let connects = |to: &str| {
        case.last_leg(&dial(&ends, to)).and_then(verdict::decisive).is_some_and(|attempt| attempt.tcp.is_ok())
    };
    let (from, proxy) = (host_in(&ends.from), host_in(&ends.proxy));
    let runs = case
        .tunnel_end(&ends.from)
        .and_then(|host| host.tunnel_state(&tunnel))
        .is_some_and(|(state, _)| state == "active");
    vec![
        (format!("{from} reaches the API server at {}", ends.api), connects(&ends.api)),
        (format!("{from} reaches sshd on {proxy} at {}", ends.ssh), connects(&ends.ssh)),
        (format!("{} runs on {from}", tunnel.unit()), runs),
        (
            format!("the API server answers at {}, with the cluster's certificate", tunnel.listen),
            case.links().works(Link::Api),
        ),
    ]
}

pub fn assess(case: &Case, links: &mut Links) {
    if !case.is_behind_return_proxy() {
        return;
    }
    // The tunnel carries neither, and whoever chose it knows that the networks are apart.
    for broken in &mut links.broken {
        let is_boundary = matches!(broken.kind, Break::Filtered { .. } | Break::NoRoute { .. });
        broken.blocks &= !(is_boundary && matches!(broken.link, Link::Overlay | Link::Kubelet));
    }
    let Some(tunnel) = case.tunnel() else { return };
    let (at, snag) = (links.broken.iter().position(|broken| broken.link == Link::Api), snag(case));
    match at.and_then(|at| links.broken.get_mut(at)).zip(snag) {
        Some((broken, snag)) => locate(case, &tunnel, broken, &snag),
        None => links.broken.extend(without_rules(case, &tunnel)),
    }
}

fn without_rules(case: &Case, tunnel: &Tunnel) -> Option<Broken> {
    case.host
        .filter(|host| host.return_proxy().is_some() && host.has_section("tunnels") && !host.has_return_rules())
        .filter(|host| !host.is_unknown("tunnel_rules"))?;
    let why = "the rules that lead it to the return proxy are not loaded".to_owned();
    let kind = Break::TunnelDown { why, certain: true, mend: Some(format!("systemctl restart {NODE_UNIT}")) };
    let headline = format!("{} does not use its return proxy", case.name);
    let mut broken = Broken::new(
        Link::ReturnProxy,
        kind,
        headline,
        &case.name,
        &tunnel.listen.ip().to_string(),
        &[Port::Tcp(tunnel.listen.port())],
    );
    broken.saw(&case.name, format!("nft has no table {}", crate::tunnel::NODE_TABLE));
    broken.add_mends = true;
    (case.facts.intent.purpose != Purpose::Tunnel).then_some(broken)
}

/// The walk saw only the proxy's port. What lies behind it shows from the tunnel's ends.
fn locate(case: &Case, tunnel: &Tunnel, broken: &mut Broken, snag: &verdict::Snag) {
    (broken.link, broken.symptom_of) = (Link::ReturnProxy, &[]);
    broken.headline = format!("{} cannot reach the API server through {}", case.name, tunnel.listen);
    let ends = tunnel.ends.as_ref();
    let proxy = ends.and_then(|ends| Some((host_in(&ends.proxy), case.tunnel_end(&ends.proxy)?)));
    let listener = proxy.as_ref().and_then(|(_, host)| host.listener(tunnel.listen.port()));
    let is_refused = matches!(broken.kind, Break::Refused);
    let is_mute = matches!(snag, verdict::Snag::Stream(StreamFailure::Closed(_) | StreamFailure::Stalled { .. }));
    if let (
        verdict::Snag::Dial(failure),
        Break::Filtered { by: None } | Break::Refused | Break::NoRoute { certain: false },
        Some((name, host)),
    ) = (snag, &broken.kind, &proxy)
    {
        let source = case.sources_toward_api().first().copied();
        if let Some(stop) = arriving_rule(host, source, tunnel.listen, failure) {
            return broken.kind = Break::Filtered { by: Some((name.clone(), stop)) };
        }
    }
    if !is_refused && !is_mute {
        return;
    }
    let down = |why: &str, certain| Break::TunnelDown { why: why.to_owned(), certain, mend: None };
    if let Some((name, listener)) = proxy.as_ref().map(|(name, _)| name).zip(listener.as_ref()).filter(|_| is_refused) {
        broken.saw(name, format!("{} listens on {}:{}", listener.program, listener.address, listener.port));
        return broken.kind = match listener.is_loopback() {
            true => down("the tunnel is bound to loopback", true),
            false => Break::Filtered { by: None },
        };
    }
    if let Some(ends) = ends {
        let legs = [
            (Link::Api, &ends.api, "the API server".to_owned()),
            (Link::ReturnProxy, &ends.ssh, format!("sshd on {}", host_in(&ends.proxy))),
        ];
        if let Some(root) = legs.into_iter().find_map(|(link, to, what)| far_leg(case, ends, link, to, &what)) {
            let seen = std::mem::replace(broken, root).evidence;
            return broken.evidence.extend(seen.into_iter().take(1));
        }
    }
    let state = ends.and_then(|ends| {
        let far_end = case.tunnel_end(&ends.from).filter(|host| !host.is_unknown("tunnels"))?;
        Some((host_in(&ends.from), far_end.tunnel_state(tunnel).unwrap_or(("not installed", ""))))
    });
    if let Some((from, (state, said))) = &state {
        broken.saw(
            from,
            format!("{} is {state}{}{said}", tunnel.unit(), if said.is_empty() { "" } else { "; ssh last said: " }),
        );
    }
    broken.kind = match (is_refused, proxy.is_some_and(|(_, host)| host.has_section("listeners"))) {
        (true, is_seen) => down("the tunnel is down", is_seen),
        (false, _) => down("the proxy takes the connection, and nothing comes back through the tunnel", false),
    };
}

/// A dial from the tunnel's far end that fails.
fn far_leg(case: &Case, ends: &Ends, link: Link, to: &str, what: &str) -> Option<Broken> {
    let (leg, from) = (case.last_leg(&dial(ends, to))?, host_in(&ends.from));
    let attempt = verdict::decisive(leg);
    let failure = leg.addresses.as_ref().err().or_else(|| attempt?.tcp.as_ref().err())?;
    let socket = attempt.map(|attempt| SocketAddr::new(attempt.address, leg.port));
    let rule = socket.and_then(|socket| {
        let host = case.tunnel_end(&ends.from)?;
        let source = host.network().main_address();
        let leaving = Packet::new(
            Way::Out,
            Protocol::Tcp,
            source.unwrap_or(unspecified(socket.ip())),
            socket.ip(),
            Some(socket.port()),
        );
        let own = stopped(host, &leaving, true).map(|stop| (from.clone(), stop));
        own.or_else(|| {
            Some((
                host_in(&ends.proxy),
                arriving_rule(case.tunnel_end(&ends.proxy).filter(|_| link != Link::Api)?, source, socket, failure)?,
            ))
        })
    });
    let kind = match failure {
        DialFailure::NotTried(_) | DialFailure::ForwardingDenied => return None,
        _ if rule.is_some() => Break::Filtered { by: rule },
        DialFailure::Refused => Break::Refused,
        DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => Break::NoRoute { certain: false },
        DialFailure::NameUnknown | DialFailure::ResolverSilent => {
            Break::TunnelDown { why: format!("it cannot resolve {}", leg.host), certain: true, mend: None }
        }
        _ => Break::Filtered { by: None },
    };
    let mut broken = Broken::new(
        link,
        kind,
        format!("{from}, at the far end of the tunnel, cannot reach {what}"),
        &from,
        &leg.host,
        &[Port::Tcp(leg.port)],
    );
    let places = [case.name.clone(), host_in(&ends.proxy), from.clone(), ends.api.clone()];
    let skipped = usize::from(case.facts.intent.purpose == Purpose::Tunnel);
    broken.path = Path {
        places: places.into_iter().skip(skipped).collect(),
        broken_before: if link == Link::Api { 3 } else { 2 } - skipped,
    };
    broken.address = socket.map(|socket| socket.ip());
    broken.saw(
        &from,
        socket
            .map_or_else(|| format!("{}: {failure}", leg.host), |socket| describe_dial(socket, &Err(failure.clone()))),
    );
    Some(broken)
}
