//! Probing links to TLS, HTTP and proxy listeners.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use joinctl_model::facts::link_probe::{Attempt, DialFailure, LinkProbe, LinkProbeResult, StreamFailure, Trust};
use joinctl_reach::{Exec, ExecError, Local, Output, Stream, Vantage, probe_link};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use crate::host::{free_port, sh};
use crate::listeners::{self, Then, read_head, sending, serve};

const DAY: i64 = 86400;

/// This machine, with names and a trust store of the test's choosing. It dials nothing but loopback.
struct FakeVantage(Option<Arc<str>>);

#[async_trait]
impl Vantage for FakeVantage {
    fn name(&self) -> &str {
        "desk"
    }

    async fn exec(&self, exec: Exec) -> Result<Output, ExecError> {
        Local.exec(exec).await
    }

    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, DialFailure> {
        let addresses = match name {
            "api.test" | "other.test" => "127.0.0.1",
            "dual.test" => "::1 127.0.0.9 127.0.0.1",
            "near.test" => "fe80::7",
            literal => literal,
        };
        addresses.split(' ').map(|address| address.parse().map_err(|_| DialFailure::NameUnknown)).collect()
    }

    async fn dial(&self, to: SocketAddr, wait: Duration) -> Result<Stream, DialFailure> {
        assert!(to.ip().is_loopback(), "{to}");
        Local.dial(to, wait).await
    }

    async fn trust_store(&self) -> Option<Arc<str>> {
        self.0.clone()
    }
}

/// Two authorities of one name that last 20 days, and from the first, leaves of 10 and of 30 days.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            for ca in ca rival; do $new -subj /CN=cluster -days 20 -keyout $ca.key -out $ca.pem; done
            for days in 10 30; do
              $new -subj /CN=api -days $days -keyout $days.key -out $days.pem -CA ca.pem -CAkey ca.key \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:api.test,IP:127.0.0.1
            done";
        sh(folder.path(), script);
        Self(folder)
    }

    fn pem(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(format!("{name}.pem"))).unwrap()
    }

    /// Asks for a client certificate without insisting, as the API server does.
    fn acceptor(&self, leaf: &str) -> tokio_rustls::TlsAcceptor {
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificate = |name| CertificateDer::from_pem_slice(self.pem(name).as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate("ca")).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap());
        let key = PrivateKeyDer::from_pem_file(self.0.path().join(format!("{leaf}.key"))).unwrap();
        Arc::new(config.with_single_cert(vec![certificate(leaf)], key).unwrap()).into()
    }

    /// Answers with the request's own head.
    async fn https(&self, leaf: &str) -> SocketAddr {
        let acceptor = self.acceptor(leaf);
        serve(move |socket| {
            let accepted = acceptor.accept(socket);
            async move { mirror(accepted.await?).await }
        })
        .await
    }
}

async fn mirror(mut client: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    let head = read_head(&mut client).await?;
    client.write_all(format!("HTTP/1.1 403 No\r\nServer: mirror\r\n\r\n{head}").as_bytes()).await?;
    client.shutdown().await
}

