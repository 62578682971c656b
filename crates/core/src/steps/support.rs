//! Which hosts the steps work on.

use joinctl_model::facts::host::{Host, Presence};
use joinctl_model::formats::os::Family;

/// Why `add` cannot set this host up, if it cannot.
pub fn unsupported(host: &Host) -> Option<String> {
    let os = host.os();
    let arch = host.basic("arch").unwrap_or("unknown");
    let installer = |family| if family == Family::Apt { "apt-get" } else { "dnf" };
    match os.family() {
        None if host.presence("/etc/os-release") == Presence::Unknown => None,
        None => Some(format!("/etc/os-release says {} {}", os.id, os.release)),
        Some(_) if !["x86_64", "aarch64"].contains(&arch) => Some(format!("its architecture is {arch}")),
        Some(_) if host.presence("/run/systemd/system").is_absent() => Some("it does not run systemd".into()),
        Some(family) if !host.has_tool(installer(family)) => Some(format!("it has no {}", installer(family))),
        Some(_) => None,
    }
}
