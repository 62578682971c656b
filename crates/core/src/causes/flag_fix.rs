//! The fix for a cause that a kubelet flag corrects.

use joinctl_model::facts::host::Host;
use joinctl_model::report::{Finding, Grade};

use crate::context::HostContext;
use crate::steps::kubelet_flags::{self, Flag};

/// Gives a finding the fix that sets a flag, or else the advice to set it by hand.
pub(crate) fn with_fix(context: &HostContext, host: &Host, finding: Finding, flag: Flag) -> Finding {
    if host.kubelet().flag(flag.0).as_ref() == Some(&flag.1) {
        return finding;
    }
    let flags = [flag];
    match kubelet_flags::restart_with(host, &flags) {
        Some(step) => finding.fix_with(&context.name, Grade::Consent, Some(step), None),
        None => by_hand(context, finding, &flags),
    }
}

pub(crate) fn by_hand(context: &HostContext, finding: Finding, flags: &[Flag]) -> Finding {
    finding.advise(
        &context.name,
        format!("Set {} in the kubelet's flags, then restart the kubelet.", kubelet_flags::spelled(flags)),
    )
}
