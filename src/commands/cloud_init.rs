//! `joinctl cloud-init`: user data that joins a machine at its first boot.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use joinctl_core::facts::host::Os;
use joinctl_core::plan::{self, request::Request};

use super::egress_flags::EgressFlags;
use super::node_flags::NodeFlags;
use super::tunnel::ReturnProxyFlag;
use crate::api::token::{self, NewToken};
use crate::api::{self, Api, Wanted, rights};
use crate::collect::Way;
use crate::{access, render, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The image's system, such as debian-13, ubuntu-24.04 or rocky-9
    #[arg(long)]
    os: Os,
    /// How long the token in it is good for; any number of machines can join with it until then
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::clock::duration)]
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
    cluster: api::Args,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        !args.gzip || args.base64 || !std::io::stdout().is_terminal(),
        "--gzip prints binary data: redirect it to a file, or add --base64"
    );
    let request = Request { egress: args.egress.egress(false)?, ..args.node.request(false) };
    let api = Api::connect(&args.cluster, &Way::ssh(access::Args::default().options()?, None)).await?;
    let cluster = Arc::new(
        api.read(&Wanted { rights: rights::TO_MAKE_TOKENS.to_vec(), ..Wanted::default() }, None)
            .await
            .map_err(|reason| anyhow!(reason))?,
    );
    let request = Request { return_proxy: args.return_proxy.tunnel(&cluster).await?, ..request };
    let boot = plan::first_boot(&cluster, &args.os, &request).map_err(|reason| anyhow!(reason))?;
    let token = NewToken::generate()?;
    let text = match args.script {
        true => boot.script(&token.expose()),
        false => boot.cloud_config(&token.expose(), &gzip(&boot.library())?),
    };
    let mut bytes = if args.gzip { gzip(&text)? } else { text.into_bytes() };
    if args.base64 {
        bytes = (base64::engine::general_purpose::STANDARD.encode(bytes) + "\n").into_bytes();
    }
    let expires = cluster.now.saturating_add_unsigned(args.ttl.as_secs());
    api.create_token(&token, expires, None).await.context("cannot create the token")?;
    if let Err(error) = render::print(&bytes) {
        api.delete(&token::path(&token.id)).await.context("cannot delete the token again")?;
        return Err(error);
    }
    let (id, ttl) = (&token.id, humantime::format_duration(args.ttl));
    terminal::say(format!(
        "This holds a token that is good for {ttl}. To revoke it: kubectl -n kube-system delete secret bootstrap-token-{id}"
    ));
    boot.notes.iter().for_each(terminal::say);
    Ok(())
}

fn gzip(text: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}
