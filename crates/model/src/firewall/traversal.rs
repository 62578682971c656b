//! Takes a packet through the hooks and chains, along every branch that it might follow.

use std::cell::Cell;

use super::allow::DropLocation;
use super::logic::{Truth, covers};
use super::model::{Action, BaseChain, CONNTRACK_PRIORITY, ChainRule, Change, DNAT_PRIORITY, Hook, Step, Table};
use super::view::{PacketState, PacketView};
use super::{Direction, Manager, Packet, Stop, manager};

/// If a traversal exceeds any of these limits, it stops and the verdict is unsure.
const MAX_WORK: usize = 4_000_000;
const MAX_BRANCHES: usize = 512;
const MAX_DEPTH: usize = 48;

/// kube-proxy's chains that mark a Service packet for masquerading.
const MASQUERADE_MARKERS: [&str; 2] = ["KUBE-MARK-MASQ", "mark-for-masquerade"];

type States<'a> = Vec<PacketState<'a>>;

/// A rule, or a chain's policy, and the base chain from which the packet reached it.
#[derive(Clone, Copy)]
struct Location<'a, 'p> {
    table: &'a Table,
    base_name: &'a str,
    base: &'a BaseChain,
    view: PacketView<'p>,
    chain: &'a str,
    /// None for the chain's policy.
    rule: Option<&'a ChainRule>,
    depth: usize,
}

struct Blocked<'a, 'p> {
    location: Location<'a, 'p>,
    state: PacketState<'a>,
    verdict: Denial,
}

#[derive(Clone, Copy, PartialEq)]
enum Denial {
    Drop,
    Reject,
}

/// Where the branches go after a rule.
#[derive(Default)]
struct Branches<'a> {
    next_rule: States<'a>,
    returned: States<'a>,
}

pub struct Traversal<'a, 'p> {
    tables: &'a [Table],
    packet: &'p Packet,
    /// The branches that the current base chain has let through.
    accepted: States<'a>,
    blocked: Option<Blocked<'a, 'p>>,
    dnat_rules: Vec<Location<'a, 'p>>,
    work: Cell<usize>,
}

impl<'a, 'p> Traversal<'a, 'p> {
    pub fn new(tables: &'a [Table], packet: &'p Packet) -> Self {
        Self { tables, packet, accepted: Vec::new(), blocked: None, dnat_rules: Vec::new(), work: Cell::new(0) }
    }

    pub fn is_over_limit(&self) -> bool {
        self.work.get() > MAX_WORK
    }

    /// Returns the branches that pass every hook.
    pub fn traverse(&mut self, states: States<'a>) -> States<'a> {
        use Hook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting};
        let packet = self.packet;
        if packet.is_loopback() {
            return self.hooks(&[Output, Postrouting, Egress, Ingress, Prerouting, Input], states);
        }
        if packet.direction == Direction::Out {
            return self.hooks(&[Output, Postrouting, Egress], states);
        }
        let mut delivered = Vec::new();
        let mut forwarded = Vec::new();
        for state in self.hooks(&[Ingress, Prerouting], states) {
            let is_local = match state.dnat_target.filter(|_| !packet.reply) {
                Some(target) if target.is_local => Truth::Yes,
                // The dumps do not say whether the new address is one of this host's.
                Some(target) if ![Change::Unchanged, Change::To(packet.destination)].contains(&target.address) => {
                    Truth::Maybe
                }
                _ => (packet.direction == Direction::In).into(),
            };
            if is_local != Truth::No {
                delivered.push(state.clone());
            }
            if is_local != Truth::Yes {
                forwarded.push(state);
            }
        }
        let mut passed = self.hooks(&[Input], delivered);
        passed.extend(self.hooks(&[Forward, Postrouting, Egress], forwarded));
        passed
    }

    /// Quotes the rules that divert the packet in the output hook.
    pub fn dnat_rules(mut self) -> Vec<String> {
        for location in self.base_chains(Hook::Output).into_iter().filter(|location| location.base.is_nat) {
            self.base_chain(location, vec![PacketState::default()]);
        }
        let mut quotes: Vec<_> = self.dnat_rules.iter().map(|at| at.table.quote(at.chain, at.rule)).collect();
        quotes.dedup();
        quotes
    }

