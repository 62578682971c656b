//! Why a walk failed: the stage at which it did, set against other vantages, routes and rules.

use std::net::{IpAddr, SocketAddr};

use super::checks::Check;
use super::verdict::{self, Snag};
use super::walked::{RESOLV_CONF, here, name_servers, other_way, query, right_address};
use super::{Break, Broken, doubtful, stopped, tcp_walk, unspecified};
use crate::diagnose::Case;
use crate::facts::host::Host;
use crate::facts::probe::{Attempt, DialFailure, Handshake, Leg, StreamFailure};
use crate::facts::question::{Answer, Place, RouteTo};
use crate::firewall::{Packet, Protocol, Way};
use crate::proxy::without_credentials;
use crate::report::Link;

pub struct Inquiry<'a> {
    pub case: &'a Case<'a>,
    pub host: &'a Host,
    pub check: &'a Check,
    pub leg: &'a Leg,
    pub broken: &'a mut Broken,
}

impl<'a> Inquiry<'a> {
    fn saw(&mut self, text: impl AsRef<str>) {
        self.broken.saw(&self.case.name, text);
    }

    pub fn conclude(&mut self, snag: &Snag) -> Break {
        if let Some(found) = self.proxy(snag).or_else(|| self.address_family()).or_else(|| self.wrong_answer()) {
            return found;
        }
        let Some(attempt) = verdict::decisive(self.leg) else { return self.name(snag) };
        let here = self.case.last_leg(&here(self.case, self.check));
        let from_here = here.and_then(verdict::decisive).filter(|seen| seen.tcp.is_ok());
        if let Some(here) = here
            .filter(|here| here.addresses.is_ok() && (self.check.link == Link::Api || matches!(snag, Snag::Dial(_))))
        {
            self.broken.saw("here", verdict::describe(self.check, here, verdict::decisive(here)));
        }
        match snag {
            Snag::Name(_) => self.name(snag),
            Snag::Dial(failure) => {
                self.dial(attempt.address, failure, from_here.is_some_and(|seen| seen.address == attempt.address))
            }
            Snag::OnlySmall if self.check.link == Link::Api && self.hangs_for_all(attempt, from_here) => {
                Break::StoreSilent
            }
            Snag::OnlySmall => Break::Mtu,
            Snag::Stream(StreamFailure::Stalled { .. }) => self.own_rule(attempt.address).unwrap_or(match from_here {
                Some(seen) if verdict::of_attempt(self.check, seen).is_none() => Break::Filtered { by: None },
                _ => Break::WrongService { certain: false },
            }),
            Snag::Untrusted(tls) => self.untrusted(attempt, tls, from_here),
            Snag::OtherName(_) => Break::NameMismatch,
            Snag::OutOfDate(tls) => {
                let is_stale = |now: i64| {
                    tls.chain
                        .iter()
                        .find(|certificate| !(certificate.not_before..=certificate.not_after).contains(&now))
                };
                match is_stale(self.case.now()) {
                    None if self.case.clock_skew().is_some_and(|skew| skew.unsigned_abs() > 30) => Break::ClockSkew,
                    stale => Break::Expired(stale.or(tls.chain.last()).cloned().unwrap_or_default()),
                }
            }
            Snag::Status(reply) if self.check.link == Link::Packages && [404, 410].contains(&reply.status) => {
                Break::Gone
            }
            Snag::Status(reply)
                if matches!(self.check.link, Link::Packages | Link::Registry) && [403, 451].contains(&reply.status) =>
            {
                Break::Filtered { by: None }
            }
            Snag::Stream(StreamFailure::OtherProtocol(_)) => {
                self.diverted(attempt.address).unwrap_or(Break::WrongService { certain: true })
            }
            Snag::Status(_) | Snag::Stream(_) | Snag::Proxy(_) => {
                self.diverted(attempt.address).unwrap_or(Break::WrongService { certain: false })
            }
        }
    }

    /// A whole handshake has come through, and then the reply does not: here too, or with no network between.
    fn hangs_for_all(&self, attempt: &Attempt, from_here: Option<&Attempt>) -> bool {
        let hangs = |attempt: &Attempt| matches!(attempt.http, Some(Err(StreamFailure::Stalled { .. })));
        hangs(attempt) && (from_here.is_some_and(hangs) || self.host.network().holder_of(attempt.address).is_some())
    }

