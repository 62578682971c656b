//! Pool files and Rancher's templates, through the built binary. No cluster is needed to refuse a file.
#![cfg(test)]

use std::process::{Command, Stdio};

const POOL: &str = "apiVersion: joinctl.dev/v1alpha1
kind: Pool
metadata: {name: workers}
spec:
  replicas: 2
  repair: {after: 5m}
  node: {labels: {tier: web}, taints: [], systemReserved: \"cpu=500m,memory=1Gi\"}
  openstack:
    flavor: small
    image: debian-13
    network: private
";
/// A file that is accepted gets this far.
const ACCEPTED: &str = "kubeconfig";

/// Runs in an empty home, with `file` and an inventory. Returns the exit status, standard output and standard error.
fn joinctl(arguments: &str, content: &[u8]) -> (i32, String, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("file"), content).unwrap();
    std::fs::write(
        home.path().join("hosts.ini"),
        "[kube_control_plane]\ncp\n[kube_node]\ncp\na\nb ansible_host=192.0.2.9\n",
    )
    .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_joinctl"));
    command.args(arguments.split(' ')).env_clear().env("HOME", home.path()).current_dir(home.path());
    let output = command.stdin(Stdio::null()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[track_caller]
fn assert_apply_says(content: impl AsRef<[u8]>, words: &str) -> String {
    let (code, _, said) = joinctl("pool apply -f file --yes", content.as_ref());
    assert!(code == 2 && said.contains(words), "wanted {words:?}, and got exit {code}: {said}");
    said
}

fn of_hosts(replicas: u32, hosts: &str) -> String {
    format!(
        "{}  hosts: {hosts}\n",
        POOL.split("  openstack").next().unwrap().replace("replicas: 2", &format!("replicas: {replicas}"))
    )
}

#[test]
fn a_mistyped_field_or_an_impossible_value_is_refused_with_its_path() {
    for (right, wrong, path) in [
        ("flavor:", "flavour:", "spec.openstack.flavour: unknown field"),
        ("    network: private\n", "", "spec.openstack: missing field `network`"),
        ("replicas: 2", "replicas: -1", "spec.replicas: "),
        ("replicas: 2", "replicas: two", "spec.replicas: "),
        ("replicas: 2", "replicas: 5001", "spec.replicas: a pool has at most 5000"),
        ("replicas: 2", "autoscale: {min: 3, max: 2}", "spec.autoscale.min: 3 is more than max"),
        ("replicas: 2", "replicas: 2\n  autoscale: {max: 2}", "spec: give either replicas or autoscale"),
        ("replicas: 2", "replicas: 2\n  hosts: [a, b]", "spec: give exactly one of"),
        ("after: 5m", "after: soon", "spec.repair.after: give a length of time"),
        ("after: 5m", "after: 0s", "spec.repair.after: give at least 1s"),
        ("taints: []", "taints: [gpu]", "spec.node.taints[0]: "),
        ("tier: web", "tier: a b", "spec.node.labels.tier: "),
        ("tier: web", "joinctl.dev/pool: other", "spec.node.labels: joinctl sets"),
        ("1Gi", "1GB", "spec.node.systemReserved: "),
        ("private\n", "private\n    bootVolume: {size: 0}\n", "spec.openstack.bootVolume.size: "),
        ("private\n", "private\n    os: plan9\n", "spec.openstack.os: choose one of"),
        ("name: workers", "name: Workers_1", "metadata.name: "),
        ("kind: Pool", "kind: NodePool", "kind: it must be Pool"),
        ("spec:", "sepc:", "sepc: unknown field"),
    ] {
        assert!(POOL.contains(right), "{right}");
        assert_apply_says(POOL.replace(right, wrong), path);
    }
    assert_apply_says(of_hosts(3, "[a, b]"), "spec.replicas: 3 is more than the number of hosts");
    assert_apply_says(of_hosts(1, "[ops@a, root@A]"), "spec.hosts[1]: a is listed twice");
    assert_apply_says(of_hosts(1, "[a, \"b; id\"]"), "spec.hosts[1]: ");
    assert_apply_says(format!("{POOL}---\n{POOL}"), "object 2: metadata.name: there is already");
    assert_apply_says(vec![b'#'; 2 << 20], "larger than 1 MiB");
}

#[test]
fn a_pool_holds_no_credential_and_an_error_repeats_none() {
    for content in [
        POOL.replace("taints: []", "egress: {httpProxy: \"http://me:hunter2@proxy:3128\"}"),
        POOL.replace("private\n", "private\n    password: hunter2\n"),
        of_hosts(1, "[\"ops:hunter2@a\"]"),
    ] {
        assert!(!assert_apply_says(content, "spec.").contains("hunter2"));
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16: Vec<u8> = format!("\u{feff}{POOL}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_apply_says(utf16, ACCEPTED);
    assert_apply_says(
        format!("\u{feff}# ours\n---\n\n{POOL}    securityGroups:\n    # - nodes\n    zone: 1\n---\n")
            .replace('\n', "\r\n"),
        ACCEPTED,
    );
    assert_apply_says(
        POOL.replace("{name: workers}", "{name: workers, uid: abc, generation: 3}") + "status: {ready: 2}\n",
        ACCEPTED,
    );
}

#[test]
fn an_inventory_gives_its_workers() {
    assert_apply_says(of_hosts(2, "{inventory: hosts.ini}"), ACCEPTED);
    assert_apply_says(of_hosts(3, "{inventory: hosts.ini}"), "the number of hosts, which is 2");
    assert_apply_says(of_hosts(2, "{inventory: hosts.ini, limit: b}"), "the number of hosts, which is 1");
    assert_apply_says(of_hosts(1, "{inventory: missing.ini}"), "spec.hosts: ");
}

#[test]
fn a_node_template_becomes_a_pool_and_what_it_cannot_carry_is_named() {
    let template = serde_json::json!({
        "name": "Web Workers", "driver": "openstack", "engineInstallURL": "https://releases.example/docker.sh",
        "labels": {"tier": "web", "cattle.io/creator": "norman"},
        "nodeTaints": [{"key": "own", "value": "yes", "effect": "NoSchedule"}],
        "openstackConfig": {
            "authUrl": "https://keystone.example/v3", "password": "hunter2", "privateKeyFile": "hunter2", "activeTimeout": "200",
            "flavorName": "m1.large", "flavorId": "", "imageName": "Ubuntu 24.04", "netId": "0b5c", "secGroups": "default, nodes",
            "floatingipPool": "public", "keypairName": "team", "sshUser": "ubuntu", "sshPort": "2222", "configDrive": true,
            "bootFromVolume": true, "volumeSize": "40", "volumeType": "ssd", "availabilityZone": "nova", "novaNetwork": false,
        },
    });
    let (code, pool, notes) = joinctl("pool import file --cloud prod --replicas 3", template.to_string().as_bytes());
    assert_eq!(code, 0, "{notes}");
    insta::assert_snapshot!(format!("{pool}\n{notes}"));
    assert_apply_says(pool, ACCEPTED);

    let config = "apiVersion: rke-machine-config.cattle.io/v1\nkind: OpenstackConfig\nmetadata: {name: nc-a}\nflavorName: s\nimageName: i\n";
    assert!(joinctl("pool import file", config.as_bytes()).2.contains("missing field `network`"));
    assert!(joinctl("pool import file", format!("{config}netName: lan").as_bytes()).1.contains("name: nc-a"));
    assert!(joinctl("pool import file", b"amazonec2Config: {}").2.contains("it has no openstackConfig"));
}
