//! Repositories, versions and the runtime's config: what is planned, and what of the host's own is kept.
#![cfg(test)]

use joinctl_core::diagnose::diagnose;
use joinctl_core::plan::{create, join_monitor};
use joinctl_core::steps::packages::VersionQuery;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::DaemonSet;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::formats::image::qualified_image;
use joinctl_model::formats::os::Family;
use joinctl_model::report::{Confidence, Finding};
use joinctl_model::spec::Egress;
use joinctl_model::spec::NodeSpec;
use joinctl_model::step::StepKind;

use crate::plans::{adding, assert_fits_ec2, cloud_config, commands, fresh_with, names, plan, refusal, use_cgroup_v2};
use crate::{blockers, cluster, edit_config_map, edit_section, host, put_file, set_version};

const CONFIG: &str = "/etc/containerd/config.toml";

fn only_blocker(facts: &Facts) -> Finding {
    let report = diagnose(facts);
    assert_eq!(report.blockers().count(), 1, "{report:#?}");
    report.blockers().next().unwrap().clone()
}

fn bad_config(config: &str, complaint: &str) -> Finding {
    let mut facts = crate::facts("containerd-syntax-error");
    put_file(&mut facts, CONFIG, config);
    host(&mut facts).sections.insert("runtime_config".into(), format!("containerd: {complaint}"));
    only_blocker(&facts)
}

fn with_mirror(mut facts: Facts) -> Facts {
    facts.probe_results.clear();
    facts.intent.request.spec.egress.registry_mirrors = vec!["docker.io=https://mirror.example".parse().unwrap()];
    facts
}

fn after_step(mut facts: Facts, step: StepKind, output: &str) -> Finding {
    facts.intent.failed_step = Some(output.to_owned());
    let report = join_monitor::after_failure(diagnose(&facts), Some(step)).unwrap();
    assert_eq!(report.blockers().count(), 1, "{report:#?}");
    report.blockers().next().unwrap().clone()
}

#[test]
fn a_config_that_cannot_be_repaired_whole_gets_its_line_named_and_no_fix() {
    for (config, complaint, advice) in [
        ("version = 2\nroot = \"/data\"\nx = \"unclosed\n", "failed to load TOML", "line 3 of"),
        ("version = 2\r\n\r\nroot = \"/data\r\n", "failed to load TOML", "line 3 of"),
        ("root = \"/a\"\nroot = \"/b\"\n", "failed to load TOML", "line 2 of"),
        (
            "version = 2\n[a]\ndefault_runtime_name = \"x\"\n",
            "no runtime for `default_runtime_name = \"x\"",
            "line 3 of",
        ),
        (
            "a = 1\na = 1\n",
            "failed to load TOML: /etc/containerd/conf.d/a.toml: (1, 1)",
            "the setting that containerd names",
        ),
    ] {
        let finding = bad_config(config, complaint);
        assert!(finding.fix.iter().all(|fix| fix.step.is_none() && fix.text.contains(advice)), "{finding:#?}");
    }
}

#[test]
fn a_slip_that_costs_no_setting_is_repaired_in_place() {
    let cri = "[plugins.\"io.containerd.grpc.v1.cri\"]";
    for (rest, complaint, change) in [
        ("oom_score = 1\noom_score = 1\n".to_owned(), "failed to load TOML", " -oom_score = 1'"),
        ("disabled_plugins = [\"cri\"]\n".to_owned(), "invalid disabled plugin URI \"cri\"", "+disabled_plugins = []"),
        (format!("{cri}\nsystemd_cgroup = true\n"), "`systemd_cgroup` only works for", "+SystemdCgroup = true"),
    ] {
        let finding = bad_config(&format!("version = 2\nroot = \"/data\"\n{rest}"), complaint);
        let commands = finding.fix[0].step.as_ref().unwrap().commands().unwrap();
        assert!(
            commands.starts_with("edit ") && commands.contains(change) && !commands.contains("/data"),
            "{commands}"
        );
    }
}

