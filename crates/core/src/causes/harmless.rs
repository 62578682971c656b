//! Lines that use the words of a fault on healthy hosts too.

/// The program went on: whatever else the line matches is only a warning.
pub const CAUTION: &str = concat!(
    r"\[WARNING \w|\[preflight\] WARNING",
    "|could not fetch a Kubernetes version from the internet|cannot automatically set CgroupDriver",
);

/// Probing for optional features, and other programs' errors: whatever else the line matches is ignored.
pub const NOISE: &str = concat!(
    r"skip loading plugin|skip plugin|container factory failed|\] FLAG: --|unable to connect to (rkt|CRI-O) api",
    r"|Start cri plugin with config|starting cri plugin|Creating Container Manager object",
    r#"|Failed to (ApplyOOMScoreAdj|get the info of the filesystem)|WARNING Hostname|WARNING: hostname ""#,
    r"|snapd\[|fwupd\w*\[|chronyd\[|timesyncd\[|pollinate\[|motd-news\[|postfix/\w+\[|rsyslogd\[",
    // The name of an Ansible task says what it guards against.
    r"|TASK \[[^\]]*\][ *]*$",
);
