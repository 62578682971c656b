use joinctl_model::link::Link;
use joinctl_model::report::Finding;
use joinctl_model::shell::quote;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "cloud.bastion-unfit",
    title: "The Azure Bastion does not support tunnels",
    explanation: "`az network bastion tunnel` needs the Standard or Premium tier, with native client support enabled.",
    check: "`az network bastion show` gives `sku.name` and `enableTunneling`.",
    advice: "Upgrade the Bastion to the Standard tier, which costs more and cannot be undone, and turn on native \
        client \
        support.",
    patterns: &[Pattern::new(90, r"Bastion Host SKU must be Standard").on(Link::Ssh)],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let bastion = context.facts.bastion.as_ref().filter(|bastion| !bastion.is_fit())?;
    let (why, advice, flags) = match bastion.has_tier() {
        true => ("native client support is disabled", "Enable native client support on the Bastion.", ""),
        false => ("the Bastion's tier does not support tunnels", CAUSE.advice, " --sku name=Standard"),
    };
    let seen =
        format!("{} has the tier {}, and enableTunneling is {}", bastion.id, bastion.tier, bastion.has_native_client);
    let finding = context.confirmed(&CAUSE, format!("cannot be reached through the Bastion: {why}"));
    Some(finding.on_link(Link::Ssh).blocks_if(login::is_required(context)).with_evidence("Azure", seen).suggest(
        "here",
        advice,
        format!("az network bastion update --ids {}{flags} --enable-tunneling true", quote(&bastion.id)),
    ))
}
