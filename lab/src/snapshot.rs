//! The state of a host, to prove that a command left it alone.

use std::collections::BTreeSet;

use crate::Host;

/// Leaves out only what a login, a query of rpm's database, or a running node writes by itself.
const LISTING: &str = r"
    find /etc /home /opt /root /srv /tmp /usr /var -ignore_readdir_race -regextype egrep \
        -regex '/var/log|/var/lib/(rpm/rpmdb.sqlite-shm|systemd|sudo|wtmpdb|lastlog|containerd|cni|kubelet/(pods|plugins.*|.*_state))|.*/systemd-private-.*' -prune \
        -o -type d -printf '%p/ %m %U\n' -o -printf '%p %m %U %s %T@ %l\n'
    cat /proc/swaps
    sysctl -e net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.bridge.bridge-nf-call-iptables
    { nft -s list ruleset || echo Debian 12 has an nft that crashes on the rules of kube-proxy; } | sed -E '
        /^table ip6? kube-proxy/,/^}/d; /^\tchain KUBE-/,/^\t}/d; /jump KUBE-/d
        /^table ip6? (filter|nat|mangle) /d; /^\tchain (PREROUTING|INPUT|FORWARD|OUTPUT|POSTROUTING) /d; /policy accept;$/d; /^\t?}?$/d'
    for unit in kubelet containerd ssh; do echo $unit $(systemctl show -p InvocationID -p UnitFileState $unit); done";

pub struct Snapshot<'a> {
    host: &'a Host,
    lines: BTreeSet<String>,
}

impl Host {
    /// Files, swap, forwarding, firewall rules, and when the services last started.
    #[track_caller]
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot { host: self, lines: self.sh(LISTING).lines().map(str::to_owned).collect() }
    }
}

impl Snapshot<'_> {
    /// What is gone (`-`) and what is new (`+`) since.
    #[track_caller]
    pub fn changes(&self) -> Vec<String> {
        let now = self.host.snapshot().lines;
        let gone = self.lines.difference(&now).map(|line| format!("- {line}"));
        gone.chain(now.difference(&self.lines).map(|line| format!("+ {line}"))).collect()
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        let changes = self.changes();
        assert!(changes.is_empty(), "{} was changed:\n{}", self.host.name, changes[..changes.len().min(40)].join("\n"));
    }
}
