//! Resolving and dialling from a host.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_reach::{DIAL_TIMEOUT, Exec, Local, Vantage};
use tokio::io::AsyncReadExt;

use crate::host::{free_port, logged_in, login, loopback, stdout};
use crate::listeners::{self, Then, assert_echoes};

async fn dials(from: &dyn Vantage) {
    assert_echoes(from.dial(listeners::echo().await, DIAL_TIMEOUT).await.unwrap(), 3 << 20).await;
    let mut message = String::new();
    from.dial(listeners::sending("bye", Then::Close).await, DIAL_TIMEOUT)
        .await
        .unwrap()
        .read_to_string(&mut message)
        .await
        .unwrap();
    assert_eq!(message, "bye");
    assert_eq!(from.dial(loopback(free_port()), DIAL_TIMEOUT).await.unwrap_err(), DialFailure::Refused);
    let (filtered, _keep) = listeners::filtered().await;
    assert_eq!(from.dial(filtered, Duration::from_millis(400)).await.unwrap_err(), DialFailure::Unanswered(400));
}

#[tokio::test]
async fn this_machine_dials() {
    dials(&Local).await;
}

#[tokio::test]
async fn a_host_dials_by_forwarding_or_by_relay_and_leaves_no_process() {
    for config in ["", "AllowTcpForwarding no", "PermitOpen 127.0.0.1:1", "DisableForwarding yes\nMaxSessions 1"] {
        let host = host!(config);
        let session = host.session("node").await;
        dials(&*session).await;
        let script = "while grep -qsE '^[0-9]+ \\((cat|bash)\\) [SR]' /proc/[0-9]*/stat; do sleep 0.1; done";
        stdout(&*session, Exec::new(script)).await;
    }
}

#[tokio::test]
async fn queueing_is_not_an_unanswered_dial() {
    let host = host!("AllowTcpForwarding no\nMaxSessions 1");
    let (session, echo) = (host.session("node").await, listeners::echo().await);
    let hold = async || {
        let stream = session.dial(echo, Duration::from_secs(1)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_echoes(stream, 100).await;
    };
    join_all((0..6).map(|_| hold())).await;
}

#[tokio::test]
async fn forwarding_is_denied_only_without_bash() {
    let host = host!("AllowTcpForwarding no", "mount --bind /dev/null /bin/bash");
    let session = host.session("dash@node").await;
    assert_eq!(session.dial(listeners::echo().await, DIAL_TIMEOUT).await.unwrap_err(), DialFailure::ForwardingDenied);
}

#[tokio::test]
async fn an_unread_stream_holds_up_nothing_else() {
    let host = host!();
    let session = host.session("node").await;
    let mut unread = session.dial(listeners::sending(vec![7; 6 << 20], Then::Close).await, DIAL_TIMEOUT).await.unwrap();
    assert_eq!(stdout(&*session, Exec::new("sleep 1; echo on")).await, "on\n");
    assert_eq!(unread.read_to_end(&mut Vec::new()).await.unwrap(), 6 << 20);
}

#[tokio::test]
async fn each_dial_gets_its_own_error() {
    // This sshd has a network of its own, with nothing in it but loopback and these routes.
    let host = host!(
        "",
        "[ \"$1\" != -i ] || { ip link set lo up; ip route add unreachable 192.0.2.1; ip route add prohibit 192.0.2.2; }"
    );
    let config = "HostKeyAlias any\nProxyCommand unshare --mount --net --wd DIR sh boot -i";
    let session = logged_in(login(host.options(config), "node").await);
    let cases = [
        ("127.0.0.1:9", DialFailure::Refused),
        ("192.0.2.1:9", DialFailure::HostUnreachable),
        ("192.0.2.2:9", DialFailure::Forbidden("permission denied".into())),
        ("192.0.2.3:9", DialFailure::NetworkUnreachable),
    ];
    let check = async |(to, expected): &(&str, DialFailure)| {
        assert_eq!(session.dial(to.parse().unwrap(), DIAL_TIMEOUT).await.unwrap_err(), *expected, "{to}");
    };
    join_all(cases.iter().cycle().take(40).map(check)).await;
}

#[tokio::test]
async fn a_host_uses_its_own_resolver_and_trust_store() {
    let host =
        host!("", "rm -rf /etc/ssl/certs; mkdir -p /etc/pki/tls/certs; echo roots > /etc/pki/tls/certs/ca-bundle.crt");
    let session = host.session("node").await;
    let mut both = session.resolve("twice.test").await.unwrap();
    both.sort();
    assert_eq!(both, [IpAddr::from([127, 0, 0, 1]), IpAddr::from([127, 0, 0, 9])]);
    for name in ["absent.test", "--help", "a'; echo 127.0.0.1 '"] {
        assert_eq!(session.resolve(name).await, Err(DialFailure::NameUnknown), "{name}");
    }
    assert_eq!(session.trust_store().await.as_deref(), Some("roots\n"));
}

#[tokio::test]
async fn a_dead_name_server_freezes_nothing() {
    let setup = "echo 'hosts: files dns' > /etc/nsswitch.conf; echo 'nameserver 127.0.77.53' > layer/dns; mount --bind layer/dns /etc/resolv.conf";
    let host = host!("", setup);
    let _silent = std::net::UdpSocket::bind("127.0.77.53:53").unwrap();
    let session = host.session("node").await;
    assert_eq!(session.resolve("absent.test").await, Err(DialFailure::ResolverSilent));
    assert_eq!(stdout(&*session, Exec::new("echo on")).await, "on\n");
}
