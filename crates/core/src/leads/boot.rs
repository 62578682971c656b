//! On a machine that has not joined: the error that a unit of this boot repeats.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::inspection::{Inspection, Record};
use joinctl_model::facts::probe::Probe;

use crate::context::{HostContext, Stage};
use crate::error_text::ErrorText;
use crate::inspect::{self, Inspected};

/// These log errors on healthy machines, or have causes of their own.
const NOISY: [&str; 16] = [
    "ssh",
    "session-",
    "user@",
    "init.scope",
    "kernel",
    "systemd-",
    "cron",
    "dbus",
    "NetworkManager",
    "chrony",
    "rsyslog",
    "auditd",
    "polkit",
    "sudo",
    "kubelet",
    "containerd",
];

pub struct RepeatedError<'a> {
    pub unit: &'a str,
    pub times: u64,
    pub error: String,
    /// It has failed, or has not finished starting.
    pub state: Option<&'a str>,
}

impl RepeatedError<'_> {
    pub fn describe(&self) -> String {
        let state = self.state.map(|state| format!(" is {state}, and")).unwrap_or_default();
        let times = if self.times > 1 { format!(" {} times", self.times) } else { String::new() };
        format!("{}{state} has logged this error{times}: {}", self.unit, self.error)
    }
}

pub fn probe(context: &HostContext) -> Option<Probe> {
    let is_unjoined = matches!(context.stage, Stage::Fresh | Stage::Attempted | Stage::Enrolling);
    (is_unjoined && context.facts.intent.purpose == Purpose::Diagnose).then(|| inspect::on_host(Inspection::BootErrors))
}

/// The units that are stuck come first, and then those that repeat their error most.
pub fn repeated_errors<'a>(context: &HostContext<'a>) -> Vec<RepeatedError<'a>> {
    let of_unit = |record: &'a Record| {
        let is_noisy = NOISY.iter().any(|start| record.name.starts_with(start));
        let error = ErrorText::read(record.get("log").filter(|_| !is_noisy)?).innermost;
        Some(RepeatedError { unit: &record.name, times: record.number("times")?, error, state: record.get("state") })
    };
    let mut errors: Vec<_> = Inspected::host(context.facts).all("boot").into_iter().filter_map(of_unit).collect();
    errors.sort_by_key(|error| {
        (error.state != Some("activating"), error.state.is_none(), std::cmp::Reverse(error.times))
    });
    errors
}

/// Whether systemd has been told to start the kubelet or a runtime, and waits for another unit first.
pub fn holds_up_kubelet(context: &HostContext) -> bool {
    let inspected = Inspected::host(context.facts);
    let waits = |unit: &&str| inspected.get("boot", unit).is_some_and(|record| record.is("job", "waiting"));
    ["kubelet.service", "containerd.service", "crio.service"].iter().any(waits)
}
