//! Bad input is named by file and line, and no secret is repeated.

use crate::read_text;

const SECRET: &str = "hunter2";

fn assert_refused(text: &str, location: &str, problem: &str) {
    let error = read_text(text).map(|inventory| inventory.hosts.len()).unwrap_err();
    assert!(error.starts_with(&format!("hosts{location}: ")) && error.contains(problem), "{error}");
    assert!(!error.contains(SECRET), "{error}");
}

#[test]
fn bad_lines() {
    for (text, location, problem) in [
        ("a\nb c", ":2", "one [user@]host[:port] on each line"),
        ("root:hunter2@a", ":1", "not a user name"),
        ("a:70000", ":1", "port"),
        ("-oX", ":1", "not a host"),
        ("u@a\nv@a", ":2", "another user at hosts:1"),
        ("[x]\na ansible_password=my hunter2", ":2", "word 3 is not name=value"),
        ("[x]\na ansible_password='hunter2", ":2", "quote"),
        ("[x]\nansible_password=hunter2", ":2", "must follow a host"),
        ("[x]\na[3:1]", ":2", "ascending order"),
        ("[x]\na[01:100]", ":2", "equally long"),
        ("[x]\na\n[y", ":3", "not closed"),
        ("[x:var]", ":1", "a section header must be"),
        ("[x]\na\n[y:vars]", ":3", "no section [y]"),
        ("[x:children]\ny", ":2", "no section [y]"),
        ("[x]\n[x:vars]\nhunter2", ":3", "name=value"),
        ("[x:children]\ny\n[y:children]\nx", ":4", "its own children"),
        ("all:\n  host:\n    a:", ":2", "may contain only"),
        ("all:\n  hosts:\n    a: hunter2", ":3", "mapping"),
        ("all:\n  vars:\n    p: hunter2: x", ":3", "not valid YAML"),
        ("all:\n---\nx:", ":3", "second YAML document"),
        ("# nothing", "", "no host"),
        ("#!/bin/sh\necho", "", "does not run"),
        ("plugin: aws_ec2", ":1", "does not run"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", "", "encrypted"),
    ] {
        assert_refused(text, location, problem);
    }
}

#[test]
fn bad_variables() {
    for (variable, problem) in [
        ("ansible_port: hunter2", "not a port"),
        ("ansible_port: 022", "Quote it"),
        ("ansible_host: -hunter2", "not a host"),
        ("ansible_user: !vault hunter2", "encrypted"),
        ("ansible_user: {{ x }}", "needs quotes"),
        ("ansible_user: '{{ x }}'", "needs x"),
        ("ansible_user: '{{ ansible_user }}'", "refers to itself"),
        ("ansible_user: '{{ ansible_password }}'", "secret"),
        ("ansible_user: \"{{ lookup('pipe', 'hunter2') }}\"", "Jinja"),
        ("ip: \"{{ ansible_default_ipv4.address | default('192.0.2.1') }}\"", "Ansible sets only while it runs"),
        ("ip: 10.0.0.0/8", "not an IP address"),
        ("node_labels: a=b", "mapping"),
        ("node_labels: {v: 1.10}", "Quote it"),
        ("node_labels: {v: 1.5e+0}", "Quote it"),
        ("node_taints: a:NoSchedule", "list"),
        ("ansible_connection: winrm", "neither ssh nor local"),
        ("ansible_private_key_file: \"-----BEGIN PRIVATE KEY-----\\nhunter2\"", "not a key itself"),
        ("ansible_ssh_common_args: -o ProxyCommand='sshpass -p hunter2 ssh -W %h:%p b'", "ssh_config"),
        ("ansible_ssh_common_args: -o ProxyCommand='ssh b nc %h %p'", "ssh_config"),
        ("ansible_ssh_common_args: -J u:hunter2@b", "jump host"),
        ("ansible_ssh_common_args: -F other", "--ssh-config"),
    ] {
        let name = variable.split(':').next().unwrap();
        let text = format!("all:\n  hosts:\n    a:\n      {variable}\n      ansible_password: hunter2");
        assert_refused(&text, ":4", problem);
        assert_refused(&text, ":4", name);
    }
}

#[test]
fn an_ssh_key_gets_an_error_that_names_the_right_flag() {
    for key in [
        "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n",
        "Bag Attributes\n-----BEGIN ENCRYPTED PRIVATE KEY-----\nhunter2\n",
        "PuTTY-User-Key-File-3: ssh-ed25519\nhunter2",
        "ssh-ed25519 AAAAhunter2 me",
        "0\u{2}\u{1}\0hunter2",
    ] {
        assert_refused(key, "", "--ssh-key");
    }
    let error = crate::read(&["-----BEGIN PRIVATE KEY-----\nhunter2".into()]).unwrap_err().to_string();
    assert!(error.contains("--ssh-key") && !error.contains(SECRET), "{error}");
}

#[test]
fn input_past_a_limit() {
    assert_refused("a[0:18446744073709551615]", ":1", "more than 50000 hosts");
    assert_refused("a[1:999]b[1:999]", ":1", "more than 50000 hosts");
    assert_refused("a[1:50000]\nb", ":2", "more than 50000 hosts");
    assert_refused(&format!("a: {}{}", "[".repeat(99), "]".repeat(99)), ":1", "nest deeper");
    let chain: String = (0..40).map(|n| format!("[g{n}:children]\ng{}\n", n + 1)).collect();
    assert_refused(&(chain + "[g40]\na"), ":64", "nest deeper");
    let aliases: String = (0..30).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}, *a{n}]\n", n + 1)).collect();
    assert_refused(&format!("a0: &a0 x\n{aliases}"), ":14", "aliases expanded");
    let doubling: String = (0..20).map(|n| format!("v{n}={{{{ v{} }}}}{{{{ v{0} }}}}\n", n + 1)).collect();
    assert_refused(&format!("a ip='{{{{ v0 }}}}'\n[all:vars]\n{doubling}v20=xxxxxxxx"), ":1", "longer than");
}

#[test]
fn a_file_past_the_size_limit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(65 << 20).unwrap();
    assert!(crate::read(&[file.path().into()]).unwrap_err().to_string().contains("larger than 64 MiB"));
}
