use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, recovery};

pub static CAUSE: Cause = Cause {
    name: "net.interface-missing",
    title: "A configured network interface does not exist",
    explanation: "The settings of the node or of its network plugin name an interface that this machine does not \
        have. Interface names differ between images and machine types, and a second network or a VPN may come up \
        late.",
    check: "`ip -br address` lists the interfaces. Compare them with the setting, such as `--flannel-iface`, \
        `--iface` or IP_AUTODETECTION_METHOD.",
    advice: "Set the name that the interface has on this machine, or attach the missing network and bring its \
        interface up before the node starts.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"no such network interface|unable to find interface:? [a-z]+[\d.]",
                r"|Could not find valid interface matching",
                r"|could not match pattern .* to any of the available network interfaces",
                r"|Failed to find interface to use that matches|failed to lookup master \S+ Link not found",
                r"|external interface \S+ not found|could not find interface with MAC address",
                r"|no valid (host )?interfaces? (found|match)",
                r"|Unable to auto-detect an IPv[46] address using interface regexes"
            ),
        )
        .unless(r"\b(veth|cali|lxc)[0-9a-f]{5}|avahi"),
        Pattern::new(
            76,
            concat!(
                r#"Cannot find device "|Device "[\w.-]+" does not exist"#,
                r#"|(network )?interface "?[a-z]+\d[\w.]*"? (was |is )?(not found|does(n't| not) exist)"#,
                r"|(interface|device|link|iface)\b.{0,60}: Link not found",
                r"|unable to determine direct routing device|unable to detect (any )?(external facing )?devices",
                r"|Could not get (the )?interface|is not (a )?valid interface",
                r"|has no attribute 'ansible_(eth|en[ops]|bond)\w+'",
                r"|failed to (find|get) (link|interface) (by name|\S+: not found)"
            ),
        )
        .unless(concat!(
            r"\b(veth|cali|lxc)[0-9a-f]{5}",
            r#"|"(cni0|flannel\.1|docker0|kube-ipvs0|tunl0|cilium_\w+|nodelocaldns)"|\(delete\)"#,
            r"|level=(info|debug)"
        )),
        Pattern::new(
            48,
            concat!(
                r"failed to find IPv[46] address for interface|can't find ip for interface",
                r"|interface \S+ (is down|does not have a correct global unicast)",
                r"|Failed to find any valid interface to use",
                r"|Timed out waiting for device \S*sys-subsystem-net-devices"
            ),
        ),
    ],
    details: &[Detail::new(
        r#"(interface( matching)?|device|master) "?(?<device>[a-z]+[\d.][\w.-]*|tailscale\d)"#,
        "there is no interface {device}",
    )
    .check("`ip link show {device}` fails, and `ip -br address` lists the interfaces that the machine has.")
    .advice(
        "Replace {device} in the settings with an interface that this machine has, or bring {device} up before \
                the node starts.",
    )],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
