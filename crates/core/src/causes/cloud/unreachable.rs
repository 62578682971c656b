use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "cloud.unreachable",
    title: "The cloud's API does not answer",
    explanation: "Calls to the cloud time out, fail with a server error, or are throttled. A pool keeps its records \
        and its machines meanwhile, and goes on when the API answers again.",
    check: "Try a call with the cloud's command line from the same machine, and read the cloud's status page.",
    advice: "Restore the way to the API, or wait for the outage to end. Then run the same command again.",
    ..Cause::BLANK
};
