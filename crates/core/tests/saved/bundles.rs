//! A bundle gives the findings of the facts that it was made from, and holds nothing that is not on its lists.

use std::sync::Arc;

use joinctl_core::bundle::{self, Filter, Kind, Log};
use joinctl_core::diagnose::{diagnose, next_probes};
use joinctl_core::logs::explain;
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::report::{HostReport, Report};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::store::FAULTS;
use crate::{cluster, edit_config_map, edit_section, facts, host, put_file};

#[cfg(test)]
fn saved(facts: &Facts) -> Facts {
    serde_json::from_value(Filter::new(facts).facts(facts).unwrap()).unwrap()
}

#[cfg(test)]
fn saved_text(facts: &Facts) -> String {
    Filter::new(facts).facts(facts).unwrap().to_string()
}

/// Every secret in these tests holds the word `plant`, and has no shape or name by which redaction would find it.
#[track_caller]
fn assert_clean(text: &str, kept: &[&str]) {
    let leaks: Vec<_> = text.match_indices("plant").map(|(at, _)| text.get(at.saturating_sub(60)..at + 5)).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    let lost: Vec<_> = kept.iter().filter(|words| !text.contains(**words)).collect();
    assert!(lost.is_empty(), "lost {lost:?} from {}", text.get(..3000).unwrap_or(text));
}

fn bare_host() -> Facts {
    Facts { host: Ok(Host::default()), ..Facts::new("n", 0, Intent::default(), Err(String::new())) }
}

fn peers(facts: &mut Facts) -> impl Iterator<Item = &mut Host> {
    facts.probe_results.iter_mut().filter_map(|(_, answer)| match answer {
        ProbeResult::Peer(peer) => Some(Arc::make_mut(peer)),
        _ => None,
    })
}

/// Older fixtures have a peer's IDs and name servers only in its files. The script now prints them as basics.
fn as_read_today(peer: &mut Host) {
    let ids = [
        ("machine_id", peer.identity().machine_id()),
        ("product_uuid", peer.identity().product_uuid()),
        ("boot_id", peer.identity().boot_id()),
    ];
    let mut lines: Vec<String> = ids.iter().filter_map(|(key, id)| Some(format!("\n{key}={}", (*id)?))).collect();
    for file in ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"] {
        let servers: Vec<String> =
            peer.resolver().name_servers(file).iter().flatten().map(ToString::to_string).collect();
        lines.push(format!("\nname_servers:{file}={}", servers.join(" ")));
    }
    peer.sections.entry("basics".to_owned()).or_default().extend(lines);
}

/// Evidence quotes logs and settings, which a bundle shortens. So only where each piece comes from must be the same.
#[cfg(test)]
fn gist(mut report: HostReport) -> String {
    report.findings.iter_mut().flat_map(|finding| &mut finding.evidence).for_each(|evidence| evidence.text.clear());
    serde_json::to_string_pretty(&report).unwrap()
}

