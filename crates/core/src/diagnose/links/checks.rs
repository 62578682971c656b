//! The links that a host dials, each as the program that dials it would.

use url::Url;

use crate::cluster::{qualified_image, registry_of};
use crate::diagnose::{Case, Stage};
use crate::facts::Purpose;
use crate::facts::host::first_boot::PULL_UNIT;
use crate::facts::host::{Family, Host, settings};
use crate::facts::probe::{Trust, Walk};
use crate::facts::question::{Place, Question};
use crate::report::Link;
use crate::{proxy, repos};

/// Anonymous callers may read it, and it is larger than one packet.
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

#[derive(Clone, Debug)]
pub struct Check {
    pub link: Link,
    pub program: &'static str,
    pub walk: Walk,
    pub expect: Expect,
    pub blocks: bool,
    /// The listener, as a headline calls it. Empty for a link of the user's.
    pub what: &'static str,
    /// False when the program takes any certificate.
    pub verifies: bool,
}

/// What a good reply is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    ApiServer,
    Registry,
    /// A file that must be there.
    File,
    /// A web server, whatever it says of this path.
    Server,
    /// A path that a platform's server serves to anyone.
    Agent,
    /// A WebSocket, or the server's own demand for a token.
    Upgrade,
    /// A connection, and no more.
    Open,
}

impl Check {
    pub fn from(&self, from: Place, proxy: Option<String>) -> Question {
        Question::Walk { from, walk: Walk { proxy, ..self.walk.clone() } }
    }

    pub fn question(&self) -> Question {
        self.from(Place::Host, self.walk.proxy.clone())
    }

