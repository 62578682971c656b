//! Steps are plain calls, and what is sent to a host defines every function that it calls.
#![cfg(test)]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use joinctl_core::diagnose::{diagnose, probe_scripts};
use joinctl_core::steps::packages::VersionQuery;
use joinctl_core::steps::remote::{NextRun, Run};
use joinctl_model::facts::probe::{Probe, ProbeOrigin};
use joinctl_model::formats::os::Family;
use joinctl_model::formats::yaml;
use joinctl_model::spec::Egress;
use joinctl_model::step::{Action, Step, StepKind};
use regex::Regex;
use serde_json::json;

use crate::plans::{adding, assert_is_shell, plan};
use crate::store::FAULTS;

/// The programs and builtins that steps call directly.
const PROGRAMS: [&str; 12] =
    ["chown", "cp", "env", "kubeadm", "mkdir", "rm", "sleep", "systemctl", "touch", "trap", "ufw", "unset"];

static DEFINITION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^([a-z_0-9]+)\(\) ").unwrap());

/// Read from the folders, so that a file which no library lists still counts.
static FUNCTIONS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let mut text = shell_files(Path::new("src"));
    text += joinctl_model::facts::host::LOCK_FUNCTIONS;
    text += joinctl_model::facts::host::etcd::FUNCTIONS;
    defined_in(&text)
});

fn shell_files(folder: &Path) -> String {
    let mut text = String::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            text += &shell_files(&path);
        } else if path.extension().is_some_and(|extension| extension == "sh") {
            text += &crate::store::read(&path);
        }
    }
    text
}

fn defined_in(script: &str) -> BTreeSet<String> {
    DEFINITION.captures_iter(script).map(|found| found[1].to_owned()).collect()
}

/// The words of each command. Panics on anything that is more than a call with quoted arguments.
fn calls(commands: &str) -> Vec<Vec<String>> {
    let mut calls = Vec::new();
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut rest = commands.chars();
    while let Some(next) = rest.next() {
        match next {
            '\'' => word.get_or_insert_default().extend(rest.by_ref().take_while(|c| *c != '\'')),
            '\\' => rest.next().filter(|c| *c != '\n').into_iter().for_each(|c| word.get_or_insert_default().push(c)),
            '#' if word.is_none() && words.is_empty() => drop(rest.find(|c| *c == '\n')),
            ' ' => words.extend(word.take()),
            '\n' => {
                words.extend(word.take());
                calls.push(std::mem::take(&mut words));
            }
            _ => {
                assert!(next.is_ascii_alphanumeric() || "/._-:=,@+%".contains(next), "{next:?} in {commands}");
                word.get_or_insert_default().push(next);
            }
        }
    }
    assert!(word.is_none() && words.is_empty(), "the last line has no end: {commands}");
    calls
}

/// It is valid shell, and it defines each of joinctl's functions that it names outside quotes.
pub fn assert_is_complete(script: &str) {
    static STEP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\nstart_step .*\nawait_step ").unwrap());
    assert_is_shell(script);
    let script = STEP.replace(script, "\nstart_step\nawait_step ");
    let defined = defined_in(&script);
    let code = script.lines().filter(|line| !line.starts_with('#'));
    let words = code.flat_map(|line| line.split([' ', ';', '(', ')', '|', '&']));
    // Without an underscore, it may as well be a word of a message.
    let missing: Vec<&str> =
        words.filter(|word| word.contains('_') && FUNCTIONS.contains(*word) && !defined.contains(*word)).collect();
    assert!(missing.is_empty(), "{missing:?} in {script}");
}

/// What the detached shell on the host is given.
fn sent(kind: StepKind, commands: &str, download_port: Option<u16>) -> String {
    let run = Run { id: "run1".to_owned(), wait_seconds: 1, download_port };
    let script = run.start(kind, commands, NextRun::Waits);
    let start = script.find("\nstart_step ").unwrap() + 1;
    calls(&script[start..]).remove(0).remove(3)
}

pub fn assert_is_runnable(step: &Step) {
    if let Action::OnPeer { commands: script, .. } | Action::JoinControlPlane { fetch: script, .. } = &step.action {
        assert_ends_in_a_defined_call(script);
    }
    let Some(commands) = step.commands() else { return };
    let needs_offline = commands.contains("pull_through_ssh") || commands.contains("pull_kubeadm_images");
    for download_port in [Some(40000), None].into_iter().filter(|port| port.is_some() || !needs_offline) {
        let script = sent(step.kind, commands, download_port);
        assert_is_complete(&script);
        // This kind may be the very line that the operator is advised to type.
        if step.kind == StepKind::Fix {
            continue;
        }
        let defined = defined_in(&script);
        for words in calls(commands) {
            let name = &words[0];
            assert!(defined.contains(name) || PROGRAMS.contains(&name.as_str()) || name.contains('='), "{name}");
        }
    }
}

