//! Leads a node's connections to the API server into a return proxy, ahead of kube-proxy's own rules.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::cluster::Cluster;
use joinctl_model::formats::os::Family;
use joinctl_model::shell;
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::{NODE_FILE, NODE_TABLE, NODE_UNIT};
use joinctl_model::step::{Step, StepKind};

use super::{NodeSetup, files};

const RULES: &str = "/etc/joinctl/return-proxy.nft";
const SCRIPT: &str = "/etc/joinctl/return-proxy.sh";
const MARK: &str = "# joinctl return proxy";

/// Why this cluster's nodes cannot use the tunnel.
pub(crate) fn obstacle(cluster: &Cluster, tunnel: &Tunnel) -> Option<String> {
    let replaced = cluster
        .config_map_entry("cilium-config", "kube-proxy-replacement")
        .filter(|mode| !["false", "disabled"].contains(mode));
    if let Some(mode) = replaced {
        Some(format!("Cilium has kube-proxy-replacement={mode}, and pods would bypass the node's rules"))
    } else if cluster.daemon_sets().iter().all(|set| set.name != "kube-proxy" || set.desired == 0) {
        Some(
            "no DaemonSet kube-proxy is seen to run, and whatever replaces it would bypass the node's rules".to_owned(),
        )
    } else if targets(cluster, tunnel).is_none() {
        Some(format!(
            "the addresses of the API server and its Service are unknown, or not of the same family as {}",
            tunnel.listen.ip()
        ))
    } else {
        None
    }
}

/// The endpoint and the Service. An endpoint's name is pinned to one address, since it may not resolve in the nodes' network.
fn targets(cluster: &Cluster, tunnel: &Tunnel) -> Option<[SocketAddr; 2]> {
    let fits = |address: &IpAddr| address.is_ipv4() == tunnel.listen.is_ipv4();
    let pinned = || cluster.api_addresses.iter().map(SocketAddr::ip).find(fits);
    let address = cluster.endpoint_host()?.parse().ok().or_else(pinned).filter(fits)?;
    let port = url::Url::parse(&cluster.endpoint()).ok()?.port_or_known_default()?;
    Some([SocketAddr::new(address, port), cluster.service.filter(|service| fits(&service.ip()))?])
}

/// A node that has a return proxy keeps it, with or without the flag.
pub(crate) fn install(setup: &NodeSetup) -> Option<Step> {
    let own = setup.host.and_then(|host| host.tunnels().return_proxy());
    let tunnel = setup.request.spec.return_proxy.as_ref().or(own.as_ref())?;
    if own.as_ref().is_some_and(|own| own.listen == tunnel.listen)
        && setup.host.is_some_and(|host| host.tunnels().has_return_rules())
    {
        return None;
    }
    let (listen, [endpoint, service]) = (tunnel.listen, targets(setup.cluster, tunnel)?);
    let family = if listen.is_ipv4() { "ip" } else { "ip6" };
    let divert: String = [endpoint, service]
        .iter()
        .map(|to| format!("    {family} daddr {} tcp dport {} dnat to {listen}\n", to.ip(), to.port()))
        .collect();
    let chain = |hook: &str| format!("  chain {hook} {{\n    type nat hook {hook} priority -150\n{divert}  }}\n");
    let rules = format!(
        "table {family} {NODE_TABLE}\ndelete table {family} {NODE_TABLE}\ntable {family} {NODE_TABLE} {{\n{}{}  chain postrouting {{\n    \
         type nat hook postrouting priority 50\n    {family} daddr {} tcp dport {} masquerade\n  }}\n}}",
        chain("prerouting"),
        chain("output"),
        listen.ip(),
        listen.port()
    );
    let name = setup.cluster.endpoint_host().filter(|name| name.parse::<IpAddr>().is_err());
    let pin = name.map(|name| shell::quote(&format!("{} {name} {MARK}", endpoint.ip()))).unwrap_or_default();
    // The pin is written at each boot, since cloud-init may rewrite /etc/hosts.
    let script = format!(
        "set -e\nothers=$(grep -vF '{MARK}' /etc/hosts || true)\nif [ \"$1\" = start ]; then\n  nft -f {RULES}\n  printf '%s\\n' {pin} \"$others\" >/etc/hosts\n\
         else\n  printf '%s\\n' \"$others\" >/etc/hosts\n  nft delete table {family} {NODE_TABLE} || true\nfi"
    );
    let unit = format!(
        "[Unit]\nDescription=Leads the Kubernetes API server's addresses to the return proxy {listen}\nAfter=nftables.service cloud-init.service\n\
         Before=kubelet.service\nPartOf=nftables.service\nReloadPropagatedFrom=nftables.service\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
         ExecStart=/bin/sh {SCRIPT} start\nExecReload=/bin/sh {SCRIPT} start\n\n[Install]\nWantedBy=multi-user.target"
    );
    let tool = match setup.family {
        _ if setup.host.is_some_and(|host| host.has_tool("nft")) => "",
        Family::Apt => "command -v nft >/dev/null || { apt_update && apt_install nftables; }\n",
        Family::Dnf => "command -v nft >/dev/null || dnf_install nftables\n",
    };
    let files =
        [(RULES, rules), (SCRIPT, script), (&unit_file(), unit), (NODE_FILE, serde_json::to_string(tunnel).ok()?)];
    let files: String = files.iter().map(|(path, text)| files::put(path, text)).collect();
    let commands =
        format!("{tool}backup /etc/hosts\n{files}systemctl -q enable {NODE_UNIT}\nrestart_service {NODE_UNIT}\n");
    Some(Step::script(StepKind::ReturnProxy, format!("Lead the API server's addresses to {listen}"), commands))
}

fn unit_file() -> String {
    format!("/etc/systemd/system/{NODE_UNIT}.service")
}

/// After the reset, which still needs the API server.
pub(crate) fn uninstall() -> String {
    format!(
        "if [ -e {SCRIPT} ]; then\n  systemctl -q disable --now {NODE_UNIT} || true\n  sh {SCRIPT} stop\n  rm -f {NODE_FILE} {RULES} {SCRIPT} {}\n  \
         rmdir /etc/joinctl 2>/dev/null || true\n  systemctl daemon-reload\nfi\n",
        unit_file()
    )
}
