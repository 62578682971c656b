//! Why a probe failed: the stage at which it did, compared with other vantages, routes and rules.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::host::{Host, Interface};
use joinctl_model::facts::link_probe::{Attempt, DialFailure, Handshake, Leg, StreamFailure};
use joinctl_model::facts::probe::{ProbeOrigin, ProbeResult, RouteTo};
use joinctl_model::firewall::{Direction, Packet, Protocol};
use joinctl_model::formats::proxy::without_credentials;
use joinctl_model::link::Link;

use super::checks::Check;
use super::outbound::{RESOLV_CONF, here, name_servers, other_way, query, right_address};
use super::outcome::{self, ProbeError};
use super::{BrokenLink, Flow, LinkFault, doubtful, stopped, tcp_probe, unspecified};
use crate::context::{HostContext, other_nodes};

pub struct RootCauseSearch<'a> {
    pub context: &'a HostContext<'a>,
    pub host: &'a Host,
    pub check: &'a Check,
    pub leg: &'a Leg,
    pub broken: &'a mut BrokenLink,
}

impl<'a> RootCauseSearch<'a> {
    fn add_evidence(&mut self, text: impl AsRef<str>) {
        self.broken.add_evidence(&self.context.name, text);
    }

    pub fn conclude(&mut self, probe_error: &ProbeError) -> LinkFault {
        if let Some(found) = self.proxy(probe_error).or_else(|| self.address_family()).or_else(|| self.wrong_answer()) {
            return found;
        }
        let Some(attempt) = outcome::decisive(self.leg) else { return self.name(probe_error) };
        let here = self.context.last_leg(&here(self.context, self.check));
        let from_here = here.and_then(outcome::decisive).filter(|seen| seen.tcp.is_ok());
        if let Some(here) = here.filter(|here| {
            here.addresses.is_ok() && (self.check.link == Link::Api || matches!(probe_error, ProbeError::Dial(_)))
        }) {
            self.broken.add_evidence("here", outcome::describe(self.check, here, outcome::decisive(here)));
        }
        match probe_error {
            ProbeError::Name(_) => self.name(probe_error),
            ProbeError::Dial(failure) => self.dial(attempt.address, failure, from_here),
            ProbeError::OnlySmall if self.check.link == Link::Api && self.hangs_for_all(attempt, from_here) => {
                LinkFault::StoreSilent
            }
            ProbeError::OnlySmall => LinkFault::Mtu,
            ProbeError::Stream(StreamFailure::Stalled { .. }) => {
                self.own_rule(attempt.address).unwrap_or(match from_here {
                    Some(seen) if outcome::of_attempt(self.check, seen).is_none() => LinkFault::Filtered { by: None },
                    _ => LinkFault::WrongService { certain: false },
                })
            }
            ProbeError::Untrusted(tls) => self.untrusted(attempt, tls, from_here),
            ProbeError::OtherName(_) => LinkFault::NameMismatch,
            ProbeError::OutOfDate(tls) => {
                let is_stale = |now: i64| {
                    tls.chain
                        .iter()
                        .find(|certificate| !(certificate.not_before..=certificate.not_after).contains(&now))
                };
                match is_stale(self.context.now()) {
                    None if self.context.clock_skew().is_some_and(|skew| skew.unsigned_abs() > 30) => {
                        LinkFault::ClockSkew
                    }
                    stale => LinkFault::Expired(stale.or(tls.chain.last()).cloned().unwrap_or_default()),
                }
            }
            ProbeError::Status(reply) if self.check.link == Link::Packages && [404, 410].contains(&reply.status) => {
                LinkFault::Gone
            }
            ProbeError::Status(reply)
                if matches!(self.check.link, Link::Packages | Link::Registry) && [403, 451].contains(&reply.status) =>
            {
                LinkFault::Filtered { by: None }
            }
            ProbeError::Stream(StreamFailure::OtherProtocol(_)) => {
                self.diverted(attempt.address).unwrap_or(LinkFault::WrongService { certain: true })
            }
            ProbeError::Status(_) | ProbeError::Stream(_) | ProbeError::Proxy(_) => {
                self.diverted(attempt.address).unwrap_or(LinkFault::WrongService { certain: false })
            }
        }
    }

