//! Opens ufw or firewalld to the cluster's addresses and pods, and notes how to close it again.

use std::collections::BTreeSet;
use std::net::IpAddr;

use joinctl_model::facts::cluster::{Cluster, Node};
use joinctl_model::facts::cni;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use joinctl_model::firewall::Port;
use joinctl_model::shell;
use joinctl_model::spec::Role;
use joinctl_model::step::{Step, StepKind};

use super::NodeSetup;

/// The addresses and ranges that have been let in, one a line.
const SOURCES: &str = "/var/lib/joinctl/firewall-sources";
/// The commands that take those rules out again.
pub(super) const UNDO: &str = "/var/lib/joinctl/firewall-undo";

/// Whether `add` knows how to open whatever firewall manager is active.
pub fn is_managed(host: &Host) -> bool {
    host.systemd().ufw_is_active() || host.systemd().runs("firewalld")
}

pub(crate) fn was_opened(host: &Host) -> bool {
    host.file(SOURCES).is_some()
}

/// Who is let in to which ports. `kind` starts their lines in `SOURCES`.
struct Opening {
    kind: &'static str,
    nodes: Vec<String>,
    pods: Vec<String>,
    ports: Vec<Port>,
}

fn openings(setup: &NodeSetup) -> Vec<Opening> {
    let (cluster, companions) = (setup.cluster, &setup.request.new_cluster.companions);
    let others = |addresses: BTreeSet<IpAddr>| {
        let is_other = |address: &&IpAddr| setup.host.is_none_or(|host| host.network().holder_of(**address).is_none());
        addresses.iter().filter(is_other).map(ToString::to_string).collect()
    };
    let nodes = others(cluster.addresses().into_iter().chain(companions.iter().map(|(address, _)| *address)).collect());
    let pods = cluster.exclusive_pod_ranges().iter().map(ToString::to_string).collect();
    let mut openings = vec![Opening { kind: "", nodes, pods, ports: cni::node_ports(cluster) }];
    if setup.request.spec.is_control_plane() {
        let members = cluster.nodes().iter().filter(|node| node.is_control_plane()).flat_map(Node::addresses);
        let coming = companions.iter().filter(|(_, role)| *role != Role::Worker).map(|(address, _)| *address);
        let ports = vec![Port::Tcp(CLIENT_PORT), Port::Tcp(PEER_PORT)];
        openings.push(Opening {
            kind: "etcd:",
            nodes: others(members.chain(coming).collect()),
            pods: Vec::new(),
            ports,
        });
        // Operators, and machines that are not nodes yet, have no address that the cluster knows.
        let anyone = if setup.address.is_some_and(|address| address.is_ipv6()) { "::/0" } else { "0.0.0.0/0" };
        openings.push(Opening {
            kind: "api:",
            nodes: vec![anyone.to_owned()],
            pods: Vec::new(),
            ports: vec![Port::Tcp(6443)],
        });
    }
    let opened: BTreeSet<&str> = setup.host.and_then(|host| host.file(SOURCES)).unwrap_or_default().lines().collect();
    for Opening { kind, nodes, pods, .. } in &mut openings {
        [nodes, pods]
            .into_iter()
            .for_each(|sources| sources.retain(|source| !opened.contains(format!("{kind}{source}").as_str())));
    }
    openings.retain(|opening| !opening.nodes.is_empty() || !opening.pods.is_empty());
    openings
}

/// `interface` is the one that holds the node's address, if that is known.
pub(crate) fn open(setup: &NodeSetup, interface: Option<&str>) -> Option<Step> {
    let uses_ufw = setup.host.map(|host| host.systemd().ufw_is_active());
    if setup.host.is_some_and(|host| !is_managed(host)) {
        return None;
    }
    let commands = openings(setup).into_iter().map(|Opening { kind, nodes, pods, ports }| {
        let rules = match uses_ufw {
            Some(true) => ufw(&ports),
            Some(false) => firewalld(&ports, interface),
            None => format!(
                "if grep -qs ^ENABLED=yes /etc/ufw/ufw.conf; then\n{}elif systemctl -q is-active firewalld; then\n{}else\n  exit 0\nfi\n",
                ufw(&ports),
                firewalld(&ports, interface)
            ),
        };
        format!(
            "nodes={}\npods={}\nmkdir -p /var/lib/joinctl\n{rules}printf '{kind}%s\\n' $nodes $pods >>{SOURCES}\n",
            shell::quote(&nodes.join(" ")),
            shell::quote(&pods.join(" "))
        )
    });
    let commands = Some(commands.collect::<String>()).filter(|commands| !commands.is_empty())?;
    let name = uses_ufw.map_or("an active ufw or firewalld", |is_ufw| if is_ufw { "ufw" } else { "firewalld" });
    Some(Step::script(StepKind::Firewall, format!("Open {name} to the cluster's nodes and pods"), commands))
}

