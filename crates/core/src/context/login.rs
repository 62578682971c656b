//! The hop at which an SSH login failed, and whether that matters.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::probe::ProbeOrigin;
use joinctl_model::facts::ssh::{Hop, SshFailure};
use joinctl_model::report::Path;

use super::HostContext;

pub const HERE: &str = "this machine";

/// The hop at which a login failed.
pub struct FailedHop<'a> {
    pub hop: &'a Hop,
    pub failure: &'a SshFailure,
    pub dialler: &'a str,
    pub place: ProbeOrigin,
    pub path: Path,
    pub is_host: bool,
    pub blocks: bool,
}

impl FailedHop<'_> {
    /// Whether an sshd spoke.
    pub fn was_answered(&self) -> bool {
        use SshFailure::*;
        !matches!(self.failure, Dial(_) | ProxyCommand { .. } | NoGreeting | ClosedEarly { .. } | Other { .. })
    }

    pub fn was_refused(&self) -> bool {
        matches!(self.failure, SshFailure::LoginRefused { .. } | SshFailure::NoShell { .. })
    }
}

pub(crate) fn failed_hop<'a>(context: &HostContext<'a>) -> Option<FailedHop<'a>> {
    let attempt = context.facts.ssh.as_ref()?;
    let at = attempt.failure.as_ref()?;
    let hop = attempt.hops.get(at.hop)?;
    let before = at.hop.checked_sub(1).filter(|_| !hop.proxy_command);
    let places = [HERE.to_owned()].into_iter().chain(attempt.hops.iter().map(|hop| hop.alias.clone())).collect();
    Some(FailedHop {
        hop,
        failure: &at.failure,
        dialler: before.and_then(|index| attempt.hops.get(index)).map_or(HERE, |hop| &hop.alias),
        place: before.map_or(ProbeOrigin::Here, ProbeOrigin::Jump),
        path: Path { places, broken_before: at.hop + 1 },
        is_host: at.hop + 1 == attempt.hops.len(),
        blocks: is_required(context),
    })
}

/// A node needs no SSH to go on working, and a Machine needs none to become one.
pub(crate) fn is_required(context: &HostContext) -> bool {
    (context.node.is_none() && context.capi_machine().is_none()) || context.facts.intent.purpose != Purpose::Diagnose
}
