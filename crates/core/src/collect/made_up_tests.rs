//! Every layer picks up the platform of `platforms/made_up.rs`.

use joinctl_model::facts::host::script::Pass;
use joinctl_model::facts::host::{Host, Scope, Section};
use joinctl_model::facts::probe::Probe;
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::link::Link;

use crate::bundle::Filter;
use crate::context::{HostContext, Stage};
use crate::diagnose::{diagnose, next_probes};
use crate::{collect, logs};

fn host() -> Host {
    let printed = |section| match section {
        Section::Basics => "uid=0",
        Section::Network => r#"[{"ifname": "lo"}]"#,
        Section::Files => "==> /etc/quokka/a.ini <==\nzone=7\nother=plant",
        Section::Paths => "/opt/quokka",
        Section::Units => "Id=quokkad.service\nLoadState=loaded\nActiveState=inactive",
        Section::Agents => "agent: quokkad\nserver: https://burrow.test",
        _ => "",
    };
    let sections = Section::ALL.iter().filter(|section| ![Section::LookedFor, Section::Kubelet].contains(section));
    let output =
        sections.map(|section| format!("@@joinctl {}\n{}\n@@joinctl-end\n", section.name(), printed(*section)));
    Host::from_output(&output.collect::<String>())
}

fn facts() -> Facts {
    Facts { host: Ok(host()), ..Facts::new("n", 0, Intent::default(), Err("there is no kubeconfig".to_owned())) }
}

#[test]
fn its_unit_paths_and_logs_are_collected() {
    let script = collect::script(Scope::Platforms, Pass::InTurn, 3);
    for (variable, word) in [
        ("wanted_units=", "quokkad"),
        ("wanted_paths=", "/opt/quokka"),
        ("wanted_files=", "/etc/quokka/*.ini"),
        ("agents_hooks=", "quokka_agents"),
    ] {
        assert!(script.lines().any(|line| line.starts_with(variable) && line.contains(word)), "{variable}");
    }
    assert!(collect::journal_units().iter().any(|(unit, _)| *unit == "quokkad"));
    let [log] = &collect::platform_logs(&host())[..] else { panic!() };
    assert!(log.file == "quokka.log" && log.command.starts_with("find /opt/quokka/logs "));
}

#[test]
fn a_bundle_keeps_the_chosen_part_of_its_file() {
    let saved = Filter::default().facts(&facts()).unwrap();
    assert_eq!(saved["host"]["Ok"]["files"]["/etc/quokka/a.ini"], "zone=7");
}

#[test]
fn its_stage_agent_and_link_are_diagnosed() {
    let facts = facts();
    assert_eq!(HostContext::new(&facts).stage, Stage::OtherKind);
    let is_its_link =
        |probe: &Probe| matches!(probe, Probe::Link { link_probe, .. } if link_probe.url == "https://burrow.test/");
    assert!(next_probes(&facts).iter().any(is_its_link));
    let report = diagnose(&facts);
    assert_eq!(report.findings[0].cause, "agent.stopped");
    assert!(report.unchecked.iter().any(|gap| gap.reason.contains("a Quokka host")), "{report:#?}");
}

#[test]
fn its_log_line_gets_its_cause_and_link() {
    let report = logs::explain("log", "quokkad: the burrow is silent");
    assert_eq!((report.findings[0].cause.as_str(), report.findings[0].link), ("net.filtered", Some(Link::Agent)));
}