    /// A whole handshake has come through, and then the reply does not: here too, or with no network between.
    fn hangs_for_all(&self, attempt: &Attempt, from_here: Option<&Attempt>) -> bool {
        let hangs = |attempt: &Attempt| matches!(attempt.http, Some(Err(StreamFailure::Stalled { .. })));
        hangs(attempt) && (from_here.is_some_and(hangs) || self.host.network().holder_of(attempt.address).is_some())
    }

    fn proxy(&mut self, probe_error: &ProbeError) -> Option<LinkFault> {
        let other =
            other_way(self.host, self.check).and_then(|(probe, proxy)| Some((self.context.last_leg(&probe)?, proxy)));
        let works = other.filter(|(leg, _)| outcome::of_leg(self.check, leg).is_none());
        let Some(own) = self.check.link_probe.proxy.as_deref().map(without_credentials) else {
            let proxy = without_credentials(&works?.1?);
            self.add_evidence(format!(
                "the server answers through {proxy}, but {} is not configured to use that proxy",
                self.check.program
            ));
            return Some(LinkFault::ProxyNeeded { proxy });
        };
        self.add_evidence(format!("{} is configured to use the proxy {own} for this address", self.check.program));
        // A proxy that inspects TLS is chosen on purpose, and what the host lacks is its CA.
        let is_inspecting = matches!(probe_error, ProbeError::Untrusted(_)) && self.check.link != Link::Api;
        match (works, probe_error) {
            _ if is_inspecting => None,
            (Some((leg, _)), _) => {
                self.add_evidence(format!(
                    "without the proxy, {}",
                    outcome::describe(self.check, leg, outcome::decisive(leg))
                ));
                Some(LinkFault::ProxyInTheWay { proxy: own })
            }
            (None, ProbeError::Dial(_))
                if outcome::decisive(self.leg).is_some_and(|attempt| {
                    stopped(self.host, &self.packet(attempt.address), Flow::RoundTrip).is_some()
                }) =>
            {
                None
            }
            (None, ProbeError::Name(_) | ProbeError::Dial(_) | ProbeError::Proxy(_) | ProbeError::Stream(_)) => {
                Some(LinkFault::ProxyBroken { proxy: own })
            }
            (None, ProbeError::Status(reply)) if [403, 407, 502, 503, 504].contains(&reply.status) => {
                Some(LinkFault::ProxyBroken { proxy: own })
            }
            _ => None,
        }
    }

    fn address_family(&mut self) -> Option<LinkFault> {
        outcome::decisive(self.leg).filter(|attempt| attempt.address.is_ipv6())?;
        let works = self
            .leg
            .attempts
            .iter()
            .find(|attempt| attempt.address.is_ipv4() && outcome::of_attempt(self.check, attempt).is_none())?;
        self.add_evidence(format!("over IPv4, {}", outcome::describe(self.check, self.leg, Some(works))));
        Some(LinkFault::Ipv6)
    }

    fn wrong_answer(&mut self) -> Option<LinkFault> {
        let right = right_address(self.context, self.check, self.leg)?;
        self.context
            .first_attempt(&tcp_probe(ProbeOrigin::Host, "tcp", SocketAddr::new(right, self.leg.port)))?
            .tcp
            .as_ref()
            .ok()?;
        let line = self.host.resolver().hosts_lines(&self.leg.host).first().map(|(_, line)| (*line).to_owned());
        if let Some(line) = &line {
            self.add_evidence(format!("/etc/hosts: {line}"));
        }
        self.broken.add_evidence(
            "here",
            format!("{} resolves to {right}, and the host can connect to that address too", self.leg.host),
        );
        Some(LinkFault::WrongAnswer { right, line })
    }

