//! Which sections are asked for again, and what is kept, when a host stalls.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_reach::{Output, Stream};
use parking_lot::Mutex;

use super::*;

/// Answers as the script would, if each of its `slow` sections needed `needed_seconds`.
struct StandIn {
    slow: &'static [&'static str],
    needed_seconds: u64,
    /// The sections and the time limit of each run.
    runs: Mutex<Vec<(Vec<String>, u64)>>,
}

fn variable<'a>(script: &'a str, name: &str) -> &'a str {
    script.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().trim_matches('\'')
}

fn text_of(section: &str) -> String {
    match section {
        "basics" => "uid=0".to_owned(),
        "files" => "==> /etc/hosts <==\n".to_owned(),
        "network" => r#"[{"ifname": "lo"}]"#.to_owned(),
        "looked_for" => include_str!("../../../../model/src/facts/host/looked_for_before_the_record.txt").to_owned(),
        "kubelet_unit" => {
            ["kubelet_files", "credentials", "join"].map(|name| format!("\n@@joinctl-end\n@@joinctl {name}\n")).concat()
        }
        _ => String::new(),
    }
}

#[async_trait]
impl Vantage for StandIn {
    fn name(&self) -> &str {
        "stand-in"
    }

    async fn exec(&self, exec: Exec) -> Result<Output, ExecError> {
        let sections: Vec<String> = variable(&exec.script, "wanted_sections").split(' ').map(str::to_owned).collect();
        let seconds = variable(&exec.script, "time_limit").parse().unwrap();
        self.runs.lock().push((sections.clone(), seconds));
        let mut output = Output::default();
        for name in &sections {
            output.stdout += &format!("\n@@joinctl {name}\n");
            if !self.slow.contains(&name.as_str()) || seconds >= self.needed_seconds {
                output.stdout += &format!("{}\n@@joinctl-end\n", text_of(name));
            } else if exec.patience.is_some() {
                return Err(ExecError::TimedOut { partial: output });
            }
        }
        Ok(output)
    }

    async fn resolve(&self, _: &str) -> Result<Vec<IpAddr>, DialFailure> {
        Err(DialFailure::NameUnknown)
    }

    async fn dial(&self, _: SocketAddr, _: Duration) -> Result<Stream, DialFailure> {
        Err(DialFailure::Refused)
    }

    async fn trust_store(&self) -> Option<Arc<str>> {
        None
    }
}

async fn read(slow: &'static [&'static str], needed_seconds: u64) -> (Host, Vec<(Vec<String>, u64)>) {
    let stand_in = StandIn { slow, needed_seconds, runs: Mutex::default() };
    let host = read_host(&stand_in, Scope::Host, || {}).await.host.unwrap();
    (host, stand_in.runs.into_inner())
}

#[tokio::test]
async fn a_healthy_host_is_read_once() {
    let (host, runs) = read(&[], 0).await;
    assert!(host.coverage().is_whole());
    assert_eq!(runs.len(), 1);
}

#[tokio::test]
async fn a_hung_section_loses_no_other_and_none_is_read_twice() {
    let (host, runs) = read(&["disks"], u64::MAX).await;
    assert!(host.coverage().is_whole() && host.has_section(Section::BootLog));
    assert_eq!(host.unfinished, ["disks"]);
    let [(all, _), (rest, _)] = &runs[..] else { panic!("{runs:?}") };
    assert_eq!(Some(&rest[..]), all.split(|name| name == "disks").nth(1));
}

#[tokio::test]
async fn only_the_missing_sections_get_the_last_try() {
    let (host, runs) = read(&["units", "inotify"], 10).await;
    assert!(host.coverage().is_whole() && host.unfinished.is_empty());
    assert_eq!(runs.last().unwrap().0, ["units", "inotify"]);
}

#[tokio::test]
async fn a_host_that_is_slow_at_everything_gets_the_longest_timeout() {
    let slow = &["disks", "inotify", "kubelet_log", "containerd_log", "runtime"];
    let (host, runs) = read(slow, SLOW_HOST_SECONDS).await;
    assert!(host.unfinished.is_empty());
    assert_eq!(runs.last().unwrap().0, slow);
}

#[tokio::test]
async fn an_essential_section_that_never_ends_is_unknown_and_the_rest_is_kept() {
    let (host, runs) = read(&["units"], u64::MAX).await;
    assert!(!host.coverage().is_whole() && !host.has_section(Section::Units) && host.has_section(Section::Packages));
    assert_eq!(runs.len(), 3);
}