pub(crate) fn notes(cluster: &Cluster) -> Vec<String> {
    let later = "Its firewall lets in the nodes that exist now. After adding others, run the same command again.";
    let pods = "Its firewall was not opened to pods: their range is unknown, or takes in the machines' own network. Allow the pod network's interfaces yourself.";
    [later].into_iter().chain(cluster.exclusive_pod_ranges().is_empty().then_some(pods)).map(str::to_owned).collect()
}

/// ufw has no word for IP-in-IP. Calico, which uses it, lets it in by a rule of its own.
fn ufw(ports: &[Port]) -> String {
    let list = |pick: fn(Port) -> Option<u16>| {
        ports.iter().filter_map(|port| pick(*port)).map(|port| port.to_string()).collect::<Vec<_>>().join(",")
    };
    let lists = [
        ("tcp", list(|port| if let Port::Tcp(number) = port { Some(number) } else { None })),
        ("udp", list(|port| if let Port::Udp(number) = port { Some(number) } else { None })),
    ];
    let allow = lists.iter().filter(|(_, list)| !list.is_empty());
    let allow: String = allow
        .map(|(protocol, list)| format!("  allow '' from \"$source\" to any port {list} proto {protocol}\n"))
        .collect();
    format!(
        r#"allow() {{ # a rule that is there already is the operator's, and stays as it is
  kind=$1 && shift
  ! ufw show added | sed "s/ comment .*//" | grep -qxF "ufw ${{kind:+$kind }}allow $*" || return 0
  ufw $kind allow "$@" comment joinctl
  echo "ufw $kind delete allow $*" >>{UNDO}
}}
for source in $nodes $pods; do
{allow}done
for range in $pods; do
  allow route from "$range"
  allow route to "$range"
done
"#
    )
}

/// A reload would drop the operator's runtime rules, so each change is made twice instead.
/// Node addresses stay in the interface's zone: a zone of their own would shut them out of SSH.
fn firewalld(ports: &[Port], interface: Option<&str>) -> String {
    let matches = ports.iter().map(|port| match port {
        Port::Tcp(number) => format!("port port={number} protocol=tcp"),
        Port::Udp(number) => format!("port port={number} protocol=udp"),
        Port::IpInIp => "protocol value=4".to_owned(),
    });
    let interface = interface.map_or_else(
        || "\"$(ip -o route show default | sed -n '1s/.* dev \\([^ ]*\\).*/\\1/p')\"".to_owned(),
        shell::quote,
    );
    format!(
        r#"change() {{
  firewall-cmd -q "$@"
  firewall-cmd -q --permanent "$@"
  undo=$(printf " '%s'" "$@" | sed "s/'--add-/'--remove-/g")
  echo "firewall-cmd -q$undo; firewall-cmd -q --permanent$undo" >>{UNDO}
}}
zone=$(firewall-cmd --get-zone-of-interface={interface} 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
# A zone that is bound to a range takes its packets first.
zones="$zone $(firewall-cmd --get-active-zones | sed -n '/^[^ ]/h; /^ *sources: ./{{g; s/ .*//p}}' | grep -vxE "$zone|trusted|drop|block" || true)"
for source in $nodes; do
  case $source in *:*) family=ipv6 ;; *) family=ipv4 ;; esac
  set --
  for match in {}; do
    set -- "$@" "--add-rich-rule=rule family=$family source address=$source $match accept"
  done
  for zone in $zones; do change --zone="$zone" "$@"; done
done
for range in $pods; do
  firewall-cmd -q --get-zone-of-source="$range" || change --zone=trusted --add-source="$range"
done
"#,
        shell::words(matches)
    )
}

pub(crate) fn close() -> String {
    format!("[ ! -e {UNDO} ] || sh {UNDO} || true\nrm -f {UNDO} {SOURCES}\n")
}
