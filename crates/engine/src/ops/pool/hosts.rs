//! A pool of hosts: each is joined with `add`, and given back with `remove`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use joinctl_core::context::liveness::OUT_OF_SERVICE;
use joinctl_core::plan::{RemoveOptions, drain};
use joinctl_core::pools::findings;
use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::loss::Consent;
use joinctl_model::pool::{MachineStatus, Phase, PoolSpec};
use joinctl_model::report::Finding;
use joinctl_model::shell::quote;
use joinctl_model::spec::AddOptions;
use joinctl_reach::Target;

use super::session::{Pause, Work, now};
use crate::confirm::{Change, Confirm};
use crate::context::Context;
use crate::error::Error;
use crate::fleet::HostRef;
use crate::ops::add::{self, AddConfig, NewNode};
use crate::ops::remove::{self, RemoveConfig};
use crate::ops::{Outcome, OutcomeKind, RunMode};
use crate::progress::{Event, Progress};
use crate::transport::Transport;

const STEP_TIMEOUT: Duration = Duration::from_secs(180);
const RETRY_SECONDS: u64 = 20;

/// The first that cannot be logged in to by that name, with its path.
pub fn check_hosts(spec: &PoolSpec) -> Result<(), String> {
    let mut hosts = spec.hosts().iter().enumerate();
    hosts.try_for_each(|(index, host)| {
        host.parse::<Target>().map(drop).map_err(|error| format!("spec.hosts[{index}]: {error}"))
    })
}

/// Agrees to the removal of the record's own Node, and not on the strength of a host's silence.
struct OwnRemoval {
    node: Option<String>,
    is_declared_off: bool,
}

#[async_trait]
impl Confirm for OwnRemoval {
    fn is_interactive(&self) -> bool {
        false
    }

    async fn confirm(&self, change: Change<'_>) -> bool {
        let Change::Remove { removal, .. } = change else { return false };
        let is_own = removal.node_uid.is_empty() || self.node.as_ref() == Some(&removal.node_uid);
        is_own && !removal.is_control_plane && (!removal.is_off || self.is_declared_off)
    }
}

/// Many of these operations run side by side, so none may claim the terminal's board.
struct WithoutBatches(Arc<dyn Progress>);

impl Progress for WithoutBatches {
    fn report(&self, event: Event<'_>) {
        if matches!(event, Event::Notice(_) | Event::Host { .. }) {
            self.0.report(event);
        }
    }

    fn is_verbose(&self) -> bool {
        self.0.is_verbose()
    }
}

impl Work {
    fn host(&self) -> Result<(Context, HostRef), Error> {
        if !matches!(self.cx.transport, Transport::Ssh { .. }) {
            return Err(Error::Invalid("an SSH key, which a pool of hosts needs".to_owned()));
        }
        let host = self.machine.spec.host.as_deref().unwrap_or_default();
        let target = host.parse::<Target>().map_err(|error| Error::Invalid(error.to_string()))?;
        Ok((Context { progress: Arc::new(WithoutBatches(self.cx.progress.clone())), ..self.cx.clone() }, target.into()))
    }

    fn blocker(&self, outcome: &Outcome) -> Finding {
        let unnamed = || findings::unfinished(self.machine.title(), "it was not shown to work");
        outcome.report.blockers().next().cloned().unwrap_or_else(unnamed)
    }

    async fn add(&self, mode: RunMode) -> Result<Outcome, Error> {
        let (cx, host) = self.host()?;
        let spec = self.machine.spec.node.node_spec(&self.machine.spec.pool);
        let options = AddOptions { verify: true, wait_timeout: STEP_TIMEOUT, ..AddOptions::default() };
        let config = AddConfig { options, mode, parallel: 1, ..AddConfig::default() };
        let outcome = Box::pin(add::add(&cx, vec![NewNode { host, spec }], &config)).await?.pop();
        outcome.filter(|outcome| outcome.kind != OutcomeKind::Interrupted).ok_or(Error::Interrupted)
    }

