//! The one gate that every change passes: it takes the host's lock, runs a plan, and leaves nothing behind.

mod drain;
mod node;
mod script;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use joinctl_core::facts::Facts;
use joinctl_core::plan::remote::{self, Run};
use joinctl_core::plan::{Action, Plan, Step};
use joinctl_core::report::{Loss, StepReport, StepState};
use joinctl_reach::Vantage;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::api::{self, Api, ApiError, token};
use crate::collect::{Peers, Visit};
use crate::supply::Line;
use crate::terminal::Progress;

const RENEW_LOCK: Duration = Duration::from_secs(12);
const TIDY_TIME: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// With what the step printed.
    #[error("{0}")]
    Failed(String),
    /// It does not answer, is starting, or is overloaded.
    #[error("the API server: {0}")]
    ApiUnavailable(String),
    #[error("the SSH connection was lost")]
    ConnectionLost,
    #[error("another run of joinctl took the host over")]
    LockLost,
    /// No failure: the plan calls for a new look before it goes on.
    #[error("the host kept needing changes")]
    LookAgain,
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.may_pass() {
            true => Self::ApiUnavailable(error.message),
            false => Self::Failed(format!("the API server: {error}")),
        }
    }
}

/// What a run did, whether or not it succeeded.
pub struct Finished {
    pub steps: Vec<StepReport>,
    /// Notes on what could not be cleaned up.
    pub left_behind: Vec<String>,
    pub losses: Vec<Loss>,
}

/// An object that must not outlive the run, and the request that creates it.
type Litter = (String, Shared<BoxFuture<'static, Result<(), ApiError>>>);

pub struct Runner<'a> {
    plan: &'a Plan,
    api: Result<Arc<Api>, String>,
    /// `None` when the plan runs nothing on the host.
    host: Option<Arc<dyn Vantage>>,
    run: Run,
    wait: Duration,
    clock_offset: i64,
    progress: &'a Progress,
    peers: &'a Peers,
    supply: Option<Line>,
    reports: RefCell<Vec<StepReport>>,
    litter: RefCell<Vec<Litter>>,
    losses: RefCell<Vec<Loss>>,
    waiting_since: Cell<Option<Instant>>,
    /// Every script of a run renews the lock.
    lock_touched: Cell<Instant>,
}

impl<'a> Runner<'a> {
    /// `None` when another run has had the host since `facts` were read, so that the plan may be stale.
    pub async fn begin(
        visit: &'a Visit<'_>,
        facts: &Facts,
        plan: &'a Plan,
        wait: Duration,
    ) -> Result<Option<Self>, Failure> {
        let id = token::random_word(12).map_err(|error| Failure::Failed(error.to_string()))?;
        let seen = facts
            .host
            .as_ref()
            .ok()
            .filter(|_| plan.steps().any(|step| step.commands().is_some() || step.action == Action::AwaitReady));
        let supply = match (&plan.supplies, &visit.collector.supply, visit.session()) {
            (Some(supplies), Some(supply), Some(session)) => {
                Some(supply.open(&session, supplies).await.map_err(Failure::Failed)?)
            }
            _ => None,
        };
        let runner = Self {
            plan,
            api: visit.collector.api.clone(),
            host: visit.host().filter(|_| seen.is_some()),
            run: Run { id, wait_seconds: wait.as_secs(), supply_port: supply.as_ref().map(|line| line.port) },
            supply,
            peers: &visit.collector.peers,
            wait,
            clock_offset: facts.cluster.as_ref().map_or(0, |cluster| cluster.clock_offset),
            progress: &visit.progress,
            reports: RefCell::default(),
            litter: RefCell::default(),
            losses: RefCell::default(),
            waiting_since: Cell::new(None),
            lock_touched: Cell::new(Instant::now()),
        };
        let Some(host) = seen else { return Ok(Some(runner)) };
        let taken = runner.exec(runner.run.lock(host.lock().0, runner.proves_node())).await?;
        match taken.status {
            0 => Ok(Some(runner)),
            remote::BUSY => Ok(None),
            _ => Err(Failure::Failed(taken.stderr)),
        }
    }

