use joinctl_model::facts::host::{Host, Section};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery};
use crate::context::{HostContext, Stage};

pub static CAUSE: Cause = Cause {
    name: "runtime.ambiguous",
    title: "Several container runtimes are installed, and none was chosen",
    explanation: "kubeadm looks for the sockets of containerd, CRI-O and cri-dockerd. If it finds more than one and \
        is not told which to use, it stops before it changes anything.",
    check: "`ls /run/containerd/containerd.sock /run/crio/crio.sock /run/cri-dockerd.sock` lists more than one \
        socket.",
    advice: "Name the runtime with `--cri-socket`, or with `nodeRegistration.criSocket` in kubeadm's config. Or stop \
        and disable the runtime that the node does not use.",
    command: Some("kubeadm join ENDPOINT --cri-socket unix:///run/containerd/containerd.sock OTHER_FLAGS"),
    recovered_by: &[recovery::REGISTERED, recovery::KUBELET_HEALTHY],
    patterns: &[
        Pattern::sure(r"Found multiple CRI (sockets|endpoints)"),
        Pattern::new(
            84,
            concat!(
                r"(multiple|more than one) (container|CRI) runtimes? (are |is |were )?(detected|found|installed",
                r"|running)|(detected|found) (multiple|more than one) (container|CRI) runtime",
                r"|define which one do you wish to use"
            ),
        ),
        Pattern::new(30, r"runtime connect using default endpoints").warning(),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

/// `add` always names containerd's socket, so only a join that something else ran can stop in this way.
fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host.filter(|_| context.stage == Stage::Attempted && !context.is_adding())?;
    let runtimes = running_runtimes(host);
    let got_further =
        host.kubeadm().running_join().is_some() || host.presence("/var/lib/kubelet/kubeadm-flags.env").may_be_present();
    if runtimes.len() < 2 || got_further {
        return None;
    }
    let summary = format!("runs several container runtimes: its join chose none of {}", runtimes.join(", "));
    let boot_log = host.section(Section::BootLog).unwrap_or_default();
    let finding = match boot_log.lines().rfind(|line| line.contains("ound multiple CRI")) {
        Some(error) => context.confirmed(&CAUSE, summary).with_evidence(&context.name, error),
        None if join_names_no_socket(host) => context
            .likely(&CAUSE, summary)
            .with_evidence(&context.name, "its kubeadm join command has neither --cri-socket nor --config"),
        None => return None,
    };
    let advice = "Add --cri-socket to the join command, or join the machine with joinctl, which chooses containerd.";
    Some(finding.fixed_by_add(true).suggest("here", advice, context.add_command()))
}

fn running_runtimes(host: &Host) -> Vec<&'static str> {
    let runtimes = [
        ("containerd", host.systemd().runs("containerd")),
        ("CRI-O", host.systemd().runs("crio")),
        ("cri-dockerd", host.presence("/run/cri-dockerd.sock").is_present()),
    ];
    runtimes.into_iter().filter_map(|(name, runs)| runs.then_some(name)).collect()
}

/// A config file may name the socket, and that field is not collected.
fn join_names_no_socket(host: &Host) -> bool {
    let join = host.section(Section::Join).unwrap_or_default();
    let command = join.lines().find(|line| line.starts_with("kubeadm "));
    command.is_some_and(|command| !command.contains("--cri-socket") && !command.contains("--config"))
}
