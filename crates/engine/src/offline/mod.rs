//! For `--offline`: this machine downloads what the hosts ask for, once for all of them, and serves it through SSH.

mod download;
mod proxy;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use joinctl_model::formats::image::upstream_of;
use joinctl_model::spec::Egress;
use joinctl_model::step::AllowedDownloads;
use joinctl_reach::Session;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::download::Download;
use self::proxy::ProxyServer;

const FORWARDING_DENIED: &str =
    "--offline needs a port forwarded back from the host, which its sshd forbids (AllowTcpForwarding, PermitListen)";

pub struct DownloadCache {
    client: reqwest::Client,
    downloads: Mutex<HashMap<String, Download>>,
}

/// One host's proxy to the cache. Dropping it closes the proxy.
pub struct ProxyHandle {
    /// On the host's loopback.
    pub port: u16,
    server: Arc<ProxyServer>,
    _task: AbortOnDropHandle<()>,
}

impl DownloadCache {
    /// `None` when no host is offline.
    pub fn for_hosts<'a>(mut hosts: impl Iterator<Item = &'a Egress>) -> anyhow::Result<Option<Arc<Self>>> {
        if !hosts.any(|egress| egress.offline) {
            return Ok(None);
        }
        let client = joinctl_reach::http::client().context("cannot set up downloads")?;
        Ok(Some(Arc::new(Self { client, downloads: Mutex::default() })))
    }

    /// One that failed is tried again by the next to ask.
    fn download(&self, url: &str) -> Download {
        let mut downloads = self.downloads.lock();
        let known = downloads.get(url).filter(|known| !known.has_failed()).cloned();
        let download = known.unwrap_or_else(|| Download::start(self.client.clone(), url.to_owned()));
        downloads.insert(url.to_owned(), download.clone());
        download
    }

    /// Changes nothing on the host.
    pub async fn open_proxy(
        self: &Arc<Self>,
        session: &Session,
        egress: &Egress,
        allowed: &AllowedDownloads,
    ) -> Result<ProxyHandle, String> {
        let mut first_urls = allowed.first_urls.clone();
        first_urls.extend(manifest_url(egress, &allowed.first_image));
        for url in first_urls {
            let reason = match self.download(&url).head().await {
                Ok(head) if head.status.is_success() => continue,
                Ok(head) => head.status.to_string(),
                Err(reason) => reason,
            };
            return Err(format!("with --offline this machine does the fetching, and it cannot get {url}: {reason}"));
        }
        let forward = session.remote_forward().await.ok_or(FORWARDING_DENIED)?;
        let port = forward.port;
        let server = Arc::new(ProxyServer::new(self.clone(), egress.clone(), allowed, port));
        let task = AbortOnDropHandle::new(tokio::spawn(server.clone().serve(forward)));
        Ok(ProxyHandle { port, server, _task: task })
    }
}

impl ProxyHandle {
    /// What could not be downloaded, of which the host saw only a status.
    pub fn failures(&self) -> String {
        self.server.failures()
    }
}

fn registry_url(egress: &Egress, registry: &str, path: &str) -> String {
    match egress.mirror_of(registry) {
        Some(root) => format!("{root}/{path}?ns={registry}"),
        None => format!("{}/{path}", upstream_of(registry)),
    }
}

fn manifest_url(egress: &Egress, image: &str) -> Option<String> {
    let (registry, rest) = image.split_once('/')?;
    let (name, reference) = rest.split_once('@').or_else(|| rest.rsplit_once(':'))?;
    Some(registry_url(egress, registry, &format!("{}/manifests/{reference}", name.split(':').next()?)))
}
