//! Kubelets as Kubespray, OpenShift, MicroK8s and RKE2 set them up.

use joinctl_core::context::{HostContext, Stage};
use joinctl_core::diagnose::diagnose;
use joinctl_model::facts::Facts;
use joinctl_model::report::Grade;
use joinctl_model::spec::NodeSpec;
use joinctl_model::spec::{AddRequest, NodeIp};

use super::{adding, as_head_prints, own_address, plan, print_sections, refusal};
use crate::{blockers, edit_section, host, put_file};

const KUBESPRAY_ENV: &str = "# --node-ip=203.0.113.1 was the old one\r
KUBELET_ADDRESS=\"--node-ip=203.0.113.9,2001:db8::9\"\r
SECRET=planted\r
KUBELET_ARGS=\"--config=/etc/kubernetes/kubelet-config.yaml \\\r
--kubeconfig=/etc/kubernetes/kubelet.conf --config-dir /etc/kubernetes/kubelet.d \\\r
 --manifest-url-header=X:planted\"\r
";
const KUBESPRAY_CONFIG: &str =
    "failSwapOn: true\nsystemReserved: {cpu: 500m, memory: 512Mi, pid: \"1000\"}\nstaticPodURLHeader: {X: [planted]}\n";

fn unit(command: &str, rest: &str) -> String {
    let path = command.split(' ').next().unwrap_or_default();
    format!("ExecStart={{ path={path} ; argv[]={command} ; ignore_errors=no ; pid=0 }}\n{rest}\n")
}

fn service(name: &str, state: &str) -> String {
    format!("\nId={name}.service\nLoadState=loaded\nActiveState={state}\nSubState=x\nUnitFileState=enabled\n")
}

fn set_up(saved: &str, unit: &str, files: &[(&str, &str)], running: &str) -> Facts {
    let mut facts = crate::facts(saved);
    let files = as_head_prints(files);
    print_sections(&mut facts, &[("kubelet_unit", unit), ("kubelet_files", &files), ("processes", running)]);
    facts
}

fn kubespray(saved: &str, running: &str) -> Facts {
    let unit = unit(
        "/usr/local/bin/kubelet $KUBELET_ADDRESS $KUBELET_ARGS $UNSET",
        "Environment=\nEnvironmentFiles=/etc/kubernetes/kubelet.env (ignore_errors=yes)",
    );
    let files = [
        ("/etc/kubernetes/kubelet-config.yaml", KUBESPRAY_CONFIG),
        ("/etc/kubernetes/kubelet.d/10-swap.conf", "failSwapOn: false\n"),
        ("/etc/kubernetes/kubelet.env", KUBESPRAY_ENV),
    ];
    set_up(saved, &unit, &files, running)
}

fn running_with(flags: &str) -> String {
    let files = "--config=/etc/kubernetes/kubelet-config.yaml --config-dir /etc/kubernetes/kubelet.d";
    format!("367 500 /usr/local/bin/kubelet {files} --kubeconfig=/etc/kubernetes/kubelet.conf {flags}\n")
}

#[cfg(test)]
fn restart_for(facts: Facts, request: AddRequest) -> Option<String> {
    plan(&adding(facts, request))
        .steps
        .into_iter()
        .find(|step| step.kind == joinctl_model::step::StepKind::KubeletFlags)
        .map(|step| step.title)
}

#[test]
fn the_config_is_the_one_that_the_kubelet_is_given() {
    for running in [String::new(), running_with("")] {
        let mut facts = kubespray("swap-on-a-node", &running);
        assert!(diagnose(&facts).findings.iter().all(|finding| finding.cause != "host.swap-on"));

        // What a bundle keeps gives the same answers.
        let host = host(&mut facts);
        host.sections.retain(|name, _| !["kubelet_unit", "kubelet_files"].contains(&name.as_str()));
        let text = serde_json::to_string(&facts).unwrap();
        assert!(!text.contains("planted"));
        let saved: Facts = serde_json::from_str(&text).unwrap();
        assert_eq!(
            joinctl_core::context::kubelet_settings::get(&HostContext::new(&saved), "fail-swap-on", "failSwapOn")
                .as_deref(),
            Some("false")
        );
    }
}

#[test]
fn old_facts_do_not_pass_kubeadms_config_off_as_another() {
    let mut facts = crate::facts("joined");
    edit_section(&mut facts, "processes", "/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet-config.yaml");
    put_file(&mut facts, "/proc/swaps", "Filename Type\n/swap file\n");
    let report = diagnose(&facts);
    assert!(report.findings.is_empty(), "{report:#?}");
    assert!(report.unchecked.iter().any(|gap| gap.reason.contains("kubelet-config.yaml")));
}

