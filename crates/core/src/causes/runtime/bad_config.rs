use joinctl_model::formats::containerd::{self, CONFIG};
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, container_runtime};
use crate::steps::files;

pub static CAUSE: Cause = Cause {
    name: "runtime.bad-config",
    title: "The runtime rejects its configuration",
    explanation: "containerd, CRI-O or Docker cannot parse its configuration, or the file has a setting that this \
        version no longer accepts. containerd may keep running without its CRI plugin.",
    check: "`containerd config dump` or `dockerd --validate`, and the first lines of the runtime's journal.",
    advice: "Correct the setting that the error names, and restart the runtime. Keep the rest of the file: with \
        another \
        `root`, containerd loses track of the containers that are still running.",
    explained_by: &["gpu.runtime-not-configured", "host.filesystem-unsupported"],
    recovered_by: &[recovery::RUNTIME_UP],
    patterns: &[
        Pattern::new(
            94,
            concat!(
                r"failed to load TOML|invalid plugin config|unable to configure the Docker daemon with file",
                r"|invalid (disabled |required )?plugin (key )?URI|containerd: .*toml: ",
                r"|containerd.*unsupported config version|failed to unmarshal TOML",
                r#"|no corresponding runtime configured|no runtime for "[^"]*" is configured"#,
                r"|cannot be set when .config_path|only works for runtime io\.containerd",
                r"|unable to decode configuration /etc/crio|validating (runtime|root|network) config",
                r"|directives (are specified both|don't match any)|expected containerd config version",
                r"|failed to decode hosts\.toml"
            ),
        ),
        Pattern::new(
            66,
            concat!(
                r#"failed to load plugin"? .*io\.containerd\.(grpc\.v1\.cri|cri\.v1)"#,
                r"|error initializing graphdriver",
                r"|runtime \S+ binary not installed|failed to resolve runtime path"
            ),
        ),
        Pattern::new(
            86,
            concat!(
                r"(containerd|crio|cri-o|dockerd).*(failed to (load|parse|decode|read) config|error (parsing",
                r"|loading) config|invalid config)|daemon\.json.*(invalid character|unexpected EOF)",
                r"|toml: (line \d+|key \S+|table \S+|incomplete|expected).*|Near line \d+ \(last key parsed",
                r"|duplicated tables|default.runtime.* (not (found|defined|configured)|is invalid)",
                r"|invalid runtime (name|type)|failed to get sandbox runtime",
                r"|snapshotter \S+ (not found|was not found|not loaded)",
                r"|registries\.(conf|yaml).*(error|invalid|failed)|error loading registries",
                r"|mixing sysregistry v1/v2"
            ),
        ),
        Pattern::new(
            28,
            concat!(
                r"Job for (containerd|crio|docker)\.service failed",
                r"|(containerd|crio)\.sock\b.*(no such file|connection refused)|container runtime is not running"
            ),
        )
        .unless(r"Waiting for containerd startup|unknown service"),
        Pattern::new(
            80,
            concat!(
                r"failed to find runtime handler|(invalid|unknown|unsupported) cgroup manager",
                r"|database (graph|storage) driver .*(mismatch|does not match)",
                r#"|/etc/containers/policy\.json: no such file|invalid policy in "/etc/containers"#,
                r"|containerd 1\.\* doesn't support containerd configuration"
            ),
        ),
        shared::CRI_V1_MISSING.odds(15),
        shared::ABOUT_RUNTIME_CONFIG.odds(14),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = container_runtime::containerd_host(context)?;
    let is_up = host.containerd().cri_state() == Some("ok");
    let output = match container_runtime::containerd_settings(context)? {
        Err(output) => output.clone(),
        Ok(_) if host.containerd().cri_state() == Some("error") => {
            context.log_line("containerd", &["invalid plugin config", "invalid cri image config", "invalid cni"])?
        }
        Ok(_) => return None,
    };
    let rest = if is_up {
        "has a containerd config that will not load at the next restart"
    } else {
        "has no container runtime: containerd rejects its config"
    };
    let config = host.file(CONFIG).unwrap_or_default();
    let line = containerd::faulty_line(config, &output);
    let step = containerd::repair(config, &output).map(|repair| {
        let commands = files::edit(CONFIG, Some(config), &repair.config) + "restart_service containerd\n";
        let title = format!("{} {CONFIG}, and restart containerd", repair.action);
        Step::script(StepKind::Containerd, title, commands).then_restart_kubelet()
    });
    let finding = context.confirmed(&CAUSE, rest).with_evidence(&context.name, output).blocks_if(!is_up);
    if step.is_some() {
        return Some(finding.fix_with(&context.name, Grade::Consent, step, None));
    }
    let place =
        line.map_or_else(|| "the setting that containerd names".to_owned(), |line| format!("line {line} of {CONFIG}"));
    let advice = format!("Correct {place}, keep the rest of the file, and restart containerd.");
    Some(finding.suggest(&context.name, advice, "containerd config dump >/dev/null && systemctl restart containerd"))
}
