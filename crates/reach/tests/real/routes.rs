//! ssh_config, jump hosts, and listeners that are not what they should be.

use std::sync::Arc;

use futures::future::join_all;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::{HopFailure, SshFailure};
use joinctl_reach::{Connector, Exec, Login, SshOptions};

use crate::host::{failure, free_port, logged_in, login, stdout};
use crate::listeners::{self, Then};

/// Every name that starts with `j` or `t` is the test's host.
const ALIASES: &str = "Host j* t*\nHostName 127.0.0.1\nHost *\nHostKeyAlias any";

fn hops(login: &Login) -> Vec<String> {
    login.attempt.hops.iter().map(|hop| format!("{}@{}", hop.user, hop.alias)).collect()
}

#[tokio::test]
async fn the_target_overrides_the_flags_and_the_flags_override_the_config() {
    let host = host!();
    host.sh("printf 'Match originalhost web user zsh\nHostName 127.0.0.1\n' > extra");
    let options = host.options(&format!("Include DIR/extra\nHost far\nProxyJump j1\n{ALIASES}"));
    let flags = SshOptions { user: Some("zsh".into()), port: Some(free_port()), ..options.clone() };
    assert_eq!(failure(login(flags.clone(), "node").await), SshFailure::Dial(DialFailure::Refused));
    for (target, user) in [("web", "zsh\n"), ("dash@node", "dash\n")] {
        let session = logged_in(login(flags.clone(), &format!("{target}:{}", host.port)).await);
        assert_eq!(stdout(&*session, Exec::new("id -un")).await, user);
    }
    let jumped = login(SshOptions { jump: Some("j1".into()), ..flags }, &format!("node:{}", host.port)).await;
    assert_eq!((hops(&jumped), jumped.attempt.failure), (vec!["ops@j1".into(), "zsh@node".into()], None));
    let connector = Connector::new(options);
    assert_eq!(
        join_all(["node", "far", "Plain", "-x"].map(|name| connector.is_configured(name))).await,
        [true, true, false, false]
    );
}

#[tokio::test]
async fn chains_are_built_as_openssh_builds_them() {
    let host = host!();
    let config = format!(
        "IdentityFile none\nHost t\nProxyJump j2,dash@j3\nHost j2\nProxyJump j1\nHost j3\nProxyJump ignored\n{ALIASES}"
    );
    let options = SshOptions { keys: vec![host.path("id")], ..host.options(&config) };
    let chained = login(options.clone(), "t").await;
    assert_eq!(
        (hops(&chained), chained.jumps.len()),
        (["ops@j1", "ops@j2", "dash@j3", "ops@t"].map(String::from).to_vec(), 3)
    );
    assert_eq!(stdout(&*logged_in(chained), Exec::new("echo far").as_root()).await, "far\n");
    assert_eq!(hops(&login(SshOptions { jump: Some("none".into()), ..options }, "t").await), ["ops@t"]);
}

#[tokio::test]
async fn bad_configuration_is_explained() {
    let host = host!();
    for (config, jump, words) in [
        ("Host node j2\nProxyJump j1\nHost j1\nProxyJump j2", None, "loop"),
        ("Colour blue", None, "Bad configuration option"),
        ("", Some("j1,,j2".into()), "jump host is not valid"),
    ] {
        let failure = failure(login(SshOptions { jump, ..host.options(config) }, "node").await);
        assert!(matches!(&failure, SshFailure::Other { detail } if detail.contains(words)), "{failure:?}");
    }
}

#[tokio::test]
async fn a_proxy_command_carries_the_connection_or_says_why_not() {
    let host = host!();
    let proxied =
        login(host.options("Host node\nProxyCommand ssh -F DIR/ssh_config -W %h:%p %r@127.0.0.1"), "node").await;
    assert!(proxied.attempt.hops[0].proxy_command);
    assert_eq!(stdout(&*logged_in(proxied), Exec::new("echo on")).await, "on\n");
    let broken = login(host.options("ProxyCommand sh -c 'echo no way to %n >&2'"), "node").await;
    assert_eq!(failure(broken), SshFailure::ProxyCommand { stderr: "no way to node".into() });
}

