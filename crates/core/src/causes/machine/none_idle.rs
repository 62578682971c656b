use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "machine.none-idle",
    title: "A pool of hosts has no idle host",
    explanation: "Every host in the pool's list is a node already, is leaving, or has failed since the pool was last \
        applied. A replacement joins before the old host leaves, so that needs an idle host too.",
    check: "`kubectl get poolmachines` shows each host's phase and cause.",
    advice: "Add a host to the list, or repair one that has failed. Then apply the Pool again.",
    ..Cause::BLANK
};
