//! Sets a tunnel's two ends up, and takes them down: stock OpenSSH under systemd.

use std::net::SocketAddr;

use joinctl_model::facts::host::Host;
use joinctl_model::shell::quote;
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::Ends;
use joinctl_model::step::{Step, StepKind};

use super::{files, remote};

/// Prints the proxy's public host keys, which are then pinned.
pub const READ_HOST_KEYS: &str = "for key in $(PATH=$PATH:/usr/sbin sshd -T | sed -n 's/^hostkey //p'); do ssh-keygen -y -P '' -f \"$key\" 2>/dev/null || true; done\n";
/// Both ends give a connection up after 15 s of silence.
const ALIVE_INTERVAL: u32 = 5;
const ALIVE_COUNT: u32 = 2;
const DIALLER: &str = "joinctl-tunnel";
/// All that the key can run. sshd probes a silent client only when it is idle, which it never is while nodes keep
/// dialling, so a half-open connection would hold the port for minutes. The account can end no process but its own.
const FREE_PORT: &str = "for pid in $(grep -ls '^sshd' /proc/[0-9]*/comm | cut -d/ -f3); do [ \"$pid\" = \"$PPID\" ] || kill \"$pid\" 2>/dev/null; done; true";

/// One for each port, so that sshd can hold each key to its own.
fn account(tunnel: &Tunnel) -> String {
    format!("joinctl-{}", tunnel.listen.port())
}

fn folder(tunnel: &Tunnel) -> String {
    format!("/etc/joinctl/tunnel-{}", tunnel.id())
}

fn keys(printed: &str) -> impl Iterator<Item = String> + '_ {
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=-@.".contains(c));
    printed.lines().take(16).filter_map(move |line| {
        let mut words = line.split_whitespace();
        Some(format!("{} {}", words.next().filter(is_plain)?, words.next().filter(is_plain)?))
    })
}

fn make_user(name: &str, shell: &str) -> String {
    format!(
        "id {name} >/dev/null 2>&1 || useradd --system --user-group --home-dir / --no-create-home --shell {shell} --password '*' {name}\n"
    )
}

/// The private key never leaves the machine that dials.
pub fn make_key(tunnel: &Tunnel) -> Step {
    let folder = folder(tunnel);
    let commands = format!(
        "{}mkdir -p {folder}\n[ -s {folder}/key ] || ssh-keygen -q -t ed25519 -N '' -C {} -f {folder}/key\nchown {DIALLER} {folder}/key\n",
        make_user(DIALLER, "/usr/sbin/nologin"),
        tunnel.unit()
    );
    Step::script(StepKind::TunnelKey, "Make the tunnel's own key", commands)
}

pub fn read_key(tunnel: &Tunnel) -> String {
    format!("cat {}/key.pub\n", folder(tunnel))
}

fn proxy_variables(tunnel: &Tunnel) -> String {
    let (account, port) = (account(tunnel), tunnel.listen.port());
    format!(
        "account={account}\nfolder=/etc/joinctl/proxy-{port}\nsettings=/etc/ssh/sshd_config.d/{account}.conf\n{}",
        remote::body(include_str!("sshd.sh"))
    )
}

pub fn admit(tunnel: &Tunnel, proxy: &Host, public_key: &str) -> Option<Step> {
    let (account, listen, key) = (account(tunnel), tunnel.listen, keys(public_key).next()?);
    let lines = [
        format!("AllowUsers {account}"),
        format!("AllowGroups {account}"),
        format!("AuthorizedKeysFile /etc/joinctl/proxy-{}/authorized_keys", listen.port()),
        format!("PermitListen {listen}"),
        format!("ForceCommand {FREE_PORT}"),
        format!("ClientAliveInterval {ALIVE_INTERVAL}"),
        format!("ClientAliveCountMax {ALIVE_COUNT}"),
    ];
    let fixed = [
        "AuthenticationMethods publickey",
        "PubkeyAuthentication yes",
        "AuthorizedKeysCommand none",
        "TrustedUserCAKeys none",
        "DisableForwarding no",
        "AllowTcpForwarding remote",
        "GatewayPorts clientspecified",
        "AllowStreamLocalForwarding no",
        "PermitOpen none",
        "PermitTunnel no",
        "PermitTTY no",
        "MaxSessions 1",
    ];
    let block = lines
        .iter()
        .map(String::as_str)
        .chain(fixed)
        .fold(format!("Match User {account}"), |text, line| format!("{text}\n  {line}"));
    let commands = format!(
        "{}admit {} {}\n{}put \"$folder/authorized_keys\" {}\n{}",
        proxy_variables(tunnel),
        quote(&block),
        quote(&format!("permitlisten {listen}")),
        make_user(&account, "/bin/sh"),
        quote(&format!("restrict,port-forwarding,permitlisten=\"{listen}\" {key}")),
        open_port(proxy, listen)
    );
    Some(Step::script(StepKind::TunnelProxy, format!("Let one key listen on {listen}, and do nothing else"), commands))
}

