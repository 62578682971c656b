//! Passwords, for the login and for sudo.

use futures::future::join_all;
use joinctl_model::facts::ssh::{SshFailure, SudoProblem};
use joinctl_reach::{Connector, Exec, ExecError, Output, SshOptions, Vantage};

use crate::host::{PASSWORD, User, failure, logged_in, login, secret, stdout};

const NO_KEY: &str = "IdentityFile DIR/other";

#[tokio::test]
async fn a_password_logs_in_by_either_method_and_serves_sudo_too() {
    for config in ["PasswordAuthentication yes", "KbdInteractiveAuthentication yes"] {
        let host = host!(config);
        let given = |password| SshOptions { password: secret(password), ..host.options(NO_KEY) };
        assert!(logged_in(login(given(PASSWORD), "asked@node").await).is_root());
        let refused = failure(login(given("wrong"), "asked@node").await);
        assert!(matches!(&refused, SshFailure::LoginRefused { tried, .. } if tried.len() == 2), "{refused:?}");

        let user = User::answering(&["wrong", PASSWORD]);
        let (connector, target) = (Connector::new(user.at(host.options(NO_KEY))), "asked@node".parse().unwrap());
        join_all((0..4).map(|_| connector.login(&target))).await.into_iter().for_each(|login| drop(logged_in(login)));
        assert_eq!(user.asked().len(), 2, "{:?}", user.asked());
    }
}

#[tokio::test]
async fn ssh_config_limits_the_methods_and_the_prompts() {
    let host = host!("PasswordAuthentication yes");
    let user = User::answering(&[PASSWORD]);
    for config in ["BatchMode yes", "PasswordAuthentication no", "PreferredAuthentications publickey"] {
        let refused = failure(login(user.at(host.options(&format!("{NO_KEY}\n{config}"))), "node").await);
        assert!(matches!(refused, SshFailure::LoginRefused { .. }) && user.asked().is_empty(), "{config}");
    }
    logged_in(login(user.at(host.options("PreferredAuthentications password,publickey")), "node").await);
    assert_eq!(user.asked(), ["Password for ops@node: "]);
}

#[tokio::test]
async fn several_methods_may_be_required() {
    for methods in ["publickey,password", "keyboard-interactive,publickey", "publickey,publickey"] {
        let host = host!(&format!(
            "PasswordAuthentication yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods {methods}"
        ));
        host.sh("cat other.pub >> authorized");
        let options = host.options("IdentityFile DIR/id\nIdentityFile DIR/other");
        let entry = login(SshOptions { password: secret(PASSWORD), ..options }, "node").await;
        assert_eq!(entry.attempt.failure, None, "{methods}");
        assert!(matches!(failure(login(host.options(""), "node").await), SshFailure::LoginRefused { .. }));
    }
}

#[tokio::test]
async fn an_expired_password_is_not_changed() {
    let host = host!("KbdInteractiveAuthentication yes", "sed -i 's/^\\(ops:[^:]*\\):20000/\\1:0/' /etc/shadow");
    let failure = failure(login(SshOptions { password: secret(PASSWORD), ..host.options(NO_KEY) }, "node").await);
    assert!(matches!(&failure, SshFailure::NoShell { output } if output.contains("expired")), "{failure:?}");
}

#[tokio::test]
async fn the_sudo_password_is_never_script_or_output() {
    let host = host!();
    let session =
        logged_in(login(SshOptions { sudo_password: secret(PASSWORD), ..host.options("") }, "asked@node").await);
    let clean = Ok(Output { stdout: "root\n".into(), ..Output::default() });
    let whoami = || session.exec(Exec::new("cat; set | grep secret\\); id -un").as_root());
    assert_eq!(whoami().await, clean);
    // From here on sudo leaves the password unread.
    stdout(&*session, Exec::new("echo 'asked ALL=(ALL) NOPASSWD: ALL' >> /etc/sudoers").as_root()).await;
    for _ in 0..3 {
        assert_eq!(whoami().await, clean);
    }
}

#[tokio::test]
async fn the_sudo_password_is_asked_for_once() {
    let host = host!();
    let user = User::answering(&["wrong", PASSWORD]);
    let (connector, target) = (Connector::new(user.at(host.options(""))), "asked@node".parse().unwrap());
    join_all((0..4).map(|_| connector.login(&target))).await.into_iter().for_each(|login| drop(logged_in(login)));
    assert_eq!(user.asked(), ["Password for sudo as asked on node: "; 2]);
}

#[tokio::test]
async fn each_sudo_problem_is_told_apart_and_leaves_a_session() {
    let host = host!();
    let bare = host!(
        "",
        "mkdir layer/bin layer/w; mount -t overlay overlay -o lowerdir=/usr/bin,upperdir=$PWD/layer/bin,workdir=$PWD/layer/w /usr/bin; rm /usr/bin/sudo"
    );
    for (host, user, password, problem) in [
        (&host, "asked", None, SudoProblem::PasswordNeeded),
        (&host, "asked", secret("wrong"), SudoProblem::PasswordWrong),
        (&host, "stranger", secret(PASSWORD), SudoProblem::NotAllowed),
        (&host, "tty", None, SudoProblem::NeedsTerminal),
        (&bare, "ops", None, SudoProblem::NotInstalled),
    ] {
        let login = login(SshOptions { sudo_password: password, ..host.options("") }, &format!("{user}@node")).await;
        let (session, failure) = (login.session.clone().unwrap(), failure(login));
        assert!(
            matches!(&failure, SshFailure::SudoDenied { why, output } if *why == problem && !output.is_empty()),
            "{failure:?}"
        );
        assert!(!session.is_root());
        assert_eq!(session.exec(Exec::new("true").as_root()).await, Err(ExecError::NotRoot));
        assert_eq!(stdout(&*session, Exec::new("id -un")).await.trim(), user);
    }
    assert!(bare.session("root@node").await.is_root());
}