    fn name(&mut self, probe_error: &ProbeError) -> LinkFault {
        if self.host.presence(RESOLV_CONF).is_absent() {
            return LinkFault::ResolvConfMissing;
        }
        let servers = name_servers(self.host);
        let code = |server: &IpAddr| match self.context.facts.result_of(&query(*server, self.leg)) {
            Some(ProbeResult::ResponseCode(code)) => Some(*code),
            _ => None,
        };
        // 0 and 3 are answers about the name. Anything else is a server that cannot say.
        let was_answered = servers.iter().any(|server| matches!(code(server), Some(Some(0 | 3))));
        let was_asked = servers.iter().any(|server| code(server).is_some());
        if let Some(server) = servers.iter().find(|server| code(server) == Some(Some(0))) {
            self.add_evidence(format!("the name server {server} knows the name when it is asked directly"));
            return LinkFault::ResolverBypassed;
        }
        if was_answered
            || (!was_asked
                && !servers.is_empty()
                && !matches!(probe_error, ProbeError::Name(DialFailure::ResolverSilent)))
        {
            self.add_evidence(format!(
                "the host's name servers are {}",
                servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
            ));
            return LinkFault::NameUnknown;
        }
        for server in &servers {
            self.add_evidence(format!(
                "name server {server} {}",
                code(server)
                    .flatten()
                    .map_or_else(|| "does not answer".to_owned(), |code| format!("fails with code {code}"))
            ));
        }
        if servers.is_empty() {
            self.add_evidence(format!("{RESOLV_CONF} lists no name server"));
        }
        let remote = servers.iter().copied().find(|server| !server.is_loopback());
        let network = self.host.network();
        let lacks_route = |server: &IpAddr| {
            !server.is_loopback() && network.holder_of(*server).is_none() && network.route_to(*server).is_none()
        };
        if let Some(server) = remote.filter(|_| servers.iter().all(lacks_route)) {
            self.broken.address = remote;
            self.add_evidence(format!("the host has no default route, and no other route leads to {server}"));
            return LinkFault::NoRoute { certain: true };
        }
        let rule = |server: &IpAddr| {
            stopped(
                self.host,
                &Packet { protocol: Protocol::Udp, destination_port: Some(53), ..self.packet(*server) },
                Flow::RoundTrip,
            )
        };
        match servers.iter().map(rule).collect::<Option<Vec<_>>>().and_then(|stops| stops.into_iter().next()) {
            Some(stop) => LinkFault::by_firewall(stop),
            None => {
                // The host's own state is then looked at for the way to that server.
                self.broken.address = remote;
                LinkFault::ResolverSilent
            }
        }
    }