#[test]
fn no_step_carries_a_line_that_it_does_not_change() {
    let files = [
        (
            CONFIG,
            "version = 2\r\n[plugins.\"io.containerd.grpc.v1.cri\".registry.headers]\r\nX-Api = [\"PLANTED\"]\r\n",
        ),
        (
            "/etc/containerd/certs.d/docker.io/hosts.toml",
            "server = \"https://PLANTED\"\n[host.\"https://a\".header]\nx = \"PLANTED\"\n",
        ),
        ("/etc/sysctl.d/zz-joinctl.conf", "# PLANTED\nvm.panic_on_oom = 0\n"),
        (
            "/etc/apt/sources.list.d/kubernetes.list",
            "deb [arch=amd64 trusted=yes] https://m.example/PLANTED/kubernetes /\n",
        ),
        ("/etc/yum.repos.d/kubernetes.repo", "[kubernetes]\nbaseurl=https://m.example/PLANTED\npassword=PLANTED\n"),
        ("/etc/yum.repos.d/docker.repo", "[other]\nbaseurl=https://m.example/PLANTED\n"),
    ];
    for (id, version, edits) in [("debian", "13", 4), ("rocky", "9", 5)] {
        let mut facts = with_mirror(fresh_with(id, version));
        files.iter().for_each(|(path, text)| put_file(&mut facts, path, text));
        let script = commands(&facts);
        assert!(!script.contains("PLANTED"), "{script}");
        assert_eq!(script.lines().filter(|line| line.starts_with("edit ")).count(), edits, "{script}");
    }
}

#[test]
fn another_minors_repository_is_moved_on_and_keeps_its_settings() {
    let old = "https://pkgs.k8s.io/core:/stable:/v1.33";
    let mut facts = fresh_with("rocky", "9");
    let text = format!(
        "[kubernetes]\nbaseurl={old}/rpm/\nproxy=http://p\nexcludepkgs=kubelet\n\n[cri-o]\nbaseurl=https://a\n"
    );
    put_file(&mut facts, "/etc/yum.repos.d/kubernetes.repo", &text);
    let script = commands(&facts);
    assert!(script.contains("2 +baseurl=https://pkgs.k8s.io/core:/stable:/v1.34/rpm/\n"), "{script}");
    assert!(["proxy=", "cri-o", "+exclude", "+# "].iter().all(|text| !script.contains(text)), "{script}");
    assert!(script.contains("rpm_key https://pkgs.k8s.io/core:/stable:/v1.34/rpm/repodata/repomd.xml.key"), "{script}");

    let mut facts = adding("fresh");
    let text = format!("deb https://pkgs.k8s.io/addons:/cri-o:/stable:/v1.33/deb/ /\ndeb {old}/deb/ /\n");
    put_file(&mut facts, "/etc/apt/sources.list.d/kubernetes.list", &text);
    assert!(commands(&facts).contains("\n'2:1 +# \n3 +deb [signed-by="), "{}", commands(&facts));
}

#[test]
fn a_proxy_keeps_the_hosts_own_exemptions_and_comes_before_a_modules_download() {
    let mut facts = fresh_with("rocky", "10");
    facts.probe_results.clear();
    facts.intent.request.spec.egress.http_proxy = Some("http://proxy:3128".parse().unwrap());
    host(&mut facts).sections.insert("proxies".into(), "containerd NO_PROXY=registry.corp.example\n".into());
    host(&mut facts).files.retain(|path, _| !path.starts_with("/proc/sys/net/bridge"));
    assert_eq!(names(&plan(&facts))[..2], ["proxy", "modules"]);
    assert!(commands(&facts).contains(",registry.corp.example"), "{}", commands(&facts));
}

#[test]
fn a_kernel_whose_modules_have_left_the_repository_is_named() {
    let output = "modprobe: FATAL: Module br_netfilter not found in directory /lib/modules/6.12.0-55.el10_0.x86_64\n\
        No match for argument: kernel-modules-extra-6.12.0-55.el10_0.x86_64\n\
        Error: Unable to find a match: kernel-modules-extra-6.12.0-55.el10_0.x86_64\n";
    let finding = after_step(fresh_with("almalinux", "10"), StepKind::Modules, output);
    assert!(finding.cause == "host.module-missing" && finding.fix[0].text.contains("reboot"), "{finding:#?}");
}

