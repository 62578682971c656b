//! Walks a connection through a VM's security groups and ACLs. What cannot be decided is said to be so.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use joinctl_model::address::is_private;
use joinctl_model::facts::cloud::{RulePeer, RuleSet, RuleSetKind, SecurityRule, Vm, VmId};
use joinctl_model::firewall::Port;

use super::opening;

/// The source ports that Linux picks, which a stateless ACL has to let answers reach.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// One connection, as the VM's rules see it.
#[derive(Clone, Debug)]
pub struct Connection {
    pub is_inbound: bool,
    pub protocol: u8,
    pub ports: Option<RangeInclusive<u16>>,
    /// The VM's own address, private or public.
    pub local: IpAddr,
    pub remote: Remote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Inbound,
    Outbound,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remote {
    At(IpAddr),
    /// Some public address: the dialler is behind NAT.
    Outside,
    Unknown,
}

/// A rule set that stops a connection, or may.
#[derive(Clone, Debug)]
pub struct BlockingRule {
    pub text: String,
    pub stops: Stops,
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stops {
    Surely,
    /// Unless NAT on the way gives the dialler another address.
    AsAddressed,
    Perhaps,
}

impl BlockingRule {
    pub fn is_sure(&self) -> bool {
        self.stops == Stops::Surely
    }

