//! A way to a VM's sshd through `az network bastion tunnel`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{Bastion, VmId, azure_part};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{Azure, NETWORK};
use crate::cli::error_in;
use crate::json::text;

const OPEN_TIMEOUT: Duration = Duration::from_secs(45);
/// `az` is a script that starts Python. The whole group ends when the input does, and so when joinctl does.
const SUPERVISOR: &str = r#"exec 3<&0; { read -r _ <&3; kill 0; } 2>/dev/null & az "$@" </dev/null; kill 0"#;

/// Open for as long as it is kept.
pub struct BastionTunnel {
    pub socket: SocketAddr,
    _supervisor: Child,
}

impl Azure {
    /// `name` is a resource ID, `GROUP/NAME`, or a name in the VM's subscription.
    pub async fn bastion(&self, name: &str, vm: &VmId) -> Fact<Bastion> {
        let subscription = format!("/subscriptions/{}", azure_part(&vm.id, "subscriptions"));
        let kind = "providers/Microsoft.Network/bastionHosts";
        let found = match name.split_once('/') {
            Some(("", _)) => self.network(name).await?,
            Some((group, name)) => {
                self.network(&format!("{subscription}/resourceGroups/{group}/{kind}/{name}")).await?
            }
            None => {
                let mut all = self.list(&format!("{subscription}/{kind}?{NETWORK}")).await?;
                all.retain(|bastion| text(&bastion["name"]).eq_ignore_ascii_case(name));
                let [only]: [Value; 1] = all.try_into().map_err(|all: Vec<_>| {
                    format!(
                        "the subscription has {} Bastions called {name}; name it as GROUP/NAME, or by its ID",
                        all.len()
                    )
                })?;
                only
            }
        };
        Ok(Bastion {
            id: text(&found["id"]).to_owned(),
            tier: text(&found["sku"]["name"]).to_owned(),
            has_native_client: found["properties"]["enableTunneling"] == true,
        })
    }

    pub async fn tunnel(&self, bastion: &Bastion, vm: &VmId, port: u16) -> Fact<BastionTunnel> {
        let az = self.az().await?;
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let socket = free.map_err(|error| error.to_string())?;
        let part = |word| azure_part(&bastion.id, word);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SUPERVISOR, "sh", "network", "bastion", "tunnel", "--subscription", part("subscriptions")]);
        command.args([
            "--resource-group",
            part("resourceGroups"),
            "--name",
            part("bastionHosts"),
            "--target-resource-id",
            &vm.id,
        ]);
        command.args(["--resource-port", &port.to_string(), "--port", &socket.port().to_string()]);
        // That it is ready comes as a warning.
        command.envs(az.environment.iter().cloned()).env("AZURE_CORE_ONLY_SHOW_ERRORS", "false").process_group(0);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut supervisor = spawned.map_err(|error| error.to_string())?;
        let mut lines = BufReader::new(supervisor.stderr.take().ok_or("az has no output")?.take(1 << 20)).lines();
        let mut stderr = String::new();
        let opens = async {
            while let Ok(Some(line)) = lines.next_line().await {
                if line.contains("Tunnel is ready") {
                    return true;
                }
                stderr += &format!("{line}\n");
            }
            false
        };
        match timeout(OPEN_TIMEOUT, opens).await {
            Ok(true) => {
                tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
                Ok(BastionTunnel { socket, _supervisor: supervisor })
            }
            Ok(false) if stderr.contains("requires the extension") || stderr.contains("'bastion' is misspelled") => {
                Err("az lacks its bastion extension; run: az extension add --name bastion".to_owned())
            }
            Ok(false) => Err(error_in("az", &stderr).message),
            Err(_) => Err(format!("az opened no tunnel in {} s", OPEN_TIMEOUT.as_secs())),
        }
    }
}
