//! `joinctl dump`: everything that a diagnosis rests on, in one file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::join_all;
use joinctl_core::bundle::{Kind, Log};
use joinctl_core::diagnose::{Case, diagnose};
use joinctl_core::facts::question::{Answer, Question};
use joinctl_core::facts::{CloudUse, Facts};
use joinctl_core::report::{HostReport, Report};
use joinctl_core::shell;
use joinctl_reach::{Exec, ExecError};
use serde_json::json;

use super::sources::{Part, Sources};
use crate::api::{Api, ApiError, CSRS, escape, node_path};
use crate::bundle::{Content, Item, Missing, State, Writer};
use crate::cloud::NEVER_ENABLED;
use crate::collect::{SHARED_FOR, Visit};
use crate::fleet;
use crate::machines::Management;
use crate::render::{self, Format};

const ITEM_TIME: Duration = Duration::from_secs(30);
const LONGEST_LOG: usize = 16 << 20;
const JOURNAL_LINES: u32 = 20_000;
const UNITS: [&str; 14] = [
    "kubelet",
    "containerd",
    "crio",
    "k3s",
    "k3s-agent",
    "rke2-agent",
    "rke2-server",
    "rancher-system-agent",
    "jetpackd",
    "cloud-final",
    "etcd",
    "machine-config-daemon-pull",
    "machine-config-daemon-firstboot",
    "snap.microk8s.daemon-kubelite",
];
const JETPACK_LOGS: &str =
    "find /opt/cycle/jetpack/logs /var/log/waagent.log -type f -exec tail -v -n 5000 {} + 2>/dev/null";