    pub async fn join_host(&mut self) -> Pause {
        let is_new = self.machine.status.phase == Phase::Pending;
        let outcome = match self.add(if is_new { RunMode::DryRun } else { RunMode::Apply }).await {
            Ok(outcome) => outcome,
            Err(Error::Interrupted) => return Ok(Duration::ZERO),
            Err(error) => return self.wait(5, error.to_string()).await,
        };
        let node = outcome.report.node.clone().or(outcome.planned_node.clone());
        let status =
            MachineStatus { node: node.clone().or(self.machine.status.node.clone()), ..self.machine.status.clone() };
        if outcome.is_broken() {
            return self.save(status.fail(self.blocker(&outcome), now())).await;
        }
        if !is_new {
            return self.save(status.enter(Phase::Ready, now())).await;
        }
        let session = self.session.clone();
        let _claiming = session.claiming.lock().await;
        if let Some(name) = &node {
            if session.api.node(name).await?.is_some() {
                return self.fail(findings::host_in_use(self.machine.title(), name)).await;
            }
            let (_, machines) = session.api.pools().await?.unwrap_or_default();
            let mut others =
                machines.iter().filter(|other| other.name != self.machine.name && other.status.requested.is_some());
            if let Some(other) =
                others.find(|other| other.status.phase != Phase::Failed && other.node_name() == Some(name))
            {
                return self.fail(findings::name_claimed(self.machine.title(), name, other.title())).await;
            }
        }
        self.save(MachineStatus {
            requested: Some(now()),
            is_request_settled: true,
            ..status.enter(Phase::Joining, now())
        })
        .await
    }

    pub async fn give_back(&mut self, node: Option<&Node>, pods: &[Pod], mut consent: Consent) -> Pause {
        consent.listed.extend(drain::losses(&pods.iter().filter(|pod| pod.deleting).cloned().collect::<Vec<_>>()));
        let confirm = OwnRemoval {
            node: node.map(|node| node.uid.clone()),
            is_declared_off: node.is_some_and(|node| node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)),
        };
        let options = RemoveOptions { skip_reset: false, consent };
        let config = RemoveConfig { options, drain_timeout: STEP_TIMEOUT, parallel: 1, ..RemoveConfig::default() };
        let outcome = match self.remove(confirm, &config).await {
            Ok(outcome) => outcome,
            Err(Error::Interrupted) => return Ok(Duration::ZERO),
            Err(error) => return self.wait(5, error.to_string()).await,
        };
        self.session
            .record_losses(&self.machine, outcome.report.losses.iter().filter(|loss| loss.lost).cloned().collect());
        match (outcome.kind, node) {
            (OutcomeKind::Done, _) => self.save(self.machine.status.enter(Phase::Deleting, now())).await,
            // Someone has deleted its Node or taken it out of the pool, so the host is no longer joinctl's to reset.
            (OutcomeKind::Refused | OutcomeKind::Declined, None) => {
                self.report_not_reset().await;
                self.save(self.machine.status.enter(Phase::Deleting, now())).await
            }
            (OutcomeKind::Refused | OutcomeKind::Declined, Some(node)) if !node.is_ready() => {
                self.block(RETRY_SECONDS, findings::left_cordoned(&self.machine, &node.name)).await
            }
            _ => self.block(RETRY_SECONDS, self.blocker(&outcome)).await,
        }
    }

    async fn report_not_reset(&self) {
        let host = self.machine.spec.host.as_deref().unwrap_or_default();
        let message = format!(
            "{} has left the pool without a reset: it has no Node with the pool's label, and joinctl could not or may not \
            reset it. It may still be, or become again, a node of this cluster. To reset it, run: joinctl remove {}",
            self.machine.title(),
            quote(host)
        );
        self.cx.progress.report(Event::Notice(&message));
        self.session.event(&self.pool, true, "NotReset", &message).await;
    }

    async fn remove(&self, confirm: OwnRemoval, config: &RemoveConfig) -> Result<Outcome, Error> {
        let (cx, host) = self.host()?;
        let outcome =
            Box::pin(remove::remove(&Context { confirm: Arc::new(confirm), ..cx }, &[host], config)).await?.pop();
        outcome.filter(|_| !self.cx.cancel.is_cancelled()).ok_or(Error::Interrupted)
    }
}