#[test]
fn a_flag_is_changed_in_the_file_that_the_unit_reads_and_nowhere_else() {
    let mut facts = kubespray("joined", "");
    let wanted = [("node-ip", "203.0.113.7".to_owned()), ("resolv-conf", "/etc/resolv.conf".to_owned())];
    let [edit] = host(&mut facts).kubelet().edits(&wanted).unwrap().try_into().unwrap();
    let expected = KUBESPRAY_ENV
        .replace("203.0.113.9,2001:db8::9", "203.0.113.7")
        .replace("ARGS=\"", "ARGS=\"--resolv-conf=/etc/resolv.conf ");
    assert_eq!((edit.path.as_str(), edit.old.as_str()), ("/etc/kubernetes/kubelet.env", KUBESPRAY_ENV));
    assert_eq!(edit.new, expected);
}

#[test]
fn nothing_restarts_for_a_value_that_is_in_effect() {
    let address = own_address(&crate::facts("joined"));
    let node_ip = crate::request(NodeSpec { ip: Some(NodeIp::Address(address)), ..NodeSpec::default() });
    assert_eq!(plan(&adding(crate::facts("joined"), node_ip.clone())).steps, []);
    for flags in [String::new(), "--node-ip=0.0.0.0".to_owned(), format!("--node-ip={address},2001:db8::9")] {
        assert_eq!(restart_for(kubespray("joined", &running_with(&flags)), node_ip.clone()), None, "{flags}");
    }
    let reserving = |text: &str| {
        let request = crate::request(NodeSpec { system_reserved: Some(text.parse().unwrap()), ..NodeSpec::default() });
        restart_for(kubespray("joined", &running_with("")), request)
    };
    assert_eq!(reserving("memory=0.5Gi,cpu=0.5,ephemeral-storage=0"), None);
    assert_eq!(
        reserving("cpu=600m").unwrap(),
        "Restart the kubelet with --system-reserved=cpu=600m,memory=512Mi,pid=1000"
    );
}

#[test]
fn a_dual_stack_kubelet_keeps_its_other_address() {
    let facts = kubespray("node-ip-not-on-the-host", &running_with("--node-ip=203.0.113.9,2001:db8::9"));
    let report = diagnose(&facts);
    let wanted = format!(
        "--node-ip={},2001:db8::9",
        joinctl_core::links::addresses::node_record(&HostContext::new(&facts)).addresses[0]
    );
    assert!(report.findings[0].fix.iter().any(|fix| fix.step.is_some() && fix.text.contains(&wanted)), "{report:#?}");
}

#[test]
fn a_flag_in_the_unit_itself_gets_advice_and_no_edit() {
    let command =
        "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf $ARGS --node-ip=${IP} --system-reserved=cpu=1m";
    let unit =
        unit(command, "Environment=IP=203.0.113.9 \"OTHER=a b\"\nEnvironmentFiles=/etc/k.env (ignore_errors=no)");
    let with_unit = |saved| set_up(saved, &unit, &[("/etc/k.env", "ARGS=--v=2\n")], "");
    let report = diagnose(&with_unit("node-ip-not-on-the-host"));
    assert_eq!(blockers(&report), ["net.wrong-node-ip"]);
    assert!(report.findings[0].fix.iter().all(|fix| fix.step.is_none() && fix.text.contains("--node-ip=")));

    let unit = unit.replace("203.0.113.9", "");
    let facts = set_up("joined", &unit, &[("/etc/k.env", "ARGS=--v=2\n")], "");
    let request = crate::request(NodeSpec { system_reserved: Some("cpu=2m".parse().unwrap()), ..NodeSpec::default() });
    assert!(refusal(&adding(facts, request)).contains("Set --system-reserved=cpu=2m"));
}

#[test]
fn a_wrapper_is_followed_or_said_to_be_unknown() {
    let wrapped = |script: &str| {
        let files = [("/opt/start", script), ("/etc/k/config.json", "{\"port\": 10255}")];
        set_up("kubelet-stopped", &unit("/opt/start --hostname-override=a", ""), &files, "")
    };
    let mut facts = wrapped(
        "#!/bin/sh\nD=/etc/k\nexec /usr/bin/kubelet \\\n --config \"$D/config.json\" --kubeconfig=${D}/k \"$@\"\n",
    );
    assert_eq!(host(&mut facts).kubelet().flag("hostname-override").as_deref(), Some("a"));
    assert_eq!(
        joinctl_core::context::kubelet_settings::get(&HostContext::new(&facts), "port", "port").as_deref(),
        Some("10255")
    );

    let facts = wrapped("#!/bin/sh\nexec /usr/bin/kubelet $(make-flags)\n");
    let report = diagnose(&facts);
    assert_eq!(blockers(&report), ["kubelet.stopped"]);
    assert!(report.unchecked.iter().any(|gap| gap.reason.contains("/opt/start")));
    assert!(refusal(&adding(facts, AddRequest::default())).contains("/opt/start"));
}

