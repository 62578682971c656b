use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "node.network-failing",
    title: "The node's traffic fails, for a reason that has no name here",
    explanation: "Pod traffic, Services, cluster DNS or logs fail on the node, and no other cause accounts for it. The \
        link says which. The finding gives the routes, rules, devices and settings that bear on that traffic, where \
        they differ from those of working nodes.",
    check: "Run `tcpdump -ni any host ADDRESS` on the node while the traffic fails, to see where the packets stop.",
    advice: "Start from what was found, and compare `ip rule`, `ip route`, `ip -d link` and `nft list ruleset` with \
        those of a working node.",
    ..Cause::BLANK
};
