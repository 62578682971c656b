//! Takes a packet through the hooks and chains, along every branch that it might follow.

use std::cell::Cell;

use super::allow::Site;
use super::logic::{Truth, covers};
use super::model::{Action, Base, CONNTRACK_PRIORITY, ChainRule, Change, DNAT_PRIORITY, Hook, Step, Table};
use super::scene::{PacketState, Scene};
use super::{Direction, Manager, Packet, Stop, manager};

/// Past any of these the walk gives up, and the verdict is unsure.
const MAX_WORK: usize = 4_000_000;
const MAX_BRANCHES: usize = 512;
const MAX_DEPTH: usize = 48;

/// kube-proxy's chains that mark a Service packet for masquerading.
const MASQUERADE_MARKERS: [&str; 2] = ["KUBE-MARK-MASQ", "mark-for-masquerade"];

type States<'a> = Vec<PacketState<'a>>;

/// A place in the rules.
#[derive(Clone, Copy)]
struct Place<'a, 'p> {
    table: &'a Table,
    base_name: &'a str,
    base: &'a Base,
    scene: Scene<'p>,
    chain: &'a str,
    /// None: the policy.
    rule: Option<&'a ChainRule>,
    depth: usize,
}

struct Hit<'a, 'p> {
    place: Place<'a, 'p>,
    state: PacketState<'a>,
    rejects: bool,
}

/// Where the branches go after a rule.
#[derive(Default)]
struct Onward<'a> {
    next_rule: States<'a>,
    returned: States<'a>,
}

pub struct Traversal<'a, 'p> {
    tables: &'a [Table],
    packet: &'p Packet,
    /// The branches that the current base chain has let through.
    accepted: States<'a>,
    hit: Option<Hit<'a, 'p>>,
    diversions: Vec<Place<'a, 'p>>,
    work: Cell<usize>,
}

impl<'a, 'p> Traversal<'a, 'p> {
    pub fn new(tables: &'a [Table], packet: &'p Packet) -> Self {
        Self { tables, packet, accepted: Vec::new(), hit: None, diversions: Vec::new(), work: Cell::new(0) }
    }

    pub fn gave_up(&self) -> bool {
        self.work.get() > MAX_WORK
    }

