//! Saves everything that a diagnosis rests on in one file.

mod cluster;
mod host;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use futures::future::FutureExt;
use joinctl_core::diagnose::diagnose;
use joinctl_model::facts::{CloudUse, Intent};
use joinctl_model::report::{HostReport, Report};

use super::scope::{Scope, Selection};
use crate::api::ApiError;
use crate::batch;
use crate::bundle::{Content, Item, ItemState, Manifest, Missing, Writer};
use crate::collect::{Collector, SHARED_FOR};
use crate::context::Context;
use crate::error::Error;
use crate::fleet::HostRef;

/// `path` is a file that does not exist yet, or a folder. Returns the file that was written.
pub async fn dump(cx: &Context, scope: &Scope, path: Option<&Path>) -> Result<(PathBuf, Manifest), Error> {
    cx.unless_cancelled(run(cx, scope, path).boxed()).await?
}

async fn run(cx: &Context, scope: &Scope, path: Option<&Path>) -> Result<(PathBuf, Manifest), Error> {
    let selection = Selection::open(cx, scope, CloudUse::Always, SHARED_FOR).await?;
    let writer = Writer::create(path)?;
    let hosts = selection.hosts();
    let reports = batch::run(&*cx.progress, &hosts, scope.parallel, |(collector, host)| {
        save_host(&writer, collector, host, &selection.intent).boxed()
    })
    .await;
    let mut items = Vec::new();
    for cluster in selection.clusters() {
        if cluster.title.is_none() || !cluster.hosts.is_empty() {
            items.extend(cluster::items(cluster).await);
        }
    }
    items.extend(selection.management.iter().flat_map(cluster::management_items));
    items.push(Item { path: "report.json".to_owned(), content: Ok(Content::Report(Report::new(reports))) });
    items.into_iter().for_each(|item| writer.add(item));
    let cluster = selection.own.collector.recent_cluster(Duration::MAX).await;
    let cluster_size = cluster.ok().filter(|_| scope.is_whole_cluster()).map(|cluster| cluster.nodes().len());
    Ok(writer.finish(cluster_size).context("cannot write the bundle")?)
}

async fn save_host(writer: &Writer, collector: &Collector, host: &HostRef, intent: &Intent) -> HostReport {
    let host = collector.host(host);
    let facts = host.collect(collector.recent_cluster(SHARED_FOR), intent).await;
    let folder = writer.host_folder(&facts.target);
    let mut items = host::items(&host, &facts).await;
    items.iter_mut().for_each(|item| item.path = format!("{folder}/{}", item.path));
    // The report is of the saved facts, so that it cannot quote what was left out of them.
    match writer.add_host(&folder, &facts, items) {
        Some(saved) => diagnose(&saved),
        None => HostReport { host: facts.target, ..HostReport::default() },
    }
}

impl From<ApiError> for Missing {
    fn from(error: ApiError) -> Self {
        Self(if error.is_timeout() { ItemState::TimedOut } else { ItemState::Failed }, error.to_string())
    }
}

fn objects<K: serde::Serialize>(
    kind: joinctl_core::bundle::Kind,
    listed: Result<Vec<K>, ApiError>,
) -> Result<Content, Missing> {
    Ok(Content::Objects(kind, listed?.iter().map(|object| serde_json::json!(object)).collect()))
}
