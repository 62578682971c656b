//! Finds where each link breaks. The causes' own files turn a break into words and a fix.

pub(crate) mod agent;
pub(super) mod calico;
pub(crate) mod checks;
pub(super) mod cloud;
pub(crate) mod etcd;
mod inquiry;
pub(crate) mod konnectivity;
pub(super) mod kubelet;
pub(super) mod local_proxy;
pub(super) mod overlay;
mod policies;
pub(crate) mod return_proxy;
pub(super) mod service;
pub(crate) mod ssh;
pub(super) mod vantage;
mod verdict;
pub(super) mod walked;

use std::net::{IpAddr, SocketAddr};

use super::Case;
use crate::causes::Cause;
use crate::cloud::Barrier;
use crate::cni::Port;
use crate::facts::cloud::Cloud;
use crate::facts::host::Host;
use crate::facts::probe::{Attempt, Certificate, DialFailure, Leg};
use crate::facts::question::{Answer, Question};
use crate::firewall::{Manager, Packet, Protocol, Stop, Verdict, Way};
use crate::report::{Confidence, Evidence, Finding, Link, Path};

#[derive(Clone, Debug)]
pub enum Break {
    NameUnknown,
    ResolverSilent,
    ResolvConfMissing,
    /// `line` is the one of /etc/hosts that gives the wrong address.
    WrongAnswer {
        right: IpAddr,
        line: Option<String>,
    },
    Refused,
    /// Outside the host. `by` is the other machine whose rule does it, where one was found.
    Filtered {
        by: Option<(String, Stop)>,
    },
    /// `allow` are the commands that let the link through; `proven` says that a probe failed too.
    HostFirewall {
        stop: Stop,
        allow: Vec<String>,
        proven: bool,
    },
    /// `certain` when the dialler's own kernel said so.
    NoRoute {
        certain: bool,
    },
    /// The cloud shows why there is no way to the VM.
    Unrouted {
        why: String,
        advice: String,
        command: Option<String>,
    },
    /// The node's own proxy for the API server does not listen.
    LocalProxyDown,
    /// Plain requests pass, and one for a WebSocket does not.
    UpgradeLost {
        certain: bool,
    },
    /// The agent pins a digest that is not that of the server's CA.
    PinMismatch,
    Overlap {
        device: String,
    },
    Mtu,
    /// The API server answers what needs no storage, and nothing else, from wherever it is asked.
    StoreSilent,
    Ipv6,
    ProxyInTheWay {
        proxy: String,
    },
    ProxyBroken {
        proxy: String,
    },
    ProxyNeeded {
        proxy: String,
    },
    WrongService {
        certain: bool,
    },
    Gone,
    /// `mend` is a command for the node, where that is all it takes.
    TunnelDown {
        why: String,
        certain: bool,
        mend: Option<String>,
    },
    /// kube-proxy has written no rule for the Service.
    Untranslated,
    CaMismatch {
        certain: bool,
    },
    Intercepted {
        certain: bool,
        issuer: String,
    },
    NameMismatch,
    Expired(Certificate),
    ClockSkew,
    WrongNodeIp {
        right: Option<IpAddr>,
    },
}

#[derive(Clone, Debug)]
pub struct Broken {
    pub link: Link,
    pub kind: Break,
    pub headline: String,
    pub dialler: String,
    /// The program whose settings the probe used.
    pub program: &'static str,
    /// The name that was dialled, and the port as people write it: `TCP 6443`.
    pub listener: String,
    pub port: String,
    /// The name that was wanted, which is not the one dialled when there is a proxy.
    pub wanted: String,
    pub address: Option<IpAddr>,
    /// The dialler's own address.
    source: Option<IpAddr>,
    ports: Vec<Port>,
    /// The listener is the machine that is being diagnosed.
    is_inward: bool,
    /// False when only rules say that it is broken.
    pub is_probed: bool,
    /// A cloud's rules that stop it.
    pub barriers: Vec<(Cloud, Barrier)>,
    pub path: Path,
    pub evidence: Vec<Evidence>,
    pub blocks: bool,
    pub add_mends: bool,
    pub symptom_of: &'static [&'static str],
}

impl Broken {
    fn new(link: Link, kind: Break, headline: String, dialler: &str, listener: &str, ports: &[Port]) -> Self {
        let named: Vec<String> = ports.iter().map(Port::to_string).collect();
        let port = if ports.is_empty() { "pod traffic".to_owned() } else { named.join(" and ") };
        Self {
            link,
            kind,
            headline,
            dialler: dialler.to_owned(),
            program: "",
            listener: listener.to_owned(),
            path: Path { places: vec![dialler.to_owned(), format!("{listener}, {port}")], broken_before: 1 },
            port,
            wanted: listener.to_owned(),
            address: None,
            source: None,
            ports: ports.to_vec(),
            is_inward: false,
            is_probed: true,
            barriers: Vec::new(),
            evidence: Vec::new(),
            blocks: true,
            add_mends: false,
            symptom_of: &[],
        }
    }

    fn saw(&mut self, from: &str, text: impl AsRef<str>) {
        self.evidence.push(Evidence::new(from, text));
    }

    pub fn finding(&self, cause: &Cause, confidence: Confidence, why: impl AsRef<str>) -> Finding {
        let finding = Finding::new(cause, confidence, format!("{}: {}", self.headline, why.as_ref()));
        let mut finding = Finding { evidence: self.evidence.clone(), path: Some(self.path.clone()), ..finding };
        // Nothing says that two links of the user's, or the ways of two diallers, fail for one reason.
        finding.bearing.fault = match self.link {
            Link::Named(name) if !matches!(self.kind, Break::ResolverSilent | Break::ResolvConfMissing) => {
                name.to_string()
            }
            Link::Ssh | Link::Agent | Link::ReturnProxy if self.is_inward => self.dialler.clone(),
            _ => String::new(),
        };
        finding.on_link(self.link).blocks_if(self.blocks).add_mends(self.add_mends).symptom_of(self.symptom_of)
    }

