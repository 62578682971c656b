//! What `why` and `dump` look at, and with which access.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::stream::{self, StreamExt};
use joinctl_core::diagnose::survey;
use joinctl_core::facts::question::{Answer, KubeletReply};
use joinctl_core::facts::{CloudUse, Intent};
use joinctl_reach::{Connector, Target};

use super::{platform_flags, workloads};
use crate::access;
use crate::api::{self, Api, Wanted};
use crate::collect::{Collector, SHARED_FOR, Way};
use crate::fleet::{self, Fleet, Machine};
use crate::machines::Management;

/// With no host named, no more kubelets than this are tried, and no more nodes are logged in to.
pub const MOST_IN_DEPTH: usize = 200;

#[derive(clap::Args)]
pub struct Sources {
    /// [user@]host[:port], an ssh_config alias, or a Node's name [default: the nodes that need attention]
    #[arg(value_name = "HOST|NODE")]
    pub hosts: Vec<Target>,
    /// Look at the machine that joinctl runs on
    #[arg(long, conflicts_with_all = ["hosts", "no_ssh", "inventory"])]
    local: bool,
    /// Use only the API server
    #[arg(long)]
    no_ssh: bool,
    /// Do not log in to a healthy node to compare with
    #[arg(long)]
    no_peers: bool,
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    pub cluster: api::Args,
    #[command(flatten)]
    pub ssh: access::Args,
    #[command(flatten)]
    pub platforms: platform_flags::Args,
}

/// One cluster, and the machines to look at in it.
pub struct Part {
    /// Of a workload cluster; empty for the kubeconfig's own.
    pub title: String,
    pub collector: Collector,
    pub chosen: Vec<Machine>,
}

pub struct Found {
    pub own: Part,
    pub workloads: Vec<Part>,
    pub management: Option<Management>,
    pub intent: Intent,
    pub parallel: usize,
    /// What was looked at in Cluster API.
    pub summary: Vec<String>,
}

impl Found {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.own].into_iter().chain(&self.workloads)
    }

    pub fn share_peers(&mut self) {
        for part in [&mut self.own].into_iter().chain(&mut self.workloads) {
            part.collector.peers.shared_for = SHARED_FOR;
        }
    }

    pub fn visits(&self) -> Vec<(&Collector, &Machine)> {
        self.parts().flat_map(|part| part.chosen.iter().map(move |machine| (&part.collector, machine))).collect()
    }
}

impl Sources {
    pub async fn open(&self, cloud_use: CloudUse, verbose: bool) -> anyhow::Result<Found> {
        self.open_fleet(self.fleet.read_only(&self.hosts)?, cloud_use, verbose).await
    }

    pub async fn open_to_fix(&self, verbose: bool) -> anyhow::Result<Found> {
        self.open_fleet(self.fleet.read(&self.hosts)?, CloudUse::OnTrouble, verbose).await
    }

    async fn open_fleet(&self, fleet: Fleet, cloud_use: CloudUse, verbose: bool) -> anyhow::Result<Found> {
        let flags = &self.platforms;
        ensure!(
            flags.vm.is_none() || fleet.chosen.len() < 2,
            "--vm is one host's VM, and {} are named",
            fleet.chosen.len()
        );
        let is_named = !fleet.chosen.is_empty() || flags.vm.is_some();
        let options = if is_named { self.ssh.options()? } else { self.ssh.unattended_options()? };
        let connector = Arc::new(Connector::new(options));
        let ssh = Way::Ssh { connector: connector.clone(), wait: self.ssh.wait_for_ssh };
        let way = match (self.local, self.no_ssh) {
            (true, _) => Way::Local,
            (_, true) => Way::Nowhere,
            _ => ssh.clone(),
        };
        let can_do_without =
            flags.cluster.is_none() && (self.local || flags.vm.is_some() || (is_named && !self.no_ssh));
        let clouds = flags.clouds(verbose)?;
        let api = match self.cluster.is_at_hand() || !can_do_without {
            true => match Api::connect(&self.cluster, &ssh).await {
                Err(error) if can_do_without && !self.cluster.is_named() => Err(format!("{error:#}")),
                connected => Ok(Arc::new(connected?)),
            },
            false => Err("there is no kubeconfig".to_owned()),
        };
        let mut collector = Collector::new(way, api.clone(), Wanted { everything: true, ..Wanted::default() }, verbose);
        collector.platforms = Some(Rc::new(flags.platforms(clouds, connector, api, self.ssh.port())));
        (collector.peers.are_left_alone, collector.peers.known) = (self.no_peers, fleet.known.clone());
        let intent = flags.intent(Intent { listed: fleet.listed(), cloud_use, ..Intent::default() });
        let own = Part { title: String::new(), chosen: self.own_machines(&collector, fleet.chosen).await?, collector };
        let mut found = Found {
            own,
            workloads: Vec::new(),
            management: None,
            intent,
            parallel: fleet.parallel,
            summary: Vec::new(),
        };
        if self.is_whole_cluster() || flags.cluster.is_some() {
            workloads::add(self, &ssh, &mut found).await?;
        }
        Ok(found)
    }

