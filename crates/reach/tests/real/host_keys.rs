//! Verifying the server.

use std::time::Duration;

use futures::future::join_all;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_reach::{Connector, SshOptions};

use crate::host::{User, failure, logged_in, login};

#[tokio::test]
async fn stored_keys_are_found_in_every_form() {
    let host = host!();
    for (script, config) in [
        ("ssh-keygen -q -H -f known 2>&1", ""),
        ("echo \"[127.0.*]:*,![127.0.0.2]:* $(cat host.pub)\" > known", ""),
        ("echo \"127.0.0.1 $(cat host.pub)\" > known", ""),
        ("echo \"nick $(cat other.pub)\nnick $(cat host.pub)\" > known", "HostKeyAlias Nick"),
        ("echo \"* $(cat host.pub)\" > 'all hosts'; : > known", "GlobalKnownHostsFile \"DIR/all hosts\""),
    ] {
        host.sh(script);
        logged_in(login(host.options(config), "node").await);
    }
    host.sh("echo \"*,![127.0.0.1]:*,!127.0.0.1 $(cat host.pub)\" > known");
    assert!(matches!(failure(login(host.options(""), "node").await), SshFailure::HostKeyUnknown { .. }));
}

#[tokio::test]
async fn the_stored_type_is_the_one_negotiated() {
    let host =
        host!("HostKey DIR/rsa\nHostKey DIR/ecdsa", "for t in rsa ecdsa; do ssh-keygen -q -t $t -N '' -f $t; done");
    for kind in ["rsa", "ecdsa"] {
        host.sh(&format!("echo \"[127.0.0.1]:PORT $(cat {kind}.pub)\" > known"));
        logged_in(login(host.options(""), "node").await);
    }
}

#[tokio::test]
async fn a_changed_or_revoked_key_is_always_refused() {
    let host = host!();
    let user = User::answering(&["yes"]);
    let lax = || user.at(SshOptions { accept_new_host_keys: true, ..host.options("StrictHostKeyChecking no") });
    let print =
        |key: &str| format!("ssh-ed25519 {}", host.sh(&format!("ssh-keygen -lf {key}.pub | cut -d' ' -f2")).trim());
    let (name, file) = (format!("[127.0.0.1]:{}", host.port), host.path("known").display().to_string());

    host.sh("echo \"# a note\n\n[127.0.0.1]:PORT $(cat other.pub)\" > known");
    let changed = SshFailure::HostKeyChanged {
        name: name.clone(),
        key: print("host"),
        stored: print("other"),
        file: file.clone(),
        line: 3,
    };
    assert_eq!(failure(login(lax(), "node").await), changed);
    host.sh("echo \"* $(cat host.pub)\n@revoked * $(cat host.pub)\" > known");
    assert_eq!(
        failure(login(lax(), "node").await),
        SshFailure::HostKeyRevoked { name, key: print("host"), file, line: 2 }
    );
    assert!(user.asked().is_empty() && !host.read("log").contains("publickey"));
}

#[tokio::test]
async fn a_new_key_needs_consent_and_is_then_stored() {
    let host = host!();
    let yes = || User::answering(&["yes"]);
    host.sh(": > known");
    for (config, user) in [
        ("", None),
        ("", Some(User::answering(&["no"]))),
        ("BatchMode yes", Some(yes())),
        ("StrictHostKeyChecking yes", Some(yes())),
    ] {
        let options = user.map_or_else(|| host.options(config), |user| user.at(host.options(config)));
        assert!(matches!(failure(login(options, "node").await), SshFailure::HostKeyUnknown { .. }), "{config}");
        assert_eq!(host.read("known"), "");
    }
    for (config, flag, user) in [
        ("", true, None),
        ("StrictHostKeyChecking accept-new\nHashKnownHosts yes", false, None),
        ("", false, Some(yes())),
    ] {
        host.sh("printf '# no newline' > known");
        let options =
            SshOptions { accept_new_host_keys: flag, prompter: user.map(|user| user as _), ..host.options(config) };
        let (connector, target) = (Connector::new(options), "node".parse().unwrap());
        join_all((0..4).map(|_| connector.login(&target))).await.into_iter().for_each(|login| drop(logged_in(login)));
        assert_eq!(
            (host.read("known").lines().count(), host.read("known").contains("|1|")),
            (2, config.contains("Hash"))
        );
        host.sh("ssh -F ssh_config -o StrictHostKeyChecking=yes node true");
    }
}

#[tokio::test]
async fn a_prompt_may_outlast_the_servers_timeout() {
    let host = host!("LoginGraceTime 3");
    host.sh(": > known");
    let user = User::slowly_answering(&["yes"], Duration::from_secs(9));
    logged_in(login(user.at(host.options("")), "node").await);
    assert_eq!(user.asked().len(), 1);
}

#[tokio::test]
async fn host_certificates_are_checked() {
    for (signing, lines, outcome) in [
        ("-h -n 127.0.0.1", "", "entered"),
        ("-h -n elsewhere", "", "unknown"),
        ("-h -n 127.0.0.1 -V -2d:-1d", "", "unknown"),
        ("-h -n 127.0.0.1 -O critical:odd", "", "unknown"),
        ("-h -n elsewhere", "* $(cat host.pub)", "entered"),
        ("-h -n 127.0.0.1", "@revoked * $(cat other.pub)", "revoked"),
    ] {
        let host =
            host!("HostCertificate DIR/host-cert.pub", &format!("ssh-keygen -q -s other -I node {signing} host.pub"));
        host.sh(&format!("echo \"@cert-authority [127.0.0.*]:* $(cat other.pub)\n{lines}\" > known"));
        let seen = match login(host.options(""), "node").await.attempt.failure.map(|failed| failed.failure) {
            None => "entered",
            Some(SshFailure::HostKeyUnknown { .. }) => "unknown",
            Some(SshFailure::HostKeyRevoked { .. }) => "revoked",
            other => panic!("{other:?}"),
        };
        assert_eq!(seen, outcome, "{signing} {lines}");
        host.sh("echo \"@cert-authority * $(cat id.pub)\" > known");
        assert!(matches!(failure(login(host.options(""), "node").await), SshFailure::HostKeyUnknown { .. }));
    }
}

#[tokio::test]
async fn algorithms_are_agreed_or_both_lists_given() {
    let fips = host!("KexAlgorithms ecdh-sha2-nistp256\nCiphers aes128-gcm@openssh.com");
    fips.session("node").await;
    let old = host!("Ciphers 3des-cbc");
    let failure = failure(login(old.options(""), "node").await);
    assert!(
        matches!(&failure, SshFailure::NoCommonAlgorithm { kind, theirs, .. } if kind == "cipher" && *theirs == ["3des-cbc"]),
        "{failure:?}"
    );
}
