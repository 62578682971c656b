//! The probes that a short script on the host carries out: the script, and how to read what it printed.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{Exchange, Probe, ProbeOrigin, ProbeResult, RouteTo};
use joinctl_model::shell::call;

use crate::inspect;
use crate::steps::library::Library;
use crate::steps::reset_files;

const POD_DIAL_MILLISECONDS: u64 = 3500;

pub fn script(probe: &Probe) -> Option<(ProbeOrigin, String)> {
    let command = match probe {
        Probe::Routes { name, .. } => match name.parse::<IpAddr>() {
            Ok(address) => call("print_routes", [address.to_string()]),
            Err(_) => call("print_routes_to_name", [name]),
        },
        Probe::PodDial { sandbox, to } => {
            let seconds = POD_DIAL_MILLISECONDS as f64 / 1000.0;
            call("dial_from_pod", [sandbox, &to.ip().to_string(), &to.port().to_string(), &seconds.to_string()])
        }
        Probe::PodExchange { sandbox, to } => {
            let seconds = POD_DIAL_MILLISECONDS as f64 / 1000.0;
            call("exchange_from_pod", [sandbox, &to.ip().to_string(), &to.port().to_string(), &seconds.to_string()])
        }
        Probe::PodQuery { sandbox, server, name } => {
            call("query_from_pod", [sandbox, &server.to_string(), &dns_query(name)])
        }
        Probe::Inspect { on, inspection } => return Some((on.clone(), inspect::script(inspection))),
        Probe::NameServer { server, name } => call("ask_name_server", [server.to_string(), dns_query(name)]),
        Probe::OwnNode { kubeconfig, url } => call("get_as_kubelet", [kubeconfig, url]),
        Probe::AptSource { file } => call("try_apt_source", [file]),
        Probe::Listen { address } => {
            call("start_listening", [CLIENT_PORT, PEER_PORT].map(|port| SocketAddr::new(*address, port).to_string()))
        }
        Probe::StopListening { pid } => call("stop_listening", [pid.to_string()]),
        Probe::ForeignFiles { own_files } => return Some((ProbeOrigin::Host, reset_files::listing(own_files))),
        _ => return None,
    };
    let origin = match probe {
        Probe::Routes { from, .. } => from.clone(),
        _ => ProbeOrigin::Host,
    };
    Some((origin, Library::of(&[include_str!("probe_scripts.sh")]).script(&command)))
}

/// A recursive query for the name's IPv4 address, in printf's escapes.
fn dns_query(name: &str) -> String {
    let labels = name
        .split('.')
        .filter(|label| !label.is_empty())
        .flat_map(|label| [label.len().min(63) as u8].into_iter().chain(label.bytes().take(63)));
    let bytes = [0x6a, 0x63, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]);
    bytes.map(|byte| format!("\\x{byte:02x}")).collect()
}

pub fn read(probe: &Probe, output: &str) -> ProbeResult {
    match probe {
        Probe::Routes { .. } => ProbeResult::Routes(RouteTo::parse(output)),
        Probe::PodQuery { .. } if output.starts_with("not tried") => {
            ProbeResult::Unknown("the pod has gone, or the host lacks nsenter or bash".to_owned())
        }
        Probe::NameServer { .. } | Probe::PodQuery { .. } => {
            ProbeResult::ResponseCode(output.trim().parse::<u8>().ok().map(|flags| flags & 0x0f))
        }
        Probe::PodDial { .. } => ProbeResult::Dialled(read_dial(output)),
        Probe::PodExchange { .. } => ProbeResult::Exchanged(read_exchange(output)),
        Probe::Inspect { .. } => ProbeResult::Inspected(inspect::read(output)),
        Probe::OwnNode { .. } => match output
            .rsplit_once('\n')
            .and_then(|(body, status)| Some((body, status.parse().ok().filter(|status| *status != 0)?)))
        {
            Some((body, status)) => {
                let node: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
                let conditions = node["status"]["conditions"].as_array();
                ProbeResult::OwnNode {
                    status,
                    ready: conditions
                        .into_iter()
                        .flatten()
                        .any(|held| held["type"] == "Ready" && held["status"] == "True"),
                }
            }
            None => ProbeResult::Unknown(format!(
                "without a kubeconfig, joinctl reads the Node with curl on the host, and that failed: {}",
                output.lines().next().unwrap_or_default()
            )),
        },
        _ => ProbeResult::Output(output.to_owned()),
    }
}

fn read_dial(output: &str) -> Result<(), DialFailure> {
    match output.lines().last() {
        Some("exit 0") => Ok(()),
        Some("exit 124") => Err(DialFailure::Unanswered(POD_DIAL_MILLISECONDS)),
        _ if output.contains("Connection refused") => Err(DialFailure::Refused),
        _ if output.contains("No route to host") => Err(DialFailure::HostUnreachable),
        _ if output.contains("Network is unreachable") => Err(DialFailure::NetworkUnreachable),
        _ => Err(DialFailure::NotTried(output.trim().to_owned())),
    }
}

fn read_exchange(output: &str) -> Result<Exchange, DialFailure> {
    match output.lines().find_map(|line| line.strip_prefix("answered ")) {
        Some(_) if output.contains("exit 9") => Ok(Exchange::OnlySmallAnswered),
        Some(_) => Ok(Exchange::LargeAnswered),
        None if output.starts_with("connected") => Ok(Exchange::Unanswered),
        None => match read_dial(output) {
            Ok(()) | Err(DialFailure::Refused) => Ok(Exchange::Unanswered),
            Err(failure) => Err(failure),
        },
    }
}
