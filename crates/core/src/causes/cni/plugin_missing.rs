use joinctl_model::facts::cni;
use joinctl_model::formats::containerd;
use joinctl_model::formats::os::Family;
use joinctl_model::report::{Finding, Grade, Root};
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, Detail, LogWeight, Rule, shared};
use crate::context::{HostContext, Stage, container_runtime, workload};
use crate::steps::runtime;

pub static CAUSE: Cause = Cause {
    name: "cni.plugin-missing",
    title: "A CNI binary is missing",
    explanation: "The CNI configuration names a plugin that is not in the folder where the runtime looks. The \
        plugins are not installed, or are in /opt/cni/bin while the runtime looks in /usr/lib/cni.",
    check: "Compare `containerd config dump | grep bin_dir` with where the binaries are.",
    advice: "Install the CNI plugins, or point the runtime at the folder that has them.",
    recovered_by: &[r"Started container "],
    patterns: &[
        Pattern::sure(r#"failed to find plugin "[^"]+" in path"#),
        Pattern::new(
            82,
            concat!(
                r"/cni/bin/[\w-]+: no such file|incompatible CNI versions",
                r#"|plugin \S+ does not support config version|could not find "[^"]+" plugin"#
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"failed to find plugin \S+ in path|failed to find CNI (plugin|binary)",
                r#"|CNI (plugin|binary) \S+ (was )?not found|no valid plugin found|/cni/bin/?"?: no such file"#
            ),
        ),
        Pattern::new(20, r"cni plugin not initialized|cni config uninitialized")
            .unless(r"failed to load cni during init"),
        shared::ABOUT_CNI_BINARIES.odds(13),
    ],
    details: &[Detail::new(
        r#"find plugin "(?<plugin>[\w.-]+)" in path \[(?<folder>/[\w./-]+)"#,
        "{plugin} is not in {folder}",
    )
    .check("`ls -l {folder} /opt/cni/bin`")
    .advice(
        "Install {plugin} in {folder}. If it is in another folder, add that folder to the runtime's CNI \
                settings.",
    )],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = container_runtime::containerd_host(context).filter(|_| context.stage == Stage::Joined)?;
    let settings = container_runtime::containerd_settings(context)?
        .as_ref()
        .ok()
        .filter(|settings| !settings.cni_folders.is_empty() && !settings.cri_disabled)?;
    let (config, mut plugins) = cni::active_config(host)?;
    // A plugin may call others that its config does not name, and only the failure reveals those.
    let event = workload::sandbox_failures(context)
        .into_iter()
        .map(|(_, event)| &event.message)
        .find(|message| message.contains("failed to find plugin"));
    plugins.extend(
        event
            .and_then(|message| message.split("failed to find plugin ").nth(1)?.split('"').nth(1))
            .map(|name| name.trim_matches('\\').to_owned()),
    );
    plugins.extend(
        host.packages()
            .program_version("containerd")
            .filter(|version| version.major < 2)
            .map(|_| "loopback".to_owned()),
    );
    let presence = |folder: &str, plugin: &str| host.containerd().cni_plugin(folder, plugin);
    let missing =
        plugins.iter().find(|plugin| settings.cni_folders.iter().all(|folder| presence(folder, plugin).is_absent()))?;
    let folders = settings.cni_folders.join(" and ");
    let finding = context
        .confirmed(&CAUSE, format!("cannot start pods: the plugin {missing} is not in {folders}"))
        .symptom_of(&[Root::Cause(&causes::host::noexec::CAUSE)]);
    let finding = finding
        .with_evidence(&context.name, format!("{config} needs that plugin, and containerd looks in {folders}"))
        .with_optional_evidence("cluster", event);
    let elsewhere = [containerd::CNI_FOLDER, "/usr/lib/cni", "/usr/libexec/cni"]
        .into_iter()
        .find(|folder| plugins.iter().all(|plugin| presence(folder, plugin).is_present()));
    let Some(folder) = elsewhere else {
        let is_standard =
            ["bridge", "host-local", "loopback", "portmap", "ptp", "bandwidth"].contains(&missing.as_str());
        let can_reinstall = is_standard
            && host.packages().installed("kubernetes-cni").is_some()
            && host.os().family() == Some(Family::Apt);
        let step =
            Step::script(StepKind::Install, "Reinstall kubernetes-cni", "apt_install --reinstall kubernetes-cni\n");
        return Some(finding.fix_with(
            &context.name,
            Grade::Consent,
            can_reinstall.then_some(step),
            Some("apt-get install --reinstall kubernetes-cni".into()),
        ));
    };
    let wanted = containerd::DesiredSettings { cni_folder: Some(folder.to_owned()), ..Default::default() };
    let finding = finding
        .with_evidence(&context.name, format!("the plugins are in {folder}"))
        .fixed_by_add(folder == containerd::CNI_FOLDER);
    Some(finding.fix_with(&context.name, Grade::Consent, runtime::reconfigure(host, &wanted).ok().flatten(), None))
}
