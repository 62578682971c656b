//! The built binary, in what needs no host and no cluster.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

/// Written by the first release. It must open in every later one.
const BUNDLE_V1: &[u8] = include_bytes!("data/bundle-v1.tar.gz");

/// Runs in an empty home, in which `file` holds `content`. Returns the exit status and both streams.
fn joinctl(arguments: &str, content: &[u8]) -> (i32, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("file"), content).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_joinctl"));
    let output = command
        .args(arguments.split(' '))
        .env_clear()
        .env("HOME", home.path())
        .current_dir(home.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_rendered_reports_are_as_pinned() {
    let log = b"[ERROR Swap]: running with swap on is not supported\n";
    for (name, arguments, content) in [("why", "why --from file", BUNDLE_V1), ("explain", "explain file", log)] {
        insta::assert_snapshot!(name, joinctl(arguments, content).1);
    }
}

#[track_caller]
fn assert_says(arguments: &str, content: &[u8], code: i32, words: &str) -> String {
    let (status, said) = joinctl(arguments, content);
    assert!(status == code && said.contains(words), "joinctl {arguments}: exit {status}\n{said}");
    said
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn archive(path: &str, size: u64, content: &Value) -> Vec<u8> {
    let (mut builder, mut header, text) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu(), content.to_string());
    header.set_size(size.max(text.len() as u64));
    builder.append_data(&mut header, path, text.as_bytes()).unwrap();
    gzip(&builder.into_inner().unwrap())
}

#[test]
fn completions_man_pages_and_causes() {
    for shell in ["bash", "zsh", "fish"] {
        assert_says(&format!("completions {shell}"), b"", 0, "system-reserved");
    }
    assert_says("man", b"", 0, ".TH joinctl 1");
    assert_says("causes", b"", 0, "net.host-firewall");
    assert_says("causes NET.MTU", b"", 0, "Fix: ");
    assert_says("causes net.nonsense", b"", 2, "no cause");
    assert_eq!(
        serde_json::from_str::<Value>(&joinctl("causes tls -o json", b"").1).unwrap()["causes"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
    let folder = tempfile::tempdir().unwrap();
    assert_says(&format!("man {}", folder.path().display()), b"", 0, "");
    assert!(folder.path().join("joinctl-add.1").exists());
}

#[test]
fn bad_usage_names_the_cause() {
    for (arguments, words) in [
        ("add host", "no kubeconfig"),
        ("add host --label a=b/c", "a=b/c"),
        ("add host --taint gpu", "NoSchedule"),
        ("add host --wait-timeout soon", "90s"),
        ("add a b --node-name c", "2 hosts"),
        ("add host --ssh-password-file absent", "absent"),
        ("add host;reboot", "host;reboot"),
        ("remove host", "--yes"),
        ("cloud-init --os debian-9", "debian-13"),
        ("why --fix --yes", "named"),
    ] {
        assert_says(arguments, b"", 2, words);
    }
    let key = b"-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----\n";
    assert!(!assert_says("add host -i file", key, 2, "--ssh-key").contains("b3BlbnNzaC1rZXk"));
}

#[test]
fn a_kubeconfig_is_read_however_it_was_saved_and_never_quoted() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\nclusters: [{{name: k, cluster: {{server: 'http://{closed}'}}}}]\n\
         users: [{{name: u, user: {{token: hunter2}}}}]\n"
    );
    let utf16: Vec<u8> = format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [config.as_bytes(), format!("\u{feff}{}", config.replace('\n', "\r\n")).as_bytes(), &utf16] {
        assert_says("why --kubeconfig file", saved, 2, &format!("cannot reach the API server http://{closed}"));
    }
    assert_says("why --kubeconfig file --context d", config.as_bytes(), 2, "choose one of c");
    assert!(
        !assert_says("why --kubeconfig file", config.replace("hunter2", "hunter2 [").as_bytes(), 2, "cannot read")
            .contains("hunter2")
    );
}

#[test]
fn a_kubeconfig_or_a_file_that_it_names_is_refused_past_its_limit() {
    assert_says("why --kubeconfig /dev/zero", b"", 2, "/dev/zero: it is larger than 16 MiB");
    assert_says("why --kubeconfig file", &vec![b'#'; 100 << 20], 2, "it is larger than 16 MiB");
    for (cluster, user) in [
        ("certificate-authority: /dev/zero", ""),
        ("", "tokenFile: /dev/zero"),
        ("", "client-certificate: /dev/zero"),
        ("", "client-key: /dev/zero"),
    ] {
        let config = kubeconfig(cluster, user);
        assert_says("why --kubeconfig file", config.as_bytes(), 2, "/dev/zero: it is larger than 4 MiB");
    }
}

/// For a server on a port of this machine that nothing listens on.
fn kubeconfig(cluster: &str, user: &str) -> String {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
         clusters: [{{name: k, cluster: {{server: 'http://{closed}', {cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    )
}

#[test]
fn the_files_of_a_kubeconfig_list_are_merged_within_one_limit() {
    let folder = tempfile::tempdir().unwrap();
    let said_with = |names: &[&str]| {
        let list = std::env::join_paths(names.iter().map(|name| folder.path().join(name))).unwrap();
        let output =
            Command::new(env!("CARGO_BIN_EXE_joinctl")).arg("why").env_clear().env("KUBECONFIG", list).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    // The token's file is named relative to the kubeconfig, which is not in the working directory.
    std::fs::write(folder.path().join("config"), kubeconfig("", "tokenFile: token")).unwrap();
    std::fs::write(folder.path().join("token"), "a").unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("large"), vec![b'#'; 6 << 20]).unwrap();
    let said = said_with(&["absent", "empty", "config"]);
    assert!(said.contains("cannot reach the API server"), "{said}");
    let said = said_with(&["large"; 100]);
    assert!(said.contains("together larger than 16 MiB"), "{said}");
}

#[test]
fn explain_sets_the_exit_status_and_keeps_text_inert() {
    let said = assert_says(
        "explain file",
        b"\x1b]0;x\x07[ERROR Swap]: running with swap on is not supported\n",
        1,
        "host.swap-on",
    );
    assert!(!said.contains('\x1b'));
    assert_says("explain file", b"all is well\n", 3, "no cause");
    assert_says("explain file", b"\x7fELF\x02\x01\0\0", 2, "binary");
}

#[test]
fn a_bundle_of_version_1_opens() {
    let said = assert_says("why --from file", BUNDLE_V1, 1, "net.host-firewall, confirmed");
    assert!(said.contains("─✗─ api.cluster.test:6443") && said.contains("tcp dport 6443 drop"), "{said}");
    assert_says("why --from file other", BUNDLE_V1, 2, "has no other");
}

#[test]
fn a_file_that_is_no_bundle_gets_a_clear_message() {
    for (content, words) in [
        (Vec::new(), "not a .tar.gz"),
        (BUNDLE_V1[..BUNDLE_V1.len() / 2].to_vec(), "cut short"),
        (gzip(&[b'x'; 2000]), "not a .tar.gz"),
        (archive("manifest.json", 0, &json!([{"Layers": []}])), "no manifest"),
        (archive("manifest.json", 0, &json!({"format": "joinctl-bundle", "version": 99})), "version 99"),
        (archive("hosts/1-a/facts.json", 1 << 30, &json!({})), "over the limit"),
    ] {
        assert_says("why --from file", &content, 2, words);
    }
}

fn bundle(entries: impl IntoIterator<Item = (String, String)>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    gzip(&builder.into_inner().unwrap())
}

#[test]
fn a_small_bundle_that_would_grow_without_bound_is_refused() {
    let path = "hosts/1-a/facts.json";
    let listing = |times: usize, facts: String| {
        let items = vec![json!({"path": path, "state": "collected"}); times];
        let manifest = json!({"format": "joinctl-bundle", "version": 1, "joinctl": "0", "created": 0, "items": items});
        bundle([("manifest.json".to_owned(), manifest.to_string()), (path.to_owned(), facts)])
    };
    let nodes = format!("{{\"cluster\": {{\"Ok\": {{\"nodes\": {{\"Ok\": [{}{{}}]}}}}}}}}", "{},".repeat(200_000));
    let hosts = (0..10_002).map(|number| (format!("hosts/{number}/facts.json"), String::new()));
    for (content, words) in [
        (listing(40_000, "{}".to_owned()), "more than once"),
        (archive("manifest.json", 120 << 20, &json!([0, 0])), "manifest is over the limit of 16 MiB"),
        (listing(1, nodes), "more values than"),
        (bundle(hosts), "over 10000 hosts"),
    ] {
        assert_says("why --from file", &content, 2, words);
    }
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_bundle_is_refused(at in 10..BUNDLE_V1.len() - 1, flip in 1..=255_u8) {
        let mut bytes = BUNDLE_V1.to_vec();
        bytes[at] ^= flip;
        assert_says("why --from file", &bytes, 2, "cannot read the bundle");
    }
}

#[test]
fn the_flags_for_other_platforms_are_checked_before_anything_runs() {
    for (flags, content, words) in [
        ("--cluster prod", "", "NAMESPACE/NAME"),
        ("--cluster a/b --fix", "", "cannot be used with"),
        ("n1 --link db", "", "NAME=HOST:PORT"),
        ("n1 --link db=db.test", "", "HOST:PORT"),
        ("n1 --vantage pod/rancher", "", "pod/NAMESPACE/NAME"),
        ("--vm worker", "", "openstack:NAME"),
        ("n1 n2 --vm i-1", "", "one host's VM"),
        ("--vm i-1 --azure-creds absent", "", "cannot use the Azure credentials absent"),
        ("--vm i-1 --azure-creds file", "{\"clientSecret\": \"planted", "not a JSON or YAML object"),
        ("--vm i-1 --azure-creds file", "\u{feff}TenantID: t\r\n\r\nclientSecret: planted\r\n", "it has no clientId"),
    ] {
        assert!(!assert_says(&format!("why {flags}"), content.as_bytes(), 2, words).contains("planted"));
    }
}
