#![allow(clippy::unwrap_used)]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::redact;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const WORD: &str = "hunter2x";
const HASH: &str = "7c1f0a9be3d24c5566778899aabbccddeeff00112233445566778899aabbccdd";
const KEY_LINE: &str = "MIIEvQIBADANBgkq/hkiG9w0BAQEFAASC+BKcwggSjAgEAAoIBAQC7made9up000";

/// Texts in which `§` is the secret beside them. All are made up.
fn planted() -> Vec<(String, String)> {
    let named = [
        "kubeadm join --token § --v=5",
        "run --registry-password=§ next",
        "run --password \\\n  § next",
        "K3S_TOKEN=§ sh -",
        "export PGPASSWORD='§'",
        "Environment=\"AWS_SECRET_ACCESS_KEY=§\" \"A=b\"",
        "DD_APP_KEY=§",
        "user:\n  token: §\n  name: a",
        "password: |\n  §\nnext: 1",
        "ansible_become_pass: §\r\n",
        "Dec 25 04:00:01 a cloud-init[7]:   password: §",
        "[plugins.cri.registry.configs.\"r.test\".auth]\n  username = \"a\"\n  password = \"§\"",
        "  auth = \"§\"",
        "identitytoken = '''§'''",
        "body {\"aadClientSecret\": \"§\", \"a\": 1",
        r#"msg="got {\"password\":\"§\",\"a\":1}""#,
        "env:\n- name: DB_PASSWORD\n  value: §\n- name: A\n  value: b",
        r#"spec {"name":"API_KEY","value":"§"} rejected"#,
        "EnvVar{Name:DB_PASSWORD,Value:§,ValueFrom:nil,}",
        "args:\n- --token\n- §\n",
        "argv ['join', '--token', '§']",
        "token-secret: §",
        "logging in with password: §",
        "Protocol=https;AccountKey=§;Suffix=a",
        "GET /a?access_token=§&b=1",
        "> Authorization: Bearer §",
        "map[Proxy-Authorization:[Basic §]]",
        "HTTPS_PROXY=http://ops:§@proxy.test:3128",
        "http://a.test:80,http://ops@corp.test:§@b.test/",
        "https_proxy=ops:§@proxy:3128",
        "deb https://§:@packages.test/a/ any main",
        "Failed to fetch https://§@packages.test/a/InRelease",
        "mount -o user=bob,pass=§,ro //files.test/a /mnt",
        "--dsn=app:§@tcp(db:3306)/app",
        "curl -fsS -u ops:§ https://a.test",
        "sshpass -p § ssh a",
        "https://a.blob.test/b?sv=2022-11-02&sig=§&se=2027",
        r"https://a.test/b?X-Amz-Date=1\u0026X-Amz-Signature=§",
        "https://a.test/b?X-Goog-Signature=§",
        "https://a.test/b?Expires=1&Signature=§&Key-Pair-Id=§",
    ];
    let key = pem("RSA PRIVATE KEY");
    let shaped = [
        ("joining with abcdef.§.".to_owned(), "0123456789abcdef".to_owned()),
        ("token: abcdef.§".into(), "aeiouaeiouaeioua".into()),
        (format!("read K10{HASH}::server:§ ok"), WORD.into()),
        ("as token-x7k2p:§".into(), "bcdfgh2456".repeat(5) + "wxz9"),
        ("got § back".into(), "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2lnbmF0dXJl".into()),
        ("--certificate-key §".into(), HASH.into()),
        (format!("Using certificate key:\nDec 25 a sh[1]: §\nhash {HASH}"), HASH.replace('7', "1")),
        ("client-key-data: §".into(), STANDARD.encode(&key)),
        ("userData §".into(), STANDARD.encode("#cloud-config\nusers: []\npassword: hunter2x\n")),
        ("key: §".into(), "q83vEjRWeJCrze8SNFZ4kA==".into()),
        ("http://ops:§@proxy.test:3128/a@b".into(), "p@ss@w0rd".into()),
        ("http://ops:§@proxy.test".into(), "ab/cd#ef".into()),
        ("password: §".into(), "correct horse battery".into()),
        ("password = \"§\" # a".into(), r#"a\"b c"#.into()),
        ("PASSWORD=§ next".into(), "a&b;c,d'e".into()),
        ("id §".into(), format!("AKIA{}", "A1".repeat(8))),
        ("id §".into(), format!("AIza{}", "a1B2c".repeat(7))),
        (key.replace(KEY_LINE, "§"), KEY_LINE.into()),
        (key.replace(KEY_LINE, "§").replace('\n', "\\n"), KEY_LINE.into()),
        (key.replace(KEY_LINE, "§").replace('\n', "\nDec 25 04:00:01 a sh[1]: "), KEY_LINE.into()),
        ("-----BEGIN EC PRIVATE KEY-----\n§\nconnection closed".into(), KEY_LINE.into()),
    ];
    named.into_iter().map(|text| (text.to_owned(), WORD.to_owned())).chain(shaped).collect()
}

fn pem(label: &str) -> String {
    format!("-----BEGIN {label}-----\n{KEY_LINE}\n{KEY_LINE}\n-----END {label}-----\n")
}

fn needed() -> Vec<String> {
    let lines = [
        "sudo: a password is required",
        "sudo: unable to read password: Input/output error",
        "token id \"abc123\" is invalid for this cluster or it has expired",
        "Node password validation failed for 'worker-1', using a stale one",
        "failed to fetch anonymous token: unexpected status: 401 Unauthorized",
        "failed to get token: Unauthorized",
        "failed to verify token: x509: certificate has expired",
        "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
        "secret \"regcred\" not found; the --token flag is required",
        "Permission denied (publickey,password). Host key verification failed.",
        "Www-Authenticate: Bearer realm=\"https://auth.test/token\"",
        "no basic auth credentials; basic authentication failed",
        "ops ALL=(ALL) NOPASSWD: ALL",
        "PWD=/root ; USER=root",
        "lookup worker.internalservices on 10.0.0.2:53, master.k8sclusterprod01.example.com",
        "https://node01.k8sclusterprod01:6443 and worker.internalservices",
        "--tls-private-key-file=/etc/a.key --key=/pki/a.key --anonymous-auth=false --token-ttl=1h",
        "client-key: /var/lib/kubelet/pki/kubelet-client-current.pem",
        "tolerations:\n- key: node-role.kubernetes.io/control-plane\n  effect: NoSchedule",
        "automountServiceAccountToken: true\nsecret:\n  secretName: a\ntoken-id: abcdef",
        "authorization:\n  mode: Webhook",
        "--token \"$TOKEN\" --password=${PASSWORD}",
        "machine-id: 4f1c2d3e4b5a69788796a5b4c3d2e1f0 key=\"kube-system/coredns-5d78c9869d-x7k2p\"",
        "ssh -J bastion:22,ops@inner.test:22 ssh://ops@a.test:22 system:node:a@cluster.local Unit:getty@tty1.service",
        "image external-secret:v1.2",
    ];
    let built = [
        format!("--discovery-token-ca-cert-hash sha256:{HASH}"),
        format!("pause:3.10@sha256:{HASH} https://r.test:5000/v2/a@sha256:{HASH}"),
        format!("certificate-authority-data: {}", STANDARD.encode(pem("CERTIFICATE"))),
        pem("CERTIFICATE"),
    ];
    lines.into_iter().map(str::to_owned).chain(built).collect()
}

#[test]
fn only_secrets_are_redacted() {
    let wrong: Vec<_> = planted()
        .into_iter()
        .map(|(text, secret)| (redact::text(&text.replace('§', &secret)), text.replace('§', redact::PLACEHOLDER)))
        .filter(|(clean, expected)| clean != expected || redact::text(clean) != *clean)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_diagnosis_needs_stays() {
    let changed: Vec<_> =
        needed().iter().filter(|text| redact::text(text) != **text).map(|t| redact::text(t)).collect();
    assert!(changed.is_empty(), "{changed:#?}");
}

#[test]
fn secrets_in_nested_json_are_redacted() {
    for (text, secret) in planted() {
        let wrap = |text: String| json!({"MESSAGE": json!({"log": text}).to_string()}).to_string() + "\n{}\n";
        assert_eq!(redact::text(&wrap(text.replace('§', &secret))), wrap(text.replace('§', redact::PLACEHOLDER)));
    }
}

#[test]
fn json_is_read_by_its_structure() {
    let document = |secret: &str, key_line: &str, number: Value| {
        json!({
            "env": [{"name": "DB_PASSWORD", "value": secret}, {"name": "MODE", "value": "a"}],
            "args": ["--token", secret, "--password", "--v=2"],
            "auths": {format!("https://a:{secret}@r.test"): {"auth": secret, "password": number}},
            "items": [{"metadata": {}, "type": "Opaque", "data": {"anything": secret, "token-id": "YWJjZGVm"}}],
            "MESSAGE": format!("\u{1b}[0m token={secret}").into_bytes(),
            "stdout_lines": pem("PRIVATE KEY").replace(KEY_LINE, key_line).lines().collect::<Vec<_>>(),
            "taints": [{"key": "gpu", "value": "a100"}],
            "secret": {"secretName": "a", "optional": true},
        })
    };
    let mut value = document(WORD, KEY_LINE, json!(1234));
    let expected = document(redact::PLACEHOLDER, redact::PLACEHOLDER, json!(redact::PLACEHOLDER));
    assert_eq!(serde_json::from_str::<Value>(&redact::text(&format!("{value:#}"))).unwrap(), expected);
    redact::json(&mut value);
    assert_eq!(value, expected);
}

#[test]
fn a_key_split_over_journal_records_is_redacted() {
    let journal = |text: String| text.lines().map(|line| format!("{}\n", json!({"MESSAGE": line}))).collect::<String>();
    let key = pem("PRIVATE KEY");
    assert_eq!(redact::text(&journal(key.clone())), journal(key.replace(KEY_LINE, redact::PLACEHOLDER)));
}

/// Work that grew with the square of the length would not finish on these.
#[test]
fn many_near_matches_finish_in_time() {
    for piece in
        ["key=", "key=\"", "://a:1/@", " a:1,@b", "\\", "-----BEGIN PRIVATE KEY-----", "token: |\n ", "basic a"]
    {
        let text = piece.repeat(200_000 / piece.len()) + &format!("\n\n\npassword={WORD}");
        assert!(!redact::text(&text).contains(WORD), "{piece}");
    }
}

fn token_sequence() -> impl Strategy<Value = String> {
    let whole = planted().into_iter().map(|(text, secret)| text.replace('§', &secret)).chain(needed());
    let bits =
        ["password", "token", "key", "--", "=", ":", ": ", "\"", "'", "\\", "\n", " ", "{", "}", "@", "://", "é"];
    let piece = prop_oneof![
        1 => prop::sample::select(whole.collect::<Vec<_>>()),
        4 => prop::sample::select(bits.map(str::to_owned).to_vec()),
        1 => "\\PC{0,4}",
    ];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_second_pass_changes_nothing(text in token_sequence()) {
        let clean = redact::text(&text);
        prop_assert!(text.contains(char::REPLACEMENT_CHARACTER) || !clean.contains(char::REPLACEMENT_CHARACTER));
        prop_assert_eq!(redact::text(&clean), clean);
    }

    #[test]
    fn json_stays_json(key in token_sequence(), text in token_sequence()) {
        let clean = redact::text(&json!({key: [text, 1], "token": text}).to_string());
        prop_assert!(serde_json::from_str::<Value>(&clean).is_ok(), "{clean}");
    }
}