    fn proxy(&mut self, snag: &Snag) -> Option<Break> {
        let other = other_way(self.host, self.check)
            .and_then(|(question, proxy)| Some((self.case.last_leg(&question)?, proxy)));
        let works = other.filter(|(leg, _)| verdict::of_leg(self.check, leg).is_none());
        let Some(own) = self.check.walk.proxy.as_deref().map(without_credentials) else {
            let proxy = without_credentials(&works?.1?);
            self.saw(format!("through {proxy} it answers, and {} is not set to use that", self.check.program));
            return Some(Break::ProxyNeeded { proxy });
        };
        self.saw(format!("{} is set to use {own} for this address", self.check.program));
        // A proxy that inspects TLS is chosen on purpose, and what the host lacks is its CA.
        let is_inspecting = matches!(snag, Snag::Untrusted(_)) && self.check.link != Link::Api;
        match (works, snag) {
            _ if is_inspecting => None,
            (Some((leg, _)), _) => {
                self.saw(format!("without the proxy, {}", verdict::describe(self.check, leg, verdict::decisive(leg))));
                Some(Break::ProxyInTheWay { proxy: own })
            }
            (None, Snag::Dial(_))
                if verdict::decisive(self.leg)
                    .is_some_and(|attempt| stopped(self.host, &self.packet(attempt.address), true).is_some()) =>
            {
                None
            }
            (None, Snag::Name(_) | Snag::Dial(_) | Snag::Proxy(_) | Snag::Stream(_)) => {
                Some(Break::ProxyBroken { proxy: own })
            }
            (None, Snag::Status(reply)) if [403, 407, 502, 503, 504].contains(&reply.status) => {
                Some(Break::ProxyBroken { proxy: own })
            }
            _ => None,
        }
    }

    fn address_family(&mut self) -> Option<Break> {
        verdict::decisive(self.leg).filter(|attempt| attempt.address.is_ipv6())?;
        let works = self
            .leg
            .attempts
            .iter()
            .find(|attempt| attempt.address.is_ipv4() && verdict::of_attempt(self.check, attempt).is_none())?;
        self.saw(format!("over IPv4, {}", verdict::describe(self.check, self.leg, Some(works))));
        Some(Break::Ipv6)
    }

    fn wrong_answer(&mut self) -> Option<Break> {
        let right = right_address(self.case, self.check, self.leg)?;
        self.case
            .first_attempt(&tcp_walk(Place::Host, "tcp", SocketAddr::new(right, self.leg.port)))?
            .tcp
            .as_ref()
            .ok()?;
        let line = self.host.hosts_lines(&self.leg.host).first().map(|(_, line)| (*line).to_owned());
        if let Some(line) = &line {
            self.saw(format!("/etc/hosts: {line}"));
        }
        self.broken.saw("here", format!("{} is {right}, which answers, from the host too", self.leg.host));
        Some(Break::WrongAnswer { right, line })
    }

    fn name(&mut self, snag: &Snag) -> Break {
        if self.host.file(RESOLV_CONF).is_none() {
            return Break::ResolvConfMissing;
        }
        let servers = name_servers(self.host);
        let code = |server: &IpAddr| match self.case.facts.answer(&query(*server, self.leg)) {
            Some(Answer::ResponseCode(code)) => Some(*code),
            _ => None,
        };
        // 0 and 3 are answers about the name. Anything else is a server that cannot say.
        let was_answered = servers.iter().any(|server| matches!(code(server), Some(Some(0 | 3))));
        let was_asked = servers.iter().any(|server| code(server).is_some());
        if was_answered
            || (!was_asked && !servers.is_empty() && !matches!(snag, Snag::Name(DialFailure::ResolverSilent)))
        {
            self.saw(format!(
                "its name servers are {}",
                servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
            ));
            return Break::NameUnknown;
        }
        for server in &servers {
            self.saw(format!(
                "name server {server} {}",
                code(server)
                    .flatten()
                    .map_or_else(|| "does not answer".to_owned(), |code| format!("fails with code {code}"))
            ));
        }
        if servers.is_empty() {
            self.saw(format!("{RESOLV_CONF} names no server"));
        }
        let rule = |server: &IpAddr| {
            stopped(
                self.host,
                &Packet { protocol: Protocol::Udp, destination_port: Some(53), ..self.packet(*server) },
                true,
            )
        };
        match servers.iter().map(rule).collect::<Option<Vec<_>>>().and_then(|stops| stops.into_iter().next()) {
            Some(stop) => Break::by_firewall(stop, true),
            None => Break::ResolverSilent,
        }
    }

