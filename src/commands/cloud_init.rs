//! `joinctl cloud-init`: user data that joins a machine at its first boot.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::ensure;
use base64::Engine;
use joinctl_engine::ops::cloud_init::{self, UserDataConfig, UserDataFormat};
use joinctl_model::formats::os::Os;

use super::confirm::TerminalConfirm;
use crate::flags::ReturnProxyFlag;
use crate::flags::cluster::ClusterFlags;
use crate::flags::egress::EgressFlags;
use crate::flags::node::NodeFlags;
use crate::flags::ssh::SshFlags;
use crate::render;
use crate::terminal::{self, Verbosity};

#[derive(clap::Args)]
pub struct Args {
    /// The image's system, such as debian-13, ubuntu-24.04 or rocky-9
    #[arg(long)]
    os: Os,
    /// How long the token in it is good for; any number of machines can join with it until then
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::flags::duration)]
    ttl: Duration,
    /// Print a plain shell script instead of a cloud-config
    #[arg(long)]
    script: bool,
    /// Compress it
    #[arg(long)]
    gzip: bool,
    /// Encode it, after any compression
    #[arg(long)]
    base64: bool,
    #[command(flatten)]
    return_proxy: ReturnProxyFlag,
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    egress: EgressFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: &Args, verbosity: Verbosity) -> anyhow::Result<()> {
    ensure!(
        !args.gzip || args.base64 || !std::io::stdout().is_terminal(),
        "--gzip prints binary data: redirect it to a file, or add --base64"
    );
    let spec = args.node.spec(args.egress.egress()?);
    let config = UserDataConfig {
        os: args.os.clone(),
        format: if args.script { UserDataFormat::Script } else { UserDataFormat::CloudConfig },
        ttl: args.ttl,
        wait_timeout: args.node.wait_timeout,
        return_proxy: args.return_proxy.return_proxy.clone(),
    };
    let mut cx = super::context(verbosity, TerminalConfirm::default());
    super::connect(&mut cx, &SshFlags::default(), &args.cluster).await?;
    let user_data = cloud_init::user_data(&cx, spec, &config).await?;
    let id = &user_data.token_id;
    if let Err(error) = print(args, user_data.text) {
        cloud_init::revoke(&cx, id).await?;
        return Err(error);
    }
    let ttl = humantime::format_duration(args.ttl);
    terminal::say(format!(
        "This holds a token that is good for {ttl}. To revoke it: kubectl -n kube-system delete secret bootstrap-token-{id}"
    ));
    user_data.notes.iter().for_each(terminal::say);
    Ok(())
}

fn print(args: &Args, text: String) -> anyhow::Result<()> {
    let mut bytes = if args.gzip { cloud_init::gzip(&text)? } else { text.into_bytes() };
    if args.base64 {
        bytes = (base64::engine::general_purpose::STANDARD.encode(bytes) + "\n").into_bytes();
    }
    render::print(&bytes)
}
