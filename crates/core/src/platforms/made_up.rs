//! A platform that exists only in tests, where it shows that one file and one line in `ALL` are enough.
//! Its tests are in `collect/made_up_tests.rs`.

use joinctl_model::facts::host::Host;
use joinctl_model::link::Link;

use super::{Collector, File, LinkHooks, LogFolders, Logs, Platform};
use crate::context::profile::{Profile, Program, Role};
use crate::context::{HostContext, Stage};
use crate::links::checks::{Check, Expect, check};
use crate::pattern::Pattern;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "Quokka",
        programs: &[Program { name: "quokkad", role: Role::Agent }],
        paths: &["/opt/quokka"],
        stage: |host, _| host.presence("/opt/quokka").is_present().then_some(Stage::OtherKind),
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "quokka", functions: "\nquokka_agents() { echo 'agent: quokkad'; }\n" }),
    files: &[File { path: "/etc/quokka/*.ini", kept: |text| text.lines().take(1).collect() }],
    log_folders: Some(LogFolders { file: "quokka.log", sign: "/opt/quokka", paths: &["/opt/quokka/logs"] }),
    links: LinkHooks { checks, ..LinkHooks::BLANK },
    logs: Logs {
        patterns: &[("net.filtered", Pattern::new(80, "the burrow is silent"))],
        agent_words: &["quokkad"],
        ..Logs::BLANK
    },
    ..Platform::BLANK
};

fn checks(context: &HostContext, host: &Host) -> Vec<Check> {
    let server = context.agent("quokkad").and_then(|agent| agent.server.as_ref());
    Vec::from_iter(server.map(|url| check(context, host, Link::Agent, "quokkad", url.to_string(), Expect::Server)))
}
