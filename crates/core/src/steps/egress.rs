//! Sets a host up to use a proxy or registry mirrors.

use std::collections::BTreeMap;

use joinctl_model::facts::host::Host;
use joinctl_model::formats::containerd::{self, HOSTS_FOLDER};
use joinctl_model::formats::os::Family;
use joinctl_model::formats::proxy::{ProxyEnv, without_credentials};
use joinctl_model::shell::call;
use joinctl_model::spec::{NoProxyEntry, RegistryMirror};
use joinctl_model::step::{Step, StepKind};

use super::ini::Ini;
use super::{NodeSetup, files};

const ENVIRONMENT: &str = "/etc/joinctl/proxy.env";
const APT_CONFIG: &str = "/etc/apt/apt.conf.d/90joinctl-proxy";
const DNF_CONFIG: &str = "/etc/dnf/dnf.conf";
const SERVICES: [&str; 2] = ["containerd", "kubelet"];

/// What `--http-proxy` gives the kubelet and containerd. Other nodes are left out: neither program dials one.
pub(crate) fn proxy_env(setup: &NodeSetup) -> Option<ProxyEnv> {
    let egress = &setup.request.spec.egress;
    let cluster = setup.cluster;
    let proxy = egress.http_proxy.as_ref()?.expose().to_owned();
    let domain = cluster.kubeadm_config()["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local").to_owned();
    let addresses = cluster.api_addresses.iter().map(|api| api.ip()).chain(setup.address);
    let ranges = cluster.pod_ranges().into_iter().chain(cluster.service_ranges());
    let mut entries: Vec<String> = ["localhost", "127.0.0.1", "::1", ".svc"].map(str::to_owned).into();
    entries.extend([format!(".{domain}")].into_iter().chain(cluster.endpoint_host()));
    entries.extend(addresses.map(|address| address.to_string()).chain(ranges.map(|range| range.to_string())));
    entries.extend(egress.no_proxy.iter().map(ToString::to_string));
    // joinctl's file outranks the one that exempts these now.
    let exempt = setup.host.iter().flat_map(|host| SERVICES.map(|service| host.proxies().env(service).no_proxy));
    entries.extend(exempt.collect::<Vec<_>>().join(",").split(',').map(|entry| entry.trim().to_owned()));
    entries.retain(|entry| entry.parse::<NoProxyEntry>().is_ok());
    entries.retain(|entry| entry != "*" || egress.no_proxy.iter().any(|given| given.as_str() == "*"));
    entries.sort();
    entries.dedup();
    Some(ProxyEnv { http: Some(proxy.clone()), https: Some(proxy), no_proxy: entries.join(",") })
}

/// A control plane that has been added since is no reason to restart anything: nodes dial the endpoint.
fn is_in_use(setup: &NodeSetup, host: &Host, wanted: &ProxyEnv) -> bool {
    let is_api = |entry: &&str| setup.cluster.api_addresses.iter().any(|api| api.ip().to_string() == *entry);
    let serves = |own: ProxyEnv| {
        let mut needed = wanted.no_proxy.split(',').filter(|entry| !is_api(entry));
        (&own.http, &own.https) == (&wanted.http, &wanted.https)
            && needed.all(|entry| own.no_proxy.split(',').any(|has| has == entry))
    };
    SERVICES.iter().all(|service| serves(host.proxies().env(service)))
        && host.proxies().for_packages("https://repository.invalid/") == wanted.https
}

pub(super) fn proxy(setup: &NodeSetup) -> Option<Step> {
    let env = proxy_env(setup).filter(|wanted| setup.host.is_none_or(|host| !is_in_use(setup, host, wanted)))?;
    let url = env.https.as_deref()?;
    // The file is made private before the password is in it.
    let protect = |path: &str| if url.contains('@') { call("make_private", [path]) } else { String::new() };
    let variables = Ini::new().set("HTTP_PROXY", url).set("HTTPS_PROXY", url).set("NO_PROXY", &env.no_proxy);
    let mut commands = protect(ENVIRONMENT) + &files::put(ENVIRONMENT, &variables.text());
    let drop_in = Ini::new().section("Service").set("EnvironmentFile", ENVIRONMENT).text();
    for service in SERVICES {
        commands += &files::put(&format!("/etc/systemd/system/{service}.service.d/90-joinctl-proxy.conf"), &drop_in);
    }
    commands += &match setup.family {
        Family::Apt => {
            protect(APT_CONFIG) + &files::put(APT_CONFIG, &apt_config(url, &setup.request.spec.egress.no_proxy))
        }
        Family::Dnf => protect(DNF_CONFIG) + &call("set_dnf_proxy", [url]),
    };
    let running = SERVICES.into_iter().filter(|service| {
        setup.host.is_some_and(|host| host.systemd().runs(service)) && (setup.is_member || *service == "containerd")
    });
    commands += "systemctl daemon-reload\n";
    commands.extend(running.map(|service| call("restart_service", [service])));
    Some(Step::script(
        StepKind::Proxy,
        format!("Send packages and images through {}", without_credentials(url)),
        commands,
    ))
}

/// apt exempts only exact names.
fn apt_config(url: &str, no_proxy: &[NoProxyEntry]) -> String {
    let mut config = String::new();
    for scheme in ["http", "https"] {
        config += &format!("Acquire::{scheme}::Proxy \"{url}\";\n");
        for name in no_proxy.iter().filter(|name| !name.starts_with('.') && !name.contains(['*', '/', ':'])) {
            config += &format!("Acquire::{scheme}::Proxy::{name} \"DIRECT\";\n");
        }
    }
    config
}

/// Offline, it is the operator's machine that uses them.
pub(super) fn mirrors<'a>(setup: &NodeSetup<'a>) -> &'a [RegistryMirror] {
    let egress = &setup.request.spec.egress;
    if egress.offline { &[] } else { &egress.registry_mirrors }
}

pub(super) fn registry_mirrors(setup: &NodeSetup) -> Result<Option<Step>, String> {
    let settings =
        setup.host.and_then(|host| host.containerd().settings()?.ok()).filter(|_| !mirrors(setup).is_empty());
    if let Some(settings) = settings {
        if settings.has_inline_mirrors {
            return Err(
                "the config already lists registry mirrors, and --registry-mirror cannot be combined with them"
                    .to_owned(),
            );
        }
        if let Some(folder) = settings.other_hosts_folder() {
            return Err(match settings.hosts_folders.len() > 1 && settings.reads_one_folder {
                true => "its config_path lists several folders, and in that case this version of containerd reads none of them".to_owned(),
                false => format!("containerd reads its mirrors from {folder}; add this mirror there instead of using --registry-mirror"),
            });
        }
    }
    let mut commands = String::new();
    let registries: BTreeMap<&str, &RegistryMirror> =
        mirrors(setup).iter().map(|mirror| (mirror.registry().unwrap_or("_default"), mirror)).collect();
    for (registry, mirror) in registries {
        let path = format!("{HOSTS_FOLDER}/{registry}/hosts.toml");
        let old = setup.host.and_then(|host| host.file(&path));
        let new = containerd::with_mirror(old.unwrap_or_default(), &mirror.api_root())
            .map_err(|reason| format!("the mirror cannot be added to {path}: {reason}"))?;
        commands += &files::edit(&path, old, &new);
    }
    Ok((!commands.is_empty())
        .then(|| Step::script(StepKind::Mirrors, "Point containerd at the registry mirrors", commands)))
}
