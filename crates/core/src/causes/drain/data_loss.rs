use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "drain.data-loss",
    title: "A drain would lose a pod or its data",
    explanation: "A pod with no controller does not come back after it is evicted, and the data in an emptyDir volume \
        is deleted with its pod. Like `kubectl drain`, `remove` and `add --upgrade` refuse both until you agree.",
    check: "`kubectl drain NODE --ignore-daemonsets --dry-run=server`",
    advice: "Save or move what you need. Then pass --force for pods with no controller, and --delete-emptydir-data \
        for emptyDir data.",
    ..Cause::BLANK
};
