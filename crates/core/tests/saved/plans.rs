//! What `add` plans, above all for the systems and versions that the lab cannot boot.

use std::io::Write;
use std::process::{Command, Stdio};

use joinctl_core::plan::{self, Decision};
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::report::StepState;
use joinctl_model::spec::Egress;
use joinctl_model::spec::NodeSpec;
use joinctl_model::step::{Action, Plan};

use crate::{blockers, edit_config_map, edit_section, host, put_file, set_version};

pub fn adding(name: &str) -> Facts {
    let mut facts = crate::facts(name);
    facts.intent = Intent::to_add(crate::request(NodeSpec::default()));
    facts
}

pub fn fresh_with(id: &str, version: &str) -> Facts {
    let mut facts = adding("fresh");
    put_file(&mut facts, "/etc/os-release", &format!("\u{feff}ID=\"{id}\"\r\n\r\nVERSION_ID=\"{version}\"\r\n"));
    edit_section(&mut facts, "basics", "tool_dnf=", "tool_dnf=/usr/bin/dnf");
    facts
}

pub fn use_cgroup_v2(facts: &mut Facts) {
    edit_section(facts, "basics", "now=", "cgroup_fs=cgroup2fs\nnow=");
}

#[cfg(test)]
pub fn plan(facts: &Facts) -> Plan {
    match plan::add(facts) {
        Decision::Proceed(plan, _) => plan,
        Decision::Refuse(report) => panic!("{report:#?}"),
        Decision::Wait(finding) => panic!("{finding:#?}"),
    }
}

#[cfg(test)]
pub fn refusal(facts: &Facts) -> String {
    let Decision::Refuse(report) = plan::add(facts) else { panic!("it was not refused") };
    blockers(&report).join(", ")
}

pub fn names(plan: &Plan) -> Vec<&str> {
    plan.steps().map(|step| step.kind.name()).collect()
}

