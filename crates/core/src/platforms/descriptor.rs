//! All that joinctl knows of one platform. Each part has a `BLANK`, so a platform states only what it has.

use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;

use super::cloud_controllers::HeldLease;
use super::vantage::Dial;
use crate::context::HostContext;
use crate::context::profile::Profile;
use crate::links::Links;
use crate::links::checks::Check;
use crate::pattern::Pattern;

pub struct Platform {
    /// Its name, programs and paths, and what they mean for a host.
    pub profile: Profile,
    pub collector: Option<Collector>,
    /// Files whose text the script reads.
    pub files: &'static [File],
    pub log_folders: Option<LogFolders>,
    pub links: LinkHooks,
    pub logs: Logs,
    /// The annotations whose values a bundle keeps.
    pub annotations: &'static [&'static str],
    /// The words that a bundle keeps in the path of a URL.
    pub url_words: &'static [&'static str],
    /// Whether a cloud controller's Lease is that of one which is part of the platform.
    pub owns_lease: fn(&HeldLease) -> bool,
}

impl Platform {
    pub const BLANK: Self = Self {
        profile: Profile::BLANK,
        collector: None,
        files: &[],
        log_folders: None,
        links: LinkHooks::BLANK,
        logs: Logs::BLANK,
        annotations: &[],
        url_words: &[],
        owns_lease: |_| false,
    };
}

/// Shell functions that the script calls. `collect/platforms.sh` lists the hooks, and has helpers for them.
pub struct Collector {
    /// Its function for a hook is called `PREFIX_HOOK`, and `$PREFIX_units` lists its units.
    pub prefix: &'static str,
    pub functions: &'static str,
}

pub struct File {
    /// A name in it may have one `*`.
    pub path: &'static str,
    /// What a bundle keeps of its text.
    pub kept: fn(&str) -> String,
}

/// Logs outside the journal, which `dump` saves as one file.
pub struct LogFolders {
    /// What a bundle calls that file.
    pub file: &'static str,
    /// One of the profile's paths. A host that lacks it has no such logs.
    pub sign: &'static str,
    /// Folders, and single files.
    pub paths: &'static [&'static str],
}

/// These are called only in a diagnosis.
pub struct LinkHooks {
    /// The links that the host dials.
    pub checks: fn(&HostContext, &Host) -> Vec<Check>,
    /// Corrects what the general assessment found for one of those checks. It is also given the earlier links.
    pub refine: fn(&HostContext, &Host, &Check, &Links, &mut Links),
    /// The links that it has and cannot check, each with the reason.
    pub unchecked: fn(&HostContext) -> Vec<(Link, String)>,
    /// What else to ask.
    pub probes: fn(&HostContext, &Links) -> Vec<Probe>,
    /// Changes the list of what a `--vantage` dials, which starts with the host's sshd.
    pub vantage_dials: fn(&HostContext, &Links, &mut Vec<Dial>),
}

impl LinkHooks {
    pub const BLANK: Self = Self {
        checks: |_, _| Vec::new(),
        refine: |_, _, _, _, _| {},
        unchecked: |_| Vec::new(),
        probes: |_, _| Vec::new(),
        vantage_dials: |_, _, _| {},
    };
}

/// The regexes follow the rules of `Pattern`.
pub struct Logs {
    /// Each with the name of its cause, which a test checks.
    pub patterns: &'static [(&'static str, Pattern)],
    /// Lines which show that the kubelet runs and that the API server accepts it.
    pub registered: &'static [&'static str],
    /// Ports and URLs which show that a line is about its agent's link.
    pub agent_addresses: &'static [&'static str],
    /// Words which show the same, where no address decides.
    pub agent_words: &'static [&'static str],
}

impl Logs {
    pub const BLANK: Self = Self { patterns: &[], registered: &[], agent_addresses: &[], agent_words: &[] };
}
