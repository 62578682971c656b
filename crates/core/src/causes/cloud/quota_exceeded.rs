use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "cloud.quota-exceeded",
    title: "A quota has no room for a pool's machines",
    explanation: "The project, account or subscription has reached a limit on instances, cores, memory, addresses or \
        volumes, or would reach it with the machines that a pool asks for.",
    check: "Compare the cloud's limits with its present use, as with `openstack limits show --absolute`.",
    advice: "Have the quota raised, delete what is no longer needed, or ask for fewer or smaller machines.",
    ..Cause::BLANK
};
