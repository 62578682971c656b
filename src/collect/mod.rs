//! Gathers one machine's facts. It decides nothing: `next_probes` says what to ask.

mod answers;
mod login;
mod peers;
mod platforms;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use futures::stream::{FuturesUnordered, StreamExt};
use joinctl_core::diagnose::next_probes;
use joinctl_core::facts::cluster::{Cluster, Node};
use joinctl_core::facts::host::{self, Host, Scope};
use joinctl_core::facts::question::{Answer, Question};
use joinctl_core::facts::{Fact, Facts, Intent, Purpose};
use joinctl_reach::{Connector, Exec, ExecError, Session, SshOptions, Vantage};
use tokio::time::{Instant, timeout};

pub use self::login::Reached;
pub use self::peers::Peers;
pub use self::platforms::{Platforms, Spot};
use crate::api::{Api, Via, Wanted};
use crate::clock;
use crate::fleet::Machine;
use crate::supply::Supply;
use crate::terminal::Progress;

const MOST_QUESTIONS: usize = 150;
/// Every probe has its own, shorter, deadline. This one is for those that queue for a scarce SSH session.
const QUESTION_TIME: Duration = Duration::from_secs(25);
/// A cloud's command line is run several times over, and each run takes seconds.
const CLOUD_TIME: Duration = Duration::from_secs(120);

/// The seconds that each section of a host's facts gets: at first, after one has hung, and where everything is slow.
const QUICK_READ: u64 = 3;
const SECOND_READ: u64 = 12;
const SLOW_HOST_READ: u64 = 60;
/// One hung daemon holds up no more sections than this.
const MOST_HUNG_SECTIONS: usize = 4;

/// How old what the hosts of a fleet share may be: the cluster's facts, and a peer's.
pub const SHARED_FOR: Duration = Duration::from_secs(10);

pub type ClusterRead = Shared<BoxFuture<'static, Fact<Arc<Cluster>>>>;

/// How the host is reached.
#[derive(Clone)]
pub enum Way {
    Ssh {
        connector: Arc<Connector>,
        wait: Option<Duration>,
    },
    /// joinctl runs on it.
    Local,
    /// It is not.
    Nowhere,
}

impl Way {
    pub fn ssh(options: SshOptions, wait: Option<Duration>) -> Self {
        Self::Ssh { connector: Arc::new(Connector::new(options)), wait }
    }

    pub fn via(&self, machine: &Machine) -> Option<Via> {
        let Self::Ssh { connector, .. } = self else { return None };
        (!machine.is_local()).then(|| Via { connector: connector.clone(), machine: machine.clone() })
    }
}

pub struct Collector {
    pub way: Way,
    pub api: Fact<Arc<Api>>,
    pub wanted: Wanted,
    pub verbose: bool,
    pub peers: Peers,
    /// For `why` and `dump`.
    pub platforms: Option<Rc<Platforms>>,
    /// With `--offline`.
    pub supply: Option<Arc<Supply>>,
    /// Stands for the cluster that `create` has yet to make.
    pub planned: Option<Arc<Cluster>>,
    /// Gives the Nodes, where they are already being watched.
    pub watched: Option<Box<dyn Fn() -> Vec<Node>>>,
    /// How long to wait for an API server that is away. A diagnosis names that instead.
    pub api_timeout: Duration,
    latest: RefCell<Option<(Instant, ClusterRead)>>,
}

impl Collector {
    pub fn new(way: Way, api: Fact<Arc<Api>>, wanted: Wanted, verbose: bool) -> Self {
        Self {
            way,
            api,
            wanted,
            verbose,
            peers: Peers::default(),
            platforms: None,
            supply: None,
            planned: None,
            watched: None,
            api_timeout: Duration::ZERO,
            latest: RefCell::default(),
        }
    }

    /// One read serves every host that looks within `age` of it.
    pub fn recent_cluster(&self, age: Duration) -> ClusterRead {
        let recent =
            self.latest.borrow().clone().filter(|(began, read)| began.elapsed() <= age || read.peek().is_none());
        recent.map_or_else(|| self.read_cluster(), |(_, read)| read)
    }

    /// The next look reads the cluster anew.
    pub fn forget_cluster(&self) {
        self.latest.take();
    }

    /// Starts when it is first awaited, and can serve many hosts.
    pub fn read_cluster(&self) -> ClusterRead {
        let (api, wanted, planned) = (self.api.clone(), self.wanted.clone(), self.planned.clone());
        let nodes = self.watched.as_ref().map(|nodes| nodes());
        let api_timeout = self.api_timeout;
        let read = async move {
            if let Some(planned) = planned {
                return Ok(planned);
            }
            let api = api?;
            let mut cluster = api.read_when_up(&wanted, nodes, api_timeout).await?;
            if wanted.approves && cluster.kubelet_config()["serverTLSBootstrap"] == true {
                cluster.operator_lacks.extend(api.operator_lacks(&crate::api::rights::TO_APPROVE).await);
            }
            Ok(Arc::new(cluster))
        };
        let read = read.boxed().shared();
        self.latest.replace(Some((Instant::now(), read.clone())));
        read
    }

    pub fn visit(&self, machine: &Machine) -> Visit<'_> {
        Visit {
            collector: self,
            machine: machine.clone(),
            progress: Progress::new(&machine.name, self.verbose),
            reached: Default::default(),
            is_slow: Cell::new(false),
        }
    }
}

