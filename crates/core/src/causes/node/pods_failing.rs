use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "node.pods-failing",
    title: "Pods cannot start on the node, for a reason that has no name here",
    explanation: "Pods wait on the node with an error that is not their own fault, and no other cause accounts for it. \
        The finding gives the innermost error, the state of what that error names, and how the node differs from \
        working nodes and from its own past.",
    check: "`joinctl why NAME --probe` starts a pod that has no faults of its own.",
    advice: "Start from the error and from what was found. `journalctl -u containerd -u kubelet` on the node has the \
        lines around the error.",
    ..Cause::BLANK
};
