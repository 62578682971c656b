//! `joinctl pool`: machines that are made, scaled and deleted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use joinctl_core::pools::rancher::{self, ImportOptions};
use joinctl_engine::fleet::{Access, HostRef};
use joinctl_engine::ops::RunMode;
use joinctl_engine::ops::pool::{self, PoolConfig, Request};
use joinctl_engine::progress::NoProgress;
use joinctl_engine::{Transport, text_file};
use joinctl_model::pool::{PoolDocument, PoolName, documents};
use joinctl_model::report::Report;
use joinctl_model::text;
use serde_json::Value;

use super::confirm::TerminalConfirm;
use crate::flags::DryRunFlag;
use crate::flags::cluster::ClusterFlags;
use crate::flags::drain::DrainFlags;
use crate::flags::fleet::FleetFlags;
use crate::flags::pool::CloudLoginFlags;
use crate::flags::ssh::SshFlags;
use crate::interrupt;
use crate::render::{self, Format};
use crate::terminal::{self, Verbosity};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the Pools in a file, and work until they are at their size; safe to repeat
    Apply {
        /// One or more Pools, as YAML or JSON; - for standard input
        #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
        file: PathBuf,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Show each pool, and its machines
    List {
        #[command(flatten)]
        cluster: ClusterFlags,
    },
    /// Change the number of a pool's machines, and work until it has them
    Scale {
        name: PoolName,
        #[arg(value_name = "N")]
        replicas: u32,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Drain a pool's machines, delete them or give them back, and delete the Pool
    Delete {
        name: PoolName,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Print the Pool for one of Rancher's OpenStack node templates
    Import(ImportArgs),
}

#[derive(clap::Args)]
pub struct ChangeFlags {
    /// Do not ask first. It does not agree to losing pods or data
    #[arg(short, long, help_heading = None)]
    yes: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// How long to go on with no progress, as in an outage or a drain that a budget holds up
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::flags::duration, help_heading = None)]
    wait_timeout: Duration,
    #[command(flatten)]
    login: CloudLoginFlags,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    ssh: SshFlags,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A node template or an OpenstackConfig, as YAML or JSON; - for standard input
    #[arg(value_name = "FILE", required_unless_present = "named_file")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short = 'f', long = "file", value_name = "FILE", conflicts_with = "file", allow_hyphen_values = true)]
    named_file: Option<PathBuf>,
    /// The pool's name [default: the template's]
    #[arg(long)]
    name: Option<PoolName>,
    /// The entry of clouds.yaml that the pool is to use [default: $OS_CLOUD, when the pool is used]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// The number of machines
    #[arg(long, value_name = "N", default_value_t = 1)]
    replicas: u32,
}

/// `None` for a command that has printed its own result.
pub async fn run(command: &Command, format: Format, verbosity: Verbosity) -> anyhow::Result<Option<Report>> {
    let (request, flags) = match command {
        Command::Apply { file, change } => (Request::Apply(read_pools(file)?), change),
        Command::Scale { name, replicas, change } => {
            (Request::Scale { pool: name.to_string(), replicas: *replicas }, change)
        }
        Command::Delete { name, change } => (Request::Delete(name.to_string()), change),
        Command::List { cluster } => return list(cluster, format, verbosity).await.map(|()| None),
        Command::Import(args) => return import(args).map(|()| None),
    };
    let mode = flags.dry_run.mode();
    ensure!(
        flags.yes || mode == RunMode::DryRun || terminal::can_ask(),
        "this asks before it changes a pool, and there is no terminal to ask on: pass --yes"
    );
    let config = PoolConfig {
        mode,
        consent: flags.drain.consent(),
        wait_timeout: flags.wait_timeout,
        ..flags.login.pool_config(&flags.ssh)?
    };
    let mut cx = super::context(verbosity, TerminalConfirm { assumes_yes: flags.yes, ..TerminalConfirm::default() });
    super::connect(&mut cx, &flags.ssh, &flags.cluster).await?;
    let lists_hosts = |pools: &[PoolDocument]| pools.iter().any(|pool| pool.spec.hosts.is_some());
    // A VM is logged in to only for a diagnosis, which must not stop at a prompt.
    if matches!(&request, Request::Apply(pools) if !lists_hosts(pools)) {
        cx.transport = Transport::ssh(flags.ssh.unattended_options()?, None);
    }
    interrupt::cancel_on_signal(&cx.cancel)?;
    Ok(Some(pool::change(&cx, request, &config).await?))
}

