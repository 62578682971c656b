//! `joinctl dump`: everything that a diagnosis rests on, in one file.

use std::path::PathBuf;

use anyhow::ensure;
use joinctl_engine::bundle::ItemState;
use joinctl_engine::fleet::Access;
use joinctl_engine::ops::dump;
use serde_json::json;

use super::confirm::TerminalConfirm;
use crate::flags::scope::ScopeFlags;
use crate::render::{self, Format};
use crate::terminal::{self, Verbosity};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: ScopeFlags,
    /// The file to write, or a folder to write it in [default: joinctl-TIME.tar.gz]
    #[arg(short, long, value_name = "PATH", help_heading = None)]
    file: Option<PathBuf>,
}

pub async fn run(args: &Args, format: Format, verbosity: Verbosity) -> anyhow::Result<u8> {
    ensure!(format != Format::Html, "dump prints text or json; for a page, run `joinctl why --from BUNDLE -o html`");
    let mut cx = super::context(verbosity, TerminalConfirm::default());
    let scope = args.scope.open(&mut cx, Access::Read).await?;
    let (file, manifest) = dump::dump(&cx, &scope, args.file.as_deref()).await?;
    let missing: Vec<_> =
        manifest.items.iter().filter(|item| matches!(item.state, ItemState::Failed | ItemState::TimedOut)).collect();
    for item in &missing {
        terminal::say(format!("{} was not collected: {}", item.path, item.reason.as_deref().unwrap_or_default()));
    }
    let printed = if format == Format::Json {
        render::json(&json!({"schema": 1, "file": file.to_string_lossy(), "items": manifest.items}))?
    } else {
        format!("{}\n", file.display())
    };
    render::print(printed.as_bytes())?;
    Ok(u8::from(!missing.is_empty()))
}