#[test]
fn every_saved_fault_gives_the_same_report_from_a_bundle() {
    let mut differences = Vec::new();
    for fault in FAULTS.iter() {
        let mut facts = facts(&fault.name);
        peers(&mut facts).for_each(as_read_today);
        let bundled = saved(&facts);
        let [live, replayed] = [&facts, &bundled].map(|facts| gist(diagnose(facts)));
        let difference = live.lines().zip(replayed.lines()).find(|(live, replayed)| live != replayed);
        differences.extend(difference.map(|lines| format!("{}: {lines:#?}", fault.name)));
        assert_eq!(next_probes(&bundled).len(), next_probes(&facts).len(), "{}", fault.name);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn every_known_error_keeps_its_cause_in_a_saved_log() {
    let wordings = include_str!("../data/wordings.txt").lines().map(|line| line.replace("\\n", "\n"));
    let cases = include_str!("../data/cases.jsonl")
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["log"].as_str().unwrap().to_owned());
    let cause = |log: &str| explain("log", log).findings.first().map(|finding| finding.cause.clone());
    let changed = wordings.chain(cases).filter_map(|log| {
        let kept = Filter::default().log(Log::Boot, &log);
        (cause(&kept) != cause(&joinctl_model::redact::text(&log))).then(|| format!("{log}\n=> {kept}\n"))
    });
    let changed: Vec<String> = changed.collect();
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

/// Otherwise a rule would read a section live and miss it in a bundle.
#[test]
fn a_bundle_keeps_every_section_that_counts_as_saved() {
    let mut facts = bare_host();
    host(&mut facts).sections = Section::ALL.iter().map(|section| (section.name().to_owned(), String::new())).collect();
    let mut bundled = saved(&facts);
    for section in Section::ALL {
        assert_eq!(host(&mut bundled).sections.contains_key(section.name()), section.is_saved(), "{section:?}");
    }
}

#[test]
fn a_host_file_keeps_only_listed_fields() {
    let registry = "plugins.\"io.containerd.grpc.v1.cri\".registry";
    let containerd = format!(
        "version = 2 # plant\nroot = \"/data\"\n[{registry}.headers]\nX-JFrog-Art-Api = [\"plant\"]\nroot = \"plant\"\n\
         [{registry}.mirrors.\"docker.io\"]\nendpoint = [\"https://plant@cache.test/plant\"]\n\
         [{registry}.configs]\n\"r.test\" = {{ auth = {{ username = \"plant\" }}, novel = \"\"\"\nplant\n\"\"\" }}\n"
    );
    for (path, text, kept) in [
        ("/etc/apt/sources.list.d/a.list", "deb https://plant8901234567890:@a.test/debian/ any main", "a.test/debian/"),
        ("/etc/apt/sources.list.d/a.list", "deb [arch=amd64] https://plant67890@a.test/ any main", "a.test/ any"),
        (
            "/etc/apt/sources.list.d/a.list",
            "deb https://a.test/plant/deb ./ # plant\n#deb https://plant.test",
            "/deb ./",
        ),
        ("/etc/apt/sources.list.d/a.list", "deb https://u:12/plant@a.test/deb?k=plant ./", "a.test/deb?"),
        ("/etc/apt/sources.list.d/a.sources", "URIs: https://plant@a.test/plant\r\nX-Note: plant\r\n", "a.test/"),
        ("/etc/apt/mirrors/debian.list", "https://plant@a.test/debian\tplant", "a.test/debian"),
        (
            "/etc/yum.repos.d/a.repo",
            "[a]\nname=plant\nbaseurl=https://a.test/plant/$basearch\nusername=plant",
            "$basearch",
        ),
        ("/etc/dnf/dnf.conf", "[main]\nproxy=http://plant:plant@p.test:3128\nproxy_username=plant", "p.test:3128"),
        ("/etc/containerd/config.toml", &containerd, "cache.test"),
        ("/etc/containerd/config.toml", "version = 2\nx = \"plant\nX-Api = \"plant\"", "\\nREDACTED"),
        (
            "/etc/containerd/certs.d/docker.io/hosts.toml",
            "[host.\"https://cache.test/v2/plant\".header]\nX-JFrog-Art-Api = \"plant\"",
            "cache.test/v2/",
        ),
        (
            "/etc/fstab",
            "//plant/a /mnt cifs user=plant,pass=plant 0 0\n/swap none swap sw,plant 0 0",
            "/swap none swap",
        ),
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS='--manifest-url-header=X-Auth:plant --v 2'\nOTHER=plant", "--v 2"),
        ("/etc/sysconfig/kubelet", "export https_proxy=plant:plant@p.test:80", "p.test:80"),
        ("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"--novel plant plant\"", "--novel"),
        ("/var/lib/kubelet/config.yaml", "port: 10999\nstaticPodURLHeader: {X-Auth: [plant]}", "10999"),
        ("/var/lib/kubelet/config.yaml", "staticPodURLHeader: {X-Auth: [plant", "config.yaml"),
        ("/etc/cni/net.d/0.conf", r#"{"type": "calico", "etcd_endpoints": "plant", "ipam": {"x": "plant"}}"#, "calico"),
        ("/etc/hosts", "192.0.2.9 db.test # plant\n# plant", "192.0.2.9 db.test"),
        ("/etc/resolv.conf", "; plant\nnameserver 192.0.2.9", "nameserver 192.0.2.9"),
        ("/etc/sysctl.d/a.conf", "net.ipv4.tcp_fastopen_key = plant\nvm.swappiness = 7", "vm.swappiness = 7"),
        (
            "/etc/kubernetes/pki/ca.crt",
            "plant\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\nplant",
            "AAAA",
        ),
        ("/run/cloud-init/result.json", r#"{"v1": {"errors": ["plant"]}}"#, "result.json"),
        ("/etc/novel.conf", "plant", "/etc/novel.conf"),
    ] {
        let mut facts = bare_host();
        put_file(&mut facts, path, text);
        assert_clean(&saved_text(&facts), &[kept]);
    }
}

#[test]
fn sections_and_the_cluster_keep_only_listed_fields() {
    let mut facts = facts("joined");
    edit_section(&mut facts, "processes", " --config=", " --manifest-url-header=X-Auth:plant -x plant --config=");
    edit_section(&mut facts, "runtime_config", "[plugins]", "[novel]\nX-JFrog-Art-Api = [\"plant\"]\n[plugins]");
    edit_section(&mut facts, "units", "Id=kubelet.service", "Id=kubelet.service\nEnvironment=A=plant");
    edit_config_map(&mut facts, "kubeadm-config", "scheduler: {}", "scheduler: {extraEnvs: [{name: A, value: plant}]}");
    edit_config_map(&mut facts, "kubelet-config", "cgroupDriver:", "staticPodURL: https://a.test/plant\ncgroupDriver:");
    let sections = [
        ("novel", "plant"),
        (
            "proxies",
            "kubelet HTTPS_PROXY=http://plant:plant@p.test:80\napt Acquire::http::Proxy = http://plant@q.test\n",
        ),
        ("join", "source: a\nkubeadm join api.test:6443 --node-name n7 && docker login -p plant\n"),
        ("boot_log", "+ pro attach plant\n"),
        ("agents", "agent: k3s\nlog: + mysql -pplant\nother: plant\n"),
        (
            "kubelet_log",
            "1.0 n kubelet[1]: E1225 06:00:42.4 1 log.go:3] \"ExecSync failed\" cmd=[\"redis-cli\",\"-a\",\"plant\"]",
        ),
    ];
    host(&mut facts).sections.extend(sections.map(|(name, text)| (name.to_owned(), text.to_owned())));
    let settings = [("ipam", "eni"), ("kvstore-opt", "plant")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    cluster(&mut facts).config_maps.insert("cilium-config".to_owned(), Ok(Some(settings.into())));
    for node in cluster(&mut facts).nodes.iter_mut().flatten() {
        node.annotations.insert("k3s.io/node-args".to_owned(), "plant".to_owned());
    }
    facts.intent.links.push("hook=https://hooks.test/plant?k=plant".parse().unwrap());
    let kept = ["--manifest-url-header", "p.test:80", "api.test:6443 --node-name n7", "k3s.io/node-args", "\"eni\""];
    assert_clean(&saved_text(&facts), &kept);
}

#[test]
fn a_containerd_config_keeps_its_line_numbers_and_its_fault() {
    let kept = |config: &str| {
        let mut facts = bare_host();
        put_file(&mut facts, "/etc/containerd/config.toml", config);
        host(&mut saved(&facts)).files["/etc/containerd/config.toml"].clone()
    };
    let config = "# ours\nimports = [\n  'a', # b\n]\n[[x.'y.z']]\nnovel = '''\nroot = 1\n'''\ncni.bin_dir = '/b'\n";
    assert_eq!(
        kept(config),
        "\nimports = [\"a\"]\n\n\n[[x.\"y.z\"]]\nnovel = \"REDACTED\"\n\n\ncni.bin_dir = \"/b\"\n"
    );
    assert_eq!(kept("\u{feff}version = 2\r\nversion = 2\r\n"), "\u{feff}version = 2\nversion = 2\n");
    assert_eq!(kept("version = 2\n\nroot = \"/a\nstate = 'b'\n"), "version = 2\n\nREDACTED\n");
}

#[test]
fn no_file_of_a_peer_is_kept() {
    let mut facts = facts("joined");
    assert!(peers(&mut facts).any(|peer| peer.file("/etc/fstab").is_some()));
    assert!(peers(&mut saved(&facts)).all(|peer| peer.files.is_empty()));
}

#[test]
fn a_token_in_a_repositorys_path_goes_from_its_probes_too_and_they_still_count() {
    let text = serde_json::to_string(&facts("minor-not-published")).unwrap();
    let private: Facts = serde_json::from_str(&text.replace("/v1.19/deb", "/v1.19/plant/deb")).unwrap();
    assert!(private.probe_results.iter().any(|(question, _)| {
        matches!(question, Probe::Link { link_probe: walk, .. } if walk.url.contains("plant"))
    }));
    assert_clean(&saved_text(&private), &["/v1.19/REDACTED/deb/InRelease"]);
    assert_eq!(crate::blockers(&diagnose(&saved(&private))), ["packages.repo-gone"]);
}

#[test]
fn a_boot_log_loses_the_arguments_of_traced_commands_and_random_passwords() {
    for (log, kept) in [
        ("+ docker login -p plant", "+ docker REDACTED"),
        ("+ echo root:plant\n+ chpasswd", "+ chpasswd"),
        ("++ mysql -pplant\n+ az login -p plant\r\n+ pro attach plant", "++ mysql"),
        ("+ DB=plant", "+ DB="),
        ("+ printf %s 'one\nplant\nplant'\nnext line", "next line"),
        ("+(setup.sh:3):docker login -p plant\n+ [12:00:01] tool plant", "+ REDACTED"),
        ("100%\r+ tool plant", "100%"),
        ("+ apt-get install plant kubelet", "kubelet"),
        ("Set the following 'random' passwords\n\nubuntu:plant\nroot:/plant\n\nnext line", "ubuntu:REDACTED"),
        ("[   12.5] cloud-init[812]: ubuntu:plant\r\n[   12.6] cloud-init[812]: + tool plant\r\n", "[812]: + tool"),
        ("<13>Dec 25 04:00:01 user-data: + tool plant", "user-data: + tool"),
        ("Command: ['pro', 'attach', 'plant']\nExit code: 1", "Exit code: 1"),
        ("  in \"<byte string>\", line 4, column 9:\n    - [login, plant\n      ^", "line 4, column 9"),
        ("Get:3 https://a.test/plant/deb InRelease\n--2026--  https://a.test/install.sh?k=plant", "a.test/install.sh"),
        ("[    0.000000] Kernel command line: root=/dev/vda1 ds=nocloud;s=plant", "Kernel command line"),
    ] {
        assert_clean(&Filter::default().log(Log::Boot, log), &[kept]);
    }
}

#[test]
fn a_journal_loses_configs_pod_specs_and_commands() {
    let klog = "E1225 06:00:42.429520   11468 log.go:32]";
    for (message, kept) in [
        (
            r#"time="t" level=info msg="Start cri plugin with config {Headers:map[X-JFrog-Art-Api:[plant]]}""#,
            "Start cri",
        ),
        (r#"time="t" level=info msg="starting cri plugin" config="{\"headers\":{\"A\":[\"plant\"]}}""#, "starting cri"),
        (
            r#"time="t" level=debug msg="ExecSync for \"1a\" with command [redis-cli -a plant] and timeout 1""#,
            "ExecSync",
        ),
        (
            r#"time="t" level=error msg="pull failed" error="Head \"https://plant:plant@r.test/v2/a\": EOF""#,
            "r.test/v2/a",
        ),
        (r#"KLOG "ExecSync cmd failed" err="deadline" cmd=["redis-cli","-a","plant"] pod="a/b""#, r#"pod="a/b""#),
        (r#"KLOG "ExecSync cmd failed" err="deadline" cmd=["sh","-c","a] \" plant"#, r#"err="deadline""#),
        (r#"KLOG "Probe failed" probeType="Readiness" output="plant""#, "Readiness"),
        ("KLOG \"Probe failed\" output=<\n\tplant\n\n\tplant\n > pod=\"a/b\" header={\"A\":[\"plant\"]}", "a/b"),
        ("\tplant\n >\nKLOG \"next\"", "next"),
        (r#"KLOG "Adding pod URL with HTTP header" URL="https://a.test/plant" header={"X-Auth":["plant"]}"#, "a.test"),
        (
            r#"KLOG "Unhandled Error" err="container &Container{Args:[-p plant],} start failed in pod a: ErrImagePull""#,
            "ErrImagePull",
        ),
        (
            "KLOG \"Unhandled Error\" err=<\n\t&Container{Args:[plant\n\tplant],} start failed in pod a: ErrImagePull\n >",
            "ErrImagePull",
        ),
        (r#"KLOG "Hook failed" err="command 'tool plant' exited with 1: plant""#, "Hook failed"),
        (r#"KLOG FLAG: --manifest-url-header="X-Auth:plant""#, "--manifest-url-header"),
        (
            r#"{"ts":1.5,"msg":"ExecSync failed","cmd":["redis-cli","-a","plant"],"pod":{"name":"a"}}"#,
            r#""pod":{"name":"a"}"#,
        ),
        ("ops : command not allowed ; USER=root ; COMMAND=/usr/bin/tool plant", "/usr/bin/tool"),
        ("kubelet.service: Ignoring invalid environment assignment 'export A=plant': /etc/default/kubelet", "Ignoring"),
    ] {
        let message = message.replace("KLOG", klog);
        let entry =
            |line: &str| format!("2026-12-25T06:00:42+00:00 n kubelet[7]: {}\n", line.replace('\t', "        "));
        for log in [message.lines().map(entry).collect(), message.clone()] {
            assert_clean(&Filter::default().log(Log::Service, &log), &[kept]);
        }
    }
}

#[test]
fn an_object_keeps_only_listed_fields() {
    let container = json!({
        "name": "db", "image": "r.test/redis:7", "command": ["plant"], "env": [{"name": "plant", "value": "plant"}],
        "args": ["--requirepass", "plant", "-p", "plant", "--dsn=u:plant@tcp(db:3306)/x"],
        "readinessProbe": {"exec": {"command": ["redis-cli", "-a", "plant"]}},
        "livenessProbe": {"httpGet": {"path": "/plant"}}, "lifecycle": {"preStop": {"exec": {"command": ["plant"]}}},
    });
    let volume = json!({"name": "data", "csi": {"driver": "smb", "volumeAttributes": {"a": "plant"}}});
    let spec = json!({"containers": [container], "initContainers": [container], "ephemeralContainers": [container], "volumes": [volume]});
    let metadata = json!({"name": "web", "annotations": {"slack": "https://hooks.slack.test/services/plant"}});
    let ended = json!({"restartCount": 3, "state": {"terminated": {"exitCode": 9, "message": "plant"}}});
    let event = |message: &str| json!({"reason": "Unhealthy", "message": message});
    for (kind, object, kept) in [
        (
            Kind::Pod,
            json!({"metadata": metadata, "spec": spec, "status": {"containerStatuses": [ended]}}),
            "r.test/redis:7",
        ),
        (Kind::DaemonSet, json!({"spec": {"template": {"metadata": metadata, "spec": spec}}}), "r.test/redis:7"),
        (Kind::Node, json!({"metadata": metadata, "spec": {"podCIDR": "10.0.0.0/24"}}), "10.0.0.0/24"),
        (Kind::Lease, json!({"metadata": metadata}), "slack"),
        (Kind::Csr, json!({"spec": {"username": "ops", "extra": {"a": ["plant"]}}}), "ops"),
        (Kind::Machinery, json!({"spec": {"replicas": 71, "topology": {"variables": ["plant"]}}}), "71"),
        (Kind::Event, event("Readiness probe failed: one\nplant"), "Readiness probe failed"),
        (
            Kind::Event,
            event("Liveness probe failed: command timed out: \"redis-cli -a plant\" timed out after 1s"),
            "1s",
        ),
        (Kind::Event, event("Liveness probe failed: Get \"http://10.0.0.7/healthz?k=plant\": EOF"), "/healthz"),
        (Kind::Event, event("Exec lifecycle hook ([sh -c a\nplant]) for Container \"a\" failed"), "lifecycle hook"),
    ] {
        assert_clean(&bundle::object(kind, &object).to_string(), &[kept]);
    }
}

#[test]
fn every_text_of_a_report_is_redacted() {
    let secret = "it dials http://ops:plant@proxy.test:3128";
    let mut report = diagnose(&facts("api-nft-drop"));
    report.notes.push(secret.to_owned());
    let finding = &mut report.findings[0];
    finding.summary = secret.to_owned();
    finding.check = Some(secret.to_owned());
    finding.fix[0].text = secret.to_owned();
    finding.path.as_mut().unwrap().places.push(secret.to_owned());
    let mut finished = finding.clone();
    joinctl_core::diagnose::finish(&mut finished);
    assert_clean(&json!(finished).to_string(), &["proxy.test"]);
    assert_clean(&json!(Report::new(vec![report])).to_string(), &["proxy.test"]);
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_in_any_file_or_section_gives_a_bundle_that_opens(
        parts in prop::collection::vec("time=\"|\\{\"|a=|=<|\n >|\n\t|\\+ |deb |https://|\\[|\\]|[\"'\\\\@:,=#é \n]|--a|1 2 ", 0..14),
    ) {
        static JOINED: std::sync::LazyLock<Facts> = std::sync::LazyLock::new(|| facts("joined"));
        let mut facts = Facts { probe_results: Vec::new(), cluster: Err(String::new()), ..JOINED.clone() };
        let own = host(&mut facts);
        own.files.values_mut().chain(own.sections.values_mut()).for_each(|text| *text = parts.concat());
        prop_assert!(host(&mut saved(&facts)).files.keys().eq(host(&mut facts).files.keys()));
    }
}
