//! Each second: who shows a sign, who is due for a look, and what follows from it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use joinctl_core::causes::join::unfinished;
use joinctl_core::diagnose::{Case, diagnose, finish};
use joinctl_core::facts::{Facts, Intent};
use joinctl_core::plan::{Action, Plan};
use joinctl_core::report::{Confidence, Finding, Grade, HostReport, Status};
use joinctl_core::watch::{self, Budget, FixLimits, Ward};

use super::{Watcher, log};
use crate::clock::now;
use crate::collect::Visit;
use crate::fleet::Machine;
use crate::runner::Runner;

const LOOKS_AT_ONCE: usize = 4;

#[derive(Default)]
struct Roll {
    /// Since when each host of the inventory has had no Node.
    absent_since: HashMap<String, i64>,
    /// Those that turned out to have a Node of another name.
    aliases: HashMap<String, String>,
}

impl Watcher {
    pub(super) async fn make_rounds(&self) {
        let (mut budget, fixes) = (Budget::new(30, 3), RefCell::default());
        let (mut looks, mut busy, mut roll) = (FuturesUnordered::new(), HashSet::new(), Roll::default());
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = seconds.tick() => {}
                Some((name, node)) = looks.next() => {
                    busy.remove(&name);
                    roll.aliases.extend(Option::filter(node, |node| *node != name).map(|node| (name, node)));
                }
            }
            if !self.mirror.borrow().is_live() {
                continue;
            }
            self.take_roll(&mut roll);
            while let Some(name) =
                self.next_due(&busy).filter(|_| self.is_leader() && busy.len() < LOOKS_AT_ONCE && budget.spend(now()))
            {
                busy.insert(name.clone());
                looks.push(async { (name.clone(), self.attend(name, &fixes).await) });
            }
        }
    }

    fn take_roll(&self, roll: &mut Roll) {
        let (now, mut mirror, mut wards) = (now(), self.mirror.borrow_mut(), self.wards.borrow_mut());
        let mut signs = mirror.signs(now);
        let expected = self
            .settings
            .fleet
            .chosen
            .iter()
            .filter(|machine| machine.entry.as_ref().is_some_and(|entry| entry.is_node || entry.is_control_plane));
        let mut addresses = None;
        for machine in expected {
            let own = || machine.entry.as_ref().and_then(|entry| entry.ip).or(machine.target.host.parse().ok());
            let is_registered =
                mirror.nodes.contains_key(roll.aliases.get(&machine.name).unwrap_or(&machine.name.to_lowercase()))
                    || own().is_some_and(|own| {
                        addresses
                            .get_or_insert_with(|| {
                                mirror.nodes.values().flat_map(|node| node.addresses()).collect::<HashSet<_>>()
                            })
                            .contains(&own)
                    });
            if is_registered {
                roll.absent_since.remove(&machine.name);
            } else if (now - *roll.absent_since.entry(machine.name.clone()).or_insert(now)).unsigned_abs()
                >= self.settings.register_timeout.as_secs()
            {
                signs.entry(machine.name.clone()).or_default().unregistered = true;
            }
        }
        // A follower's own memory of a cause would go stale.
        if !self.is_leader() {
            wards.clear();
        }
        let marked = mirror
            .nodes
            .values()
            .filter(|node| self.is_leader() && watch::published(node).is_some())
            .map(|node| &node.name);
        for name in signs.keys().chain(marked) {
            if !wards.contains_key(name) {
                wards.insert(name.clone(), Ward::with_cause(mirror.nodes.get(name).and_then(watch::published)));
            }
        }
        wards.retain(|name, ward| {
            ward.see(signs.get(name).copied().unwrap_or_default(), now);
            !ward.is_idle() && (ward.signs.any() || mirror.nodes.contains_key(name))
        });
    }

    /// The latest to change first, so that a backlog does not hide a new fault.
    fn next_due(&self, busy: &HashSet<String>) -> Option<String> {
        let (wards, now) = (self.wards.borrow(), now());
        let due = wards.iter().filter(|(name, ward)| ward.due <= now && !busy.contains(*name));
        due.max_by_key(|(_, ward)| (ward.changed.max(now - 60), -ward.due)).map(|(name, _)| name.clone())
    }

    /// Returns the Node that the machine turned out to be.
    async fn attend(&self, name: String, fixes: &RefCell<FixLimits>) -> Option<String> {
        let listed = self.settings.fleet.known.iter().find(|machine| machine.name.eq_ignore_ascii_case(&name));
        let is_node = self.mirror.borrow().nodes.contains_key(&name);
        let visit = self.collector.visit(&listed.cloned().unwrap_or_else(|| Machine::named(name.clone())));
        let intent = Intent { listed: self.settings.fleet.listed(), ..Intent::default() };
        let cluster = self.collector.recent_cluster(Duration::from_secs(1));
        // Whoever holds a token can put any name in a request, and that is no reason to log in somewhere.
        let facts = match is_node || listed.is_some() {
            true => visit.look(cluster, &intent).await,
            false => Facts::new(&name, now(), intent, cluster.await),
        };
        self.counts.borrow_mut().diagnoses += 1;
        let mut report = diagnose(&facts);
        // Without `nodes/proxy` the kubelet link is never checked, which must not keep an old cause on a working node.
        if report.status == Status::Unknown && Case::new(&facts).works_as_a_node() {
            report.status = Status::Ready;
        }
        if listed.is_some() && report.node.is_none() && report.blockers().next().is_none() {
            let summary = format!(
                "{name} is in the inventory and has not registered: nothing that joinctl could check is in its way"
            );
            let mut finding = Finding::new(&unfinished::CAUSE, Confidence::Likely, summary)
                .saw("cluster", "it has no Node")
                .suggest("here", "Join it.", format!("joinctl add {name}"));
            finish(&mut finding);
            (report.status, report.findings) = (Status::Broken, vec![finding]);
        }
        // With no API server to hear, every node looks broken.
        let is_news = facts.cluster.is_ok() && self.is_leader() && (is_node || report.node.is_none());
        let verdict = self.wards.borrow_mut().get_mut(&name).and_then(|ward| {
            ward.due = now() + 5;
            is_news.then(|| ward.judge(report.clone(), now()))?
        });
        if let Some(verdict) = verdict {
            self.publish(&name, verdict).await;
        }
        if self.settings.fixes && is_news && is_node {
            self.mend(&visit, &facts, &report, fixes).await;
        }
        report.node
    }

    async fn mend(
        &self,
        visit: &Visit<'_>,
        facts: &Facts,
        report: &HostReport,
        limits: &RefCell<FixLimits>,
    ) -> Option<()> {
        let name = report.node.as_ref()?;
        let finding = report.blockers().next().filter(|finding| finding.confidence == Confidence::Confirmed)?;
        // A request is approved by the record alone, not by what the host now says of itself.
        let step = finding
            .fix
            .iter()
            .filter(|fix| fix.grade == Grade::Safe)
            .find_map(|fix| fix.step.clone())
            .filter(|step| matches!(step.action, Action::Script(_)))?;
        // Others that fail at the same moment show it within one renewal of their Leases.
        self.wards.borrow_mut().get_mut(name)?.has_lasted(watch::LATE_LEASE, now()).then_some(())?;
        let unwell = self.wards.borrow().values().filter(|ward| ward.signs.any() && !ward.signs.unregistered).count();
        self.is_leader().then_some(())?;
        let admitted = {
            let nodes = &self.mirror.borrow().nodes;
            limits.borrow_mut().admit(nodes.get(name)?, &finding.cause, unwell, nodes.len(), now())
        };
        if let Err(reason) = admitted {
            self.tell_of_node(name, true, "FixHeldBack", &format!("{} was not fixed: {reason}", finding.cause));
            return None;
        }
        let plan = Plan { node: name.clone(), steps: vec![step.clone()], ..Plan::default() };
        let (_, outcome) = Runner::run(visit, facts, &plan, Duration::from_secs(60)).await;
        *self.counts.borrow_mut().fixes.entry(outcome.is_ok()).or_default() += 1;
        match outcome {
            Ok(()) => self.tell_of_node(name, false, "FixApplied", &format!("{}: {}", finding.cause, step.title)),
            Err(failure) => {
                log(format!("{name}: {failure}"));
                self.tell_of_node(name, true, "FixFailed", &format!("{}: {} failed", finding.cause, step.title));
            }
        }
        Some(())
    }
}
