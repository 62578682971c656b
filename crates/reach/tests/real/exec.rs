//! Running scripts, here and over SSH.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::{SshFailure, SudoProblem};
use joinctl_reach::{DIAL_TIMEOUT, Exec, ExecError, Local, Output, Vantage};

use crate::host::{failure, logged_in, login, loopback, stdout};
use crate::listeners;

#[derive(PartialEq)]
enum Account {
    User,
    Root,
}

async fn assert_runs_scripts(on: &dyn Vantage, account: Account) {
    let as_root = account == Account::Root;
    let exec = |script: &str| Exec { as_root, ..Exec::new(script) };
    let output = on.exec(exec("cat; printf 'a\\377b'; echo \"it's $LC_ALL $#\" >&2; exit 7")).await.unwrap();
    assert_eq!(
        output,
        Output { status: 7, stdout: "a\u{fffd}b".into(), stderr: "it's C 0\n".into(), truncated: false }
    );
    assert!(stdout(on, exec("echo $PATH")).await.contains("/usr/local/sbin:"));
    assert_eq!(stdout(on, exec("")).await, "");
    assert_eq!(stdout(on, exec("sleep 40 & echo left")).await, "left\n");
    assert_eq!(stdout(on, exec("true & wait; trap 'echo last' EXIT")).await, "last\n");
    let broken = on.exec(exec("if then")).await.unwrap();
    assert!(broken.status == 2 && broken.stderr.to_lowercase().contains("syntax error"), "{broken:?}");
    for text in ["'$x\\!\n\n\t a  \n", "é\u{1}\u{81}\n"] {
        assert_eq!(stdout(on, exec(&format!("printf %s {}", joinctl_model::shell::quote(text)))).await, text);
    }
    let large = format!("wc -c <<'END'\n{}END", "'$x\\!\n".repeat(100_000));
    assert_eq!(stdout(on, exec(&large)).await.trim(), "600000");
    let arguments = stdout(on, exec("token=s3cr3t-t0ken; cat /proc/[0-9]*/cmdline 2>/dev/null; true")).await;
    assert!(arguments.contains("joinctl") && !arguments.contains("s3cr3t-t0ken"));
}

async fn assert_enforces_limits(on: &dyn Vantage, account: Account) {
    let as_root = account == Account::Root;
    let exec = |script: &str| Exec { as_root, max_output: 1000, ..Exec::new(script) };
    let cut = on.exec(exec("seq 100000; exit 3")).await.unwrap();
    assert_eq!((cut.status, cut.stdout.len(), cut.truncated), (3, 1000, true));
    let flood = on.exec(exec("yes").deadline(Duration::from_secs(200))).await.unwrap();
    assert_eq!((flood.status, flood.stdout.len(), flood.truncated), (-1, 1000, true));

    let late = on.exec(exec("sleep 300 & echo $!; wait").deadline(Duration::from_secs(3))).await;
    let Err(ExecError::TimedOut { partial }) = late else { panic!("{late:?}") };
    let pid: u32 = partial.stdout.trim().parse().unwrap();
    stdout(on, exec(&format!("while grep -qs 'State:.*sleeping' /proc/{pid}/status; do sleep 0.1; done"))).await;

    let patient = |script: &str| Exec { patience: Some(Duration::from_secs(2)), ..exec(script) };
    assert_eq!(stdout(on, patient("for n in 1 2 3; do echo $n; sleep 0.8; done")).await, "1\n2\n3\n");
    assert!(on.exec(patient("seq 1000; sleep 300")).await.unwrap().truncated);
    let silent = on.exec(patient("trap '' TERM; sleep 300 & echo $!; wait").deadline(Duration::from_secs(200))).await;
    let Err(ExecError::TimedOut { partial }) = silent else { panic!("{silent:?}") };
    let pid: u32 = partial.stdout.trim().parse().unwrap();
    stdout(on, exec(&format!("while grep -qs 'State:.*sleeping' /proc/{pid}/status; do sleep 0.1; done"))).await;
}

