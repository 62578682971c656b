//! What `add` would set up on the host.

use super::HostContext;
use crate::steps::NodeSetup;
use crate::steps::packages::PackageNeeds;

pub(crate) fn of<'a>(context: &HostContext<'a>) -> Option<NodeSetup<'a>> {
    let setup = NodeSetup::new(Some(context.host?), context.host?.os(), context.cluster?, context.request())?;
    Some(NodeSetup { is_member: context.is_member(), address: context.host?.network().main_address(), ..setup })
}

pub fn package_needs(context: &HostContext) -> Option<PackageNeeds> {
    Some(PackageNeeds::of(&of(context)?))
}