    fn route(&self, address: IpAddr) -> Option<&'a RouteTo> {
        self.context.routes(ProbeOrigin::Host, &address.to_string()).first()
    }

    fn packet(&self, address: IpAddr) -> Packet {
        let route = self.route(address).and_then(|found| found.route.as_ref().ok());
        let source = route.and_then(|route| route.source).unwrap_or(unspecified(address));
        // apt downloads as a user of its own.
        let uid = (self.check.program != "apt").then_some(0);
        Packet {
            out_interface: route.map(|route| route.device.clone()),
            uid,
            ..Packet::new(Direction::Out, Protocol::Tcp, source, address, Some(self.leg.port))
        }
    }

    fn own_rule(&self, address: IpAddr) -> Option<LinkFault> {
        stopped(self.host, &self.packet(address), Flow::RoundTrip).map(LinkFault::by_firewall)
    }

    /// A NAT rule of the host's may be why something else answers.
    fn diverted(&mut self, address: IpAddr) -> Option<LinkFault> {
        let rule = self
            .host
            .firewall()
            .nat_rules_for(address, self.leg.port)
            .into_iter()
            .find(|rule| !rule.contains("KUBE-") && !rule.contains("kube-proxy"))?;
        self.add_evidence(rule);
        Some(LinkFault::WrongService { certain: true })
    }

    /// `from_here` is the attempt from the operator's machine, if it connected.
    fn dial(&mut self, address: IpAddr, failure: &DialFailure, from_here: Option<&Attempt>) -> LinkFault {
        if let Some(found) = self.by_route(address).or_else(|| self.own_rule(address)) {
            return found;
        }
        let packet = self.packet(address);
        let arriving = Packet { direction: Direction::In, out_interface: None, uid: None, ..packet.clone() };
        let listeners = other_nodes::logged_in(self.context)
            .into_iter()
            .filter(|(_, peer)| peer.network().holder_of(address).is_some());
        if let Some(by) = listeners
            .into_iter()
            .find_map(|(node, peer)| Some((node.name.clone(), stopped(peer, &arriving, Flow::RoundTrip)?)))
        {
            return LinkFault::Filtered { by: Some(by) };
        }
        if let Some(found) = self.diverted(address) {
            return found;
        }
        if let Some(doubt) = doubtful(self.host, &packet) {
            self.add_evidence(doubt);
        } else if matches!(failure, DialFailure::Unanswered(_)) {
            self.add_evidence("no rule in the host's firewall blocks the connection");
        }
        let works_from_here = from_here.is_some_and(|attempt| attempt.address == address);
        match failure {
            DialFailure::Refused if !works_from_here => LinkFault::Refused,
            DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => LinkFault::NoRoute { certain: false },
            _ => LinkFault::Filtered { by: None },
        }
    }

    fn by_route(&mut self, address: IpAddr) -> Option<LinkFault> {
        let route = match &self.route(address)?.route {
            Ok(route) => route,
            Err(output) => {
                self.add_evidence(format!("ip route get {address}: {output}"));
                return Some(LinkFault::NoRoute { certain: true });
            }
        };
        let network = self.host.network();
        let via = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let is_pods = |net: &ipnet::IpNet| self.context.pod_ranges().iter().any(|range| range.contains(&net.addr()));
        let is_inside = |interface: &&Interface| {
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
            self.add_evidence(format!(
                "the route to {address} goes to the local interface {}, which has {}",
                interface.name,
                ranges.join(", ")
            ));
            return Some(LinkFault::Overlap { device: interface.name.clone() });
        }
        if !via.is_empty() {
            self.add_evidence(format!("the route to {address} is{via} on {}", route.device));
        }
        None
    }

    fn untrusted(&mut self, attempt: &Attempt, tls: &Handshake, from_here: Option<&Attempt>) -> LinkFault {
        let issuer_of = |tls: &Handshake| tls.chain.first().map(|leaf| leaf.issuer.clone()).unwrap_or_default();
        let here = from_here.and_then(|seen| seen.tls.as_ref()?.as_ref().ok());
        let issuer = issuer_of(tls);
        let other_issuer = here.map(issuer_of).filter(|seen| *seen != issuer);
        if let Some(seen) = &other_issuer {
            self.broken.add_evidence("here", format!("the same name presents a certificate issued by {seen}"));
        }
        let is_api_server = matches!(&attempt.http, Some(Ok(reply)) if outcome::is_kubernetes(reply));
        let is_same_leaf = here.is_some_and(|seen| seen.chain.first() == tls.chain.first());
        if self.check.link == Link::Api && !is_api_server && !tls.name_matches {
            self.diverted(attempt.address);
            LinkFault::WrongService { certain: false }
        } else if other_issuer.is_some() || self.check.link_probe.proxy.is_some() {
            self.diverted(attempt.address);
            LinkFault::Intercepted { certain: other_issuer.is_some() && tls.name_matches, issuer }
        } else {
            LinkFault::CaMismatch { certain: is_same_leaf && (is_api_server || self.check.link != Link::Api) }
        }
    }
}
