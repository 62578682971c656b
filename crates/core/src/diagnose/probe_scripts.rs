//! The probes that a short script on the host carries out: the script, and how to read what it printed.

use std::net::SocketAddr;

use joinctl_model::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult, RouteTo};
use joinctl_model::shell::quote;

use crate::steps::reset_files;

/// It comes with systemd, so every supported host has it.
const LISTENER: &str = "systemd-socket-activate";
const POD_DIAL_MILLISECONDS: u64 = 3500;

pub fn script(probe: &Probe) -> Option<(ProbeOrigin, String)> {
    let script = match probe {
        Probe::Routes { from, name } => {
            let addresses = match name.parse::<std::net::IpAddr>() {
                Ok(address) => address.to_string(),
                Err(_) => {
                    format!("$(timeout 3 getent ahosts -- {} | sed -n 's/ *STREAM.*//p' | head -n 4)", quote(name))
                }
            };
            let script = format!(
                "command -v ip >/dev/null && for to in {addresses}; do echo \"$to $(ip route get \"$to\" 2>&1 | head -n 1)\"; done\n"
            );
            return Some((from.clone(), script));
        }
        Probe::PodDial { sandbox, to } => format!(
            "nsenter --net={} timeout 3.5 bash -c 'exec 3<>/dev/tcp/{}/{}' 2>&1\necho \"exit $?\"\n",
            quote(sandbox),
            to.ip(),
            to.port()
        ),
        // dd sends the query as one datagram, which bash's printf may not. On a starved host, the reply may outwait its reader.
        Probe::NameServer { server, name } => format!(
            "bash -c 'exec 3<>/dev/udp/{server}/53 && printf \"{}\" | dd bs=512 iflag=fullblock status=none >&3 && \
             timeout 2 dd bs=512 count=1 status=none <&3 || {{ read -t 0 && dd bs=512 count=1 status=none; }} <&3' \
             2>/dev/null | od -An -tu1 -j3 -N1\n",
            dns_query(name)
        ),
        Probe::OwnNode { kubeconfig, url } => format!(
            "pem=$(sed -n 's/^ *client-certificate: *//p' {0} | head -n 1)\nkey=$(sed -n 's/^ *client-key: *//p' {0} | head -n 1)\n\
             {{ sed -n 's/^ *certificate-authority-data: *//p' {0} | base64 -d; sed -n 's/^ *certificate-authority: *//p' {0} | xargs -r cat; }} |\n  \
             curl -q -sS -m 3 --noproxy '*' --cacert /dev/stdin --cert \"$pem\" --key \"$key\" -w '\\n%{{http_code}}' {1} 2>&1\n",
            quote(kubeconfig),
            quote(url)
        ),
        // Hooks are cleared, since they would write outside the scratch folder.
        Probe::AptSource { file } => format!(
            "scratch=$(mktemp -d) || exit\nchmod 755 \"$scratch\"\nmkdir \"$scratch/parts\" \"$scratch/lists\"\ncp {} \"$scratch/parts/\"\n\
             printf '#clear APT::Update;\\n' >\"$scratch/conf\"\n\
             timeout 5 apt-get -q -c \"$scratch/conf\" -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=\"$scratch/parts\" \
             -o Dir::State::Lists=\"$scratch/lists\" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Acquire::Retries=0 \
             -o Acquire::http::Timeout=3 update 2>&1\nrm -rf \"$scratch\"\n",
            quote(file)
        ),
        Probe::Listen { address } => format!(
            "command -v {LISTENER} >/dev/null || {{ echo 'it has no {LISTENER}'; exit; }}\n\
             setsid timeout 15 {LISTENER} --accept -l {} -l {} true </dev/null >/dev/null 2>&1 &\n\
             for _ in $(seq 60); do\n  ss -Hltnp 'sport = :{PEER_PORT}' | grep -q systemd-socket && echo \"$!\" && exit\n  sleep 0.05\ndone\n\
             echo 'nothing could listen there'\n",
            quote(&SocketAddr::new(*address, CLIENT_PORT).to_string()),
            quote(&SocketAddr::new(*address, PEER_PORT).to_string()),
        ),
        Probe::StopListening { pid } => format!("! grep -qs {LISTENER} /proc/{pid}/cmdline || kill {pid}\n"),
        Probe::ForeignFiles { own_files } => reset_files::listing(own_files),
        _ => return None,
    };
    Some((ProbeOrigin::Host, script))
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
        Probe::NameServer { .. } => {
            ProbeResult::ResponseCode(output.trim().parse::<u8>().ok().map(|flags| flags & 0x0f))
        }
        Probe::PodDial { .. } => ProbeResult::Dialled(match output.lines().last() {
            Some("exit 0") => Ok(()),
            Some("exit 124") => Err(DialFailure::Unanswered(POD_DIAL_MILLISECONDS)),
            _ if output.contains("Connection refused") => Err(DialFailure::Refused),
            _ if output.contains("No route to host") => Err(DialFailure::HostUnreachable),
            _ if output.contains("Network is unreachable") => Err(DialFailure::NetworkUnreachable),
            _ => Err(DialFailure::NotTried(output.trim().to_owned())),
        }),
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
                "without a kubeconfig it is read with curl on the host: {}",
                output.lines().next().unwrap_or_default()
            )),
        },
        _ => ProbeResult::Output(output.to_owned()),
    }
}
