//! Three nameless network namespaces in a row, which vanish with the test: left, host, right.

use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use joinctl_model::firewall::{Direction, Dumps, Firewall, Packet, Protocol};
use nix::sched::{CloneFlags, setns, unshare};

pub struct Namespace(File);

impl Namespace {
    fn new() -> Option<Self> {
        let enter = || unshare(CloneFlags::CLONE_NEWNET).ok().map(|()| File::open("/proc/thread-self/ns/net").unwrap());
        std::thread::spawn(enter).join().unwrap().map(Self)
    }

    /// Only the new thread, and what it starts, is in the namespace.
    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }

    pub fn sh(&self, script: &str) -> String {
        let output = self.inside(|| Command::new("sh").args(["-ec", script]).stdin(Stdio::null()).output().unwrap());
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn has_legacy_iptables(&self) -> bool {
        self.sh("iptables-legacy -w -nL >/dev/null && ip6tables-legacy -w -nL || true").contains("INPUT")
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

pub struct Net {
    left: Namespace,
    pub host: Namespace,
    right: Namespace,
}

/// Past the harness's capture, so that it is seen.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    std::io::stderr().write_all(format!("SKIPPED: {reason}\n").as_bytes()).unwrap();
}

impl Net {
    pub fn new() -> Option<Self> {
        let (Some(left), Some(host), Some(right)) = (Namespace::new(), Namespace::new(), Namespace::new()) else {
            skip("the firewall's kernel tests need root, to make network namespaces");
            return None;
        };
        for (peer, name, v4, v6) in [(&left, "eth0", "192.0.2", "fd00:1:"), (&right, "eth1", "198.51.100", "fd00:2:")] {
            // Fixed neighbours, because a strict rule set also drops IPv6 neighbour discovery.
            let configure = |name: &str, own: u8, other: u8| {
                format!(
                    "ip -batch - <<END\nlink set lo up\nlink set {name} address 02:00:00:00:00:0{own} up\n\
                     address add {v4}.{own}/24 dev {name}\naddress add {v6}:{own}/64 dev {name} nodad\nEND\n\
                     ip neighbour add {v6}:{other} lladdr 02:00:00:00:00:0{other} dev {name}\n"
                )
            };
            host.sh(&format!("ip link add {name} type veth peer name wire netns {}", peer.path()));
            peer.sh("ip link set wire up");
            host.sh(&configure(name, 1, 2));
            peer.sh(&format!("{}ip route add default via {v4}.1", configure("wire", 2, 1)));
        }
        host.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");
        Some(Self { left, host, right })
    }

    pub fn firewall(&self) -> Firewall {
        let dumps = self.host.sh("nft -j list ruleset; echo @@@; nft -a list ruleset
            for program in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do
                echo @@@; $program-save || true
            done");
        let parts: Vec<_> = dumps.split("@@@").collect();
        Firewall::parse(&Dumps {
            nft_json: parts[0],
            nft_text: parts[1],
            iptables_nft: parts[2],
            ip6tables_nft: parts[3],
            iptables_legacy: parts[4],
            ip6tables_legacy: parts[5],
        })
    }

    /// Whether the packet gets there and is answered. A busy machine gets long to prove a pass.
    pub fn exchange(&self, packet: &Packet, should_pass: bool) -> bool {
        self.exchange_via(packet, SocketAddr::new(packet.destination, packet.destination_port.unwrap()), should_pass)
    }

    pub fn exchange_via(&self, packet: &Packet, backend: SocketAddr, should_pass: bool) -> bool {
        let time_limit = Duration::from_millis(if should_pass { 10_000 } else { 50 });
        let (dialler, listener) = match packet.direction {
            Direction::In => (&self.left, &self.host),
            Direction::Out if packet.destination.is_loopback() => (&self.host, &self.host),
            Direction::Out => (&self.host, &self.left),
            Direction::Forward => (&self.left, &self.right),
        };
        let address = SocketAddr::new(packet.destination, packet.destination_port.unwrap());
        if packet.protocol == Protocol::Tcp {
            let _server = listener.inside(|| TcpListener::bind(backend).unwrap());
            return dialler.inside(|| TcpStream::connect_timeout(&address, time_limit).is_ok());
        }
        let server = listener.inside(|| UdpSocket::bind(backend).unwrap());
        let client = dialler.inside(|| UdpSocket::bind((packet.source, 0)).unwrap());
        let send = |from: &UdpSocket, to: &UdpSocket| {
            to.set_read_timeout(Some(time_limit)).unwrap();
            from.send_to(b"?", to.local_addr().unwrap()).is_ok() && to.recv(&mut [0]).is_ok()
        };
        send(&client, &server) && send(&server, &client)
    }
}
