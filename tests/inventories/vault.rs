//! Ansible Vault. Apart from the fixture, `ansible-vault` itself does the encrypting.

use std::io::{ErrorKind, Write};

use crate::Home;

const FIXTURE: &str = "-i fixtures/vault-file/hosts.ini";
const AS_OPS: [&str; 1] = ["ops@192.0.2.21:22"];

impl Home {
    fn ansible(&self, program: &str, line: &str) -> Option<String> {
        match self.command(program).args(line.split(' ')).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                assert!(std::env::var("CI").as_deref() != Ok("true"), "{program} is missing: install ansible-core");
                // Written past the test harness, which hides eprintln.
                writeln!(std::io::stderr(), "SKIPPED: {program} is missing: install ansible-core").unwrap();
                None
            }
            output => {
                let output = output.unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                Some(String::from_utf8(output.stdout).unwrap())
            }
        }
    }
}

#[test]
fn the_password_comes_from_a_file_a_program_or_the_environment() {
    let home = Home::with(&[
        ("plain", "example\n"),
        ("windows", "\u{feff}example\r\n"),
        ("mounted", "example"),
        ("program", "#!/bin/sh\necho example"),
        ("keys-client.sh", "#!/bin/sh\n[ \"$*\" = '--vault-id default' ] && echo example"),
        ("failing", "#!/bin/sh\necho example; exit 3"),
        ("wrong", "hunter2"),
        ("empty", "\n"),
    ]);
    ["mounted", "program", "keys-client.sh", "failing"].iter().for_each(|name| home.make_executable(name));
    let with = |file: &str| home.joinctl(&format!("why {FIXTURE} --vault-password-file {file}"));
    for file in ["plain", "windows", "mounted", "program", "keys-client.sh", "wrong --vault-password-file plain"] {
        with(file).reports_on(&["node1"]).logs_in(&AS_OPS).never_says("Vault");
    }
    home.joinctl(&format!("ANSIBLE_VAULT_PASSWORD_FILE=~/plain why {FIXTURE}")).logs_in(&AS_OPS).never_says("Vault");
    with("wrong")
        .refuses("vault.yml: this file cannot be decrypted: the vault password is wrong")
        .never_says("hunter2");
    with("failing").refuses("the program failed");
    with("empty").refuses("it is empty");
    with("absent").refuses("cannot read the vault password in absent");
    with("/dev/zero").refuses("longer than 65536 bytes");
}

#[test]
fn a_password_program_runs_only_when_something_is_encrypted() {
    let home = Home::with(&[("hosts", "n1"), ("program", "#!/bin/sh\ntouch ran")]);
    home.make_executable("program");
    home.joinctl("ANSIBLE_VAULT_PASSWORD_FILE=program why -i hosts").reports_on(&["n1"]);
    assert!(!home.path("ran").exists());
}

#[test]
fn without_a_password_only_commands_that_read_go_on() {
    let home = Home::with(&[]);
    let unread = "fixtures/vault-file/group_vars/all/vault.yml";
    home.joinctl(&format!("why {FIXTURE}")).reports_on(&["node1"]).logs_in(&AS_OPS).says(&format!("without {unread}"));
    for command in ["add", "create", "remove node1 --yes", "why --fix --yes"] {
        home.joinctl(&format!("{command} {FIXTURE}"))
            .refuses(&format!("settings of node1: {unread}. Give the password"));
    }
}

#[test]
fn encrypted_files_and_values_set_how_a_host_is_reached() {
    let home = Home::with(&[
        ("one", "first"),
        ("two", "second"),
        ("hosts", "[kube_node]\nfile\nvalue\nfree\n[sealed]\nfile"),
        ("group_vars/sealed/vars.yml", "ansible_user: '{{ vault_user }}'"),
        ("group_vars/sealed/vault.yml", "# secret\nvault_user: hidden\nansible_port: 2222\n"),
        ("whole", "[kube_node]\nextra ansible_user=ops"),
    ]);
    let encrypt = "encrypt --vault-password-file one group_vars/sealed/vault.yml whole";
    let Some(_) = home.ansible("ansible-vault", encrypt) else { return };
    let value =
        home.ansible("ansible-vault", "encrypt_string --vault-id prod@two 192.0.2.77 --name ansible_host").unwrap();
    assert!(value.contains("$ANSIBLE_VAULT;1.2;AES256;prod"));
    home.write("host_vars/value.yml", &value);
    home.write("host_vars/free.yml", value.replace("ansible_host", "ansible_become_password"));

    let passwords = "--vault-password-file one --vault-password-file two";
    let all = ["hidden@file:2222", "nobody@192.0.2.77:22", "nobody@free:22", "ops@extra:22"];
    home.joinctl(&format!("why -i hosts -i whole {passwords}")).logs_in(&all);
    home.write("stdin", home.ansible("ansible-inventory", &format!("-i hosts -i whole --list {passwords}")).unwrap());
    home.joinctl(&format!("why -i - {passwords}")).logs_in(&all);

    home.joinctl("why -i hosts")
        .reports_on(&["file", "value", "free"])
        .logs_in(&["nobody@file:22", "nobody@free:22"])
        .says("without ansible_host at host_vars/value.yml:1")
        .says("without ansible_user at group_vars/sealed/vars.yml:1");
    home.joinctl("why -i hosts free --fix --yes").reports_on(&["free"]).never_says("Vault");
    home.joinctl("why -i hosts value --fix --yes").refuses("host_vars/value.yml:1");
    home.joinctl("why -i whole").refuses("whole: this file is encrypted");

    home.write("host_vars/value.yml", value.replace("ansible_host", "ansible_port"));
    home.joinctl(&format!("why -i hosts {passwords}")).refuses("is not a port").never_says("192.0.2.77");
}