/// One machine, and the logins that are kept from one look at it to the next.
pub struct Visit<'a> {
    pub collector: &'a Collector,
    pub machine: Machine,
    pub progress: Progress,
    reached: RefCell<Reached>,
    is_slow: Cell<bool>,
}

impl Visit<'_> {
    pub fn host(&self) -> Option<Arc<dyn Vantage>> {
        self.reached.borrow().host.clone()
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.reached.borrow().session.clone()
    }

    pub async fn look_again(&self, intent: &Intent) -> Facts {
        self.look(self.collector.read_cluster(), intent).await
    }

    /// The login and the cluster are read side by side, and each question is put as soon as the answers so far call for it.
    pub async fn look(&self, cluster: ClusterRead, intent: &Intent) -> Facts {
        let mut arrival = std::pin::pin!(self.arrive(cluster.clone(), intent).fuse());
        let mut arrived = None;
        let cluster = loop {
            tokio::select! {
                cluster = cluster.clone() => break cluster,
                found = &mut arrival => arrived = Some(found),
            }
        };
        let mut facts = Facts::new(&self.machine.name, clock::now(), intent.clone(), cluster);
        facts.ssh = matches!(self.collector.way, Way::Ssh { .. }).then(Default::default);
        (facts.lineage, facts.is_arriving) = (self.machine.lineage.clone(), true);
        // Under --wait-for-ssh the login may take minutes, and what was asked meanwhile would be stale by then.
        if arrived.is_none() && matches!(self.collector.way, Way::Ssh { wait: Some(_), .. }) {
            arrived = Some((&mut arrival).await);
            facts.cluster = self.collector.read_cluster().await;
        }
        let (mut asked, mut open) = (Vec::<Question>::new(), FuturesUnordered::new());
        loop {
            if let Some((host, now)) = arrived.take() {
                let reached = self.reached.borrow();
                (facts.ssh, facts.bastion) = (reached.attempt.clone(), reached.bastion.clone());
                (facts.host, facts.now, facts.is_arriving) = (host, now, false);
            }
            for question in next_probes(&facts) {
                if asked.len() < MOST_QUESTIONS && !asked.iter().any(|earlier| earlier.same_as(&question)) {
                    asked.push(question.clone());
                    let purpose = intent.purpose;
                    open.push(async move {
                        let is_clouds = matches!(question, Question::Vm(_) | Question::Console(_));
                        let answer = timeout(
                            if is_clouds { CLOUD_TIME } else { QUESTION_TIME },
                            self.answer(&question, purpose),
                        )
                        .await;
                        (question, answer.unwrap_or_else(|_| Answer::Unknown("it took too long".to_owned())))
                    });
                }
            }
            tokio::select! {
                found = &mut arrival, if facts.is_arriving => arrived = Some(found),
                Some(answered) = open.next() => facts.answers.push(answered),
                else => return facts,
            }
        }
    }

    /// The host's facts, and the operator's clock at that moment.
    async fn arrive(&self, cluster: ClusterRead, intent: &Intent) -> (Fact<Host>, i64) {
        if !self.reached.borrow().is_open() {
            let reached = Box::pin(self.reach(cluster, intent)).await;
            self.reached.replace(reached);
        }
        let (host, absence, as_root) = {
            let reached = self.reached.borrow();
            (reached.host.clone(), reached.absence(), reached.is_root)
        };
        let (now, scope) =
            (clock::now(), if intent.purpose == Purpose::Diagnose { Scope::Platforms } else { Scope::Host });
        match host {
            Some(host) if as_root => {
                self.progress.detail('$', "(one read-only script that collects the host's facts)");
                if !self.is_slow.get() {
                    let quick = read_host(&*host, scope, true, QUICK_READ).await;
                    if quick.as_ref().is_ok_and(Host::is_whole) {
                        return (quick, now);
                    }
                    let is_slow =
                        |read: &Host| !read.has_section("paths") || read.unfinished.len() > MOST_HUNG_SECTIONS;
                    self.is_slow.set(quick.as_ref().map_or(true, is_slow));
                    self.progress.waiting("it is slow to read; trying once more");
                }
                let seconds = if self.is_slow.get() { SLOW_HOST_READ } else { SECOND_READ };
                let now = clock::now();
                (read_host(&*host, scope, true, seconds).await, now)
            }
            _ => (Err(absence), now),
        }
    }
}

async fn read_host(host: &dyn Vantage, scope: Scope, as_root: bool, patience_seconds: u64) -> Fact<Host> {
    let exec = Exec {
        as_root,
        max_output: 24 << 20,
        ..Exec::new(host::script(scope, patience_seconds)).deadline(Duration::from_secs(patience_seconds + 3))
    };
    let output = match host.exec(exec).await {
        Ok(output) | Err(ExecError::TimedOut { partial: output }) => output,
        Err(ExecError::NotRoot) => return Err("it can be read only as root".to_owned()),
        Err(error) => return Err(error.to_string()),
    };
    let read = Some(Host::from_output(&output.stdout)).filter(Host::is_readable);
    read.ok_or_else(|| {
        format!("the script that reads it did not finish. {}", output.stderr.lines().next().unwrap_or_default())
            .trim()
            .to_owned()
    })
}
