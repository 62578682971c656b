use joinctl_model::facts::host::Host;
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::Likely;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "net.mtu",
    title: "Large packets are lost",
    explanation: "Connections open and then hang, because a link on the network path has a smaller MTU than the \
        interface, and the ICMP messages that report this are dropped. Tunnels and VPNs are the usual reason.",
    check: "`ping -M do -s 1472 HOST`, then smaller sizes until one passes; compare with `ip link`.",
    advice: "Lower the MTU of the interface and of the CNI to the path MTU, or allow ICMP \"fragmentation \
        needed\".",
    patterns: &[
        Pattern::new(
            85,
            concat!(
                r"message too long, mtu|Frag needed and DF set|need to frag \(mtu|dropped over-mtu packet",
                r"|Packet too big: mtu"
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"(sendmsg|sendto|write): message too long|MTU (mismatch|is too large|too large)",
                r"|\bmtu \d+ .*(exceeds|greater than|larger than)|mtu greater than device maximum"
            ),
        ),
        Pattern::new(48, r"expecting SSH2_MSG_KEX_(ECDH_REPLY|DH_GEX_GROUP|DH_GEX_REPLY)$").on(Link::Ssh).symptom(),
        Pattern::new(
            72,
            concat!(
                r"packet too big|fragmentation needed|PMTU (verified|discovery).*(fail|too)",
                r"|(failed|unable) to (set|determine) (the )?MTU|invalid MTU",
                r"|MTU .*(must be|is less than|is lower than|is too small)"
            ),
        )
        .unless(r"--allow-icmp"),
        shared::HANDSHAKE_STALLS.odds(45),
        shared::DEADLINE.odds(15),
        shared::ABOUT_MTU.odds(13),
    ],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::Mtu = broken.kind else { return None };
    let finding = broken.finding(&CAUSE, Likely, "small packets pass, and large ones are lost");
    let network = context.host.filter(|_| broken.link != Link::Ssh).map(Host::network);
    let interface = network
        .zip(broken.address)
        .and_then(|(network, address)| network.interface(&network.route_to(address)?.device));
    let advice = match broken.link {
        Link::Overlay => "Lower the pod network's MTU to the path MTU minus the tunnel header (50 bytes for VXLAN).",
        _ => "Set the interface's MTU to the path MTU, or allow ICMP \"fragmentation needed\" on the network path.",
    };
    let check =
        broken.address.map(|address| format!("Find the largest size that passes: ping -M do -s SIZE {address}"));
    let finding = Finding { check, ..finding }.with_optional_evidence(
        &context.name,
        interface.map(|interface| format!("{} has MTU {}", interface.name, interface.mtu)),
    );
    Some(finding.advise(&broken.dialler, advice))
}