#[test]
fn old_facts_of_a_node_whose_kubeconfig_was_missed_still_show_a_node() {
    let without_kubeadm = |saved, credentials: &str| {
        let mut facts = crate::facts(saved);
        edit_section(&mut facts, "basics", "tool_kubeadm=/usr/bin/kubeadm", "tool_kubeadm=");
        host(&mut facts).sections.insert("credentials".to_owned(), credentials.to_owned());
        facts
    };
    let openshift = without_kubeadm("kubelet-stopped", "path: /etc/kubernetes/kubelet.conf\n");
    assert_eq!(blockers(&diagnose(&openshift)), ["kubelet.stopped"]);
    let mut microk8s = without_kubeadm("joined", "");
    edit_section(&mut microk8s, "listeners", "\"kubelet\"", "\"kubelite\"");
    assert_eq!((HostContext::new(&microk8s).stage, diagnose(&microk8s).findings), (Stage::Joined, vec![]));
}

#[test]
fn the_runtime_is_the_one_that_is_installed() {
    let report = diagnose(&crate::facts("crio-exits"));
    assert!(report.findings[0].summary.ends_with("crio is not running"), "{report:#?}");
}

#[test]
fn a_first_boot_that_is_at_work_is_no_fault() {
    let causes = |pull: &str, apply: &str, log: &str| {
        let mut facts = crate::facts("crio-exits");
        let units = [
            service("kubelet", "inactive"),
            service("crio", "inactive"),
            service("machine-config-daemon-pull", pull),
            service("machine-config-daemon-firstboot", apply),
        ];
        print_sections(&mut facts, &[("units", &units.concat()), ("first_boot", log)]);
        put_file(&mut facts, "/etc/ignition-machine-config-encapsulated.json", "");
        let report = diagnose(&facts);
        blockers(&report).into_iter().filter(|cause| !cause.starts_with("machine.")).collect::<Vec<_>>().join(", ")
    };
    let error =
        "log: Error: initializing source docker://quay.io/a@sha256:1: unauthorized\nlog: Trying to pull quay.io/a\n";
    assert_eq!(causes("activating", "inactive", ""), "");
    assert_eq!(causes("activating", "inactive", &format!("{error}log: Copying blob sha256:2\n")), "");
    assert_eq!(causes("active", "activating", error), "");
    assert_eq!(causes("activating", "inactive", error), "runtime.image-pull");
    assert_eq!(causes("active", "failed", "log: error: failed to update OS\n"), "join.unfinished");
}

#[test]
fn starting_a_datastore_needs_consent() {
    let grade = |name: &str, manifest: &str| {
        let mut facts = crate::facts("kubelet-stopped");
        edit_section(&mut facts, "units", "Id=kubelet.service", &format!("Id={name}.service"));
        put_file(&mut facts, manifest, "");
        host(&mut facts).sections.insert("agents".to_owned(), String::new());
        let report = diagnose(&facts);
        report.findings.iter().find(|finding| finding.cause == "kubelet.stopped").unwrap().fix[0].grade
    };
    for name in ["kubelet", "k3s-agent", "rke2-agent"] {
        assert_eq!(grade(name, "/etc/other"), Grade::Safe, "{name}");
    }
    for name in ["k3s", "rke2-server", "snap.microk8s.daemon-kubelite"] {
        assert_eq!(grade(name, "/etc/other"), Grade::Consent, "{name}");
    }
    assert_eq!(grade("kubelet", "/etc/kubernetes/manifests/etcd.yaml"), Grade::Consent);
}

#[test]
fn the_node_passwords_secret_is_named_only_when_the_nodes_name_is_known() {
    let command = |facts: &Facts| diagnose(facts).findings[0].fix[0].command.clone();
    let mut facts = crate::facts("k3s-node-password");
    assert_eq!(command(&facts.clone()), None);
    edit_section(&mut facts, "agents", "agent: k3s-agent\n", "agent: k3s-agent\nnode-name: Edge-1-0a1b2c3d\n");
    assert_eq!(command(&facts).unwrap(), "kubectl -n kube-system delete secret edge-1-0a1b2c3d.node-password.k3s");
}
