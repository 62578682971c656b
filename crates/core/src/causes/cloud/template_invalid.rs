use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "cloud.template-invalid",
    title: "A Pool asks for something that cannot be used",
    explanation: "A field of the Pool names an image, a size, a network, a key or a group that the login does not see, \
        or that several objects share, or that does not fit the rest of the Pool.",
    check: "List that kind of object with the cloud's command line, under the same login and in the same region.",
    advice: "Correct the field, and apply the Pool again.",
    ..Cause::BLANK
};
