//! The ssh link: the hop that could not be dialled, seen from the place that dialled it.

use std::net::SocketAddr;

use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::Probe;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::firewall::Port;
use joinctl_model::link::Link;

use super::{BrokenLink, LinkFault, Links, Symptom};
use crate::context::HostContext;
use crate::context::login::{self, FailedHop};

impl FailedHop<'_> {
    pub(crate) fn broken(&self, kind: LinkFault, verb: &str) -> BrokenLink {
        let headline = format!("{} cannot {verb} {}", self.dialler, self.hop.alias);
        let broken =
            BrokenLink::new(Link::Ssh, kind, headline, self.dialler, &self.hop.hostname, &[Port::Tcp(self.hop.port)]);
        BrokenLink {
            program: "ssh",
            address: self.hop.address,
            path: self.path.clone(),
            blocks: self.blocks,
            is_inward: self.is_host,
            symptom: Some(Symptom::SshSilent),
            ..broken
        }
    }
}

pub fn probes(context: &HostContext) -> Option<Probe> {
    let failed = login::failed_hop(context).filter(|failed| matches!(failed.failure, SshFailure::Dial(_)))?;
    Some(Probe::Routes { name: failed.hop.address?.to_string(), from: failed.place })
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(failed) = login::failed_hop(context) else { return };
    let hop = failed.hop;
    let dialler = failed.dialler;
    let to = hop.address.map_or_else(
        || format!("{}:{}", hop.hostname, hop.port),
        |address| SocketAddr::new(address, hop.port).to_string(),
    );
    let route = hop.address.and_then(|address| context.routes(failed.place.clone(), &address.to_string()).first());
    let lacks_route = route.and_then(|found| found.route.as_ref().err());
    let (kind, seen) = match failed.failure {
        SshFailure::Dial(failure @ DialFailure::NameUnknown) => {
            (LinkFault::NameUnknown, format!("{}: {failure}", hop.hostname))
        }
        SshFailure::Dial(failure @ DialFailure::ResolverSilent) => {
            (LinkFault::ResolverSilent, format!("{}: {failure}", hop.hostname))
        }
        SshFailure::Dial(DialFailure::ForwardingDenied | DialFailure::NotTried(_)) => return,
        SshFailure::Dial(failure) => {
            let kind =
                if lacks_route.is_some() { LinkFault::NoRoute { certain: true } } else { LinkFault::of_dial(failure) };
            (kind, format!("TCP to {to}: {failure}"))
        }
        SshFailure::NotSsh { greeting } => {
            (LinkFault::WrongService { certain: true }, format!("{to} answered {greeting:?}"))
        }
        SshFailure::NoGreeting => (
            LinkFault::WrongService { certain: false },
            format!("the TCP connection to {to} succeeds, but the server sends no SSH banner"),
        ),
        // The greetings are tiny, and the key exchange is the first thing that fills a packet.
        SshFailure::Stalled { during } if during == "key exchange" => (
            LinkFault::Mtu,
            format!("{to} sent its SSH banner, but the key exchange, which needs larger packets, never finished"),
        ),
        _ => return,
    };
    let mut broken = failed.broken(kind, "reach");
    broken.source = route.and_then(|found| found.route.as_ref().ok()?.source);
    broken.add_evidence(dialler, seen);
    match route.map(|found| (found.to, &found.route)) {
        Some((address, Err(output))) => broken.add_evidence(dialler, format!("ip route get {address}: {output}")),
        Some((address, Ok(route))) if !matches!(broken.kind, LinkFault::Refused) => {
            let via = route.gateway.map_or_else(|| "direct".to_owned(), |gateway| format!("via {gateway}"));
            broken.add_evidence(dialler, format!("the route to {address} is {via} on {}", route.device));
        }
        _ => {}
    }
    links.broken.push(broken);
}
