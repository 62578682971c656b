//! What a bundle holds of one host, besides its facts.

use std::time::Duration;

use futures::future::join_all;
use joinctl_cloud::ErrorKind;
use joinctl_core::bundle::{Kind, Log};
use joinctl_core::collect::{LogSource, log_sources};
use joinctl_core::context::{HostContext, gaps, stage, vm};
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{CloudUse, Facts};
use joinctl_reach::{Exec, ExecError};
use k8s_openapi::api::core::v1::Pod;

use super::objects;
use crate::api::{ApiClient, pods_on};
use crate::bundle::{Content, Item, ItemState, Missing};
use crate::collect::HostCollector;
use crate::transport::Transport;

const LOG_TIMEOUT: Duration = Duration::from_secs(30);
const KUBELET_LOG_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOG_BYTES: usize = 16 << 20;
const MAX_KUBELET_LOG_LINES: u32 = 20_000;

/// What the facts say of where to look.
struct Sources<'a> {
    node: Option<&'a str>,
    /// Or why it could not be read.
    host: Result<&'a Host, String>,
    runtime: &'static str,
}

impl<'a> Sources<'a> {
    fn of(facts: &'a Facts) -> Self {
        let context = HostContext::new(facts);
        Self {
            node: context.node.map(|node| node.name.as_str()),
            host: context.read_host.ok_or_else(|| gaps::unread_reason(&context).unwrap_or_default()),
            runtime: if stage::is_hosted(&context) { "crio" } else { "containerd" },
        }
    }
}

fn item(path: impl Into<String>, content: Result<Content, Missing>) -> Item {
    Item { path: path.into(), content }
}

/// Their paths are within the host's folder.
pub async fn items(host: &HostCollector<'_>, facts: &Facts) -> Vec<Item> {
    let (mut items, console) = futures::join!(pods_and_logs(host, facts), console(host, facts));
    items.extend(console);
    items
}

async fn console(host: &HostCollector<'_>, facts: &Facts) -> Option<Item> {
    let id = vm::own_id(&HostContext::new(facts)).filter(|_| facts.intent.cloud_use != CloudUse::Never)?;
    let log = host.platforms().ok()?.clouds.console(&id, MAX_LOG_BYTES).await;
    // A Node's provider ID is no promise that the operator has that cloud's command line, or a login to it.
    let is_expected = facts.intent.vm.is_some() || matches!(facts.result_of(&Probe::Vm(id)), Some(ProbeResult::Vm(_)));
    let content = log.map(|text| Content::Log(Log::Boot, text)).map_err(|error| {
        let has_failed = is_expected && error.kind != ErrorKind::NotEnabled;
        Missing(if has_failed { ItemState::Failed } else { ItemState::Skipped }, error.message)
    });
    Some(item("console.log", content))
}

async fn pods_and_logs(host: &HostCollector<'_>, facts: &Facts) -> Vec<Item> {
    let sources = Sources::of(facts);
    let cx = host.collector.context();
    let node = sources.node.zip(cx.api.as_deref().ok());
    let mut items = Vec::new();
    if let Some((node, api)) = node {
        items.push(item("pods.json", objects(Kind::Pod, api.all::<Pod>().list(&pods_on(node)).await)));
    }
    match sources.host {
        Ok(read) => {
            items.extend(unread_sections(read));
            for source in log_sources(read, MAX_LOG_BYTES) {
                items.push(item(&source.name, over_ssh(host, &source).await));
            }
        }
        Err(reason) => {
            let was_tried = !matches!(cx.transport, Transport::None) && host.host.login_obstacle.is_none();
            items.push(item(
                "host",
                Err(Missing(if was_tried { ItemState::Failed } else { ItemState::Skipped }, reason)),
            ));
            if let Some((node, api)) = node {
                items.extend(join_all(["kubelet", sources.runtime].map(|unit| through_kubelet(api, node, unit))).await);
            }
        }
    }
    items
}

fn unread_sections(host: &Host) -> Vec<Item> {
    let unfinished = host.unfinished.iter().map(|section| {
        let missing = Missing(ItemState::TimedOut, "reading it timed out, or gave over 4 MB".to_owned());
        item(format!("facts.json#{section}"), Err(missing))
    });
    let failed = host.failed.iter().map(|(section, reason)| {
        item(format!("facts.json#{section}"), Err(Missing(ItemState::Failed, reason.clone())))
    });
    let missing = host.coverage().missing_sections().map(|section| {
        item(
            format!("facts.json#{}", section.name()),
            Err(Missing(ItemState::Failed, "the script did not print it".to_owned())),
        )
    });
    let mut items: Vec<Item> = unfinished.chain(failed).collect();
    let missing: Vec<Item> = missing.filter(|missing| items.iter().all(|item| item.path != missing.path)).collect();
    items.extend(missing);
    items
}

async fn over_ssh(host: &HostCollector<'_>, source: &LogSource) -> Result<Content, Missing> {
    let script = source.script.clone().map_err(|reason| Missing(ItemState::Skipped, reason))?;
    let vantage = host.vantage().ok_or(Missing(ItemState::Failed, "there is no login".to_owned()))?;
    host.progress.command(&script);
    let exec = Exec { max_output: MAX_LOG_BYTES + 4096, ..Exec::new(script).as_root().deadline(LOG_TIMEOUT) };
    match vantage.exec(exec).await {
        Ok(output) if output.stdout.is_empty() && !output.stderr.is_empty() => {
            Err(Missing(ItemState::Failed, output.stderr))
        }
        // Half a line may have lost the start that shows what it is.
        Ok(output) if output.stdout.len() >= MAX_LOG_BYTES => {
            Ok(Content::Log(source.kind, output.stdout.split_once('\n').unwrap_or_default().1.to_owned()))
        }
        Ok(output) => Ok(Content::Log(source.kind, output.stdout)),
        Err(error @ ExecError::TimedOut { .. }) => Err(Missing(ItemState::TimedOut, error.to_string())),
        Err(error) => Err(Missing(ItemState::Failed, error.to_string())),
    }
}

async fn through_kubelet(api: &ApiClient, node: &str, unit: &str) -> Item {
    let path = format!("/logs/?query={unit}&tailLines={MAX_KUBELET_LOG_LINES}");
    let content = match api.kubelet_text(node, &path, KUBELET_LOG_TIMEOUT).await {
        // Without the feature, the kubelet ignores the query and lists /var/log.
        Ok(listing) if listing.trim_start().starts_with('<') => Err(Missing(
            ItemState::Skipped,
            "the kubelet serves journals only with enableSystemLogQuery and the NodeLogQuery feature".to_owned(),
        )),
        Ok(text) => Ok(Content::Log(Log::Service, text)),
        Err(error) => Err(error.into()),
    };
    item(format!("{unit}.log"), content)
}
