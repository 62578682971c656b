//! OpenShift's first boot: two units pull and run the machine config daemon before CRI-O and the kubelet may start.

use super::output::field;
use super::{Platforms, Unit};

pub const PULL_UNIT: &str = "machine-config-daemon-pull";
const APPLY_UNIT: &str = "machine-config-daemon-firstboot";
/// Ignition writes it, and the daemon deletes it when it has finished.
const PENDING_MARK: &str = "/etc/ignition-machine-config-encapsulated.json";

#[derive(Clone, Copy, Debug)]
pub struct FirstBoot<'a> {
    pub pull: Option<Unit<'a>>,
    pub apply: Unit<'a>,
    text: &'a str,
}

impl<'a> FirstBoot<'a> {
    pub fn image(self) -> Option<&'a str> {
        field(self.text, "image")
    }

    /// With mirrors, the image's own registry need not be reachable.
    pub fn has_mirrors(self) -> bool {
        field(self.text, "mirrors").is_some()
    }

    pub fn log(self) -> impl DoubleEndedIterator<Item = &'a str> {
        self.text.lines().filter_map(|line| line.strip_prefix("log: "))
    }

    /// The unit retries for ever, so it never fails. One error that a download has followed is over.
    pub fn pull_error(self) -> Option<&'a str> {
        self.pull.filter(|unit| unit.is_starting() || unit.is_crashing())?;
        let is_error = |line: &&str| line.contains("Error: ");
        let latest = self.log().rfind(|line| is_error(line) || line.starts_with("Copying "))?;
        let errors: Vec<&str> = self.log().filter(|line| line.starts_with("Error: ")).collect();
        if is_error(&latest) { Some(latest) } else { errors.last().copied().filter(|_| errors.len() >= 3) }
    }
}

impl<'a> Platforms<'a> {
    pub fn is_openshift(self) -> bool {
        self.host.systemd().service(APPLY_UNIT).is_some()
    }

    /// `None` once it has finished.
    pub fn first_boot(self) -> Option<FirstBoot<'a>> {
        let apply = self.host.systemd().service(APPLY_UNIT).filter(|_| self.host.exists(PENDING_MARK))?;
        Some(FirstBoot { pull: self.host.systemd().service(PULL_UNIT), apply, text: self.host.section("first_boot") })
    }
}
