use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, recovery};

pub static CAUSE: Cause = Cause {
    name: "cni.ip-exhausted",
    title: "No pod address is left",
    explanation: "The pod network has no free address for a new pod. The node's range is full, often of leases whose \
        pods are long gone, or the cloud's subnet is used up.",
    check: "Compare the files in /var/lib/cni/networks/NAME with the node's pods. In a cloud, look at the subnet's \
        free addresses.",
    advice: "Delete the leases that belong to no pod, or give the node or the subnet a larger range.",
    recovered_by: &[recovery::SANDBOX_RUNS],
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"no IP addresses available in (range set|network)|range is full|No available address(es| pools)",
                r"|not enough IPs available|no (more )?free (affine )?blocks",
                r"|Assigned 0 out of \d+ requested IPv[46] addresses|failed to request \d+ IPv[46] addresses",
                r"|no available IP(/Prefix)? addresses|No more IPs available",
                r"|all (CIDR ranges|pod CIDR ranges|pools) are exhausted",
                r"|no IPs (currently )?available on the node|Could not allocate IP in range",
                r"|(IP|address) pool (is )?(exhausted|full)|IP_SPACE_EXHAUSTED|IP space of \S+ is exhausted",
                r"|NoAvailableAddress|InsufficientCidrBlocks|PrivateIpAddressLimitExceeded",
                r"|(no free|no available) (IPs?|IP addresses|addresses) (left |found )?in (the )?(pool|subnet|range)"
            ),
        )
        .unless(r"ServiceIP|ClusterIP|metallb|serviceIP"),
        // A subnet that is full also stops a new VM, which is machine.not-provisioned.
        Pattern::new(
            88,
            concat!(
                r"InsufficientFreeAddressesInSubnet|SubnetIsFull",
                r"|not have enough (free addresses|capacity for \d+ IP)|InsufficientSubnetSize",
                r"|No more IP addresses available on network"
            ),
        )
        .unless(r"launch|RunInstances|creat\w+ (\w+ )?(instance|VM|machine)"),
        Pattern::new(
            70,
            concat!(
                r"failed to assign an IP address to container|Not enough ipv[46] IPs are available",
                r"|No subnets? (found )?with (enough|available) (IPs|addresses)"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r"unable to allocate IP via local cilium agent|Insufficient vpc\.amazonaws\.com/",
                r"|Failed to allocate (address|pool)"
            ),
        ),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