    /// The blocking rule, if any branch was stopped.
    pub fn stop(&self) -> Option<Stop> {
        let Blocked { location, state, verdict } = self.blocked.as_ref()?;
        let drop_location = DropLocation {
            backend: location.table.backend,
            family: location.table.family,
            table: location.table.name.clone(),
            base_chain: location.base_name.to_owned(),
            hook: location.base.hook,
            chain: location.chain.to_owned(),
            rule: location.rule.map(|rule| rule.text.clone()),
            is_tracked: location.view.is_tracked(state),
            // An accept at the top of a NAT chain would also skip the translation.
            takes_rules: !location.table.is_owned && !location.base.is_nat,
        };
        let mut stop = Stop {
            quote: location.table.quote(location.chain, location.rule),
            rejects: *verdict == Denial::Reject,
            manager: Manager::of(location.table, location.chain, location.rule, state.zone),
            allow: None,
            location: Some(Box::new(drop_location)),
        };
        stop.allow = location.view.traffic(state).and_then(|traffic| stop.allow_for(&traffic));
        Some(stop)
    }

    fn hooks(&mut self, hooks: &[Hook], mut states: States<'a>) -> States<'a> {
        for hook in hooks {
            for location in self.base_chains(*hook) {
                states = self.base_chain(location, states);
            }
        }
        states
    }

    fn base_chains(&self, hook: Hook) -> Vec<Location<'a, 'p>> {
        let packet = self.packet;
        let mut locations = Vec::new();
        for table in self.tables.iter().filter(|table| table.family.handles(packet.destination)) {
            for (name, chain) in &table.chains {
                if let Some(base) = chain.base.as_ref().filter(|base| base.hook == hook) {
                    let view = PacketView { packet, hook, position: base.position() };
                    locations.push(Location { table, base_name: name, base, view, chain: name, rule: None, depth: 0 });
                }
            }
        }
        locations.sort_by_key(|location| (location.base.position(), location.base.priority));
        locations
    }

    fn base_chain(&mut self, location: Location<'a, 'p>, states: States<'a>) -> States<'a> {
        let mut entering = Vec::new();
        for state in states {
            let does_apply = self.applies(location, &state);
            if does_apply != Truth::Yes {
                self.accepted.push(state.clone());
            }
            if does_apply != Truth::No {
                entering.push(state);
            }
        }
        if self.packet.dnat && location.base.is_nat && location.view.position == DNAT_PRIORITY {
            // The caller has done the translation, which may also have marked the packet.
            let translated = self.marked_by_translation(location, entering);
            self.accepted.extend(translated);
        } else {
            for state in self.chain(location, location.base_name, entering) {
                if location.base.drops_by_policy {
                    self.record_block(location, state, Denial::Drop);
                } else {
                    self.accepted.push(state);
                }
            }
        }
        let mut passed: States = self.accepted.drain(..).map(|state| PacketState { zone: None, ..state }).collect();
        self.merge(&mut passed);
        passed
    }

    /// In iptables mode kube-proxy forwards what it has marked, so the mark decides whether a policy of DROP is reached.
    fn marked_by_translation(&mut self, location: Location<'a, 'p>, entering: States<'a>) -> States<'a> {
        let markers: Vec<_> =
            MASQUERADE_MARKERS.into_iter().filter(|name| location.table.chains.contains_key(*name)).collect();
        let Some(service) = self.packet.service.filter(|_| !markers.is_empty()) else {
            let marked = markers.into_iter().flat_map(|marker| self.chain(location, marker, entering.clone()));
            return marked.chain(entering.clone()).collect();
        };
        let dialled = Packet {
            destination: service.ip(),
            destination_port: Some(service.port()),
            dnat: false,
            ..self.packet.clone()
        };
        let mut traversal = Traversal::new(self.tables, &dialled);
        let states = traversal.base_chain(
            Location { view: PacketView { packet: &dialled, ..location.view }, ..location },
            entering.clone(),
        );
        self.add_work(traversal.work.get());
        if states.is_empty() {
            return entering;
        }
        states.into_iter().map(|state| PacketState { dnat_target: None, ..state }).collect()
    }

    fn applies(&self, location: Location, state: &PacketState) -> Truth {
        // NAT chains see only a tracked connection's first packet, once, until one of them has translated it.
        let is_translated = match location.base.hook {
            Hook::Prerouting => state.dnat_target.is_some() || self.packet.is_loopback(),
            Hook::Output => state.dnat_target.is_some(),
            _ => state.is_masqueraded,
        };
        if location.base.is_nat && (self.packet.reply || state.is_untracked || is_translated) {
            return Truth::No;
        }
        location.table.is_active.min(location.view.evaluate(&location.base.applies, state, &self.work))
    }

    /// Returns the branches that come back from the chain.
    fn chain(&mut self, from: Location<'a, 'p>, name: &'a str, mut states: States<'a>) -> States<'a> {
        let Some(chain) = from.table.chains.get(name).filter(|_| from.depth < MAX_DEPTH) else {
            self.work.set(usize::MAX);
            return Vec::new();
        };
        if let Some(zone) = manager::firewalld_zone(from.table, name) {
            for state in &mut states {
                state.zone.get_or_insert(zone);
            }
        }
        let mut branches = Branches::default();
        for rule in &chain.rules {
            if states.is_empty() {
                break;
            }
            let location = Location { chain: name, rule: Some(rule), depth: from.depth + 1, ..from };
            for state in states.drain(..) {
                self.rule(location, rule, state, &mut branches);
            }
            std::mem::swap(&mut states, &mut branches.next_rule);
            self.merge(&mut states);
        }
        states.append(&mut branches.returned);
        self.merge(&mut states);
        states
    }

    fn rule(
        &mut self,
        location: Location<'a, 'p>,
        rule: &'a ChainRule,
        mut state: PacketState<'a>,
        branches: &mut Branches<'a>,
    ) {
        if !self.add_work(1 + rule.steps.len()) {
            return;
        }
        let view = location.view;
        for step in &rule.steps {
            match step {
                Step::Match(condition) => match view.evaluate(condition, &state, &self.work) {
                    Truth::Yes => {}
                    Truth::Maybe => branches.next_rule.push(state.clone()),
                    Truth::No => break,
                },
                Step::SetMark(expr) => state.mark = view.value(expr, &state).bits(),
                Step::SetConnectionMark(expr) => state.connection_mark = view.value(expr, &state).bits(),
                Step::NoTrack => {
                    let is_first_hook = view.hook == Hook::Output || !self.packet.is_loopback();
                    let is_in_time = view.hook == Hook::Ingress || view.position < CONNTRACK_PRIORITY;
                    state.is_untracked |= is_first_hook && is_in_time;
                }
                Step::Act(action) => return self.apply(location, action, state, branches),
                Step::Map(key, entries) => {
                    self.add_work(entries.len());
                    let key = view.value(key, &state);
                    let mut is_found = covers(entries.iter().map(|(pattern, _)| pattern), &key);
                    for (pattern, action) in entries.iter() {
                        let truth = pattern.matches(&key);
                        is_found |= truth == Truth::Yes;
                        if truth != Truth::No && !self.is_over_limit() {
                            self.apply(location, action, state.clone(), branches);
                        }
                    }
                    if is_found {
                        return;
                    }
                    break;
                }
            }
        }
        branches.next_rule.push(state);
    }

    fn apply(
        &mut self,
        location: Location<'a, 'p>,
        action: &'a Action,
        state: PacketState<'a>,
        branches: &mut Branches<'a>,
    ) {
        match action {
            Action::Accept => self.accepted.push(state),
            Action::Drop => self.record_block(location, state, Denial::Drop),
            Action::Reject => self.record_block(location, state, Denial::Reject),
            Action::Continue => branches.next_rule.push(state),
            Action::Return => branches.returned.push(state),
            Action::Jump(name) => branches.next_rule.extend(self.chain(location, name, vec![state])),
            Action::Goto(name) => branches.returned.extend(self.chain(location, name, vec![state])),
            Action::Masquerade => self.accepted.push(PacketState { is_masqueraded: true, ..state }),
            Action::Dnat(targets) => {
                self.add_work(targets.len());
                if self.dnat_rules.len() < MAX_BRANCHES {
                    self.dnat_rules.push(location);
                }
                let dnat_target =
                    |target: &_| PacketState { dnat_target: Some(location.view.resolve(*target)), ..state.clone() };
                self.accepted.extend(targets.iter().map(dnat_target));
            }
            Action::Unknown => {
                self.record_block(location, state.clone(), Denial::Drop);
                self.accepted.push(state.clone());
                branches.next_rule.push(state);
            }
        }
    }

    /// Keeps the last blocking rule. That is the one that applies if none of the uncertain rules before it matches.
    fn record_block(&mut self, location: Location<'a, 'p>, state: PacketState<'a>, verdict: Denial) {
        self.blocked = Some(Blocked { location, state, verdict });
    }

    fn add_work(&self, work: usize) -> bool {
        self.work.set(self.work.get().saturating_add(work));
        !self.is_over_limit()
    }

    fn merge(&self, states: &mut States<'a>) {
        states.sort();
        states.dedup();
        if states.len() > MAX_BRANCHES {
            self.work.set(usize::MAX);
        }
        if self.is_over_limit() {
            states.clear();
        }
    }
}