    pub fn is_doubtful(&self) -> bool {
        self.stops == Stops::Perhaps
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

enum RuleOutcome<'a> {
    Passes,
    /// `None` when no rule allows it.
    Dropped(Option<&'a SecurityRule>),
    DependsOn(&'a SecurityRule),
}

impl Connection {
    pub fn new(direction: Direction, port: Port, local: IpAddr, remote: Remote) -> Self {
        let (protocol, number) = match port {
            Port::Tcp(number) => (6, Some(number)),
            Port::Udp(number) => (17, Some(number)),
            Port::IpInIp => (4, None),
        };
        let is_inbound = direction == Direction::Inbound;
        Self { is_inbound, protocol, ports: number.map(|number| number..=number), local, remote }
    }

    fn to_reply(&self) -> Option<Self> {
        (self.protocol == 6).then(|| Self { is_inbound: !self.is_inbound, ports: Some(EPHEMERAL), ..self.clone() })
    }

    pub(super) fn protocol_name(&self) -> String {
        match self.protocol {
            6 => "tcp".to_owned(),
            17 => "udp".to_owned(),
            other => other.to_string(),
        }
    }

    fn describe(&self) -> String {
        let traffic = match &self.ports {
            Some(ports) if *ports == EPHEMERAL => format!("the replies (TCP {}-{})", ports.start(), ports.end()),
            Some(ports) => format!("{} {}", self.protocol_name().to_uppercase(), ports.start()),
            None => format!("IP protocol {}", self.protocol),
        };
        let way = if self.is_inbound { ("in", "from") } else { ("out", "to") };
        match self.remote {
            Remote::At(address) => format!("{traffic} {} {} {address}", way.0, way.1),
            Remote::Outside => format!("{traffic} {} {} the internet", way.0, way.1),
            Remote::Unknown => format!("{traffic} {}", way.0),
        }
    }

    /// `None` when no rules are known for that address.
    pub fn blocking_rules(&self, id: &VmId, vm: &Vm) -> Option<Vec<BlockingRule>> {
        let rule_sets: Vec<&RuleSet> =
            vm.rule_sets.iter().filter(|rule_set| rule_set.addresses.contains(&self.local)).collect();
        let is_crossed = |rule_set: &&&RuleSet| match self.remote {
            Remote::At(address) => !rule_set.exempt.iter().any(|range| range.contains(&address)),
            _ => true,
        };
        let blocking_rules = rule_sets.iter().filter(is_crossed).flat_map(|rule_set| {
            let reply = self.to_reply().filter(|_| rule_set.kind == RuleSetKind::Ec2Acl);
            [Some(self.clone()), reply]
                .into_iter()
                .flatten()
                .filter_map(|one| one.blocking_rule(id, vm, rule_set, self.is_inbound))
        });
        (!rule_sets.is_empty()).then(|| blocking_rules.collect())
    }

    fn blocking_rule(&self, id: &VmId, vm: &Vm, rule_set: &RuleSet, is_dialled: bool) -> Option<BlockingRule> {
        let title = &rule_set.title;
        let traffic = self.describe();
        let rule = match self.evaluate(vm, rule_set) {
            RuleOutcome::Passes => return None,
            RuleOutcome::DependsOn(rule) => {
                let text = format!("in {title}, {traffic} depends on whether this rule matches: {}", rule.text);
                return Some(BlockingRule { text, stops: Stops::Perhaps, command: None });
            }
            RuleOutcome::Dropped(rule) => rule,
        };
        let is_as_seen = match self.remote {
            // A group there also takes in its ports' allowed address pairs, which are not listed.
            Remote::At(_) if is_dialled && rule_set.kind == RuleSetKind::NeutronGroups => false,
            Remote::At(address) => !is_dialled || vm.networks.iter().any(|range| range.contains(&address)),
            Remote::Outside => true,
            Remote::Unknown => rule_set.exempt.is_empty(),
        };
        let stops_everyone = rule_set.exempt.is_empty()
            && matches!(
                Self { remote: Remote::Unknown, ..self.clone() }.evaluate(vm, rule_set),
                RuleOutcome::Dropped(_)
            );
        Some(BlockingRule {
            text: match rule {
                Some(rule) => format!("in {title}, {traffic} is denied by {}", rule.text),
                None => format!("in {title}, no rule allows {traffic}"),
            },
            stops: if is_as_seen || stops_everyone { Stops::Surely } else { Stops::AsAddressed },
            command: opening::command(id, rule_set, self, rule),
        })
    }

    fn evaluate<'a>(&self, vm: &Vm, rule_set: &'a RuleSet) -> RuleOutcome<'a> {
        let mut doubts: Vec<&SecurityRule> = Vec::new();
        let decisive = rule_set.rules.iter().find(|rule| {
            let fit = self.fit(vm, rule_set, rule);
            doubts.extend((fit == Fit::Maybe).then_some(*rule));
            fit == Fit::Yes
        });
        let is_dropped = decisive.is_none_or(|rule| rule.denies);
        match doubts.into_iter().find(|doubt| doubt.denies != is_dropped) {
            Some(doubt) => RuleOutcome::DependsOn(doubt),
            None if is_dropped => RuleOutcome::Dropped(decisive),
            None => RuleOutcome::Passes,
        }
    }

    fn fit(&self, vm: &Vm, rule_set: &RuleSet, rule: &SecurityRule) -> Fit {
        let of_range = |range: &RangeInclusive<u16>| match &self.ports {
            Some(own) if range.start() <= own.start() && own.end() <= range.end() => Fit::Yes,
            Some(own) if range.start() <= own.end() && own.start() <= range.end() => Fit::Maybe,
            _ => Fit::No,
        };
        let any = |peers: &[RulePeer], at| peers.iter().map(|peer| self.holds(vm, peer, at)).max();
        // Rules see the private address, whichever was dialled.
        let is_private_twin = |own: &&IpAddr| vm.private.contains(own) && own.is_ipv4() == self.local.is_ipv4();
        let own = [&self.local].into_iter().chain(&rule_set.addresses).find(is_private_twin).unwrap_or(&self.local);
        let fits = [
            (rule.is_inbound == self.is_inbound && rule.protocol.is_none_or(|own| own == self.protocol)).into(),
            rule.ports.iter().map(of_range).max().unwrap_or(Fit::Yes),
            any(&rule.remote, self.remote).unwrap_or(Fit::No),
            any(&rule.local, Remote::At(*own)).unwrap_or(Fit::Yes),
            if rule.is_conditional { Fit::Maybe } else { Fit::Yes },
        ];
        fits.into_iter().min().unwrap_or(Fit::No)
    }

    fn holds(&self, vm: &Vm, peer: &RulePeer, remote: Remote) -> Fit {
        let is_inside = |address| is_private(address) || vm.networks.iter().any(|range| range.contains(&address));
        match (peer, remote) {
            (RulePeer::Any, _) => Fit::Yes,
            (RulePeer::Range(range), Remote::At(address)) => range.contains(&address).into(),
            (RulePeer::Range(range), _) if range.addr().is_ipv4() != self.local.is_ipv4() => Fit::No,
            (RulePeer::Range(range), _) if range.prefix_len() == 0 => Fit::Yes,
            (RulePeer::Range(range), Remote::Outside) if is_inside(range.network()) && is_inside(range.broadcast()) => {
                Fit::No
            }
            (RulePeer::Internet, Remote::At(address)) => (!is_inside(address)).into(),
            (RulePeer::Internet, Remote::Outside) => Fit::Yes,
            (RulePeer::SomePublic, Remote::At(address)) if is_inside(address) => Fit::No,
            (RulePeer::SomePrivate, Remote::At(address)) if !is_private(address) => Fit::No,
            (RulePeer::SomePrivate, Remote::Outside) => Fit::No,
            _ => Fit::Maybe,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allow(ports: RangeInclusive<u16>, remote: RulePeer) -> SecurityRule {
        SecurityRule {
            is_inbound: true,
            protocol: Some(6),
            ports: vec![ports],
            remote: vec![remote],
            ..SecurityRule::default()
        }
    }

    fn range(text: &str) -> RulePeer {
        RulePeer::Range(text.parse().unwrap())
    }

    fn ssh(kind: RuleSetKind, rules: Vec<SecurityRule>, from: &str) -> Vec<Stops> {
        let local: IpAddr = "10.0.0.4".parse().unwrap();
        let exempt = if kind == RuleSetKind::Ec2Acl { vec!["10.0.0.0/24".parse().unwrap()] } else { Vec::new() };
        let rule_set = RuleSet { kind, title: String::new(), id: String::new(), addresses: vec![local], exempt, rules };
        let networks = vec!["10.0.0.0/16".parse().unwrap()];
        let vm = Vm { private: vec![local], networks, rule_sets: vec![rule_set], ..Vm::default() };
        let connection =
            Connection::new(Direction::Inbound, Port::Tcp(22), local, from.parse().map_or(Remote::Outside, Remote::At));
        connection
            .blocking_rules(&"i-1".parse().unwrap(), &vm)
            .unwrap()
            .iter()
            .map(|blocking_rule| blocking_rule.stops)
            .collect()
    }

    #[test]
    fn only_what_is_known_counts_as_sure() {
        let group = |rule: SecurityRule, from| ssh(RuleSetKind::Ec2Groups, vec![rule], from);
        assert_eq!(group(allow(22..=22, range("0.0.0.0/0")), "nat"), []);
        assert_eq!(group(allow(22..=22, range("::/0")), "nat"), [Stops::Surely]);
        assert_eq!(group(allow(23..=99, RulePeer::Any), "172.16.0.9"), [Stops::Surely]);
        assert_eq!(group(allow(22..=22, range("10.0.0.0/8")), "nat"), [Stops::Surely]);
        assert_eq!(group(allow(22..=22, range("128.0.0.0/8")), "nat"), [Stops::Perhaps]);
        assert_eq!(group(allow(22..=22, range("10.0.1.0/24")), "10.0.2.9"), [Stops::Surely]);
        assert_eq!(group(allow(22..=22, range("10.0.1.0/24")), "172.16.0.9"), [Stops::AsAddressed]);
        assert_eq!(group(allow(22..=22, RulePeer::Unlisted), "10.0.2.9"), [Stops::Perhaps]);
        assert_eq!(group(allow(22..=22, RulePeer::Internet), "10.0.2.9"), [Stops::Surely]);
        assert_eq!(group(allow(22..=22, RulePeer::SomePublic), "10.0.2.9"), [Stops::Surely]);
    }

    #[test]
    fn the_first_rule_that_matches_decides() {
        let open = allow(0..=65535, RulePeer::Any);
        let shut = SecurityRule { denies: true, ..allow(22..=22, RulePeer::Any) };
        let group = |rules: [&SecurityRule; 2]| {
            ssh(RuleSetKind::AzureGroup, rules.map(SecurityRule::clone).to_vec(), "10.0.2.9")
        };
        assert_eq!(group([&open, &shut]), []);
        assert_eq!(group([&shut, &open]), [Stops::Surely]);
        assert_eq!(group([&SecurityRule { is_conditional: true, ..shut.clone() }, &open]), [Stops::Perhaps]);
        assert_eq!(group([&SecurityRule { local: vec![range("10.0.0.5/32")], ..shut }, &open]), []);
    }

    #[test]
    fn an_acl_has_to_let_answers_out_and_does_not_see_its_own_subnet() {
        let inward = allow(22..=22, RulePeer::Any);
        let answers = SecurityRule { is_inbound: false, ..allow(1024..=65535, RulePeer::Any) };
        assert_eq!(ssh(RuleSetKind::Ec2Acl, vec![inward.clone()], "10.0.2.9"), [Stops::Surely]);
        assert_eq!(ssh(RuleSetKind::Ec2Acl, vec![inward, answers], "10.0.2.9"), []);
        assert_eq!(ssh(RuleSetKind::Ec2Acl, Vec::new(), "10.0.0.9"), []);
    }
}
