//! Formats, templates and `--limit`.

use crate::{Home, fixture};

#[test]
fn ordinary_inventories() {
    let home = Home::with(&[]);
    let both = ["nobody@192.0.2.21:22", "nobody@192.0.2.22:22"];
    for (arguments, hosts, logins) in [
        ("comment-line.yml", &["node1", "node2"][..], &both[..]),
        ("comment-inline.yml", &["node1"], &both[..1]),
        ("comment-in-group-vars/hosts.ini", &["node1"], &["ops@192.0.2.21:22"]),
        ("local-control-plane.ini --limit node1", &["node1"], &both[..1]),
        ("bastion-template/hosts.ini", &["node1"], &["ops@192.0.2.30:22"]),
        ("filter-in-a-label.yml", &["node1", "node2"], &both),
    ] {
        home.joinctl(&format!("why -i fixtures/{arguments}")).reports_on(hosts).logs_in(logins);
    }
}

/// A report shows these only for a host that answers.
#[test]
fn labels_and_a_local_connection() {
    let hosts = |name| joinctl_inventory::read(&[fixture(name)], Default::default()).unwrap().hosts;
    assert_eq!(hosts("filter-in-a-label.yml")[1].labels, [("accelerator".to_owned(), "a100".to_owned())]);
    let local: Vec<_> = hosts("local-control-plane.ini").into_iter().map(|host| (host.name, host.is_local)).collect();
    assert_eq!(local, [("cp1".to_owned(), true), ("node1".to_owned(), false)]);
}

#[test]
fn every_format_however_it_was_saved() {
    let comments = "  # one of many\n".repeat(200);
    let yaml = format!(
        "# top\n---\nall: # all\n{comments}  hosts:\n{comments}    n1: &n # anchor\n      ansible_user: ops # who\n\
         \x20     ansible_port:\n{comments}        2222\n      node_taints:\n{comments}      - # entry\n{comments}        a:NoSchedule\n# end"
    );
    for (name, text) in [
        ("list", "# machines\n\nops@n1:2222 # rack 1\n"),
        (
            "hosts.ini",
            "; old\n[kube_node] # workers\nn1 ansible_port=2222 # rack 1\n\n[all:vars]\n# who\nansible_user=ops # not root\n",
        ),
        ("hosts.yml", &yaml),
        ("hosts", &yaml),
        ("hosts.json", r#"{"all": {"hosts": {"n1": {"ansible_user": "ops", "ansible_port": 2222}}}}"#),
        ("stdin", r#"{"_meta": {"hostvars": {"n1": {"ansible_user": "ops", "ansible_port": 2222}}}, "a": ["n1"]}"#),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            let home = Home::with(&[]);
            home.write(name, bytes);
            let source = if name == "stdin" { "-" } else { name };
            home.joinctl(&format!("why -i {source}")).reports_on(&["n1"]).logs_in(&["ops@n1:2222"]);
        }
    }
}

#[test]
fn a_directory_with_comments_in_its_variables() {
    let home = Home::with(&[
        ("prod/hosts", "[kube_node]\nn1"),
        ("prod/group_vars/all/empty.yml", "---\n## nothing is set\n# ansible_user: root\n"),
        (
            "prod/group_vars/k8s_cluster/a.yml",
            "a: 1\n# who\nansible_user: \"{{ lookup('env', 'WHO') }}\"\nb: '{{ x | odd }}'",
        ),
        ("prod/host_vars/n1.yml", "ansible_port: 2222 # forwarded"),
    ]);
    home.joinctl("WHO=ops why -i prod").reports_on(&["n1"]).logs_in(&["ops@n1:2222"]);
}

#[test]
fn a_fault_in_a_host_outside_the_limit_stops_nothing() {
    let home = Home::with(&[
        (
            "hosts",
            "[kube_node]\ngood\nport ansible_port=x\nquote a='b\nword a b\njinja ansible_user='{{ absent }}'\n\
             windows ansible_connection=winrm\nlabel node_labels=x\nfile\n[broken]\nmember\n[kube_node:children]\nbroken",
        ),
        ("host_vars/file.yml", "a: b: c"),
        ("group_vars/broken.yml", "- a list"),
    ]);
    for (host, fault) in [
        ("port", "hosts:3: ansible_port of port is not a port"),
        ("quote", "hosts:4: a quote is not closed"),
        ("word", "hosts:5: word 2 is not name=value"),
        ("jinja", "hosts:6: ansible_user of jinja needs absent"),
        ("windows", "hosts:7: ansible_connection of windows is neither ssh nor local"),
        ("label", "hosts:8: node_labels of label must be a mapping"),
        ("file", "host_vars/file.yml:1: this is not valid YAML"),
        ("member", "group_vars/broken.yml:1: a file of variables must be a mapping"),
    ] {
        home.joinctl(&format!("why -i hosts --limit good,{host}")).refuses(fault);
    }
    home.joinctl("why -i hosts --limit good").reports_on(&["good"]).logs_in(&["nobody@good:22"]);
    home.joinctl("why -i hosts good --fix --yes").reports_on(&["good"]);
}

#[test]
fn a_fault_in_the_bastion_stops_the_hosts_behind_it() {
    let hosts = "bastion ansible_port=x\n[kube_node]\nbehind\ndirect ansible_ssh_common_args='-J gate'";
    let home = Home::with(&[("hosts", hosts)]);
    home.joinctl("why -i hosts behind").refuses("ansible_port of bastion");
    home.joinctl("why -i hosts direct").logs_in(&["nobody@gate:22"]);
}

#[test]
fn this_machine_is_not_changed_in_the_name_of_another() {
    let hosts = "[kube_node]\nelsewhere ansible_host=203.0.113.251\nother\n[all:vars]\nansible_connection=local";
    let home = Home::with(&[("hosts", hosts)]);
    home.joinctl("add -i hosts").refuses("elsewhere and other both have ansible_connection=local");
    for command in ["add", "remove --yes"] {
        home.joinctl(&format!("{command} -i hosts elsewhere"))
            .refuses("neither that name nor the address 203.0.113.251");
    }
}

#[test]
fn what_a_proxy_command_prints_stays_text() {
    let home =
        Home::with(&[("ssh_config", "ProxyCommand sh -c 'cat words >&2'"), ("words", "\x1b[2Jsign in\nn1: ready")]);
    home.joinctl("why n1").says("n1 says: \\u{1b}[2Jsign in\nn1 says: n1: ready\n").never_says("\x1b");
}

#[test]
fn a_kubeconfig_may_have_long_runs_of_comments_too() {
    let comments = "# a cluster that is gone\n".repeat(200);
    let text = format!(
        "kind: Config\nclusters:\n{comments}- name: a\n  cluster:\n{comments}    server: https://127.0.0.1:1\n"
    );
    let home = Home::with(&[("config", &text)]);
    home.joinctl("why --kubeconfig config --context absent").refuses("absent").never_says("comments");
}
