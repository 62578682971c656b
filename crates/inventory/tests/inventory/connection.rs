//! How a host is reached.

use joinctl_inventory::Host;

use crate::{names, read_text};

fn host_with(variables: &str) -> Host {
    read_text(&format!("[x]\nn.example\nother ip=192.0.2.9\n[x:vars]\n{variables}")).unwrap().hosts.remove(0)
}

#[test]
fn jump_hosts_come_from_ssh_arguments() {
    for (arguments, jump) in [
        ("-J a,u@b:2", "a,u@b:2"),
        ("-4Ja -J b", "a"),
        ("'-o StrictHostKeyChecking=no -o ProxyJump=u@a'", "u@a"),
        ("-o 'proxyjump a'", "a"),
        ("-oProxyCommand=none", "none"),
        ("'-o ProxyCommand=\"ssh -W %h:%p -q u@a\"'", "u@a"),
        ("-o ProxyCommand='/usr/bin/ssh 2001:db8::1 -l u -p 2 -J a -W [%h]:%p'", "a,u@[2001:db8::1]:2"),
        ("-J {{ hostvars['other'].ip }}", "192.0.2.9"),
    ] {
        assert_eq!(host_with(&format!("ansible_ssh_common_args={arguments}")).jump.as_deref(), Some(jump));
    }
}

#[test]
fn keys_come_from_variables_and_arguments() {
    let host = host_with(
        "ansible_private_key_file=~/a\nansible_ssh_extra_args=-i /b -o ProxyCommand='ssh -i /c -W %h:%p gate'",
    );
    assert_eq!(host.keys, [std::env::home_dir().unwrap().join("a"), "/b".into(), "/c".into()]);
}

#[test]
fn the_first_value_on_ansibles_command_line_wins() {
    let host = host_with("ansible_user=a\nansible_ssh_user=b\nansible_ssh_common_args=-o User=c -p 2");
    assert_eq!((host.user.as_deref(), host.port), (Some("b"), Some(2)));
}

#[test]
fn references_are_resolved() {
    for (template, user) in [
        ("{{ a }}-{{inventory_hostname_short}}", "deep-n"),
        ("{{ missing | default(other) | d('x') }}", "x"),
        ("{{ empty | default('x', true) }}", "x"),
        ("{{ map.k[1] }}", "deep"),
        ("{{ hostvars[inventory_hostname]['b'] }}", "deep"),
    ] {
        let others = "a={{ b }}\nb=deep\nempty=\nmap={'k': ['{{ x | odd }}', '{{ a }}']}";
        assert_eq!(host_with(&format!("ansible_user={template}\n{others}")).user.as_deref(), Some(user));
    }
    assert_eq!(host_with("node_taints={{ t }}\nt=['a:NoSchedule']").taints, ["a:NoSchedule"]);
}

#[test]
fn a_bastion_in_the_cluster_stays_and_is_reached_directly() {
    let hosts = read_text("[bastion]\na:2\n[kube_node]\na\nb\nc ansible_ssh_common_args='-J none'").unwrap().hosts;
    let jumps: Vec<_> = hosts.iter().map(|host| host.jump.as_deref()).collect();
    assert_eq!(jumps, [None, Some("a:2"), Some("none")]);
}

#[test]
fn unrelated_hosts_without_ssh_are_left_out() {
    assert_eq!(names(&read_text("localhost ansible_connection=local\na").unwrap().hosts), ["a"]);
    assert_eq!(names(&read_text("win ansible_connection=winrm\n[kube_node]\na").unwrap().hosts), ["a"]);
}

#[test]
fn localhost_is_this_machine_when_it_is_a_node_or_the_only_host() {
    for text in ["localhost ansible_connection=local", "[kube_node]\nlocalhost ansible_connection=local\na"] {
        assert!(read_text(text).unwrap().hosts[0].is_local, "{text}");
    }
}