#[tokio::test]
async fn this_machine_runs_scripts() {
    assert_runs_scripts(&Local, Account::User).await;
    assert_enforces_limits(&Local, Account::User).await;
    assert!(Local.resolve("localhost").await.unwrap().iter().all(|address| address.is_loopback()));
}

#[tokio::test]
async fn a_host_runs_scripts_as_the_user_and_as_root() {
    let host =
        host!("", "mount -t tmpfs -o noexec,ro tmpfs /var/tmp; echo 'export TMPDIR=/var/tmp' > /run/home/ops/.bashrc");
    for (target, user) in [("node", "ops\n"), ("root@node", "root\n")] {
        let session = host.session(target).await;
        assert!(session.is_root() && session.name() == "node");
        assert_eq!(stdout(&*session, Exec::new("id -un")).await, user);
        assert_eq!(stdout(&*session, Exec::new("id -un").as_root()).await, "root\n");
        assert_runs_scripts(&*session, Account::User).await;
        assert_runs_scripts(&*session, Account::Root).await;
    }
    assert_enforces_limits(&*host.session("node").await, Account::Root).await;
}

/// Runs itself again on a test host, where it is an ordinary user with an environment of the test's choosing.
#[tokio::test]
async fn this_machine_uses_sudo_and_the_named_trust_store() {
    if let Ok(user) = std::env::var("JOINCTL_TEST_ACCOUNT") {
        let whoami = Local.exec(Exec::new("id -un").as_root()).await.map(|output| output.stdout);
        assert_eq!(whoami, if user == "ops" { Ok("root\n".into()) } else { Err(ExecError::NotRoot) });
        assert_eq!(*Local.trust_store().await.unwrap(), std::fs::read_to_string("ca.pem").unwrap());
        return;
    }
    let host = host!();
    std::fs::copy(std::env::current_exe().unwrap(), host.path("tests")).unwrap();
    host.sh(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout ca.key -out ca.pem; chmod a+rx ca.pem tests",
    );
    let script = format!(
        "cd '{}' && JOINCTL_TEST_ACCOUNT=$USER SSL_CERT_FILE=ca.pem ./tests this_machine_uses_sudo",
        host.path("").display()
    );
    for user in ["ops", "asked"] {
        let session = login(host.options(""), &format!("{user}@node")).await.session.unwrap();
        assert!(stdout(&*session, Exec::new(&script)).await.contains("1 passed"));
    }
}

#[tokio::test]
async fn bash_may_be_sh() {
    let host = host!("", "mount --bind /bin/bash \"$(readlink -f /bin/sh)\"");
    let session = host.session("node").await;
    assert_runs_scripts(&*session, Account::Root).await;
    assert_enforces_limits(&*session, Account::Root).await;
}

#[tokio::test]
async fn every_login_shell_works_however_noisy() {
    let host = host!(
        "Banner /etc/passwd\nAllowTcpForwarding no",
        "cd /run/home; mkdir -p fish/.config/fish; chown -R fish fish
         for rc in bash/.bashrc zsh/.zshenv tcsh/.tcshrc fish/.config/fish/config.fish; do
           echo 'printf Welcome; ls /nonexistent' > $rc
         done; cd - >/dev/null"
    );
    let echo = listeners::echo().await;
    for shell in ["bash", "dash", "zsh", "fish", "tcsh"] {
        let login = login(host.options(""), &format!("{shell}@node")).await;
        assert_eq!(login.attempt.hops[0].shell_noise.as_deref(), (shell != "dash").then_some("Welcome"), "{login:?}");
        let session = logged_in(login);
        assert_runs_scripts(&*session, if shell == "zsh" { Account::User } else { Account::Root }).await;
        listeners::assert_echoes(session.dial(echo, DIAL_TIMEOUT).await.expect(shell), 1000).await;
    }
}

