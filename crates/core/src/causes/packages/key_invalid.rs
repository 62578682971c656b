use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, ExplainLog, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage};
use crate::steps::packages;

pub static CAUSE: Cause = Cause {
    name: "packages.key-invalid",
    title: "The repository's signing key is not valid",
    explanation: "The key on the machine is missing, expired or no longer the one that signs the repository.",
    check: "`gpg --show-keys /etc/apt/keyrings/*.gpg`, or `rpm -qi gpg-pubkey`, shows each key's expiry date.",
    advice: "Download the repository's current key, and make it readable by all users. An old minor version at \
        pkgs.k8s.io may serve an expired \
        copy: take the key from the newest minor version, where it has the same fingerprint. rpm never updates a key, \
        so remove \
        the old one first with `rpm -e gpg-pubkey-ID`. Do not turn signature checks off.",
    explained_by: &["packages.signature-rejected"],
    recovered_by: &[recovery::INSTALLED],
    patterns: &[
        // apt goes on with its old lists unless it says so.
        Pattern::sure(r"EXPKEYSIG|NO_PUBKEY [0-9A-F]|KEYEXPIRED \d|REVKEYSIG")
            .given(r"is not signed")
            .on(Link::Packages),
        Pattern::new(89, r"EXPKEYSIG|NO_PUBKEY [0-9A-F]|KEYEXPIRED \d|REVKEYSIG").on(Link::Packages),
        Pattern::new(
            88,
            concat!(
                r"signatures (were invalid|couldn't be verified)|BADSIG",
                r"|repomd\.xml (GPG )?signature (could not be verified|verification error)|GPG check FAILED",
                r"|Public key for \S+ is not installed|not correct for this package",
                r"|no valid OpenPGP data found|/sqv returned an error|Signing key on \w+ is not bound",
                r"|GPG key retrieval failed|Failed to validate GPG signature",
                r"|Signature verification failed for (file|repomd)|keyring .*unsupported filetype"
            ),
        )
        .on(Link::Packages),
        Pattern::new(58, r"The repository .* is not signed|GPG error: ").on(Link::Packages).symptom(),
        Pattern::new(
            86,
            concat!(
                r"Failed to (download|import|fetch|add) (the )?(GPG|gpg|apt|signing|repo\w*) key",
                r"|GPG Keys are configured as|Bad GPG signature|Signing key not found",
                r"|Clearsigned file isn't valid|public key is not available|Missing key [0-9A-F]{16}",
                r"|Header V\d \S+ Signature.*(NOKEY|BAD)|OpenPGP (check|signature verification) failed",
                r"|gpg: (keyserver receive failed|can't open)|Conflicting values set for option Signed-By",
                r"|Key import failed|repomd\.xml.*gpgme.*error"
            ),
        )
        .unless(r"^warning: "),
        shared::ABOUT_SIGNING_KEYS.odds(14),
    ],
    rule: Rule::OneWithLogs(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext, explain: ExplainLog) -> Option<Finding> {
    expired_upstream(context, explain).or_else(|| refused_by_apt(context, explain))
}

fn is_about_key(output: &str, explain: ExplainLog) -> bool {
    explain(output).blockers().any(|finding| finding.is(&CAUSE))
}

/// The step has fetched the key already, so fetching it again would not help.
fn expired_upstream(context: &HostContext, explain: ExplainLog) -> Option<Finding> {
    let output = context.facts.intent.failed_step.as_deref()?;
    let line = output.lines().find(|line| line.contains("no newer minor there has a renewed copy"))?;
    let advice = "Make the mirror also serve the key of a current minor version. Or download that key from \
        pkgs.k8s.io, and put it in the source's keyring or import it with rpm. joinctl does not replace a valid key.";
    let finding = context.confirmed(&CAUSE, "cannot install Kubernetes: the repository's signing key has expired");
    is_about_key(output, explain)
        .then(|| finding.on_link(Link::Packages).with_evidence(&context.name, line).advise(&context.name, advice))
}

fn refused_by_apt(context: &HostContext, explain: ExplainLog) -> Option<Finding> {
    let (file, output) = context.facts.probe_results.iter().find_map(|pair| match pair {
        (Probe::AptSource { file }, ProbeResult::Output(output)) if is_about_key(output, explain) => {
            Some((file, output))
        }
        _ => None,
    })?;
    let source =
        context.host?.packages().sources().into_iter().find(|source| source.file == *file && source.is_kubernetes())?;
    let message = output.lines().find(|line| line.starts_with("W: ")).or(output.lines().last());
    let finding = context
        .confirmed(&CAUSE, "cannot install Kubernetes: apt does not accept the repository's signature")
        .on_link(Link::Packages);
    let key_url = format!("{}/Release.key", source.url.trim_end_matches('/'));
    let commands = source
        .keyring
        .as_deref()
        .filter(|_| source.url.starts_with("https://"))
        .and_then(|keyring| packages::refresh_key(&key_url, keyring));
    let title = format!("Fetch the key again from {key_url}, or from a newer minor version if it has expired there");
    let step = commands.map(|commands| Step::script(StepKind::Key, title, commands));
    // `add` fetches the key again itself.
    Some(finding.with_optional_evidence(&context.name, message).blocks_if(context.stage == Stage::Attempted).fix_with(
        &context.name,
        Grade::Consent,
        step,
        None,
    ))
}