    /// Whether its URL leads to the dialler itself, and so means nothing anywhere else.
    pub fn is_local(&self) -> bool {
        let name = Url::parse(&self.walk.url).ok().as_ref().and_then(proxy::host_of).unwrap_or_default();
        name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    pub fn dialled_name(&self, through_proxy: bool) -> Option<String> {
        let url = self.walk.proxy.as_ref().filter(|_| through_proxy).unwrap_or(&self.walk.url);
        self.walk.via.map(|via| via.ip().to_string()).or_else(|| proxy::host_of(&Url::parse(url).ok()?))
    }
}

pub(super) fn check(case: &Case, host: &Host, link: Link, program: &'static str, url: String, expect: Expect) -> Check {
    let given =
        case.request().egress.http_proxy.as_ref().and_then(|_| crate::plan::egress::proxy_env(&case.subject()?));
    let proxy = match given {
        _ if expect == Expect::Open => None,
        // dnf has one proxy for everything.
        Some(env) if program == "dnf" => env.https,
        Some(env) => env.proxy_for(&url),
        None if link == Link::Packages => proxy::for_packages(host, &url),
        None => host.proxy_env(program).proxy_for(&url),
    };
    Check {
        link,
        program,
        walk: Walk { proxy, trust: Trust::System, now: host.clock().unwrap_or_default(), ..Walk::plain(url) },
        expect,
        blocks: true,
        what: match link {
            Link::Api => "the API server",
            Link::Registry => "the image registry",
            Link::Packages => "a package repository",
            _ => "",
        },
        verifies: true,
    }
}

pub fn all(case: &Case) -> Vec<Check> {
    if case.facts.intent.purpose == Purpose::Remove {
        return Vec::new();
    }
    if case.request().egress.offline || case.facts.intent.purpose == Purpose::Tunnel {
        return api(case);
    }
    if case.stage == Stage::Enrolling {
        return api(case).into_iter().chain(first_boot_registry(case)).collect();
    }
    [api(case), packages(case), registries(case)].concat()
}

pub fn api(case: &Case) -> Vec<Check> {
    let Some(host) = case.host.filter(|_| case.planned_cluster().is_none()) else { return Vec::new() };
    let cluster_ca = case.cluster.and_then(|cluster| cluster.ca());
    let mut wanted = Vec::new();
    let has_own = matches!(case.stage, Stage::Joined | Stage::Enrolling) && (case.is_member() || !case.is_adding());
    let bootstrap = host.kubelet_flag("bootstrap-kubeconfig").and_then(|path| {
        host.join_attempts().into_iter().find(|attempt| attempt.source == path && attempt.endpoint.is_some())
    });
    match case.credentials.as_ref().filter(|_| has_own) {
        Some(credentials) => wanted.extend(
            credentials.server.clone().map(|server| ("kubelet", server, credentials.ca.clone().or(cluster_ca))),
        ),
        None if case.stage == Stage::Enrolling && bootstrap.is_some() => wanted.extend(
            bootstrap.and_then(|attempt| Some(("kubelet", attempt.endpoint?, attempt.ca.or(cluster_ca.clone())))),
        ),
        // Its agent's link is the way in.
        None if case.stage == Stage::Enrolling && !case.is_hosted() => {}
        None => {
            // After discovery the kubelet uses the cluster's own endpoint, which may not be the one that kubeadm was given.
            let attempt = case.attempts().into_iter().find(|attempt| attempt.endpoint.is_some());
            wanted.extend(
                attempt.and_then(|attempt| Some(("kubeadm", attempt.endpoint?, attempt.ca.or(cluster_ca.clone())))),
            );
            wanted.extend(case.cluster.map(|cluster| ("kubelet", cluster.endpoint(), cluster_ca)));
        }
    }
    let checks = wanted.into_iter().map(|(program, server, ca)| {
        let mut check = check(
            case,
            host,
            Link::Api,
            program,
            format!("{}{CLUSTER_INFO}", server.trim_end_matches('/')),
            Expect::ApiServer,
        );
        check.walk.trust = Trust::Pem(ca.unwrap_or_default());
        check.walk.via = case.tunnel().map(|tunnel| tunnel.listen);
        check.walk.proxy = check.walk.proxy.filter(|_| check.walk.via.is_none());
        check
    });
    checks.collect()
}

pub fn lacks_kubernetes(case: &Case, host: &Host) -> bool {
    let is_to_be_replaced = case.stage == Stage::Fresh && case.needs().is_some_and(|needs| needs.kubernetes);
    !matches!(case.stage, Stage::Joined | Stage::Enrolling)
        && (is_to_be_replaced || !host.has_tool("kubelet") || !host.has_tool("kubeadm"))
}

fn packages(case: &Case) -> Vec<Check> {
    let Some(host) = case.host.filter(|host| host.unsupported().is_none()) else { return Vec::new() };
    let program = if host.os().family() == Some(Family::Dnf) { "dnf" } else { "apt" };
    let sources = repos::sources(host);
    let mut urls = Vec::new();
    let is_planned =
        if case.is_adding() { !case.is_member() } else { case.stage == Stage::Fresh || lacks_kubernetes(case, host) };
    if let Some((subject, needs)) = case.subject().zip(case.needs()).filter(|(_, needs)| is_planned && needs.any()) {
        urls.extend(needs.repos(&subject).into_iter().map(|repo| (repo.key_url, Expect::File)));
        let mirror = sources
            .iter()
            .filter(|source| source.is_distribution() && source.url.starts_with("http"))
            .find_map(|source| Url::parse(&source.url).ok());
        // Enterprise Linux's mirrors may want a client certificate, and their paths hold variables.
        urls.extend(
            mirror
                .filter(|url| program == "apt" || url.scheme() == "http")
                .map(|url| (format!("{}/", url.origin().ascii_serialization()), Expect::Server)),
        );
    }
    if !case.is_adding() && lacks_kubernetes(case, host) && case.stage == Stage::Attempted {
        let own = sources
            .iter()
            .filter(|source| source.is_kubernetes() && !source.is_retired() && !source.url.contains(['$', '@']));
        let index = if program == "apt" { "InRelease" } else { "repodata/repomd.xml" };
        let expect =
            |source: &repos::Source| if source.url.contains("pkgs.k8s.io") { Expect::File } else { Expect::Server };
        urls.extend(
            own.take(2).map(|source| (format!("{}/{index}", source.url.trim_end_matches('/')), expect(source))),
        );
    }
    urls.into_iter().map(|(url, expect)| check(case, host, Link::Packages, program, url, expect)).collect()
}

fn registries(case: &Case) -> Vec<Check> {
    let Some((host, cluster)) = case.host.zip(case.cluster) else { return Vec::new() };
    let settings = case.containerd_settings().and_then(|settings| settings.as_ref().ok());
    // Only containerd's way to a registry is known here, and not where its config file redirects it.
    if (case.stage == Stage::Joined && !case.uses_containerd())
        || settings.is_some_and(|settings| settings.has_inline_mirrors)
    {
        return Vec::new();
    }
    let pause =
        case.subject().map_or_else(|| cluster.pause_image(), |subject| crate::plan::runtime::pause_image(&subject));
    let mut images: Vec<(String, bool)> = if case.is_member() {
        let failing = case.pods().iter().flat_map(|pod| pod.waiting.iter().filter(|waiting| waiting.is_for_image()));
        let usual = (!case.is_adding())
            .then(|| (pause.clone(), !host.has_image(&pause) && !case.sandbox_failures().is_empty()));
        // One pod's typo in a registry's name is no fault of the node's.
        let is_clusters = |image: &str| {
            cluster
                .essential_images()
                .into_iter()
                .chain([pause.as_str()])
                .any(|own| registry_of(own) == registry_of(image))
        };
        failing.map(|waiting| (waiting.image.clone(), is_clusters(&waiting.image))).chain(usual).collect()
    } else {
        let needed = [pause.as_str()].into_iter().chain(cluster.essential_images());
        needed.filter(|image| !host.has_image(&qualified_image(image))).map(|image| (image.to_owned(), true)).collect()
    };
    images.sort_by_key(|(_, blocks)| !blocks);
    let mut checks: Vec<Check> = Vec::new();
    for (image, blocks) in images {
        let registry = registry_of(&image);
        let given = case
            .request()
            .egress
            .mirror_of(&registry)
            .and_then(|root| Some((format!("{}/v2/", root.split_once("/v2")?.0), false)));
        let (url, is_custom) = given.unwrap_or_else(|| registry_url(host, &registry));
        let is_known = |check: &Check| check.walk.url.starts_with(&url);
        if checks.len() >= 4 || checks.iter().any(is_known) {
            continue;
        }
        // hosts.toml can name its own CA and fall back to the upstream, so a failure there proves nothing.
        let to = |url| Check {
            blocks: blocks && !is_custom,
            ..check(case, host, Link::Registry, "containerd", url, Expect::Registry)
        };
        // registry.k8s.io answers /v2/ itself, and redirects every manifest to the host that really serves it.
        let is_upstream = url == format!("{}/", crate::egress::upstream_of(&registry));
        let mut needed = [pause.as_str()].into_iter().chain(cluster.essential_images());
        let manifest = needed.find(|own| is_upstream && registry_of(own) == registry).and_then(manifest_url).map(to);
        let root = to(url);
        let is_saved_without = case.facts.answer(&root.question()).is_some();
        checks.push(manifest.filter(|_| !is_saved_without).unwrap_or(root));
    }
    checks
}

/// The registry from which OpenShift's first boot pulls, while that fails. A mirror may stand in for it.
fn first_boot_registry(case: &Case) -> Option<Check> {
    let host = case.host?;
    let boot = host.first_boot().filter(|boot| boot.pull_error().is_some() && !boot.has_mirrors())?;
    Some(check(case, host, Link::Registry, PULL_UNIT, manifest_url(boot.image()?)?, Expect::Registry))
}

fn manifest_url(image: &str) -> Option<String> {
    let image = qualified_image(image);
    let (registry, name) = image.split_once('/')?;
    let (repository, reference) = match name.split_once('@') {
        Some((tagged, digest)) => (tagged.split(':').next()?, digest),
        None => name.split_once(':')?,
    };
    let is_plain = image.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@[]".contains(c));
    is_plain.then(|| format!("{}/{repository}/manifests/{reference}", crate::egress::upstream_of(registry)))
}

/// The first place that containerd tries, and whether a hosts.toml chose it.
fn registry_url(host: &Host, registry: &str) -> (String, bool) {
    let hosts =
        [registry, "_default"].iter().find_map(|name| host.file(&format!("/etc/containerd/certs.d/{name}/hosts.toml")));
    let mirror =
        hosts.and_then(|text| settings(text).find(|line| line.starts_with("[host."))?.split(['"', '\'']).nth(1));
    let mirror = mirror.and_then(|url| Url::parse(url).ok()).map(|url| url.origin().ascii_serialization());
    let root = mirror.map_or_else(|| crate::egress::upstream_of(registry), |origin| format!("{origin}/v2"));
    (root + "/", hosts.is_some())
}