#[tokio::test]
async fn a_login_script_may_join_the_streams_and_hold_them_open() {
    let host = host!("", "for user in ops asked; do echo 'exec 2>&1; sleep 600 &' > /run/home/$user/.bashrc; done");
    let denied = login(host.options(""), "asked@node").await;
    assert_eq!(denied.attempt.hops[0].shell_noise, None);
    assert!(matches!(failure(denied), SshFailure::SudoDenied { why: SudoProblem::PasswordNeeded, .. }));
    assert_eq!(stdout(&*host.session("node").await, Exec::new("echo one").as_root()).await, "one\n");
}

#[tokio::test]
async fn an_account_that_runs_no_commands_says_why() {
    let host = host!("", "sed -i 's/^\\(asked:[^:]*\\):20000/\\1:0/' /etc/shadow");
    host.sh(r#"echo "command=\"echo Please log in as ubuntu\" $(cat other.pub)" >> authorized"#);
    for (config, target, words) in [
        ("", "nologin@node", "not available"),
        ("", "asked@node", "expired"),
        ("IdentityFile DIR/other", "node", "as ubuntu"),
    ] {
        let failure = failure(login(host.options(config), target).await);
        assert!(matches!(&failure, SshFailure::NoShell { output } if output.contains(words)), "{failure:?}");
    }
}

#[tokio::test]
async fn commands_queue_at_max_sessions() {
    for limit in [1, 2] {
        let host = host!(&format!("MaxSessions {limit}"));
        let session = host.session("node").await;
        // Together they take longer than any one's deadline.
        let exec = |n: usize| Exec { as_root: n % 3 != 1, ..Exec::new(format!("sleep 0.5; echo {n}")) };
        let runs = (0..12).map(|n| stdout(&*session, exec(n).deadline(Duration::from_secs(4))));
        assert_eq!(join_all(runs).await, (0..12).map(|n| format!("{n}\n")).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_dropped_exec_frees_its_session() {
    let host = host!("MaxSessions 1");
    let session = host.session("node").await;
    for (as_root, after) in [(true, 500), (false, 500), (true, 1), (false, 1), (true, 15)] {
        let endless = session.exec(Exec { as_root, ..Exec::new("sleep 600") });
        assert!(tokio::time::timeout(Duration::from_millis(after), endless).await.is_err());
        assert_eq!(stdout(&*session, Exec::new("echo free")).await, "free\n");
    }
}

#[tokio::test]
async fn a_script_outlives_its_connection() {
    let host = host!();
    let session = host.session("node").await;
    let script = Exec::new("touch /run/began; until [ -e /run/go ]; do sleep 0.1; done; touch /run/ended").as_root();
    let close = async {
        stdout(&*session, Exec::new("until [ -e /run/began ]; do sleep 0.1; done")).await;
        session.close().await;
    };
    assert_eq!(tokio::join!(session.exec(script), close).0, Err(ExecError::ConnectionLost));
    assert!(session.is_closed());
    let wait = Exec::new("touch /run/go; until [ -e /run/ended ]; do sleep 0.1; done").as_root();
    stdout(&*host.session("node").await, wait).await;
}

#[tokio::test]
async fn a_dead_connection_times_out_and_is_not_blamed_on_the_destination() {
    let host = host!();
    let cut = Arc::new(AtomicBool::new(false));
    let port = listeners::lossy(loopback(host.port), usize::MAX, cut.clone()).await.port();
    let session = logged_in(login(host.options("HostKeyAlias any"), &format!("node:{port}")).await);
    cut.store(true, Ordering::SeqCst);
    let exec = session.exec(Exec::new("true").deadline(Duration::from_secs(120)));
    let (exec, dial) = tokio::join!(exec, session.dial(loopback(host.port), DIAL_TIMEOUT));
    assert_eq!(exec, Err(ExecError::ConnectionLost));
    assert!(matches!(dial, Err(DialFailure::NotTried(_))) && session.is_closed(), "{dial:?}");
}