    async fn own_machines(&self, collector: &Collector, named: Vec<Machine>) -> anyhow::Result<Vec<Machine>> {
        if self.local {
            let name = std::fs::read_to_string("/proc/sys/kernel/hostname")
                .map_err(|_| anyhow!("--local works only on Linux"))?;
            return Ok(vec![Machine::named(name.trim().to_owned())]);
        }
        match (&self.platforms.vm, &collector.platforms) {
            _ if self.platforms.cluster.is_some() => Ok(Vec::new()),
            (Some(id), Some(platforms)) if named.is_empty() => {
                let vm = platforms.clouds.vm(id).await.unwrap_or_default();
                let name = Some(vm.name.as_str()).filter(|name| !name.is_empty()).unwrap_or(id.short_name());
                Ok(vec![Machine::at(name, None, &self.in_dialling_order(vm.private, vm.public))])
            }
            _ if self.is_whole_cluster() => {
                let unwell = needing_attention(collector).await?.into_iter().map(Machine::named);
                Ok(unwell.chain(stale_agents(collector).await).collect())
            }
            _ => Ok(named),
        }
    }

    /// Behind a jump host the private address is the likelier one.
    pub fn in_dialling_order<T: Copy>(&self, private: Vec<T>, public: Vec<T>) -> Vec<T> {
        let is_inside = self.ssh.jumps() || self.platforms.azure_bastion.is_some();
        let order = if is_inside { [private, public] } else { [public, private] };
        order.iter().filter_map(|addresses| addresses.first().copied()).collect()
    }

    pub fn is_whole_cluster(&self) -> bool {
        let is_chosen = self.platforms.cluster.is_some() || self.platforms.vm.is_some();
        self.hosts.is_empty() && self.fleet.inventory.is_empty() && !self.local && !is_chosen
    }
}

/// Those that Rancher's log shows calling for a deleted cluster. A line of a log is no reason to log in anywhere.
async fn stale_agents(collector: &Collector) -> Vec<Machine> {
    let runs_rancher = collector.recent_cluster(Duration::MAX).await.is_ok_and(|cluster| cluster.runs_rancher);
    let Some(api) = collector.api.as_ref().ok().filter(|_| runs_rancher) else { return Vec::new() };
    let callers = joinctl_core::rancher::stale_callers(&api.rancher_refusals().await.unwrap_or_default());
    let is_left_alone = Some("only Rancher's log names it; name it yourself for a login");
    callers.iter().map(|address| Machine { is_left_alone, ..Machine::named(address.to_string()) }).collect()
}

pub async fn needing_attention(collector: &Collector) -> anyhow::Result<Vec<String>> {
    let api = collector.api.clone().map_err(|reason| anyhow!(reason))?;
    let (cluster, pending) =
        futures::join!(collector.read_cluster(), api.pods("fieldSelector=status.phase=Pending&limit=2000"));
    let cluster = cluster.map_err(|reason| anyhow!(reason))?;
    let nodes = cluster.nodes.as_ref().map_err(|reason| anyhow!("cannot list the Nodes: {reason}"))?;
    let tried = nodes.iter().filter(|node| node.is_ready() && nodes.len() <= MOST_IN_DEPTH).map(async |node| {
        let fails =
            matches!(api.ask_kubelet(&node.name).await, Ok(Answer::Kubelet(reply)) if reply != KubeletReply::Answered);
        fails.then(|| node.name.clone())
    });
    let silent: Vec<_> = stream::iter(tried).buffer_unordered(20).filter_map(async |name| name).collect().await;
    Ok(survey::needing_attention(&cluster, &pending.unwrap_or_default(), &silent))
}
