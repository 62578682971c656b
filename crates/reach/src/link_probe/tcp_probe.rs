//! A TCP-only probe, for a place that can only run a script, such as a pod.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::address::is_metadata;
use joinctl_model::facts::link_probe::{Attempt, DialFailure, Leg, LinkProbe, LinkProbeResult};

use super::endpoint::Endpoint;
use crate::util::{excerpt, millis};
use crate::{DIAL_TIMEOUT, errno};

/// BusyBox's nc has no -z, and the others have no -e.
const CONNECT: &str = r#"if command -v bash >/dev/null; then timeout 4 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$@"
elif ! command -v nc >/dev/null; then echo 'it has neither bash nor nc'; false
elif nc -h 2>&1 | grep -q -- -z; then timeout 4 nc -vz "$@"
else timeout 4 nc "$@" -e true; fi 2>&1
echo "exit $?""#;
const LOOK_UP: &str = r#"command -v getent >/dev/null || { echo 'it has no getent'; exit; }
timeout 4 getent ahosts "$1"; echo "exit $?""#;

/// `run` is given a POSIX sh script and its arguments, and returns what that printed.
pub async fn probe_link<F: Future<Output = Result<String, String>>>(
    probe: &LinkProbe,
    run: impl Fn(&'static str, Vec<String>) -> F,
) -> Result<LinkProbeResult, String> {
    let endpoint = Endpoint::parse(&probe.url)?;
    let address: Result<IpAddr, DialFailure> = match endpoint.host.parse() {
        Ok(address) => Ok(address),
        Err(_) => {
            let output = run(LOOK_UP, vec![endpoint.host.clone()]).await?;
            output.split_whitespace().next().and_then(|word| word.parse().ok()).ok_or(match output.lines().last() {
                Some("exit 2") => DialFailure::NameUnknown,
                Some("exit 124" | "exit 143") => DialFailure::ResolverSilent,
                _ => DialFailure::NotTried(excerpt(&output)),
            })
        }
    };
    let mut attempts = Vec::new();
    if let Ok(address) = address {
        if is_metadata(address) {
            return Err("joinctl does not dial a cloud's metadata address".to_owned());
        }
        let began = tokio::time::Instant::now();
        let output = run(CONNECT, vec![address.to_string(), endpoint.port.to_string()]).await?;
        let tcp = match output.lines().last() {
            Some("exit 0") => Ok(millis(began.elapsed())),
            Some("exit 124" | "exit 143") => Err(DialFailure::Unanswered(millis(DIAL_TIMEOUT))),
            _ => Err(errno::connect_failure(&output, SocketAddr::new(address, endpoint.port), DIAL_TIMEOUT)
                .unwrap_or_else(|| DialFailure::NotTried(excerpt(output.lines().next().unwrap_or_default())))),
        };
        attempts.push(Attempt { address, tcp, proxy: None, tls: None, http: None, small_exchange: None });
    }
    let addresses = address.map(|address| vec![address]);
    Ok(LinkProbeResult {
        legs: vec![Leg { url: endpoint.display_url(), host: endpoint.host, port: endpoint.port, addresses, attempts }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn tcp_probe(to: &str) -> Result<u64, DialFailure> {
        let run = |script, arguments: Vec<String>| async move {
            let output = tokio::process::Command::new("sh").args(["-c", script, "sh"]).args(arguments).output().await;
            Ok(String::from_utf8(output.unwrap().stdout).unwrap())
        };
        probe_link(&LinkProbe::plain(format!("tcp://{to}")), run).await.unwrap().legs[0].attempts[0].tcp.clone()
    }

    #[tokio::test]
    #[cfg_attr(not(target_os = "linux"), ignore = "it needs timeout, as a pod has it")]
    async fn tells_an_open_port_from_a_closed_one() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap().to_string();
        assert!(tcp_probe(&to).await.is_ok());
        drop(listener);
        assert_eq!(tcp_probe(&to).await, Err(DialFailure::Refused));
    }
}