    /// A whole run of a plan that needs no watching.
    pub async fn run(
        visit: &'a Visit<'_>,
        facts: &Facts,
        plan: &'a Plan,
        wait: Duration,
    ) -> (Vec<StepReport>, Result<(), Failure>) {
        match Self::begin(visit, facts, plan, wait).await {
            Ok(Some(runner)) => {
                let outcome = runner.apply().await;
                (runner.finish(outcome.is_ok()).await.steps, outcome)
            }
            Ok(None) => (Vec::new(), Err(Failure::LockLost)),
            Err(failure) => (Vec::new(), Err(failure)),
        }
    }

    fn proves_node(&self) -> bool {
        self.plan.steps().any(|step| step.action == Action::AwaitReady)
    }

    /// Since when the run has depended on the kubelet, which may never come up.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since.get()
    }

    /// The name of the step that failed or is under way.
    pub fn failed_step(&self) -> String {
        self.reports
            .borrow()
            .iter()
            .find(|report| report.state == StepState::Failed)
            .map(|report| report.name.clone())
            .unwrap_or_default()
    }

    /// May be dropped at any point, as long as `finish` follows.
    pub async fn apply(&self) -> Result<(), Failure> {
        let steps = async {
            for step in self.plan.steps() {
                self.step(step).await?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = steps => outcome,
            () = self.renew_lock() => Err(Failure::LockLost),
        }
    }

    /// A step that needs the host will notice a lost connection itself.
    async fn renew_lock(&self) {
        loop {
            sleep_until(self.lock_touched.get() + RENEW_LOCK).await;
            if self.lock_touched.get().elapsed() < RENEW_LOCK {
                continue;
            }
            self.lock_touched.set(Instant::now());
            if self
                .exec(self.run.keep())
                .await
                .is_ok_and(|output| remote::Progress::parse(&output.stdout) == remote::Progress::LockLost)
            {
                return;
            }
        }
    }

    async fn step(&self, step: &Step) -> Result<(), Failure> {
        self.progress.say(format!("[{}] {}", step.name, step.title));
        if step.action == Action::LookAgain {
            return Err(Failure::LookAgain);
        }
        self.reports.borrow_mut().push(step.report(StepState::Failed));
        if matches!(
            step.action,
            Action::Join(_)
                | Action::JoinControlPlane { .. }
                | Action::AwaitKubelet(_)
                | Action::AwaitReady
                | Action::ApproveServing(_)
        ) && self.waiting_since().is_none()
        {
            self.waiting_since.set(Some(Instant::now()));
        }
        // Every action is safe to repeat, so one that finds the API server away waits for it.
        self.until(async || match self.act(step).await {
            Err(failure @ Failure::ApiUnavailable(_)) => Ok(Err(failure.to_string())),
            outcome => outcome.map(Ok),
        })
        .await?;
        if let Some(report) = self.reports.borrow_mut().last_mut() {
            report.state = StepState::Done;
        }
        Ok(())
    }

    async fn act(&self, step: &Step) -> Result<(), Failure> {
        match &step.action {
            Action::Script(commands) => self.script(step.name, commands, None).await?,
            Action::Join(commands) => self.join(step.name, commands, "").await?,
            Action::JoinControlPlane { commands, donor, fetch } => {
                let certificates =
                    format!("certificates={}\n", joinctl_core::shell::quote(&self.on_peer(donor, fetch).await?));
                self.join(step.name, commands, &certificates).await?;
            }
            Action::OnPeer { node, commands } => drop(self.on_peer(node, commands).await?),
            Action::LookAgain => {}
            Action::Apply(objects) => self.apply_objects(objects).await?,
            Action::BeginUpgrade { node_uid, uncordons } => self.begin_upgrade(node_uid, *uncordons).await?,
            Action::AwaitKubelet(version) => self.await_kubelet(*version).await?,
            Action::EndUpgrade { uncordons } => self.end_upgrade(*uncordons).await?,
            Action::DeleteTokens(ids) => {
                for id in ids {
                    self.api()?.delete(&token::path(id)).await?;
                }
            }
            Action::MarkNotReady => self.mark_not_ready().await?,
            Action::Label { labels, taints } => self.label(labels, taints).await?,
            Action::AwaitReady => self.await_ready().await?,
            Action::ApproveServing(machine) => self.approve_serving(machine).await?,
            Action::Verify { image, reads_log, patience } => self.verify(image, *reads_log, *patience).await?,
            Action::Annotate(key, value) => self.annotate(key, value).await?,
            Action::Record(machine) => self.record(machine).await?,
            Action::Cordon { node_uid } => self.cordon(node_uid).await?,
            Action::CordonControlPlane(departure) => self.cordon_control_plane(departure).await?,
            Action::Evict(drain) => self.evict(drain).await?,
            Action::DeleteNode { drain, pods_have_ended } => self.delete_node(drain, *pods_have_ended).await?,
            Action::DeletePod { namespace, name, uid } => {
                self.api()?.delete_with_uid(&api::pod_path(namespace, name), uid, None).await?;
            }
            Action::GrantBootstrap(right) => self.grant(*right).await?,
        }
        Ok(())
    }

    fn api(&self) -> Result<&Arc<Api>, Failure> {
        self.api.as_ref().map_err(|reason| Failure::Failed(reason.clone()))
    }

    /// Creates something that `sweep` deletes. The request is never abandoned half sent, or the deletion could overtake it.
    async fn create_litter(
        &self,
        path: String,
        create: impl Future<Output = Result<(), ApiError>> + Send + 'static,
    ) -> Result<(), Failure> {
        let creation = create.boxed().shared();
        self.litter.borrow_mut().push((path, creation.clone()));
        Ok(creation.await?)
    }

    /// Returns what could not be deleted.
    async fn sweep(&self) -> Vec<String> {
        let mut left = Vec::new();
        let litter = self.litter.borrow().clone();
        for (path, creation) in litter {
            let Ok(api) = self.api() else { break };
            let deletion = async {
                // A refusal made nothing. Silence may have.
                if creation.await.is_err_and(|error| error.code.is_some_and(|code| code < 500)) {
                    Ok(())
                } else {
                    api.delete(&path).await
                }
            };
            match timeout(TIDY_TIME, deletion).await {
                Ok(Ok(())) => self.litter.borrow_mut().retain(|(other, _)| *other != path),
                _ => {
                    left.push(format!("{path} could not be deleted; it expires by itself, and the next run deletes it"))
                }
            }
        }
        left
    }

    pub async fn finish(self, succeeded: bool) -> Finished {
        let was_joining = self.failed_step() == "join";
        let unlock = self.run.unlock(was_joining, succeeded && self.proves_node());
        let (left, _) = futures::join!(self.sweep(), timeout(TIDY_TIME, self.exec(unlock)));
        Finished { steps: self.reports.take(), left_behind: left, losses: self.losses.take() }
    }

    /// Asks until it gets a value, showing each reason to wait. The last reason is the failure.
    async fn until<T>(&self, ask: impl AsyncFn() -> Result<Result<T, String>, Failure>) -> Result<T, Failure> {
        let start = Instant::now();
        loop {
            let reason = match ask().await? {
                Ok(value) => return Ok(value),
                Err(reason) => reason,
            };
            let waited = start.elapsed();
            if waited >= self.wait {
                return Err(Failure::Failed(format!(
                    "after {}, still waiting for {reason}",
                    humantime::format_duration(self.wait)
                )));
            }
            if waited > Duration::from_secs(3) {
                self.progress.waiting(format!("waiting for {reason}"));
            }
            sleep((waited / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }
}

/// An API server that does not answer, or is overloaded, is a reason to wait. One that refuses is not.
fn patiently<T>(result: Result<T, ApiError>) -> Result<Result<T, String>, Failure> {
    match result {
        Err(error) if error.may_pass() || error.code == Some(409) => Ok(Err(format!("the API server: {error}"))),
        other => Ok(Ok(other?)),
    }
}