fn assert_ends_in_a_defined_call(script: &str) {
    assert_is_complete(script);
    let name = script.lines().last().and_then(|line| line.split(' ').next()).unwrap();
    assert!(defined_in(script).contains(name), "{script}");
}

#[test]
fn every_saved_faults_fix_has_its_functions() {
    let mut checked = BTreeSet::new();
    for fault in FAULTS.iter() {
        let report = diagnose(&crate::facts(&fault.name));
        let steps = report.findings.iter().flat_map(|finding| &finding.fix).flat_map(|fix| &fix.step);
        steps.filter(|step| checked.insert(step.commands().map(str::to_owned))).for_each(assert_is_runnable);
    }
    assert!(checked.len() > 20, "{checked:?}");
}

#[test]
fn every_probe_has_its_functions() {
    let address = "192.0.2.1".parse().unwrap();
    for probe in [
        Probe::Routes { from: ProbeOrigin::Host, name: "192.0.2.1".into() },
        Probe::Routes { from: ProbeOrigin::Host, name: "a.example".into() },
        Probe::PodDial { sandbox: "/run/netns/a".into(), to: (address, 443).into() },
        Probe::NameServer { server: address, name: "a.example".into() },
        Probe::OwnNode { kubeconfig: "/etc/kubernetes/kubelet.conf".into(), url: "https://a.example".into() },
        Probe::AptSource { file: "/etc/apt/sources.list".into() },
        Probe::Listen { address },
        Probe::StopListening { pid: 7 },
        Probe::ForeignFiles { own_files: Vec::new() },
    ] {
        assert_ends_in_a_defined_call(&probe_scripts::script(&probe).unwrap().1);
    }
    let egress = Egress { http_proxy: Some("http://proxy.example:3128".parse().unwrap()), ..Egress::default() };
    for family in [Family::Apt, Family::Dnf] {
        for download_port in [None, Some(40000)] {
            assert_ends_in_a_defined_call(&VersionQuery::new(family, &egress).script(download_port));
        }
    }
}

#[test]
fn a_step_carries_no_function_that_it_does_not_need() {
    let defined = defined_in(&sent(StepKind::Start, "start_service kubelet\n", None));
    assert_eq!(Vec::from_iter(defined), ["restart_service", "run_step", "start_service", "step"]);
}

#[test]
fn the_host_fills_in_the_join_configuration() {
    // YAML would read this token and this name as numbers.
    const TOKEN: &str = "123456.1234567890123456";
    let mut facts = adding("fresh");
    facts.intent.node_name = Some("123".to_owned());
    let plan = plan(&facts);
    let commands = plan.steps().find(|step| step.kind == StepKind::Join).and_then(Step::commands).unwrap();
    let writes = calls(commands).into_iter().filter(|words| words[0] == "write_filled_in");
    let templates: Vec<String> = writes.map(|mut words| words.remove(2)).collect();
    let fill_in = |template: &str, resolv_conf: &str| {
        let script = concat!(
            include_str!("../../src/steps/join.sh"),
            r#"file=$(mktemp); token=$2; resolv_conf=$3; write_filled_in "$file" "$1"; cat "$file"; rm "$file""#
        );
        let output = Command::new("sh").args(["-ec", script, "sh", template, TOKEN, resolv_conf]).output().unwrap();
        yaml::parse(&String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(fill_in(&templates[0], "")["users"][0]["user"]["token"], TOKEN);

    let config = fill_in(&templates[1], "");
    assert_eq!(config["discovery"]["tlsBootstrapToken"], TOKEN);
    assert_eq!(config["nodeRegistration"]["name"], "123");
    let node_ip = json!({"name": "node-ip", "value": "192.0.2.116"});
    assert_eq!(config["nodeRegistration"]["kubeletExtraArgs"], json!([node_ip]));

    let config = fill_in(&templates[1], "/etc/resolv.conf");
    let resolv_conf = json!({"name": "resolv-conf", "value": "/etc/resolv.conf"});
    assert_eq!(config["nodeRegistration"]["kubeletExtraArgs"], json!([node_ip, resolv_conf]));
}
