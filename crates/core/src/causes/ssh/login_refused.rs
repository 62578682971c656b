use joinctl_model::facts::cloud;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::login::{self, FailedHop};
use crate::context::{HostContext, stage, vm};

pub static CAUSE: Cause = Cause {
    name: "ssh.login-refused",
    title: "The host refuses the login",
    explanation: "sshd accepted none of the keys for that user. The user may be wrong for the image, the key may not \
        be in authorized_keys, or an agent may have used up the attempts on other keys.",
    check: "`ssh -v USER@HOST` lists each key tried; sshd's journal on the host gives its reason.",
    advice: "Use the image's login user and the key that the machine was given, with `--ssh-username` and \
        `--ssh-key`.",
    explained_by: &["ssh.key-unusable", "ssh.no-common-algorithm", "ssh.host-key-changed"],
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"Permission denied \((publickey|password|gssapi|keyboard)|ssh: unable to authenticate",
                r"|Too many authentication failures|Please login as the user|AuthenticationException",
                r"|No supported authentication methods|Permission denied, please try again",
                r"|Invalid/incorrect (username/)?password|Failed to authenticate: Authentication failed",
                r"|Authentication failed for user|Authentication refused: bad ownership",
                r"|All configured authentication methods failed|Bad authentication type; allowed",
                r"|Your password has expired|Password change required but no TTY",
                r"|ssh\b.*Authentication failed\."
            ),
        )
        .unless(r"\[preauth\]"),
        Pattern::new(
            50,
            concat!(
                r"not allowed because (not listed in|listed in Deny|account is locked|none of user)",
                r"|ROOT LOGIN REFUSED"
            ),
        )
        .warning(),
        Pattern::new(
            82,
            concat!(
                r"Auth fail\b|Net::SSH::AuthenticationFailed|USERAUTH fail|Permission denied for user",
                r"|Access denied for user \S+ by PAM|maximum authentication attempts exceeded",
                r"|no supported methods remain|Server refused our key|you must install the sshpass program",
                r"|This account is currently not available|Authentication failure\. Retrying"
            ),
        )
        .unless(r"\[preauth\]"),
        Pattern::new(
            80,
            concat!(
                r"Username/PublicKey combination invalid",
                r"|Authentication failed \((username/password|publickey|keyboard)",
                r"|Access denied for '\w+'\. Authentication that can continue|Permission denied \(\)",
                r"|asyncssh\S*PermissionDenied"
            ),
        ),
        Pattern::new(
            30,
            concat!(
                r"Waiting for (successful )?ssh connectivity|SSH authentication failed|Error waiting for SSH",
                r#"|Failed to connect to the host via ssh: *("|$)"#
            ),
        )
        .symptom(),
        shared::SSH_WAIT.odds(32),
        shared::SSH_JUMP_CLOSED.odds(28),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let alias = &failed.hop.alias;
    let user = &failed.hop.user;
    match failed.failure {
        SshFailure::LoginRefused { tried, skipped, server_allows } => {
            let offered = if tried.is_empty() {
                "there was no key or password to offer".to_owned()
            } else {
                format!("the server rejected every credential offered for {user}")
            };
            let lines = tried
                .iter()
                .map(|key| format!("tried {key}"))
                .chain(skipped.iter().map(|key| format!("could not use {key}")));
            let finding = failed
                .finding(&CAUSE, Confirmed, format!("it refuses the user {user}"))
                .with_evidence(alias, format!("{offered}; the server accepts {}", server_allows.join(", ")));
            let advice = "Set the image's user (ubuntu, debian, ec2-user, azureuser, core or root) with \
                --ssh-username, and its key with --ssh-key.";
            let finding = lines.fold(finding, |finding, line| finding.with_evidence("here", line));
            Some(with_cloud_login_details(context, &failed, Some(tried), finding, advice))
        }
        SshFailure::NoShell { output } => {
            let finding = failed
                .finding(&CAUSE, Confirmed, format!("the account {user} may not run commands"))
                .with_evidence(alias, format!("the host printed: {output}"));
            Some(with_cloud_login_details(
                context,
                &failed,
                None,
                finding,
                "Log in as a user that has a shell, with --ssh-username.",
            ))
        }
        _ => None,
    }
}

/// The key that HyperShift gives every Azure VM, because Azure demands one. Nobody has its private half.
const PLACEHOLDER_KEY: &str = "SHA256:l86TBo3YvBleK0Owf45R/M8EpObSp9qROz3ZcsdDc54";

/// An OpenShift node gets its user and key from Ignition, whatever its cloud was told.
fn is_set_up_by_ignition(context: &HostContext) -> bool {
    let os = context.node.and_then(|node| node.labels.get("node.openshift.io/os_id"));
    let mut keys = vm::own(context).into_iter().flat_map(|(_, vm)| &vm.keys);
    stage::is_hosted(context)
        || os.is_some_and(|os| os.ends_with("cos"))
        || keys.any(|(_, key)| cloud::fingerprint(key).is_some_and(|print| print == PLACEHOLDER_KEY))
}

fn ignition_advice(context: &HostContext) -> String {
    let key = match context.capi_machine().and_then(|capi_machine| capi_machine.hosted.as_ref()) {
        Some(hosted) => format!("the one in the Secret {}/{}", hosted.namespace, hosted.ssh_key_name),
        None => "the one that the cluster was created with".to_owned(),
    };
    format!("Log in as core, and give --ssh-key the private key for {key}. Ignition sets both, at first boot.")
}

/// The cloud knows which key the VM was given, and often for which user. `tried` is `None` when a key got in.
fn with_cloud_login_details(
    context: &HostContext,
    failed: &FailedHop,
    tried: Option<&[String]>,
    mut finding: Finding,
    otherwise: &str,
) -> Finding {
    if failed.is_host && is_set_up_by_ignition(context) {
        return finding.advise("here", ignition_advice(context));
    }
    let Some((id, vm)) = vm::own(context).filter(|_| failed.is_host) else { return finding.advise("here", otherwise) };
    let on_console = vm::console(context).and_then(|log| {
        let user = log.lines().rfind(|line| line.contains("Authorized keys from"))?.split_once(" for user ")?.1;
        Some((user.trim().trim_end_matches('+').to_owned(), "cloud-init logged this on the console".to_owned()))
    });
    if let Some((user, source)) = on_console.or(vm.user.clone()).filter(|(user, _)| *user != failed.hop.user) {
        finding = finding.with_evidence(id.cloud.name(), format!("its key is for the user {user}: {source}")).advise(
            "here",
            format!("Log in as {user}, with --ssh-username. For Rancher, that is the node template's SSH user."),
        );
    }
    let keys: Vec<_> = vm.keys.iter().filter_map(|(name, key)| Some((name, cloud::fingerprint(key)?))).collect();
    let was_tried = |print: &str| tried.is_none_or(|tried| tried.iter().any(|key| key.contains(print)));
    match keys.first() {
        Some((name, print)) if !keys.iter().any(|(_, print)| was_tried(print)) => {
            finding = finding
                .with_evidence(
                    id.cloud.name(),
                    format!(
                        "the VM was created with the key pair {name}; the key with that name ({print}) was not tried"
                    ),
                )
                .advise("here", format!("Give the private key of {name} with --ssh-key."));
        }
        Some(_) if tried.is_some() => {
            finding = finding.with_evidence(id.cloud.name(), "the key that the VM was created with was tried")
        }
        _ => {}
    }
    if finding.fix.is_empty() { finding.advise("here", otherwise) } else { finding }
}