    fn route(&self, address: IpAddr) -> Option<&'a RouteTo> {
        self.case.routes(Place::Host, &address.to_string()).first()
    }

    fn packet(&self, address: IpAddr) -> Packet {
        let route = self.route(address).and_then(|found| found.route.as_ref().ok());
        let source = route.and_then(|route| route.source).unwrap_or(unspecified(address));
        // apt downloads as a user of its own.
        let uid = (self.check.program != "apt").then_some(0);
        Packet {
            out_interface: route.map(|route| route.device.clone()),
            uid,
            ..Packet::new(Way::Out, Protocol::Tcp, source, address, Some(self.leg.port))
        }
    }

    fn own_rule(&self, address: IpAddr) -> Option<Break> {
        stopped(self.host, &self.packet(address), true).map(|stop| Break::by_firewall(stop, true))
    }

    /// A NAT rule of the host's may be why something else answers.
    fn diverted(&mut self, address: IpAddr) -> Option<Break> {
        let rule = self
            .host
            .firewall()
            .nat_rules_for(address, self.leg.port)
            .into_iter()
            .find(|rule| !rule.contains("KUBE-") && !rule.contains("kube-proxy"))?;
        self.saw(rule);
        Some(Break::WrongService { certain: true })
    }

    fn dial(&mut self, address: IpAddr, failure: &DialFailure, works_from_here: bool) -> Break {
        if let Some(found) = self.by_route(address).or_else(|| self.own_rule(address)) {
            return found;
        }
        let packet = self.packet(address);
        let arriving = Packet { way: Way::In, out_interface: None, uid: None, ..packet.clone() };
        let listeners =
            self.case.seen_peers().into_iter().filter(|(_, peer)| peer.network().holder_of(address).is_some());
        if let Some(by) =
            listeners.into_iter().find_map(|(node, peer)| Some((node.name.clone(), stopped(peer, &arriving, true)?)))
        {
            return Break::Filtered { by: Some(by) };
        }
        if let Some(found) = self.diverted(address) {
            return found;
        }
        if let Some(doubt) = doubtful(self.host, &packet) {
            self.saw(doubt);
        } else if matches!(failure, DialFailure::Unanswered(_)) {
            self.saw("no rule of its own firewall stops it");
        }
        match failure {
            DialFailure::Refused if !works_from_here => Break::Refused,
            DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => Break::NoRoute { certain: false },
            _ => Break::Filtered { by: None },
        }
    }

    fn by_route(&mut self, address: IpAddr) -> Option<Break> {
        let route = match &self.route(address)?.route {
            Ok(route) => route,
            Err(said) => {
                self.saw(format!("ip route get {address}: {said}"));
                return Some(Break::NoRoute { certain: true });
            }
        };
        let network = self.host.network();
        let via = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let is_pods = |net: &ipnet::IpNet| self.case.pod_ranges().iter().any(|range| range.contains(&net.addr()));
        let is_inside = |interface: &&crate::facts::host::Interface| {
            // A second range that holds the address hides the way that the default route would take.
            let is_second = route.gateway.is_none()
                && network.routes.iter().any(|other| other.to.is_none() && other.device != interface.name);
            let is_virtual =
                interface.is_local_bridge() || interface.kind == "dummy" || (interface.kind == "bridge" && is_second);
            is_virtual
                || ((interface.is_tunnel() || interface.kind == "bridge") && interface.addresses.iter().any(is_pods))
        };
        let shadow =
            network.interface(&route.device).filter(is_inside).or_else(|| network.holder_of(address).filter(is_inside));
        if let Some(interface) = shadow {
            let ranges: Vec<String> = interface.addresses.iter().map(ToString::to_string).collect();
            self.saw(format!("the route to {address} leads into {}, which has {}", interface.name, ranges.join(", ")));
            return Some(Break::Overlap { device: interface.name.clone() });
        }
        if !via.is_empty() {
            self.saw(format!("the route to {address} is{via} on {}", route.device));
        }
        None
    }

    fn untrusted(&mut self, attempt: &Attempt, tls: &Handshake, from_here: Option<&Attempt>) -> Break {
        let issuer_of = |tls: &Handshake| tls.chain.first().map(|leaf| leaf.issuer.clone()).unwrap_or_default();
        let here = from_here.and_then(|seen| seen.tls.as_ref()?.as_ref().ok());
        let issuer = issuer_of(tls);
        let other_issuer = here.map(issuer_of).filter(|seen| *seen != issuer);
        if let Some(seen) = &other_issuer {
            self.broken.saw("here", format!("the same name shows a certificate from {seen}"));
        }
        let is_api_server = matches!(&attempt.http, Some(Ok(reply)) if verdict::is_kubernetes(reply));
        let is_same_leaf = here.is_some_and(|seen| seen.chain.first() == tls.chain.first());
        if self.check.link == Link::Api && !is_api_server && !tls.name_matches {
            self.diverted(attempt.address);
            Break::WrongService { certain: false }
        } else if other_issuer.is_some() || self.check.walk.proxy.is_some() {
            self.diverted(attempt.address);
            Break::Intercepted { certain: other_issuer.is_some() && tls.name_matches, issuer }
        } else {
            Break::CaMismatch { certain: is_same_leaf && (is_api_server || self.check.link != Link::Api) }
        }
    }
}
