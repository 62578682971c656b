//! Runs one probe, from the place that it names.

use std::sync::Arc;
use std::time::Duration;

use futures::future::FutureExt;
use joinctl_core::diagnose::probe_scripts;
use joinctl_core::jobs::agents;
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::facts::{Fact, Purpose};
use joinctl_reach::{Exec, ExecError, Local, Vantage, probe_link};
use tokio::time::timeout;

use super::HostCollector;

/// Every probe has its own, shorter, timeout. This one is for those that queue for a scarce SSH session.
const PROBE_TIMEOUT: Duration = Duration::from_secs(25);
/// A cloud's command line is run several times over, and each run takes seconds.
const CLOUD_TIMEOUT: Duration = Duration::from_secs(120);
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(9);
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_SCRIPT_OUTPUT_BYTES: usize = 1 << 20;
const MAX_CONSOLE_BYTES: usize = 512 << 10;

impl HostCollector<'_> {
    pub(super) async fn run_probe(&self, probe: Probe, purpose: Purpose) -> (Probe, ProbeResult) {
        let limit = if matches!(probe, Probe::Vm(_) | Probe::VmAt { .. } | Probe::Console(_)) {
            CLOUD_TIMEOUT
        } else {
            PROBE_TIMEOUT
        };
        let result = match timeout(limit, self.try_probe(&probe, purpose)).await {
            Ok(result) => result.unwrap_or_else(ProbeResult::Unknown),
            Err(_) => ProbeResult::Unknown("the check timed out".to_owned()),
        };
        (probe, result)
    }

    async fn try_probe(&self, probe: &Probe, purpose: Purpose) -> Fact<ProbeResult> {
        let api = || self.collector.cx.api.as_deref().map_err(String::clone);
        Ok(match probe {
            Probe::Link { from: ProbeOrigin::Vantage(name), link_probe } => {
                self.progress.command(&format!("(from {name}, dial {})", link_probe.url));
                ProbeResult::Link(self.platforms()?.probe_link(name, link_probe).boxed().await?)
            }
            Probe::Link { from, link_probe } => {
                let vantage = self.origin(from).await?;
                self.progress.command(&format!("(from {}, dial {})", vantage.name(), link_probe.url));
                ProbeResult::Link(probe_link(&*vantage, link_probe).await)
            }
            Probe::Vm(id) => {
                self.progress.waiting(format!("asking {} about its VM", id.cloud.name()));
                ProbeResult::Vm(self.platforms()?.clouds.vm(id).await?.into())
            }
            Probe::VmAt { near, address } => {
                ProbeResult::FoundVm(self.platforms()?.clouds.vm_at(near, *address).await?)
            }
            Probe::Console(id) => ProbeResult::Output(self.platforms()?.clouds.console(id, MAX_CONSOLE_BYTES).await?),
            Probe::Peer { node, address } => ProbeResult::Peer(self.peer_facts(node, *address, purpose).boxed().await?),
            Probe::Kubelet { node } => ProbeResult::Kubelet(api()?.ping_kubelet(node).await?),
            Probe::Workload { node } => {
                let (pods, events) = api()?.workload(node).await?;
                ProbeResult::Workload { pods, events }
            }
            Probe::PodLog { namespace, name } => ProbeResult::Kubelet(api()?.ping_pod_log(namespace, name).await?),
            Probe::AgentErrors { namespace, name } => {
                ProbeResult::Output(agents::last_errors(&api()?.end_of_log(namespace, name).await?))
            }
            Probe::ClusterDns => ProbeResult::DnsServices(api()?.dns_services().await?),
            Probe::Usage { node } => ProbeResult::Usage(api()?.pod_usage(node).await?),
            Probe::Record { node } => {
                let record = api()?.node_record(node).await?;
                ProbeResult::Output(record.map(|record| serde_json::json!(record).to_string()).unwrap_or_default())
            }
            Probe::Policies => ProbeResult::Policies(api()?.network_policies().await?),
            Probe::FarPods => ProbeResult::Pods(api()?.pods_to_dial().await?),
            Probe::PodsOf { app } => ProbeResult::Pods(api()?.pods_of_app(app).await?),
            Probe::ServerLog => ProbeResult::Output(api()?.management_server_refusals().await?),
            _ => self.run_probe_script(probe).await?,
        })
    }

    async fn run_probe_script(&self, probe: &Probe) -> Fact<ProbeResult> {
        let (from, script) = probe_scripts::script(probe).ok_or("there is no script for it")?;
        self.progress.command(&script);
        let is_inspection = matches!(probe, Probe::Inspect { .. });
        let limit = if is_inspection { INSPECTION_TIMEOUT } else { SCRIPT_TIMEOUT };
        let exec = Exec {
            as_root: from == ProbeOrigin::Host || is_inspection,
            max_output: MAX_SCRIPT_OUTPUT_BYTES,
            ..Exec::new(script).deadline(limit)
        };
        let output = match self.origin(&from).await?.exec(exec).await {
            Ok(output) if is_inspection && output.status != 0 && output.stdout.is_empty() => {
                return Err(format!("its script failed: {}", output.stderr.lines().next().unwrap_or_default()));
            }
            Ok(output) => output,
            // Each line of an inspection stands by itself.
            Err(ExecError::TimedOut { partial }) if is_inspection && !partial.stdout.is_empty() => partial,
            Err(error) => return Err(error.to_string()),
        };
        Ok(probe_scripts::read(probe, &output.stdout))
    }

    async fn origin(&self, origin: &ProbeOrigin) -> Fact<Arc<dyn Vantage>> {
        let vantage = match origin {
            ProbeOrigin::Here => Some(Arc::new(Local) as _),
            ProbeOrigin::Host => self.vantage(),
            ProbeOrigin::Vantage(name) => Some(self.platforms()?.session(name).boxed().await? as _),
            ProbeOrigin::Jump(index) => self.connection.lock().jumps.get(*index).cloned().map(|session| session as _),
            ProbeOrigin::Peer(node) => self.collector.peer_vantage(node),
        };
        vantage.ok_or_else(|| "there is no login there".to_owned())
    }
}