fn read(file: &Path) -> anyhow::Result<String> {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    Ok(text::decode(&text_file::bytes(path, MAX_FILE_BYTES)?)?)
}

pub fn read_pools(file: &Path) -> anyhow::Result<Vec<PoolDocument>> {
    let folder = file.parent().unwrap_or(Path::new("."));
    let list_hosts = |source: &Value| inventory_hosts(source, folder).map_err(|error| format!("{error:#}"));
    let pools = read(file).and_then(|text| {
        let pools = documents(&text, &list_hosts).map_err(|fault| anyhow!(fault))?;
        pools.iter().try_for_each(|pool| pool::check_hosts(&pool.spec)).map_err(|fault| anyhow!(fault))?;
        Ok(pools)
    });
    pools.with_context(|| format!("cannot use {}", file.display()))
}

/// A Pool in the cluster cannot read a file, so it gets the list.
fn inventory_hosts(source: &Value, folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut fields = source.as_object().into_iter().flatten();
    if let Some((field, _)) =
        fields.find(|(name, value)| !["inventory", "limit"].contains(&name.as_str()) || !value.is_string())
    {
        bail!("{field}: give a list of hosts, or an `inventory` and perhaps a `limit`, each as text");
    }
    let inventory = folder.join(source["inventory"].as_str().context("give a list of hosts, or an `inventory`")?);
    let limit = source["limit"].as_str().map(str::to_owned);
    let flags = FleetFlags { inventory: vec![inventory], limit, ..FleetFlags::default() };
    let mut hosts = flags.read(&[], Access::Change, &NoProgress)?.chosen;
    hosts.retain(|host| {
        host.entry.as_ref().is_none_or(|entry| !entry.is_control_plane && (entry.is_node || !entry.is_etcd))
    });
    if let Some(host) = hosts.iter().find(|host| host.is_local()) {
        bail!("{} has ansible_connection=local, and a pool's hosts are reached over SSH", host.name);
    }
    let has_own_route = |host: &&HostRef| host.overrides.jump.is_some() || !host.overrides.keys.is_empty();
    if let Some(host) = hosts.iter().find(has_own_route) {
        terminal::say(format!(
            "A Pool keeps only each host's user, address and port. Give the key and jump host of {} with flags, or in ssh_config.",
            host.name
        ));
    }
    Ok(hosts.iter().map(|host| host.target.to_string()).collect())
}

async fn list(cluster: &ClusterFlags, format: Format, verbosity: Verbosity) -> anyhow::Result<()> {
    let mut cx = super::context(verbosity, TerminalConfirm::default());
    super::connect(&mut cx, &SshFlags::default(), cluster).await?;
    render::print(render::pools::list(&pool::list(&cx).await?, format)?.as_bytes())
}

fn import(args: &ImportArgs) -> anyhow::Result<()> {
    let file = args.file.as_ref().or(args.named_file.as_ref()).context("name a file")?;
    let options = ImportOptions { name: args.name.clone(), cloud: args.cloud.clone(), replicas: args.replicas };
    let imported = read(file).and_then(|text| rancher::import(&text, &options).map_err(|fault| anyhow!(fault)));
    let (pool, notes) = imported.with_context(|| format!("cannot import {}", file.display()))?;
    render::print(pool.to_yaml().as_bytes())?;
    notes.iter().for_each(terminal::say);
    Ok(())
}