#[cfg(test)]
pub fn assert_is_shell(script: &str) {
    let mut shell = Command::new("sh").arg("-n").stdin(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(shell.wait().unwrap().success(), "{script}");
}

pub fn commands(facts: &Facts) -> String {
    let script: String = plan(facts).steps().filter_map(|step| step.commands()).collect();
    assert_is_shell(&script);
    script
}

#[test]
fn a_fresh_host_gets_only_what_it_lacks_and_a_good_node_nothing() {
    assert_eq!(
        names(&plan(&adding("fresh"))),
        ["sysctl", "repositories", "containerd", "packages", "join", "images", "record", "ready", "verify"]
    );
    assert_eq!(names(&plan(&adding("joined"))), [""; 0]);
    assert_eq!(names(&plan(&adding("kubelet-stopped"))), ["kubelet", "ready", "verify"]);
}

#[test]
fn a_node_that_its_old_kubelet_registers_after_the_look_does_not_keep_the_name() {
    let plan = plan(&adding("node-deleted"));
    assert_eq!(names(&plan)[..4], ["leftovers", "packages", "old-node", "join"]);
}

#[test]
fn each_system_gets_its_own_containerd_or_dockers() {
    for (id, version, wanted) in [
        ("ubuntu", "22.04", "apt_install containerd 'kubelet"),
        ("ubuntu", "24.04", "apt_install containerd 'kubelet"),
        ("ubuntu", "26.04", "apt_install containerd 'kubelet"),
        ("debian", "12", "https://download.docker.com/linux/debian bookworm stable"),
        ("rhel", "9.4", "https://download.docker.com/linux/rhel/9/$basearch/stable"),
        ("rocky", "10.0", "https://download.docker.com/linux/centos/10/$basearch/stable"),
        ("almalinux", "9.6", "dnf_install --disableexcludes=kubernetes containerd.io kubelet-1.34.3 kubeadm-1.34.3"),
        ("centos", "10", "baseurl=https://pkgs.k8s.io/core:/stable:/v1.34/rpm/"),
    ] {
        let mut facts = fresh_with(id, version);
        edit_section(&mut facts, "basics", "now=", "arch=aarch64\nnow=");
        assert!(commands(&facts).contains(wanted), "{id} {version}: {}", commands(&facts));
    }
    for (id, version) in [("ubuntu", "20.04"), ("debian", "11"), ("rhel", "8.10"), ("fedora", "9")] {
        assert_eq!(refusal(&fresh_with(id, version)), "host.unsupported-os");
    }
}

#[test]
fn the_version_decides_containerd_pause_and_cgroups() {
    let at = |version: &str, cgroups: &str| {
        let mut facts = adding("fresh");
        set_version(&mut facts, version);
        host(&mut facts)
            .sections
            .entry("basics".to_owned())
            .and_modify(|basics| basics.insert_str(0, &format!("cgroup_fs={cgroups}\n")));
        facts
    };
    let old = commands(&at("v1.31.9", "tmpfs"));
    assert!(
        old.contains("pause:3.10\"") && old.contains(" conntrack") && old.contains("apt_install containerd 'kubelet"),
        "{old}"
    );
    assert!(commands(&at("v1.36.0", "cgroup2fs")).contains("apt_install containerd.io"));
    assert_eq!(refusal(&at("v1.35.0", "tmpfs")), "host.cgroup");
    assert_eq!(refusal(&at("v1.30.14", "cgroup2fs")), "cluster.not-kubeadm");
}

#[test]
fn kernel_settings_have_to_last() {
    let mut facts = adding("fresh");
    put_file(&mut facts, "/proc/sys/net/ipv4/ip_forward", "1\n");
    let script = commands(&facts);
    assert!(script.contains("net.ipv4.ip_forward = 1") && !script.contains("set_sysctl"), "{script}");
    put_file(&mut facts, "/etc/sysctl.d/10-own.conf", "net/ipv4/ip_forward=1\n");
    assert!(!names(&plan(&facts)).contains(&"sysctl"));
    put_file(&mut facts, "/usr/lib/sysctl.d/50-vendor.conf", "net.ipv4.conf.all.forwarding = 0\n");
    assert!(names(&plan(&facts)).contains(&"sysctl"));

    put_file(&mut facts, "/proc/modules", "overlay 212992 0 - Live 0x0\n");
    host(&mut facts).files.retain(|path, _| !path.starts_with("/proc/sys/net/bridge"));
    let script = commands(&facts);
    assert!(
        script.contains("load_module br_netfilter")
            && !script.contains("load_module overlay")
            && script.contains("'overlay\nbr_netfilter'"),
        "{script}"
    );
}

#[test]
fn swap_stays_where_the_cluster_allows_it() {
    let mut facts = adding("fresh-with-swap");
    assert!(names(&plan(&facts)).contains(&"swap"));
    edit_config_map(&mut facts, "kubelet-config", "kind:", "failSwapOn: false\nkind:");
    assert!(!names(&plan(&facts)).contains(&"swap"));
}

#[test]
fn a_cluster_that_needs_a_local_api_proxy_is_refused() {
    let mut facts = adding("fresh");
    edit_config_map(&mut facts, "kube-proxy", "api.cluster.test", "127.0.0.1");
    assert_eq!(refusal(&facts), "cluster.not-kubeadm");
}

#[test]
fn no_plan_rests_on_a_section_that_hung() {
    let mut facts = adding("joined");
    host(&mut facts).sections.remove("credentials");
    assert_eq!(refusal(&facts), "join.unfinished");
}

#[cfg(test)]
pub fn cloud_config(boot: &plan::FirstBoot) -> String {
    let mut library = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    library.write_all(boot.library().as_bytes()).unwrap();
    boot.cloud_config("abcdef.0123456789abcdef", &library.finish().unwrap())
}

/// Its limit is the smallest among the large clouds.
pub fn assert_fits_ec2(user_data: &str) {
    assert!(user_data.len() < 16384, "{} bytes: {user_data}", user_data.len());
}

#[test]
fn user_data_is_complete_and_fits_ec2_for_every_system() {
    let cluster = adding("fresh").cluster.unwrap();
    for os in ["ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04", "debian-12", "debian-13", "rhel-9", "rocky-10"] {
        let request = crate::request(NodeSpec {
            ip: "10.0.0.0/8".parse().ok().filter(|_| os != "rhel-9"),
            ..NodeSpec::default()
        });
        let boot = plan::first_boot(&cluster, &os.parse().unwrap(), &request).unwrap();
        crate::scripts::assert_is_complete(&boot.script("abcdef.0123456789abcdef"));
        assert_fits_ec2(&cloud_config(&boot));
    }
}

#[test]
fn an_upgrade_keeps_the_skew_rules() {
    let behind = |kubelet: &str, control_plane: &str| {
        let mut facts = adding("joined");
        facts.intent.request.options.upgrade = true;
        set_version(&mut facts, control_plane);
        use_cgroup_v2(&mut facts);
        let workers = crate::cluster(&mut facts).nodes.iter_mut().flatten().filter(|node| !node.is_control_plane());
        workers.for_each(|node| kubelet.clone_into(&mut node.kubelet_version));
        facts
    };
    let steps = ["repositories", "download", "cordon", "evict", "upgrade", "version", "ready", "verify", "uncordon"];
    assert_eq!(names(&plan(&behind("v1.34.3", "v1.35.1"))), steps);
    assert!(commands(&behind("v1.34.3", "v1.35.1")).contains("'kubelet=1.35.1-*'"));
    assert_eq!(names(&plan(&behind("v1.34.3", "v1.34.1"))), [""; 0], "nothing is downgraded");
    assert_eq!(refusal(&behind("v1.33.4", "v1.35.1")), "kubelet.version-skew");
    assert_eq!(names(&plan(&behind("v1.36.0", "v1.37.0"))), steps, "containerd 1.7 still serves");
    assert_eq!(refusal(&behind("v1.37.0", "v1.38.0")), "runtime.too-old");
}

#[test]
fn a_control_plane_outwaits_the_denial_that_its_kubelet_remembers() {
    let time_limit = |facts: &Facts| {
        plan(facts).steps().find_map(|step| match step.action {
            Action::Verify { timeout: time_limit, .. } => Some(time_limit.as_secs()),
            _ => None,
        })
    };
    let mut facts = adding("joined");
    facts.intent.request.options.upgrade = true;
    set_version(&mut facts, "v1.35.1");
    use_cgroup_v2(&mut facts);
    let name = facts.target.clone();
    let mut edit = |change: &dyn Fn(&mut Node)| {
        crate::cluster(&mut facts).nodes.iter_mut().flatten().filter(|node| node.name == name).for_each(change);
        time_limit(&facts)
    };
    assert_eq!(edit(&|node| node.kubelet_version = "v1.34.3".into()), Some(6));
    assert_eq!(
        edit(&|node| drop(node.labels.insert("node-role.kubernetes.io/control-plane".into(), "".into()))),
        Some(60)
    );
}

#[test]
fn a_proxy_and_mirrors_give_shell_that_hides_the_password() {
    let mut facts = adding("fresh");
    facts.probe_results.clear();
    facts.intent.request.spec.egress = Egress {
        http_proxy: Some("http://me:hunter2@proxy:3128".parse().unwrap()),
        registry_mirrors: vec!["docker.io=https://mirror.example".parse().unwrap()],
        ..Egress::default()
    };
    assert!(
        ["hunter2", "certs.d/docker.io/hosts.toml", "config_path"].iter().all(|text| commands(&facts).contains(text))
    );
    let shown: Vec<_> = plan(&facts).steps().map(|step| step.report(StepState::Planned)).collect();
    assert!(!format!("{shown:?}").contains("hunter2"));
}