/// Wants the user `agent` with the password `p@ss`, and tunnels to the port asked for on loopback.
async fn http_proxy(mut client: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    let head = read_head(&mut client).await?;
    if !head.contains("Proxy-Authorization: Basic YWdlbnQ6cEBzcw==\r\n") {
        return client.write_all(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n").await;
    }
    let port: u16 = head.split(' ').nth(1).unwrap().rsplit(':').next().unwrap().parse().unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

fn plan(url: String) -> LinkProbe {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    LinkProbe { trust: Trust::System, now, ..LinkProbe::plain(url) }
}

fn outcome(result: LinkProbeResult) -> Attempt {
    result.legs.last().unwrap().attempts.first().unwrap_or_else(|| panic!("{result:?}")).clone()
}

async fn get(url: String) -> Attempt {
    outcome(probe_link(&FakeVantage(None), &plan(url)).await)
}

#[tokio::test]
async fn issuer_name_and_dates_are_verified_separately() {
    let pki = Pki::new();
    let (short, long) = (pki.https("10").await.port(), pki.https("30").await.port());
    for (host, port, roots, days, expected) in [
        ("api.test", short, Some("ca"), 0, (Some(true), true, true)),
        ("127.0.0.1", short, Some("ca"), 0, (Some(true), true, true)),
        ("other.test", short, Some("ca"), 0, (Some(true), false, true)),
        ("api.test", short, Some("rival"), 0, (Some(false), true, true)),
        ("api.test", short, Some("ca"), 11, (Some(true), true, false)),
        ("api.test", short, Some("ca"), -1, (Some(true), true, false)),
        ("api.test", long, Some("ca"), 25, (Some(true), true, false)),
        ("other.test", short, Some("rival"), 11, (Some(false), false, false)),
        ("api.test", short, None, 0, (None, true, true)),
    ] {
        let mut plan = plan(format!("https://{host}:{port}/version"));
        plan.now += days * DAY;
        let attempt = outcome(probe_link(&FakeVantage(roots.map(|name| pki.pem(name).into())), &plan).await);
        let tls = attempt.tls.unwrap().unwrap();
        assert_eq!((tls.trusted, tls.name_matches, tls.in_date), expected, "{host} {roots:?} {days}");
        assert_eq!(attempt.http.unwrap().unwrap().status, 403);
    }
}

#[tokio::test]
async fn a_probe_is_anonymous_and_describes_the_certificate() {
    let pki = Pki::new();
    let port = pki.https("10").await.port();
    let plan =
        LinkProbe { trust: Trust::Pem(pki.pem("ca")), ..plan(format!("https://me:hunter2@api.test:{port}/v2/?a=b")) };
    let result = probe_link(&FakeVantage(Some(pki.pem("rival").into())), &plan).await;
    assert_eq!(result.legs[0].url, format!("https://api.test:{port}/v2/"));
    let attempt = outcome(result);
    let (tls, reply) = (attempt.tls.unwrap().unwrap(), attempt.http.unwrap().unwrap());
    let pin = sh(pki.0.path(), "openssl x509 -in 10.pem -noout -pubkey | openssl pkey -pubin -outform der | sha256sum");
    assert_eq!((tls.trusted, &tls.chain[0].pin), (Some(true), &format!("sha256:{}", &pin[..64])));
    assert_eq!((&*tls.chain[0].issuer, tls.chain[0].names.join(" ")), ("CN=cluster", "api.test 127.0.0.1".into()));
    assert!(reply.body_start.starts_with("GET /v2/?a=b HTTP/1.1") && !reply.body_start.contains("Authorization"));
    assert_eq!(reply.server.as_deref(), Some("mirror"));
}

#[tokio::test]
async fn each_family_gets_one_attempt() {
    let port = listeners::echo().await.port();
    let attempts =
        probe_link(&FakeVantage(None), &plan(format!("tcp://dual.test:{port}"))).await.legs.remove(0).attempts;
    let seen: Vec<_> = attempts.iter().map(|attempt| (attempt.address.to_string(), attempt.tcp.is_ok())).collect();
    assert_eq!(seen, [("::1".into(), false), ("127.0.0.1".into(), true)]);
    assert_eq!(get(format!("https://api.test:{}", free_port())).await.tcp, Err(DialFailure::Refused));
    assert_eq!(
        probe_link(&FakeVantage(None), &plan("http://absent.test".into())).await.legs[0].addresses,
        Err(DialFailure::NameUnknown)
    );
    for url in ["ftp://api.test", "tcp://api.test", "me:hunter2"] {
        assert!(matches!(
            probe_link(&FakeVantage(None), &plan(url.into())).await.legs[0].addresses,
            Err(DialFailure::NotTried(_))
        ));
    }
}

#[tokio::test]
async fn unexpected_replies_are_classified() {
    let ssh = sending("SSH-2.0-OpenSSH\r\n", Then::StayOpen).await;
    let other = StreamFailure::OtherProtocol("SSH-2.0-OpenSSH".into());
    assert_eq!(get(format!("https://{ssh}")).await.tls, Some(Err(other.clone())));
    assert_eq!(get(format!("http://{ssh}")).await.http, Some(Err(other)));
    assert!(matches!(
        get(format!("https://{}", sending("", Then::Close).await)).await.tls,
        Some(Err(StreamFailure::Closed(_)))
    ));
    let alert = sending([21, 3, 3, 0, 2, 2, 40], Then::Close).await;
    assert!(matches!(get(format!("https://{alert}")).await.tls, Some(Err(StreamFailure::Rejected(_)))));
    let short = sending("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc", Then::Close).await;
    assert!(matches!(get(format!("http://{short}")).await.http, Some(Err(StreamFailure::Closed(_)))));
    let large = sending(format!("HTTP/1.1 200 OK\r\n\r\n{}", "é".repeat(1 << 20)), Then::StayOpen).await;
    let reply = get(format!("http://{large}")).await.http.unwrap().unwrap();
    assert_eq!((reply.body_bytes, reply.body_start.len()), (64 << 10, 300));
}

#[tokio::test]
async fn an_mtu_black_hole_differs_from_a_silent_server() {
    let holed = listeners::lossy(Pki::new().https("10").await, 400, Arc::default()).await;
    let half = sending("HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n", Then::StayOpen).await;
    let silent = sending("", Then::StayOpen).await;
    let (holed, half, silent) =
        tokio::join!(get(format!("https://{holed}")), get(format!("http://{half}")), get(format!("https://{silent}")));
    assert!(
        matches!((&holed.tls, holed.small_exchange), (Some(Err(StreamFailure::Stalled { .. })), Some(true))),
        "{holed:?}"
    );
    assert_eq!((half.http, half.small_exchange), (Some(Err(StreamFailure::Stalled { received: 41 })), Some(true)));
    assert_eq!((silent.tls, silent.small_exchange), (Some(Err(StreamFailure::Stalled { received: 0 })), Some(false)));
}

#[tokio::test]
async fn redirects_are_followed_a_few_times_and_never_to_link_local() {
    let statuses = async |location: &str| {
        let from = sending(format!("HTTP/1.1 307 There\r\nLocation: {location}\r\n\r\n"), Then::Close).await;
        let legs = probe_link(&FakeVantage(None), &plan(format!("http://{from}"))).await.legs;
        legs.iter().map(|leg| leg.attempts[0].http.clone().unwrap().unwrap().status).collect::<Vec<_>>()
    };
    assert_eq!(statuses(&format!("http://{}/blob?signature=x", serve(mirror).await)).await, [307, 403]);
    assert_eq!(statuses("/again").await, [307; 4]);
    for location in ["http://169.254.7.7/", "http://[::ffff:169.254.7.7]/", "http://near.test/", "file:///etc/passwd"] {
        assert_eq!(statuses(location).await, [307], "{location}");
    }
}

#[tokio::test]
async fn http_proxies_get_credentials_that_never_show() {
    let pki = Pki::new();
    let url = format!("https://inside.test:{}", pki.https("10").await.port());
    let through = async |url: &str, proxy: String, roots: &str| {
        let result = probe_link(
            &FakeVantage(Some(pki.pem(roots).into())),
            &LinkProbe { proxy: Some(proxy), ..plan(url.into()) },
        )
        .await;
        assert!(!["p@ss", "p%40ss", "YWdlbnQ6cEBzcw"].iter().any(|secret| format!("{result:?}").contains(secret)));
        outcome(result)
    };
    let plain = serve(http_proxy).await;
    let passed = through(&url, format!("agent:p%40ss@{plain}"), "ca").await;
    assert_eq!((passed.proxy, passed.http.unwrap().unwrap().status), (Some(Ok(())), 403));
    let refused = through(&url, format!("http://{plain}"), "ca").await;
    assert_eq!((refused.proxy, refused.tls), (Some(Err("407 Who".into())), None));
    let quoted = through("http://inside.test/a", format!("http://agent:p%40ss@{}", serve(mirror).await), "ca").await;
    let request = quoted.http.unwrap().unwrap().body_start;
    assert!(request.starts_with("GET http://inside.test/a HTTP/1.1") && request.contains("Basic ***"), "{request}");

    let acceptor = pki.acceptor("10");
    let secure = serve(move |socket| {
        let accepted = acceptor.accept(socket);
        async move { http_proxy(accepted.await?).await }
    });
    let proxy = format!("https://agent:p%40ss@{}", secure.await);
    assert_eq!(through(&url, proxy.clone(), "ca").await.http.unwrap().unwrap().status, 403);
    assert!(through(&url, proxy, "rival").await.proxy.unwrap().unwrap_err().contains("certificate"));
}

#[tokio::test]
async fn socks5_proxies_work() {
    let socks = serve(|mut client| async move {
        let steps: [(&[u8], &[u8], &[u8]); 3] = [
            (&[5, 2, 0, 2], &[5, 2], &[5, 255]),
            (b"\x01\x01u\x02pw", &[1, 0], &[1, 1]),
            (b"\x05\x01\x00\x03\x06a.test\x00\x50", &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], &[5, 5, 0, 1]),
        ];
        for (expected, yes, no) in steps {
            let mut got = Vec::new();
            client.read_buf(&mut got).await?;
            client.write_all(if got == expected { yes } else { no }).await?;
        }
        mirror(client).await
    })
    .await;
    for (user, host, expected) in [
        ("u:pw@", "a.test", Ok(())),
        ("u:pw@", "b.test", Err("SOCKS error 5: connection refused")),
        ("x:no1@", "a.test", Err("SOCKS authentication failed")),
        ("", "a.test", Err("SOCKS authentication required")),
    ] {
        let plan = LinkProbe { proxy: Some(format!("socks5://{user}{socks}")), ..plan(format!("http://{host}/")) };
        let attempt = outcome(probe_link(&FakeVantage(None), &plan).await);
        assert_eq!((attempt.proxy, attempt.http.is_some()), (Some(expected.map_err(String::from)), expected.is_ok()));
    }
}

#[tokio::test]
async fn a_host_with_one_session_and_no_forwarding_probes_links_too() {
    let pki = Pki::new();
    let setup = format!("cp {}/ca.pem /etc/ssl/certs/ca-certificates.crt", pki.0.path().display());
    let host = host!("AllowTcpForwarding no\nMaxSessions 1", &setup);
    let (session, plan) =
        (host.session("node").await, plan(format!("https://inner.test:{}", pki.https("10").await.port())));
    // Spawning proves that the futures are Send.
    let probes = (0..3)
        .map(|_| (session.clone(), plan.clone()))
        .map(|(from, plan)| tokio::spawn(async move { probe_link(&*from, &plan).await }));
    for result in futures::future::try_join_all(probes).await.unwrap() {
        let attempt = outcome(result);
        assert_eq!((attempt.tls.unwrap().unwrap().trusted, attempt.http.unwrap().unwrap().status), (Some(true), 403));
    }
}