#[test]
fn a_signature_of_an_old_format_is_not_blamed_on_the_key() {
    let output = "W: GPG error: https://pkgs.k8s.io/core:/stable:/v1.31/deb  InRelease: Sub-process /usr/bin/sqv returned an error \
        code (1), error message is: Error: Policy rejected packet type  Caused by:     Signature Packet v3 is not considered \
        secure since 2026-02-01T00:00:00Z\nE: The repository 'https://pkgs.k8s.io/core:/stable:/v1.31/deb  InRelease' is not signed.\n";
    assert_eq!(after_step(adding("fresh"), StepKind::Repositories, output).cause, "packages.signature-rejected");
    let mut facts = crate::facts("key-missing");
    let updates = facts.probe_results.iter_mut().filter(|(asked, _)| matches!(asked, Probe::AptSource { .. }));
    updates.for_each(|(_, answer)| *answer = ProbeResult::Output(output.to_owned()));
    assert_eq!(only_blocker(&facts).cause, "packages.signature-rejected");
}

#[test]
fn a_list_of_mirror_folders_counts_only_where_containerd_splits_it() {
    let with = |folders: &str, local_pull: &str| {
        let mut facts = with_mirror(adding("joined"));
        let dump = format!(
            "version = 3\n[plugins.'io.containerd.cri.v1.images']\n{local_pull}\nregistry.config_path = '{folders}'\n\
             pinned_images.sandbox = 'registry.k8s.io/pause:3.10.1'\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = '/opt/cni/bin'\n"
        );
        put_file(&mut facts, CONFIG, &dump);
        host(&mut facts).sections.insert("runtime_config".into(), dump);
        facts
    };
    let (default, own) = ("/etc/containerd/certs.d:/etc/docker/certs.d", "/etc/containerd/certs.d:/srv/certs");
    let script = commands(&with(default, "use_local_image_pull = false"));
    assert!(script.contains("+registry.config_path = \"/etc/containerd/certs.d\""), "{script}");
    assert_eq!(refusal(&with(own, "use_local_image_pull = false")), "runtime.bad-config");
    for local_pull in ["", "use_local_image_pull = true"] {
        assert!(!commands(&with(own, local_pull)).contains("config_path"));
    }
}

#[test]
fn an_image_with_a_digest_is_stored_without_its_tag() {
    for (image, stored) in [
        ("quay.io/cilium/cilium:v1.19.5@sha256:ab", "quay.io/cilium/cilium@sha256:ab"),
        ("r.example:5000/a@sha256:ab", "r.example:5000/a@sha256:ab"),
        ("r.example:5000/a", "r.example:5000/a:latest"),
        ("busybox:1", "docker.io/library/busybox:1"),
    ] {
        assert_eq!(qualified_image(image), stored);
    }
}

#[test]
fn cgroup_v1_passes_kubeadm_only_where_the_cluster_accepts_it() {
    const IGNORE: &str = "--ignore-preflight-errors=SystemVerification";
    for (name, command) in [("fresh", "join.yaml"), ("joined", "upgrade node")] {
        let mut facts = adding(name);
        facts.intent.request.options.upgrade = true;
        set_version(&mut facts, "v1.35.1");
        let workers = cluster(&mut facts).nodes.iter_mut().flatten().filter(|node| !node.is_control_plane());
        workers.for_each(|node| node.kubelet_version = "v1.34.3".into());
        assert_eq!(refusal(&facts), "host.cgroup");
        edit_config_map(&mut facts, "kubelet-config", "kind:", "failCgroupV1: false\nkind:");
        assert!(commands(&facts).contains(&format!("{command} {IGNORE}")), "{}", commands(&facts));
        use_cgroup_v2(&mut facts);
        assert!(!commands(&facts).contains(IGNORE));
    }
}

#[test]
fn containerd_1_is_too_old_for_a_kubelet_1_38_that_does_not_run() {
    let at = |name: &str, version: &str| {
        let mut facts = crate::facts(name);
        use_cgroup_v2(&mut facts);
        set_version(&mut facts, &format!("v{version}"));
        edit_section(&mut facts, "packages", "1.34.3", version);
        blockers(&diagnose(&facts)).contains(&"runtime.too-old")
    };
    assert!(at("kubelet-removed-flag", "1.38.0"));
    assert!(!at("kubelet-removed-flag", "1.37.0") && !at("joined", "1.38.0"));
}

#[test]
fn weave_installs_a_pod_network_and_a_monitoring_agent_does_not() {
    let mut facts = crate::facts("joined");
    let set = |name: &str| DaemonSet { name: name.into(), host_paths: vec!["/etc".into()], ..DaemonSet::default() };
    cluster(&mut facts).daemon_sets = Ok(vec![set("weave-net"), set("node-exporter")]);
    assert_eq!(cluster(&mut facts).cni_daemon_sets().map(|set| &set.name).collect::<Vec<_>>(), ["weave-net"]);
}

