//! OpenShift. A machine gets its config from Ignition. Then two units pull and run the machine config daemon, before
//! CRI-O and the kubelet may start.

use joinctl_model::facts::host::{Host, Section, field};
use joinctl_model::link::Link;
use url::Url;

use super::{Collector, LinkHooks, Logs, Platform};
use crate::context::profile::{FirstBoot, FirstBootFailure, Profile, Program, Role};
use crate::context::{HostContext, Stage};
use crate::links::checks::{self, Check, Expect, check};

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "OpenShift",
        programs: &[Program { name: PULL_UNIT, role: Role::Setup }, Program { name: APPLY_UNIT, role: Role::Setup }],
        paths: &[FIRST_BOOT.mark],
        stage: |host, _| host.systemd().service(APPLY_UNIT).map(|_| Stage::Enrolling),
        first_boot: Some(FIRST_BOOT),
        products: &[("OpenShift", &["node.openshift.io"])],
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "openshift", functions: include_str!("openshift.sh") }),
    links: LinkHooks {
        checks: |context, host| registry(context, host).into_iter().chain(ignition(context, host)).collect(),
        ..LinkHooks::BLANK
    },
    logs: Logs { agent_addresses: &[r":22623\b"], agent_words: &["ignition"], ..Logs::BLANK },
    url_words: &["ignition"],
    owns_lease: |lease| lease.namespace.starts_with("openshift-"),
    ..Platform::BLANK
};

const PULL_UNIT: &str = "machine-config-daemon-pull";
const APPLY_UNIT: &str = "machine-config-daemon-firstboot";
/// Ignition writes the mark, and the daemon deletes it when it has finished.
const FIRST_BOOT: FirstBoot =
    FirstBoot { unit: APPLY_UNIT, mark: "/etc/ignition-machine-config-encapsulated.json", failure };

fn log(host: &Host) -> impl DoubleEndedIterator<Item = &str> {
    host.section(Section::FirstBoot).into_iter().flat_map(str::lines).filter_map(|line| line.strip_prefix("log: "))
}

/// The unit retries for ever, so it never fails. One error that a download has followed is over.
fn pull_error(host: &Host) -> Option<&str> {
    host.systemd().service(PULL_UNIT).filter(|unit| unit.is_starting() || unit.is_crashing())?;
    let is_error = |line: &&str| line.contains("Error: ");
    let latest = log(host).rfind(|line| is_error(line) || line.starts_with("Copying "))?;
    let errors: Vec<&str> = log(host).filter(|line| line.starts_with("Error: ")).collect();
    if is_error(&latest) { Some(latest) } else { errors.last().copied().filter(|_| errors.len() >= 3) }
}

fn failure(host: &Host) -> Option<FirstBootFailure<'_>> {
    if let Some(error) = pull_error(host) {
        return Some(FirstBootFailure::Pull { unit: PULL_UNIT, image: "the machine config daemon's image", error });
    }
    let mut units = [PULL_UNIT, APPLY_UNIT].into_iter().filter_map(|name| host.systemd().service(name));
    let unit = units.find(|unit| unit.is_crashing())?;
    Some(FirstBootFailure::Unit { unit, last_error: log(host).rfind(|line| line.to_lowercase().contains("error")) })
}

/// The registry from which the first boot pulls, while that fails. A mirror may stand in for it.
fn registry(context: &HostContext, host: &Host) -> Option<Check> {
    let is_stuck =
        context.stage == Stage::Enrolling && FIRST_BOOT.presence(host).is_present() && pull_error(host).is_some();
    let text = host.section(Section::FirstBoot).filter(|text| is_stuck && field(text, "mirrors").is_none())?;
    let url = checks::manifest_url(field(text, "image")?)?;
    Some(check(context, host, Link::Registry, PULL_UNIT, url, Expect::Registry))
}

/// A machine that has a kubelet has had its config.
fn ignition(context: &HostContext, host: &Host) -> Option<Check> {
    let capi_machine = context.capi_machine().filter(|_| host.systemd().service("kubelet").is_none())?;
    let server = Url::parse(&format!("https://{}", capi_machine.ignition.as_ref()?)).ok()?;
    let url = checks::tcp_url(&server, server.port_or_known_default()?);
    Some(Check { what: "the Ignition server", ..check(context, host, Link::Agent, "shell", url, Expect::Open) })
}
