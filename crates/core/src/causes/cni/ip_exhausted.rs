use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "cni.ip-exhausted",
    title: "No pod address is left",
    explanation: "The pod network has no free address for a new pod. The node's range is full, often of leases whose \
        pods are long gone, or the cloud's subnet is used up.",
    check: "Compare the files in /var/lib/cni/networks/NAME with the node's pods. In a cloud, look at the subnet's \
        free addresses.",
    advice: "Delete the leases that belong to no pod, or give the node or the subnet a larger range.",
    ..Cause::BLANK
};