const OBJECTS: [(&str, Kind, &str); 6] = [
    ("nodes", Kind::Node, "/api/v1/nodes"),
    ("leases", Kind::Lease, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"),
    ("csrs", Kind::Csr, CSRS),
    ("daemonsets", Kind::DaemonSet, "/apis/apps/v1/daemonsets"),
    ("kube-system-pods", Kind::Pod, "/api/v1/namespaces/kube-system/pods?limit=2000"),
    ("warnings", Kind::Event, "/api/v1/events?fieldSelector=type=Warning&limit=2000"),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The file to write, or a folder to write it in [default: joinctl-TIME.tar.gz]
    #[arg(short, long, value_name = "PATH", help_heading = None)]
    file: Option<PathBuf>,
}

pub async fn run(args: &Args, format: Format, verbose: bool) -> anyhow::Result<u8> {
    ensure!(format != Format::Html, "dump prints text or json; for a page, run `joinctl why --from BUNDLE -o html`");
    let mut found = args.sources.open(CloudUse::Always, verbose).await?;
    found.share_peers();
    let writer = Writer::create(args.file.as_deref())?;
    let hosts = fleet::each(&found.visits(), found.parallel, async |(collector, machine)| {
        let visit = collector.visit(machine);
        let facts = visit.look(collector.recent_cluster(SHARED_FOR), &found.intent).await;
        let folder = writer.host_folder(&facts.target);
        let (items, console) = futures::join!(host_items(&visit, &facts, &folder), console(&visit, &facts, &folder));
        let saved = writer.add_host(&folder, &facts, items.into_iter().chain(console).collect());
        // The report is of the saved facts, so that it cannot quote what was left out of them.
        saved.as_ref().map_or_else(|| HostReport { host: facts.target, ..HostReport::default() }, diagnose)
    })
    .await;
    for part in found.parts().filter(|part| part.title.is_empty() || !part.chosen.is_empty()) {
        cluster_items(part).await.into_iter().for_each(|item| writer.add(item));
    }
    found.management.iter().flat_map(management_items).for_each(|item| writer.add(item));
    let cluster = found.own.collector.recent_cluster(Duration::MAX).await;
    writer.add(Item { path: "report.json".to_owned(), content: Ok(Content::Report(Report::new(hosts))) });
    let cluster_size = cluster.ok().filter(|_| args.sources.is_whole_cluster()).map(|cluster| cluster.nodes().len());
    let (file, manifest) = writer.finish(cluster_size).context("cannot write the bundle")?;

    let missing: Vec<_> =
        manifest.items.iter().filter(|item| matches!(item.state, State::Failed | State::TimedOut)).collect();
    for item in &missing {
        crate::terminal::say(format!(
            "{} was not collected: {}",
            item.path,
            item.reason.as_deref().unwrap_or_default()
        ));
    }
    let printed = if format == Format::Json {
        render::json(&json!({"schema": 1, "file": file.to_string_lossy(), "items": manifest.items}))?
    } else {
        format!("{}\n", file.display())
    };
    render::print(printed.as_bytes())?;
    Ok(u8::from(!missing.is_empty()))
}

impl From<ApiError> for Missing {
    fn from(error: ApiError) -> Self {
        Self(if error.is_silence() { State::TimedOut } else { State::Failed }, error.message)
    }
}

async fn objects(api: &Api, kind: Kind, path: &str) -> Result<Content, Missing> {
    Ok(Content::Objects(kind, api.list(path).await?))
}

fn service_log(text: String) -> Content {
    Content::Log(Log::Service, text)
}

fn file_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

async fn cluster_items(Part { title, collector, .. }: &Part) -> Vec<Item> {
    let folder = if title.is_empty() { "cluster".to_owned() } else { format!("workloads/{}", file_name(title)) };
    let (cluster, mut items) = (collector.recent_cluster(Duration::MAX).await, Vec::new());
    for (name, kind, path) in OBJECTS {
        let content = match (&collector.api, &cluster) {
            (Err(reason), _) => Err(Missing(State::Skipped, reason.clone())),
            (_, Err(reason)) => Err(Missing(State::Failed, reason.clone())),
            (Ok(api), _) => objects(api, kind, path).await,
        };
        items.push(Item { path: format!("{folder}/{name}.json"), content });
    }
    if let Some(api) = collector.api.as_ref().ok().filter(|_| cluster.is_ok_and(|cluster| cluster.runs_rancher)) {
        let log = api.rancher_log(&format!("tailLines={JOURNAL_LINES}")).await;
        items
            .push(Item { path: format!("{folder}/rancher.log"), content: log.map(service_log).map_err(Missing::from) });
    }
    items
}

fn management_items(management: &Management) -> Vec<Item> {
    let objects = management.objects().into_iter().map(|(name, items)| Item {
        path: format!("cluster-api/{name}.json"),
        content: Ok(Content::Objects(Kind::Machinery, items)),
    });
    let logs = management.logs().into_iter().map(|(name, log)| Item {
        path: format!("cluster-api/{}.log", file_name(&name)),
        content: log.map(service_log).map_err(|reason| Missing(State::Failed, reason)),
    });
    objects.chain(logs).collect()
}

async fn console(visit: &Visit<'_>, facts: &Facts, folder: &str) -> Option<Item> {
    let id = Case::new(facts).vm_id().filter(|_| facts.intent.cloud_use != CloudUse::Never)?;
    let log = visit.collector.platforms.as_ref()?.clouds.console(&id, LONGEST_LOG).await;
    // A Node's provider ID is no promise that the operator has that cloud's command line, or a login to it.
    let is_expected = facts.intent.vm.is_some() || matches!(facts.answer(&Question::Vm(id)), Some(Answer::Vm(_)));
    let state =
        |reason: &str| if is_expected && !reason.contains(NEVER_ENABLED) { State::Failed } else { State::Skipped };
    Some(Item {
        path: format!("{folder}/console.log"),
        content: log.map(|text| Content::Log(Log::Boot, text)).map_err(|reason| Missing(state(&reason), reason)),
    })
}

async fn host_items(visit: &Visit<'_>, facts: &Facts, folder: &str) -> Vec<Item> {
    let case = Case::new(facts);
    let node = case.node.zip(visit.collector.api.as_deref().ok());
    let item = |name: &str, content| Item { path: format!("{folder}/{name}"), content };
    let mut items = Vec::new();
    if let Some((node, api)) = node {
        items.push(item(
            "pods.json",
            objects(api, Kind::Pod, &format!("/api/v1/pods?fieldSelector=spec.nodeName={}", escape(&node.name))).await,
        ));
    }
    let Some(host) = case.seen else {
        let reason = case.unseen_because().unwrap_or_default();
        let was_tried =
            !matches!(visit.collector.way, crate::collect::Way::Nowhere) && visit.machine.is_left_alone.is_none();
        items.push(item("host", Err(Missing(if was_tried { State::Failed } else { State::Skipped }, reason))));
        let logs = node.iter().flat_map(|(node, api)| {
            ["kubelet", if case.is_hosted() { "crio" } else { "containerd" }]
                .map(async |unit| item(&format!("{unit}.log"), through_kubelet(api, &node.name, unit).await))
        });
        items.extend(join_all(logs).await);
        return items;
    };
    items.extend(host.unfinished.iter().map(|section| {
        item(
            &format!("facts.json#{section}"),
            Err(Missing(State::TimedOut, "reading it hung, or gave over 4 MB".to_owned())),
        )
    }));
    items.extend(
        host.failed
            .iter()
            .map(|(part, reason)| item(&format!("facts.json#{part}"), Err(Missing(State::Failed, reason.clone())))),
    );
    for (program, path) in host.log_files() {
        let command = format!("tail -n {JOURNAL_LINES} -- {}", shell::quote(path));
        items.push(item(&format!("{program}-file.log"), over_ssh(visit, Log::Service, command).await));
    }
    let journal =
        |filter: &str| format!("journalctl -q -b --no-pager -o short-iso-precise -n {JOURNAL_LINES} {filter}");
    for unit in
        UNITS.into_iter().filter(|unit| host.service(unit).is_some() || ["kubelet", "containerd"].contains(unit))
    {
        let kind = if unit == "cloud-final" { Log::Boot } else { Log::Service };
        let content = match host.service(unit) {
            Some(_) => over_ssh(visit, kind, journal(&format!("-u {unit}"))).await,
            None => Err(Missing(State::Skipped, "it is not installed".to_owned())),
        };
        items.push(item(&format!("{unit}.log"), content));
    }
    items.push(item("system-warnings.log", over_ssh(visit, Log::Service, journal("-p warning")).await));
    if host.exists("/opt/cycle/jetpack") {
        items.push(item("jetpack.log", over_ssh(visit, Log::Boot, JETPACK_LOGS.to_owned()).await));
    }
    if !host.section("boot_log").trim().is_empty() {
        items.push(item(
            "cloud-init-output.log",
            over_ssh(visit, Log::Boot, "cat /var/log/cloud-init-output.log".to_owned()).await,
        ));
    }
    items
}

/// The end of a log matters most, so it is the start that is cut.
async fn over_ssh(visit: &Visit<'_>, kind: Log, command: String) -> Result<Content, Missing> {
    let host = visit.host().ok_or(Missing(State::Failed, "there is no login".to_owned()))?;
    visit.progress.detail('$', &command);
    let script = format!("{command} | tail -c {LONGEST_LOG}");
    match host.exec(Exec { max_output: LONGEST_LOG + 4096, ..Exec::new(script).as_root().deadline(ITEM_TIME) }).await {
        Ok(output) if output.stdout.is_empty() && !output.stderr.is_empty() => {
            Err(Missing(State::Failed, output.stderr))
        }
        // Half a line may have lost the start that shows what it is.
        Ok(output) if output.stdout.len() >= LONGEST_LOG => {
            Ok(Content::Log(kind, output.stdout.split_once('\n').unwrap_or_default().1.to_owned()))
        }
        Ok(output) => Ok(Content::Log(kind, output.stdout)),
        Err(error @ ExecError::TimedOut { .. }) => Err(Missing(State::TimedOut, error.to_string())),
        Err(error) => Err(Missing(State::Failed, error.to_string())),
    }
}

async fn through_kubelet(api: &Api, node: &str, unit: &str) -> Result<Content, Missing> {
    let path = format!("{}/proxy/logs/?query={unit}&tailLines={JOURNAL_LINES}", node_path(node));
    match api.text(&path, Duration::from_secs(10)).await? {
        // Without the feature, the kubelet ignores the query and lists /var/log.
        listing if listing.trim_start().starts_with('<') => Err(Missing(
            State::Skipped,
            "the kubelet serves journals only with enableSystemLogQuery and the NodeLogQuery feature".to_owned(),
        )),
        text => Ok(service_log(text)),
    }
}
