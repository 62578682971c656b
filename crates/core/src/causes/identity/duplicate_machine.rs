use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::host::Credentials;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::HostContext;

pub static CAUSE: Cause = Cause {
    name: "identity.duplicate-machine",
    title: "Two machines share an identity",
    explanation: "A cloned machine kept the original's machine ID, product UUID or MAC address. CNIs, DHCP servers \
        and installers that rely on these then treat the two machines as one.",
    check: "Compare /etc/machine-id, /sys/class/dmi/id/product_uuid and `ip link` on both machines.",
    advice: "Give the clone a new machine ID and reboot it. Change a duplicate UUID or MAC address in the hypervisor.",
    command: Some("rm -f /etc/machine-id /var/lib/dbus/machine-id && systemd-machine-id-setup"),
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"peer names? collision|duplicate (machine.?id|product.?uuid|system.?uuid|MAC address)",
                r"|(machine.?id|product.?uuid|system.?uuid)\b.* is not unique",
                r"|same (machine.?id|product.?uuid|system.?uuid) as|Multiple VMs found|ID duplicated\b",
                r"|duplicate (machine |node )?uuid|more than one node .*(providerID|UUID)"
            ),
        ),
        Pattern::new(40, r"cannot connect to ourself|received packet on \S+ with own address as source"),
        Pattern::new(
            86,
            concat!(
                r"(machine.?id|product.?uuid|system.?uuid|MAC address)\b.*(already (in use|used|exists",
                r"|registered)|is duplicated|must be unique|not unique)",
                r"|multiple (nodes|instances|machines|servers|vms) (found )?with (the )?same",
                r"|(found )?multiple (nodes|instances) .*(providerID|UUID)"
            ),
        ),
        shared::ABOUT_MACHINE_IDS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host?;
    let has_same_ids = |node: &&Node| {
        let same_uuid = host.identity().product_uuid().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&node.system_uuid));
        (host.identity().machine_id() == Some(&node.machine_id) || same_uuid)
            && host.identity().boot_id() != Some(&node.boot_id)
            && context.node.is_none_or(|own| own.name != node.name)
    };
    let twin = context.cluster?.nodes().iter().filter(|node| node.is_ready()).find(has_same_ids)?;
    let has_its_credentials = context.credentials.as_ref().and_then(Credentials::node_name) == Some(&twin.name);
    let finding = context.confirmed(&CAUSE, format!("is a clone of {}", twin.name)).with_evidence(
        "cluster",
        format!("{} has machine ID {} and UUID {}", twin.name, twin.machine_id, twin.system_uuid),
    );
    let finding = finding.with_evidence(
        &context.name,
        format!("its machine ID is {}", host.identity().machine_id().unwrap_or("unknown")),
    );
    // Alone, a shared ID does harm only under some pod networks, which derive MAC addresses from it.
    Some(
        finding
            .with_optional_evidence(
                &context.name,
                has_its_credentials.then_some("it also holds that node's credentials"),
            )
            .blocks_if(has_its_credentials),
    )
}