#[test]
fn an_operator_gets_the_whole_wait_to_make_its_daemon_set() {
    let mut facts = crate::facts("joined");
    host(&mut facts).files.retain(|path, _| !path.starts_with("/etc/cni/"));
    cluster(&mut facts).daemon_sets = Ok(Vec::new());
    assert_eq!(only_blocker(&facts).confidence, Confidence::Confirmed);
    facts.intent.request.new_cluster.images = vec!["quay.io/tigera/operator:v1.40.0".into()];
    assert_eq!(only_blocker(&facts).confidence, Confidence::Likely);
}

#[test]
fn network_manager_is_kept_off_calicos_interfaces() {
    let has_step = |facts: &Facts| names(&plan(facts)).contains(&"network-manager");
    let mut facts = adding("fresh");
    let unit = "\n\nId=NetworkManager.service\nLoadState=loaded\nActiveState=active\nSubState=running\n";
    host(&mut facts).sections.get_mut("units").unwrap().push_str(unit);
    assert!(!has_step(&facts));
    let calico = DaemonSet { images: vec!["docker.io/calico/node:v3.31.0".into()], ..DaemonSet::default() };
    cluster(&mut facts).daemon_sets.as_mut().unwrap().push(calico);
    assert!(commands(&facts).contains("unmanaged-devices+=interface-name:cali*;"));
    put_file(
        &mut facts,
        "/etc/NetworkManager/conf.d/calico.conf",
        "[keyfile]\nunmanaged-devices=interface-name:cali*\n",
    );
    assert!(!has_step(&facts));
}

#[test]
fn ubuntu_26_04_has_a_containerd_for_every_minor_and_keeps_dockers() {
    let mut facts = fresh_with("ubuntu", "26.04");
    use_cgroup_v2(&mut facts);
    set_version(&mut facts, "v1.37.3");
    assert!(commands(&facts).contains("apt_install containerd 'kubelet=1.37.3-*'"), "{}", commands(&facts));
    host(&mut facts).sections.insert("packages".into(), "containerd.io 1.7.29-1 ii\n".into());
    assert!(commands(&facts).contains("https://download.docker.com/linux/ubuntu resolute stable"));
}

#[test]
fn a_new_cluster_gets_the_newest_known_version_and_a_rerun_its_own() {
    let egress = Egress::default();
    let query = VersionQuery::new(Family::Apt, &egress);
    let listed = "kubeadm 1.37.9-1.1\nkubeadm 1.37.10-1.1\nkubeadm 1.38.0-1.1\nkubeadm 1.37.11~rc.0-1.1\n";
    assert_eq!(query.newest(listed).unwrap().to_string(), "1.37.10");
    assert!(query.newest("kubeadm 1.30.14\n").unwrap_err().contains("no kubeadm 1.31 to 1.37"));

    let mut facts = crate::facts("joined");
    assert_eq!(create::begun_version(host(&mut facts)), None);
    let ca = host(&mut facts).file("/etc/kubernetes/pki/ca.crt").unwrap().to_owned();
    put_file(&mut facts, "/var/lib/joinctl/founding-ca.crt", &ca);
    assert_eq!(create::begun_version(host(&mut facts)), "1.34.3".parse().ok());
}

#[test]
fn user_data_has_every_function_that_it_calls_and_room_for_a_proxy_and_a_mirror() {
    let cluster = adding("fresh").cluster.unwrap();
    let egress = Egress {
        http_proxy: Some("http://proxy.example.com:3128".parse().unwrap()),
        registry_mirrors: vec!["https://mirror.example.com".parse().unwrap()],
        ..Egress::default()
    };
    let request = crate::request(NodeSpec { egress, ..NodeSpec::default() });
    for (os, called, unused) in [("debian-12", "apt_download", "rpm_key"), ("rocky-10", "curl_download", "apt_key")] {
        let boot = joinctl_core::plan::first_boot(&cluster, &os.parse().unwrap(), &request).unwrap();
        let library = boot.library();
        let defines = |name: &str| library.contains(&format!("\n{name}() "));
        assert!([called, "list_keys", "backup", "retry"].into_iter().all(defines) && !defines(unused), "{library}");
        assert_fits_ec2(&cloud_config(&boot));
    }
}
