//! What each format yields.

use std::fs;
use std::time::Instant;

use joinctl_inventory::Host;

use crate::{fixture, names, read, read_files, read_text, without_origins};

#[test]
fn kubespray_hosts_come_in_the_order_named() {
    let path = fixture("kubespray/inventory.ini");
    let hosts = read(std::slice::from_ref(&path)).unwrap().hosts;
    assert_eq!(names(&hosts)[..6], ["cp1", "cp2", "cp3", "gpu1", "w08", "w09"]);
    assert!(hosts[0].is_control_plane && hosts[0].is_etcd && !hosts[0].is_node);
    let gpu = Host {
        name: "gpu1".into(),
        address: Some("192.0.2.31".into()),
        user: Some("ops".into()),
        keys: vec!["/keys/cluster".into()],
        // In `[bastion]`, the line's own user loses to group_vars/all, as it does in Ansible.
        jump: Some("ops@198.51.100.1".into()),
        labels: vec![("gpu".into(), "a100".into()), ("slots".into(), "4".into())],
        taints: vec!["gpu=true:NoSchedule".into()],
        is_node: true,
        origin: format!("{}:6", path.display()),
        ..Host::default()
    };
    assert_eq!(hosts[3], gpu);
}

#[test]
fn a_plain_list_keeps_two_ports_of_one_address_apart() {
    let hosts = read(&[fixture("list")]).unwrap().hosts;
    let found: Vec<_> = hosts.iter().map(|host| (host.user.as_deref(), host.name.as_str(), host.port)).collect();
    let expected = [
        (Some("ops"), "192.0.2.7", None),
        (None, "worker-1", Some(2222)),
        (None, "worker-2", Some(2222)),
        (None, "2001:db8::7", None),
        (Some("root"), "2001:db8::8", Some(2200)),
        (None, "2001:db8::9", None),
        (Some("admin"), "192.0.2.7", Some(2201)),
    ];
    assert_eq!(found, expected);
    assert!(hosts.iter().all(|host| host.is_node && host.is_from_host_list));
}

#[test]
fn a_list_beside_an_inventory_adds_nodes() {
    let hosts = read(&[fixture("hosts.yaml"), fixture("list")]).unwrap().hosts;
    let nodes: Vec<_> = hosts.iter().map(|host| host.is_node).collect();
    assert_eq!(nodes[..6], [false, true, true, true, false, true]);
}

#[test]
fn groups_that_kubespray_implies_bring_their_variables() {
    let files = [("hosts", "[kube-node]\na\n"), ("group_vars/k8s_cluster/main.YML", "ansible_user: ops")];
    let inventory = read_files(&files).unwrap();
    assert_eq!(inventory.limit("kube_node").unwrap()[0].user.as_deref(), Some("ops"));
}

#[test]
fn a_directory_skips_what_is_no_inventory() {
    let files = [("d/b.ini", "[x]\nb"), ("d/a.yml", "x: {hosts: a}"), ("d/README.md", "a b"), ("d/credentials/c", "c")];
    assert_eq!(names(&read_files(&files).unwrap().hosts), ["a", "b"]);
}

#[test]
fn a_listing_needs_no_files_beside_it() {
    let listing = r#"{"web": ["a"], "_meta": {"hostvars": {"a": {"note": "\ud83d\ude00",
        "pass": {"__ansible_vault": "x"}, "node_labels": {"k": {"__ansible_unsafe": "{{ v }}"}}}}}}"#;
    let hosts = read_files(&[("l", listing), ("group_vars/all", "$ANSIBLE_VAULT;1.1;AES256\n00")]).unwrap().hosts;
    assert_eq!(hosts[0].labels, [("k".into(), "{{ v }}".into())]);
}

#[test]
fn unused_variables_do_no_harm() {
    let variables = "a: {{ bare }}\nb: !odd 1\nc: '{% x'\nd: {[1]: 2}\nd: 010\ne: '{{ e }}'\n";
    let files = [("hosts", "[x]\na v=\"{'\""), ("group_vars/all", variables), ("group_vars/y", "$ANSIBLE_VAULT;1.1")];
    assert_eq!(names(&read_files(&files).unwrap().hosts), ["a"]);
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for name in ["list", "hosts.yaml", "precedence/hosts"] {
        let clean = fs::read_to_string(fixture(name)).unwrap();
        let windows = format!("\u{feff}\n{clean}").replace('\n', "\r\n");
        let saved = [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            format!("\u{feff}# first file\n\u{feff}{clean}\u{1a}").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            [b"# caf\xe9\n", clean.as_bytes()].concat(),
            windows.into_bytes(),
        ];
        for bytes in saved {
            let found = without_origins(read_files(&[("HOSTS.TXT", bytes)]).unwrap());
            assert_eq!(found, without_origins(read_text(&clean).unwrap()), "{name}");
        }
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = "[kube_node]\r\nw1\r\n".encode_utf16().flat_map(to_bytes).collect();
        let error = read_files(&[("hosts", bytes)]).unwrap_err();
        assert!(error.starts_with("hosts: ") && error.contains("UTF-16 with no byte order mark"), "{error}");
    }
}

#[test]
fn ten_thousand_hosts_read_in_linear_time() {
    type Writer = fn(usize) -> String;
    let formats: [(&str, Writer, &str); 3] = [
        ("", |n| format!("[g{n}]\nh{n} ansible_host=a{n}\n[kube_node:children]\ng{n}\n"), ""),
        ("all:\n hosts:\n", |n| format!("  h{n}: {{ansible_host: '{{{{ inventory_hostname }}}}'}}\n"), ""),
        ("{\"all\": [", |n| format!("\"h{n}\","), "\"h0\"]}"),
    ];
    for (head, host, tail) in formats {
        let time = |count: usize| {
            let text = format!("{head}{}{tail}", (0..count).map(host).collect::<String>());
            let start = Instant::now();
            assert_eq!(read_text(&text).unwrap().limit("h*").unwrap().len(), count);
            start.elapsed()
        };
        // Quadratic time would make it 100 times as long. A busy machine gets further tries.
        assert!((0..5).any(|_| time(10_000) < time(1_000) * 30), "{head}");
    }
}