    /// Returns the branches that get all the way.
    pub fn cross(&mut self, states: States<'a>) -> States<'a> {
        use Hook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting};
        let packet = self.packet;
        if packet.is_looped() {
            return self.hooks(&[Output, Postrouting, Egress, Ingress, Prerouting, Input], states);
        }
        if packet.direction == Direction::Out {
            return self.hooks(&[Output, Postrouting, Egress], states);
        }
        let (mut delivered, mut forwarded) = (Vec::new(), Vec::new());
        for state in self.hooks(&[Ingress, Prerouting], states) {
            let is_local = match state.diverted.filter(|_| !packet.reply) {
                Some(target) if target.is_local => Truth::Yes,
                // The dumps do not say whether the new address is one of this host's.
                Some(target) if ![Change::Kept, Change::To(packet.destination)].contains(&target.address) => {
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
    pub fn diversions(mut self) -> Vec<String> {
        for place in self.base_chains(Hook::Output).into_iter().filter(|place| place.base.is_nat) {
            self.base_chain(place, vec![PacketState::default()]);
        }
        let mut quotes: Vec<_> = self.diversions.iter().map(|at| at.table.quote(at.chain, at.rule)).collect();
        quotes.dedup();
        quotes
    }

    /// The rule to blame, if any branch was stopped.
    pub fn stop(&self) -> Option<Stop> {
        let Hit { place, state, rejects } = self.hit.as_ref()?;
        let site = Site {
            backend: place.table.backend,
            family: place.table.family,
            table: place.table.name.clone(),
            base_chain: place.base_name.to_owned(),
            hook: place.base.hook,
            chain: place.chain.to_owned(),
            rule: place.rule.map(|rule| rule.text.clone()),
            is_tracked: place.scene.is_tracked(state),
            // An accept at the top of a NAT chain would also skip the translation.
            takes_rules: !place.table.is_owned && !place.base.is_nat,
        };
        let mut stop = Stop {
            quote: place.table.quote(place.chain, place.rule),
            rejects: *rejects,
            manager: Manager::of(place.table, place.chain, place.rule.is_none(), state.zone),
            allow: None,
            site: Some(Box::new(site)),
        };
        stop.allow = place.scene.traffic(state).and_then(|traffic| stop.allow_for(&traffic));
        Some(stop)
    }

    fn hooks(&mut self, hooks: &[Hook], mut states: States<'a>) -> States<'a> {
        for hook in hooks {
            for place in self.base_chains(*hook) {
                states = self.base_chain(place, states);
            }
        }
        states
    }

    fn base_chains(&self, hook: Hook) -> Vec<Place<'a, 'p>> {
        let packet = self.packet;
        let mut places = Vec::new();
        for table in self.tables.iter().filter(|table| table.family.carries(packet.destination)) {
            for (name, chain) in &table.chains {
                if let Some(base) = chain.base.as_ref().filter(|base| base.hook == hook) {
                    let scene = Scene { packet, hook, position: base.position() };
                    places.push(Place { table, base_name: name, base, scene, chain: name, rule: None, depth: 0 });
                }
            }
        }
        places.sort_by_key(|place| (place.base.position(), place.base.priority));
        places
    }

    fn base_chain(&mut self, place: Place<'a, 'p>, states: States<'a>) -> States<'a> {
        let mut entering = Vec::new();
        for state in states {
            let is_seen = self.sees(place, &state);
            if is_seen != Truth::Yes {
                self.accepted.push(state.clone());
            }
            if is_seen != Truth::No {
                entering.push(state);
            }
        }
        if self.packet.dnat && place.base.is_nat && place.scene.position == DNAT_PRIORITY {
            // The caller has done the translation, which may also have marked the packet.
            let translated = self.marked_by_translation(place, entering);
            self.accepted.extend(translated);
        } else {
            for state in self.chain(place, place.base_name, entering) {
                match place.base.drops_by_policy {
                    true => self.record(place, state, false),
                    false => self.accepted.push(state),
                }
            }
        }
        let mut passed: States = self.accepted.drain(..).map(|state| PacketState { zone: None, ..state }).collect();
        self.merge(&mut passed);
        passed
    }

    /// In iptables mode kube-proxy forwards what it has marked, so the mark decides whether a policy of DROP is reached.
    fn marked_by_translation(&mut self, place: Place<'a, 'p>, entering: States<'a>) -> States<'a> {
        let markers: Vec<_> =
            MASQUERADE_MARKERS.into_iter().filter(|name| place.table.chains.contains_key(*name)).collect();
        let Some(service) = self.packet.service.filter(|_| !markers.is_empty()) else {
            let marked = markers.into_iter().flat_map(|marker| self.chain(place, marker, entering.clone()));
            return marked.chain(entering.clone()).collect();
        };
        let dialled = Packet {
            destination: service.ip(),
            destination_port: Some(service.port()),
            dnat: false,
            ..self.packet.clone()
        };
        let mut traversal = Traversal::new(self.tables, &dialled);
        let states =
            traversal.base_chain(Place { scene: Scene { packet: &dialled, ..place.scene }, ..place }, entering.clone());
        self.spend(traversal.work.get());
        if states.is_empty() {
            return entering;
        }
        states.into_iter().map(|state| PacketState { diverted: None, ..state }).collect()
    }

    fn sees(&self, place: Place, state: &PacketState) -> Truth {
        // NAT chains see only a tracked connection's first packet, once, until one of them has translated it.
        let is_translated = match place.base.hook {
            Hook::Prerouting => state.diverted.is_some() || self.packet.is_looped(),
            Hook::Output => state.diverted.is_some(),
            _ => state.is_masqueraded,
        };
        if place.base.is_nat && (self.packet.reply || state.is_untracked || is_translated) {
            return Truth::No;
        }
        place.table.awake.min(place.scene.decide(&place.base.sees, state, &self.work))
    }

    /// Returns the branches that come back from the chain.
    fn chain(&mut self, from: Place<'a, 'p>, name: &'a str, mut states: States<'a>) -> States<'a> {
        let Some(chain) = from.table.chains.get(name).filter(|_| from.depth < MAX_DEPTH) else {
            self.work.set(usize::MAX);
            return Vec::new();
        };
        if let Some(zone) = manager::firewalld_zone(from.table, name) {
            for state in &mut states {
                state.zone.get_or_insert(zone);
            }
        }
        let mut onward = Onward::default();
        for rule in &chain.rules {
            if states.is_empty() {
                break;
            }
            let place = Place { chain: name, rule: Some(rule), depth: from.depth + 1, ..from };
            for state in states.drain(..) {
                self.rule(place, rule, state, &mut onward);
            }
            std::mem::swap(&mut states, &mut onward.next_rule);
            self.merge(&mut states);
        }
        states.append(&mut onward.returned);
        self.merge(&mut states);
        states
    }

    fn rule(&mut self, place: Place<'a, 'p>, rule: &'a ChainRule, mut state: PacketState<'a>, onward: &mut Onward<'a>) {
        if !self.spend(1 + rule.steps.len()) {
            return;
        }
        let scene = place.scene;
        for step in &rule.steps {
            match step {
                Step::Test(test) => match scene.decide(test, &state, &self.work) {
                    Truth::Yes => {}
                    Truth::Maybe => onward.next_rule.push(state.clone()),
                    Truth::No => break,
                },
                Step::SetMark(expr) => state.mark = scene.value(expr, &state).bits(),
                Step::SetConnectionMark(expr) => state.connection_mark = scene.value(expr, &state).bits(),
                Step::NoTrack => {
                    let is_first_hook = scene.hook == Hook::Output || !self.packet.is_looped();
                    let is_in_time = scene.hook == Hook::Ingress || scene.position < CONNTRACK_PRIORITY;
                    state.is_untracked |= is_first_hook && is_in_time;
                }
                Step::Act(action) => return self.act(place, action, state, onward),
                Step::Map(key, entries) => {
                    self.spend(entries.len());
                    let key = scene.value(key, &state);
                    let mut is_found = covers(entries.iter().map(|(pattern, _)| pattern), &key);
                    for (pattern, action) in entries.iter() {
                        let truth = pattern.admits(&key);
                        is_found |= truth == Truth::Yes;
                        if truth != Truth::No && !self.gave_up() {
                            self.act(place, action, state.clone(), onward);
                        }
                    }
                    if is_found {
                        return;
                    }
                    break;
                }
            }
        }
        onward.next_rule.push(state);
    }

    fn act(&mut self, place: Place<'a, 'p>, action: &'a Action, state: PacketState<'a>, onward: &mut Onward<'a>) {
        match action {
            Action::Accept => self.accepted.push(state),
            Action::Drop => self.record(place, state, false),
            Action::Reject => self.record(place, state, true),
            Action::Continue => onward.next_rule.push(state),
            Action::Return => onward.returned.push(state),
            Action::Jump(name) => onward.next_rule.extend(self.chain(place, name, vec![state])),
            Action::Goto(name) => onward.returned.extend(self.chain(place, name, vec![state])),
            Action::Masquerade => self.accepted.push(PacketState { is_masqueraded: true, ..state }),
            Action::Divert(targets) => {
                self.spend(targets.len());
                if self.diversions.len() < MAX_BRANCHES {
                    self.diversions.push(place);
                }
                let diverted =
                    |target: &_| PacketState { diverted: Some(place.scene.resolve(*target)), ..state.clone() };
                self.accepted.extend(targets.iter().map(diverted));
            }
            Action::Opaque => {
                self.record(place, state.clone(), false);
                self.accepted.push(state.clone());
                onward.next_rule.push(state);
            }
        }
    }

    /// Keeps the last stop, which is the one that the packet meets when no doubtful rule before it matches.
    fn record(&mut self, place: Place<'a, 'p>, state: PacketState<'a>, rejects: bool) {
        self.hit = Some(Hit { place, state, rejects });
    }

    fn spend(&self, work: usize) -> bool {
        self.work.set(self.work.get().saturating_add(work));
        !self.gave_up()
    }

    fn merge(&self, states: &mut States<'a>) {
        states.sort();
        states.dedup();
        if states.len() > MAX_BRANCHES {
            self.work.set(usize::MAX);
        }
        if self.gave_up() {
            states.clear();
        }
    }
}