/// In ufw or firewalld, to the proxy's own subnet.
fn open_port(proxy: &Host, listen: SocketAddr) -> String {
    let nets = proxy.network().interfaces.iter().flat_map(|interface| &interface.addresses);
    let Some(range) = nets.into_iter().find(|net| net.addr() == listen.ip()).map(|net| net.trunc()) else {
        return String::new();
    };
    let (address, port) = (listen.ip(), listen.port());
    let (open, close) = if proxy.systemd().ufw_is_active() {
        let rule = format!("allow from {range} to {address} port {port} proto tcp");
        (format!("ufw {rule} comment joinctl"), format!("ufw delete {rule}"))
    } else if proxy.systemd().runs("firewalld") {
        let device = proxy.network().holder_of(address).map(|interface| quote(&interface.name)).unwrap_or_default();
        let rule = format!(
            "'rule family=ipv{} source address={range} port port={port} protocol=tcp accept'",
            if address.is_ipv4() { 4 } else { 6 }
        );
        let change = |verb: &str| {
            format!(
                "zone=$(firewall-cmd --get-zone-of-interface={device} 2>/dev/null) || zone=\nfor kept in '' --permanent; do firewall-cmd -q $kept --zone=\"$zone\" --{verb}-rich-rule={rule}; done"
            )
        };
        (change("add"), change("remove"))
    } else {
        return String::new();
    };
    format!("put \"$folder/firewall-undo\" {}\n{open}\n", quote(&close))
}

pub fn start(tunnel: &Tunnel, ends: &Ends, host_keys: &str) -> Option<Step> {
    let (folder, unit) = (folder(tunnel), tunnel.unit());
    let known: Vec<String> = keys(host_keys).map(|key| format!("return-proxy {key}")).collect();

    let (host, port) = ends.ssh.rsplit_once(':').filter(|_| !known.is_empty())?;
    let config = format!(
        "HostName {}\nPort {port}\nUser {}\nRemoteForward {} {}\nExitOnForwardFailure yes\nServerAliveInterval {ALIVE_INTERVAL}\n\
         ServerAliveCountMax {ALIVE_COUNT}\nConnectTimeout 5\nBatchMode yes\nIdentityFile {folder}/key\nIdentitiesOnly yes\nHostKeyAlias return-proxy\n\
         StrictHostKeyChecking yes\nUserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\nUpdateHostKeys no",
        host.trim_matches(['[', ']']),
        account(tunnel),
        tunnel.listen,
        ends.api
    );
    let service = format!(
        "[Unit]\nDescription=Carries {} to the Kubernetes API server\nAfter=network.target\nStartLimitIntervalSec=0\n\n[Service]\nUser={DIALLER}\n\
         ExecStartPre=-/usr/bin/ssh -n -T -o ClearAllForwardings=yes -F {folder}/config return-proxy\nExecStart=/usr/bin/ssh -N -F {folder}/config return-proxy\nRestart=always\nRestartSec=3\nNoNewPrivileges=yes\n\n[Install]\nWantedBy=multi-user.target",
        tunnel.listen
    );
    let files = [
        (format!("{folder}/known_hosts"), known.join("\n")),
        (format!("{folder}/config"), config),
        (format!("/etc/systemd/system/{unit}.service"), service),
    ];
    let files: String = files.iter().map(|(path, text)| files::put(path, text)).collect();
    let commands = format!("{files}systemctl -q enable {unit}\nsystemctl daemon-reload\nrestart_service {unit}\n");
    Some(Step::script(StepKind::TunnelStart, format!("Start {unit}, now and at boot"), commands))
}

pub fn stop(tunnel: &Tunnel) -> Step {
    let (folder, unit) = (folder(tunnel), tunnel.unit());
    let commands = format!(
        "systemctl -q disable --now {unit} 2>/dev/null || true\nrm -rf {folder} /var/lib/joinctl/backup{folder} /etc/systemd/system/{unit}.service\nsystemctl daemon-reload\n\
         systemctl reset-failed {unit} 2>/dev/null || true\nls -d /etc/joinctl/tunnel-* >/dev/null 2>&1 || ! id {DIALLER} >/dev/null 2>&1 || userdel {DIALLER}\n\
         rmdir /etc/joinctl 2>/dev/null || true\n"
    );
    Step::script(StepKind::TunnelStop, format!("Remove {unit} and its key"), commands)
}

pub fn dismiss(tunnel: &Tunnel) -> Step {
    Step::script(
        StepKind::TunnelDismiss,
        format!("Remove the account {} and sshd's settings for it", account(tunnel)),
        proxy_variables(tunnel) + "dismiss\n",
    )
}
