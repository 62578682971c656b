//! `joinctl why`: diagnose, with `--probe` from a test pod, and with `--fix`, fix.

use std::path::PathBuf;

use anyhow::ensure;
use joinctl_engine::bundle;
use joinctl_engine::fleet::Access;
use joinctl_engine::ops::{diagnose, fix, probe};
use joinctl_model::report::Report;

use super::confirm::TerminalConfirm;
use crate::flags::scope::ScopeFlags;
use crate::interrupt;
use crate::terminal::{self, Verbosity};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: ScopeFlags,
    /// Show each change that would fix a blocker, ask, apply it, and check again
    #[arg(long, conflicts_with = "cluster", help_heading = None)]
    fix: bool,
    /// With --fix, do not ask
    #[arg(short, long, requires = "fix", help_heading = None)]
    yes: bool,
    /// Start a short-lived test pod on each node to prove its jobs, and delete the pod again
    #[arg(long, conflicts_with = "fix", help_heading = None)]
    probe: bool,
    /// Diagnose from a bundle that `joinctl dump` saved
    #[arg(long, value_name = "BUNDLE", conflicts_with_all = ["fix", "probe", "local", "inventory", "cluster", "vm", "vantage", "link"], help_heading = None)]
    from: Option<PathBuf>,
}

pub async fn run(args: &Args, verbosity: Verbosity) -> anyhow::Result<Report> {
    if let Some(file) = &args.from {
        let names: Vec<String> = args.scope.hosts.iter().map(|target| target.host.clone()).collect();
        return Ok(diagnose::replay(&bundle::read(file)?, &names)?);
    }
    let mut cx = super::context(verbosity, TerminalConfirm { assumes_yes: args.yes, ..TerminalConfirm::default() });
    if args.probe {
        ensure!(!args.scope.is_whole_cluster(), "--probe starts a pod only on hosts that are named");
        let scope = args.scope.open(&mut cx, Access::Read).await?;
        interrupt::cancel_on_signal(&cx.cancel)?;
        return Ok(Report::new(probe::probe(&cx, &scope).await?));
    }
    if !args.fix {
        let scope = args.scope.open(&mut cx, Access::Read).await?;
        return Ok(diagnose::diagnose(&cx, &scope).await?);
    }
    ensure!(args.yes || terminal::can_ask(), "--fix asks first, and there is no terminal to ask on: pass --yes");
    ensure!(!args.scope.is_whole_cluster(), "--fix changes only hosts that are named");
    let scope = args.scope.open(&mut cx, Access::Change).await?;
    Ok(Report::new(fix::fix(&cx, &scope).await?))
}