#[tokio::test]
async fn restricted_jump_hosts_still_forward() {
    let node = host!();
    for (config, user, name) in [
        ("", "ops", "twice.test"),
        ("AllowTcpForwarding no\nMaxSessions 1", "ops", "twice.test"),
        ("", "nologin", "inner.test"),
        ("MaxSessions 0", "ops", "inner.test"),
        ("ForceCommand sleep 600", "ops", "inner.test"),
        ("PermitOpen inner.test:*", "nologin", "inner.test"),
    ] {
        let jump = host!(config);
        node.sh(&format!(
            "cat {} >> known; cat id.pub > {}",
            jump.path("known").display(),
            jump.path("authorized").display()
        ));
        let options = node.options(&format!("Host {name}\nHostKeyAlias any\nProxyJump {user}@127.0.0.1:{}", jump.port));
        assert_eq!(login(options, name).await.attempt.failure, None, "{config} {user}");
    }
}

#[tokio::test]
async fn a_failure_names_its_hop() {
    let host = host!("", "printf 'Match User nologin\nAllowTcpForwarding no\n' >> sshd_config");
    let closed = format!("node:{}", free_port());
    for (jump, target, hop, expected) in [
        (closed.as_str(), "node", 0, DialFailure::Refused),
        ("j1,j2", &closed, 2, DialFailure::Refused),
        ("nologin@j1", &closed, 1, DialFailure::ForwardingDenied),
        ("j1", "absent.test", 1, DialFailure::NameUnknown),
    ] {
        let login = login(SshOptions { jump: Some(jump.into()), ..host.options(ALIASES) }, target).await;
        assert_eq!(
            (login.attempt.failure, login.jumps.len()),
            (Some(HopFailure { hop, failure: SshFailure::Dial(expected) }), hop)
        );
    }
    assert_eq!(
        failure(login(host.options("AddressFamily inet6"), "node").await),
        SshFailure::Dial(DialFailure::NameUnknown)
    );
}

#[tokio::test]
async fn a_jump_connection_is_shared_and_made_again_when_dead() {
    let host = host!("MaxStartups 10");
    let connector = Connector::new(SshOptions { jump: Some("j1".into()), ..host.options(ALIASES) });
    let target = "node".parse().unwrap();
    let logins = join_all((0..30).map(|_| connector.login(&target))).await;
    assert!(
        logins.iter().all(|login| login.attempt.failure.is_none() && Arc::ptr_eq(&login.jumps[0], &logins[0].jumps[0]))
    );
    assert_eq!(host.logins(), 31);
    logins[0].jumps[0].close().await;
    logged_in(connector.login(&target).await);
    assert_eq!(host.logins(), 33);
}

#[tokio::test]
async fn a_jump_host_that_only_relays_gets_more_connections() {
    let host = host!("AllowTcpForwarding no\nMaxSessions 2");
    let connector = Connector::new(SshOptions { jump: Some("j1".into()), ..host.options(ALIASES) });
    let target = "inner.test".parse().unwrap();
    for login in join_all((0..7).map(|_| connector.login(&target))).await {
        assert_eq!(stdout(&*logged_in(login), Exec::new("echo on")).await, "on\n");
    }
}

#[tokio::test]
async fn listeners_that_are_not_sshd_are_told_apart() {
    let host = host!();
    let (filtered, _keep) = listeners::filtered().await;
    let cases = [
        (filtered, SshFailure::Dial(DialFailure::Unanswered(3500))),
        (listeners::sending("", Then::StayOpen).await, SshFailure::NoGreeting),
        (listeners::sending("", Then::Close).await, SshFailure::ClosedEarly { output: "".into() }),
        (
            listeners::sending("Exceeded MaxStartups\r\n", Then::Close).await,
            SshFailure::ClosedEarly { output: "Exceeded MaxStartups".into() },
        ),
        (
            listeners::sending("HTTP/1.1 400 Bad\r\n\r\n", Then::Close).await,
            SshFailure::NotSsh { greeting: "HTTP/1.1 400 Bad".into() },
        ),
        (listeners::sending("220 mail\r\n", Then::StayOpen).await, SshFailure::NotSsh { greeting: "220 mail".into() }),
        (
            listeners::sending("hello\r\nSSH-2.0-Stuck\r\n", Then::StayOpen).await,
            SshFailure::Stalled { during: "key exchange".into() },
        ),
    ];
    let options = host.options("Host patient\nHostName 127.0.0.1\nConnectTimeout 5");
    let check = async |alias: &str, port: u16, expected: SshFailure| {
        assert_eq!(failure(login(options.clone(), &format!("{alias}:{port}")).await), expected);
    };
    let patient = check("patient", filtered.port(), SshFailure::Dial(DialFailure::Unanswered(5000)));
    tokio::join!(patient, join_all(cases.map(|(address, expected)| check("node", address.port(), expected))));
}
