//! Chooses the version of a cluster for which none was named.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use joinctl_core::egress::Egress;
use joinctl_core::facts::{Intent, Purpose};
use joinctl_core::plan::create::{self, VersionQuery};
use joinctl_core::redact;
use joinctl_core::version::Version;
use joinctl_reach::{Exec, Vantage};

use crate::collect::Visit;

const TIMEOUT: Duration = Duration::from_secs(120);

/// The one that an earlier run began with, or else the newest that the first host can install.
pub(super) async fn choose(first: &Visit<'_>, egress: &Egress) -> anyhow::Result<Version> {
    let facts = first.look_again(&Intent { purpose: Purpose::Add, ..Intent::default() }).await;
    let host = facts.host.as_ref().map_err(|reason| anyhow!("{reason}"))?;
    if let Some(version) = create::begun_version(host) {
        return Ok(version);
    }
    let query = VersionQuery::new(host.os().family().context("its system is not supported")?, egress);
    let session = first.session().context("the login was lost")?;
    let line = match &first.collector.supply {
        Some(supply) => Some(supply.open(&session, &query.supplies()).await.map_err(|reason| anyhow!(reason))?),
        None => None,
    };
    first.progress.waiting("asking the package repository for its newest version");
    let script = query.script(line.as_ref().map(|line| line.port));
    let output = session.exec(Exec::new(script).as_root().deadline(TIMEOUT)).await?;
    let unfetched = line.map(|line| line.failures()).unwrap_or_default();
    ensure!(output.status == 0, "the repository did not answer: {}{unfetched}", redact::text(output.stderr.trim()));
    query.newest(&output.stdout).map_err(|reason| anyhow!(reason))
}
