use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight};

pub static CAUSE: Cause = Cause {
    name: "identity.certificate-key-expired",
    title: "The uploaded control plane certificates have expired or were deleted",
    explanation: "A new control plane downloads the cluster's certificates from the kubeadm-certs Secret, which is \
        deleted after two hours. Each upload also has a key of its own.",
    check: "`kubectl -n kube-system get secret kubeadm-certs`",
    advice: "Upload the certificates again, and join with the key that the command prints.",
    command: Some("kubeadm init phase upload-certs --upload-certs"),
    patterns: &[
        Pattern::new(96, r#"Secret "?kubeadm-certs"? was not found|secrets "kubeadm-certs" (not found|is forbidden)"#),
        Pattern::new(
            84,
            concat!(
                r"error (decoding secret data with provided key|downloading certs).*(cipher",
                r"|authentication failed|key size)"
            ),
        ),
        Pattern::new(
            62,
            concat!(
                r"failure loading (certificate|key) for (CA|front-proxy CA|etcd CA|service account)",
                r"|error downloading the secret|error execution phase \S*download-certs",
                r"|Secret does not include the required certificate or key|error decoding certificate key",
                r"|certificate key must be"
            ),
        ),
    ],
    log_weight: LogWeight::Decisive,
    ..Cause::BLANK
};
