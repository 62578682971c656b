//! Logging in with key files, the agent and certificates.

use std::process::{Child, Command, Stdio};

use futures::future::join_all;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_reach::{Connector, SshOptions};

use crate::host::{Host, User, failure, logged_in, login, secret};

struct Agent(Child);

impl Agent {
    /// Holds `keys`, at the socket `agent` in the host's folder.
    fn start(host: &Host, keys: &str) -> Self {
        let agent =
            Self(Command::new("ssh-agent").arg("-Da").arg(host.path("agent")).stdout(Stdio::null()).spawn().unwrap());
        host.sh(&format!(
            "timeout 20 sh -c 'until [ -S agent ]; do sleep 0.05; done'; SSH_AUTH_SOCK=agent ssh-add -q {keys}"
        ));
        agent
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn with_keys(host: &Host, config: &str, keys: &[&str]) -> SshOptions {
    SshOptions {
        keys: keys.iter().map(|key| host.path(key)).collect(),
        ..host.options(&format!("IdentityFile none\n{config}"))
    }
}

#[tokio::test]
async fn every_key_format_logs_in() {
    let host = host!();
    for kind in [
        "ed25519",
        "ecdsa -b 384",
        "ecdsa -m PEM",
        "ecdsa -m PKCS8",
        "rsa -b 2048",
        "rsa -b 2048 -m PEM",
        "rsa -b 2048 -m PKCS8",
    ] {
        for passphrase in ["", "sesame"] {
            host.sh(&format!(
                "rm -f key; ssh-keygen -q -a 1 -t {kind} -N '{passphrase}' -f key; cat key.pub > authorized; rm key.pub"
            ));
            host.sh("sed -i 's/$/\\r/; 1s/^/\\xef\\xbb\\xbf/' key");
            let login =
                login(SshOptions { passphrase: secret("sesame"), ..with_keys(&host, "", &["key"]) }, "node").await;
            assert_eq!(login.attempt.failure, None, "{kind} {passphrase}");
        }
    }
}

#[tokio::test]
async fn keys_encrypted_by_openssl_log_in_or_say_why_not() {
    let host = host!();
    host.sh("ssh-keygen -q -t ecdsa -m PEM -N '' -f key; cat key.pub > authorized
             for cipher in aes256 des3; do openssl ec -in key -$cipher -passout pass:sesame -out $cipher; done");
    let options = |key| SshOptions { passphrase: secret("sesame"), ..with_keys(&host, "", &[key]) };
    logged_in(login(options("aes256"), "node").await);
    let failure = failure(login(options("des3"), "node").await);
    assert!(matches!(&failure, SshFailure::KeyUnusable { reason, .. } if reason.contains("cipher")), "{failure:?}");
}

#[tokio::test]
async fn a_passphrase_is_asked_for_once_and_only_when_needed() {
    let host = host!();
    host.sh("for key in id other; do ssh-keygen -q -p -a 1 -N sesame -f $key; done");
    let user = User::answering(&["wrong", "sesame"]);
    let (connector, target) =
        (Connector::new(user.at(with_keys(&host, "", &["other", "id"]))), "node".parse().unwrap());
    join_all((0..4).map(|_| connector.login(&target))).await.into_iter().for_each(|login| drop(logged_in(login)));
    assert_eq!(user.asked(), vec![format!("Passphrase for {}: ", host.path("id").display()); 2]);
}

#[tokio::test]
async fn a_named_key_that_cannot_be_used_says_why() {
    let host = host!();
    host.sh("cp id locked; ssh-keygen -q -p -a 1 -N sesame -f locked; echo junk > junk");
    for (key, words) in [
        ("absent", "No such file"),
        ("junk", "not a private key"),
        ("id.pub", "public key"),
        ("locked", "no passphrase"),
    ] {
        let failure = failure(login(with_keys(&host, "", &[key]), "node").await);
        assert!(
            matches!(&failure, SshFailure::KeyUnusable { path, reason } if path.ends_with(key) && reason.contains(words)),
            "{failure:?}"
        );
        logged_in(login(with_keys(&host, "", &[key, "id"]), "node").await);
    }
}

#[tokio::test]
async fn files_and_the_agent_work_together() {
    let host = host!();
    host.sh("ssh-keygen -q -t rsa -b 2048 -N '' -C held -f rsa; cat rsa.pub > authorized");
    let _agent = Agent::start(&host, "other rsa");
    host.sh("ssh-keygen -q -p -a 1 -N sesame -f rsa");
    let (agent, only) = ("IdentityAgent DIR/agent", "IdentityAgent DIR/agent\nIdentitiesOnly yes");
    logged_in(login(with_keys(&host, agent, &["id"]), "node").await);
    logged_in(login(with_keys(&host, only, &["rsa"]), "node").await);
    logged_in(login(with_keys(&host, only, &["rsa.pub"]), "node").await);
    assert!(
        matches!(failure(login(with_keys(&host, only, &["id"]), "node").await), SshFailure::LoginRefused { tried, .. } if tried.len() == 1)
    );

    host.sh(": > authorized");
    let options = with_keys(&host, &format!("{agent}\nIdentityFile DIR/id\nIdentityFile DIR/%r-key"), &["other"]);
    let SshFailure::LoginRefused { tried, skipped, server_allows } = failure(login(options, "node").await) else {
        panic!()
    };
    let origins: Vec<_> = tried.iter().map(|key| key.split(" (").next().unwrap().rsplit('/').next().unwrap()).collect();
    assert_eq!((origins, server_allows), (vec!["other", "id", "agent key held"], vec!["publickey".to_owned()]));
    assert!(skipped.len() == 1 && skipped[0].contains("ops-key: No such file"), "{skipped:?}");
}

#[tokio::test]
async fn keys_beyond_max_auth_tries_get_one_more_connection() {
    let host = host!("MaxAuthTries 2");
    host.sh("for key in a b c; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
    logged_in(login(with_keys(&host, "", &["a", "b", "c", "id"]), "node").await);
    let failure = failure(login(with_keys(&host, "", &["a", "b", "c", "other", "id"]), "node").await);
    let SshFailure::LoginRefused { tried, skipped, .. } = failure else { panic!("{failure:?}") };
    assert!(tried.len() == 4 && skipped.len() == 1 && skipped[0].contains("MaxAuthTries"), "{tried:?} {skipped:?}");
}

#[tokio::test]
async fn user_certificates_log_in() {
    let host = host!("TrustedUserCAKeys DIR/other.pub");
    host.sh(
        ": > authorized; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -s other -I me -n ops id.pub rsa.pub",
    );
    logged_in(login(host.options(""), "node").await);
    logged_in(login(with_keys(&host, "", &["rsa"]), "node").await);
    let _agent = Agent::start(&host, "rsa");
    logged_in(login(with_keys(&host, "IdentityAgent DIR/agent", &[]), "node").await);
    host.sh("mv id-cert.pub moved; ssh-keygen -q -s other -I me -n ops -V -2d:-1d id.pub");
    logged_in(login(host.options("CertificateFile DIR/moved"), "node").await);
    let failure = failure(login(host.options(""), "node").await);
    assert!(matches!(&failure, SshFailure::LoginRefused { tried, .. } if tried[0].contains("expired")), "{failure:?}");
}