    /// Its address where that is known, else its name.
    pub fn destination(&self) -> String {
        self.address.map_or_else(|| self.listener.clone(), |address| address.to_string())
    }
}

#[derive(Debug, Default)]
pub struct Links {
    pub broken: Vec<Broken>,
    working: Vec<Link>,
    pub unchecked: Vec<(Link, String)>,
    /// The links that the user asked about, and that work.
    pub notes: Vec<String>,
}

impl Links {
    pub(super) fn assess(case: &Case) -> Self {
        let mut links = Self::default();
        ssh::assess(case, &mut links);
        checks::all(case).iter().for_each(|check| walked::assess(case, check, &mut links));
        kubelet::assess(case, &mut links);
        overlay::assess(case, &mut links);
        service::assess(case, &mut links);
        etcd::assess(case, &mut links);
        return_proxy::assess(case, &mut links);
        local_proxy::assess(case, &mut links);
        agent::assess(case, &mut links);
        calico::assess(case, &mut links);
        vantage::assess(case, &mut links);
        cloud::assess(case, &mut links);
        links
    }

    fn absorb(&mut self, other: Self) {
        self.broken.extend(other.broken);
        self.working.extend(other.working);
        self.unchecked.extend(other.unchecked);
    }

    pub fn works(&self, link: Link) -> bool {
        self.working.contains(&link) && !self.broken.iter().any(|broken| broken.link == link && broken.blocks)
    }
}

impl<'a> Case<'a> {
    /// A rule over every break.
    pub(crate) fn each_break(&self, rule: impl Fn(&Broken) -> Option<Finding>) -> Vec<Finding> {
        self.links().broken.iter().filter_map(rule).collect()
    }

    fn last_leg(&self, question: &Question) -> Option<&'a Leg> {
        match self.facts.answer(question)? {
            Answer::Walked(walked) => walked.legs.last(),
            _ => None,
        }
    }

    fn first_attempt(&self, question: &Question) -> Option<&'a Attempt> {
        self.last_leg(question)?.attempts.first()
    }
}

/// The rule that stops a connection's first packet or its answer, and the packet that it stops.
fn stopped(host: &Host, packet: &Packet, has_answer: bool) -> Option<Stop> {
    let packets = [Some(packet.clone()), has_answer.then(|| packet.answer())];
    packets.iter().flatten().find_map(|packet| match host.firewall().judge(packet) {
        Verdict::Stopped(stop) => Some(stop),
        _ => None,
    })
}

/// The listener's own rule against a dial from another machine. One that drops is not why a dial was told "no".
fn arriving_rule(host: &Host, source: Option<IpAddr>, to: SocketAddr, failure: &DialFailure) -> Option<Stop> {
    let packet = Packet::new(Way::In, Protocol::Tcp, source.unwrap_or(unspecified(to.ip())), to.ip(), Some(to.port()));
    let packet =
        Packet { in_interface: host.network().holder_of(to.ip()).map(|interface| interface.name.clone()), ..packet };
    let is_remote = source.is_some_and(|source| host.network().holder_of(source).is_none());
    stopped(host, &packet, true)
        .filter(|stop| is_remote && (stop.rejects || matches!(failure, DialFailure::Unanswered(_))))
}

/// A rule that may stop it, depending on something that the dumps do not show.
fn doubtful(host: &Host, packet: &Packet) -> Option<String> {
    match host.firewall().judge(packet) {
        Verdict::Unsure(stop) if stop.manager != Manager::Kubernetes => {
            Some(format!("this may also match: {}", stop.quote))
        }
        _ => None,
    }
}

impl Break {
    /// What a failed dial shows by itself.
    fn of_dial(failure: &DialFailure) -> Self {
        match failure {
            DialFailure::NameUnknown => Self::NameUnknown,
            DialFailure::ResolverSilent => Self::ResolverSilent,
            DialFailure::Refused => Self::Refused,
            DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => Self::NoRoute { certain: false },
            _ => Self::Filtered { by: None },
        }
    }

    fn by_firewall(stop: Stop, proven: bool) -> Self {
        Self::HostFirewall { allow: stop.allow.iter().cloned().collect(), stop, proven }
    }

    /// Whether it is a firewall that `add` opens to the cluster.
    fn is_managed_firewall(&self, host: &Host) -> bool {
        let is_managers = matches!(self, Self::HostFirewall { stop, .. } if matches!(stop.manager, Manager::Ufw | Manager::Firewalld { .. }));
        is_managers && crate::plan::host_firewall::is_managed(host)
    }
}

/// An address that stands for "not known", in the family of `like`.
fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { [0_u8; 4].into() } else { [0_u8; 16].into() }
}

fn tcp_walk(from: crate::facts::question::Place, scheme: &str, to: SocketAddr) -> Question {
    Question::Walk { from, walk: crate::facts::probe::Walk::plain(format!("{scheme}://{to}")) }
}

fn describe_dial(to: SocketAddr, outcome: &Result<u64, DialFailure>) -> String {
    match outcome {
        Ok(milliseconds) => format!("TCP to {to} was answered in {milliseconds} ms"),
        Err(failure) => format!("TCP to {to}: {failure}"),
    }
}
