//! Sets a tunnel's two ends up, and takes them down: stock OpenSSH under systemd.

use joinctl_model::facts::host::Host;
use joinctl_model::shell::call;
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::Ends;
use joinctl_model::step::{Step, StepKind};

use super::files;
use super::ini::Ini;
use super::library::{self, Library};

/// Prints the proxy's public host keys, which are then pinned.
pub const READ_HOST_KEYS: &str = include_str!("tunnel_host_keys.sh");
/// Both ends give a connection up after 15 s of silence.
const ALIVE_INTERVAL: u32 = 5;
const ALIVE_COUNT: u32 = 2;
const CLIENT_USER: &str = "joinctl-tunnel";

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

/// The private key never leaves the machine that dials.
pub fn make_key(tunnel: &Tunnel) -> Step {
    let folder = folder(tunnel);
    let key = format!("{folder}/key");
    let commands = [
        call("add_system_user", [CLIENT_USER, "/usr/sbin/nologin"]),
        call("mkdir -p", [&folder]),
        call("make_key_once", [&key, &tunnel.unit()]),
        call("chown", [CLIENT_USER, &key]),
    ];
    Step::script(StepKind::TunnelKey, "Create the tunnel's SSH key", commands.concat())
}

pub fn read_key(tunnel: &Tunnel) -> String {
    call("cat", [format!("{}/key.pub", folder(tunnel))])
}

fn proxy_folder(tunnel: &Tunnel) -> String {
    format!("/etc/joinctl/proxy-{}", tunnel.listen.port())
}

fn sshd_file(tunnel: &Tunnel) -> String {
    format!("/etc/ssh/sshd_config.d/{}.conf", account(tunnel))
}

pub fn authorize_key(tunnel: &Tunnel, proxy: &Host, public_key: &str) -> Option<Step> {
    let account = account(tunnel);
    let listen = tunnel.listen;
    let key = keys(public_key).next()?;
    let keys_file = format!("{}/authorized_keys", proxy_folder(tunnel));
    let settings = sshd_settings(tunnel, &keys_file);
    let commands = [
        call("configure_sshd", [&account, &sshd_file(tunnel), settings.trim_end(), &format!("permitlisten {listen}")]),
        call("add_system_user", [&account, "/bin/sh"]),
        files::put(&keys_file, &format!("restrict,port-forwarding,permitlisten=\"{listen}\" {key}")),
        open_port(proxy, tunnel),
    ];
    let title = format!("Authorize one SSH key that can only listen on {listen}");
    Some(Step::script(StepKind::TunnelProxy, title, commands.concat()))
}

fn sshd_settings(tunnel: &Tunnel, keys_file: &str) -> String {
    let account = account(tunnel);
    Ini::for_ssh()
        .match_user(&account)
        .set("AllowUsers", &account)
        .set("AllowGroups", &account)
        .set("AuthorizedKeysFile", keys_file)
        .set("PermitListen", tunnel.listen)
        .set("ForceCommand", library::code(include_str!("tunnel_free_port.sh")).trim_end())
        .set("ClientAliveInterval", ALIVE_INTERVAL)
        .set("ClientAliveCountMax", ALIVE_COUNT)
        .set("AuthenticationMethods", "publickey")
        .set("PubkeyAuthentication", "yes")
        .set("AuthorizedKeysCommand", "none")
        .set("TrustedUserCAKeys", "none")
        .set("DisableForwarding", "no")
        .set("AllowTcpForwarding", "remote")
        .set("GatewayPorts", "clientspecified")
        .set("AllowStreamLocalForwarding", "no")
        .set("PermitOpen", "none")
        .set("PermitTunnel", "no")
        .set("PermitTTY", "no")
        .set("MaxSessions", 1)
        .text()
}

/// In ufw or firewalld, to the proxy's own subnet.
fn open_port(proxy: &Host, tunnel: &Tunnel) -> String {
    let address = tunnel.listen.ip();
    let port = tunnel.listen.port();
    let mut nets = proxy.network().interfaces.iter().flat_map(|interface| &interface.addresses);
    let Some(range) = nets.find(|net| net.addr() == address).map(|net| net.trunc()) else {
        return String::new();
    };
    let (open, close) = if proxy.systemd().ufw_is_active() {
        let rule = format!("allow from {range} to {address} port {port} proto tcp");
        (call("ufw", rule.split(' ').chain(["comment", "joinctl"])), call("ufw delete", rule.split(' ')))
    } else if proxy.systemd().runs("firewalld") {
        let device = proxy.network().holder_of(address).map_or("", |interface| &interface.name);
        let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        let rule = format!("rule family={family} source address={range} port port={port} protocol=tcp accept");
        let remove = call("change_rich_rule remove", [device, &rule]);
        (call("change_rich_rule add", [device, &rule]), Library::of(&[include_str!("tunnel_ends.sh")]).script(&remove))
    } else {
        return String::new();
    };
    files::put(&format!("{}/firewall-undo", proxy_folder(tunnel)), &close) + &open
}

pub fn start(tunnel: &Tunnel, ends: &Ends, host_keys: &str) -> Option<Step> {
    let folder = folder(tunnel);
    let unit = tunnel.unit();
    let known: Vec<String> = keys(host_keys).map(|key| format!("return-proxy {key}")).collect();
    if known.is_empty() {
        return None;
    }
    let commands = [
        files::put(&format!("{folder}/known_hosts"), &known.join("\n")),
        files::put(&format!("{folder}/config"), &ssh_config(tunnel, ends)?),
        files::put(&unit_file(tunnel), &service(tunnel)),
        call("systemctl -q enable", [&unit]),
        "systemctl daemon-reload\n".to_owned(),
        call("restart_service", [&unit]),
    ];
    Some(Step::script(StepKind::TunnelStart, format!("Start {unit}, now and at boot"), commands.concat()))
}

fn ssh_config(tunnel: &Tunnel, ends: &Ends) -> Option<String> {
    let folder = folder(tunnel);
    let (host, port) = ends.ssh.rsplit_once(':')?;
    let config = Ini::for_ssh()
        .set("HostName", host.trim_matches(['[', ']']))
        .set("Port", port)
        .set("User", account(tunnel))
        .set("RemoteForward", format!("{} {}", tunnel.listen, ends.api))
        .set("ExitOnForwardFailure", "yes")
        .set("ServerAliveInterval", ALIVE_INTERVAL)
        .set("ServerAliveCountMax", ALIVE_COUNT)
        .set("ConnectTimeout", 5)
        .set("BatchMode", "yes")
        .set("IdentityFile", format!("{folder}/key"))
        .set("IdentitiesOnly", "yes")
        .set("HostKeyAlias", "return-proxy")
        .set("StrictHostKeyChecking", "yes")
        .set("UserKnownHostsFile", format!("{folder}/known_hosts"))
        .set("GlobalKnownHostsFile", "/dev/null")
        .set("UpdateHostKeys", "no");
    Some(config.text())
}

fn service(tunnel: &Tunnel) -> String {
    let folder = folder(tunnel);
    Ini::new()
        .section("Unit")
        .set("Description", format!("Carries {} to the Kubernetes API server", tunnel.listen))
        .set("After", "network.target")
        .set("StartLimitIntervalSec", 0)
        .section("Service")
        .set("User", CLIENT_USER)
        .set("ExecStartPre", format!("-/usr/bin/ssh -n -T -o ClearAllForwardings=yes -F {folder}/config return-proxy"))
        .set("ExecStart", format!("/usr/bin/ssh -N -F {folder}/config return-proxy"))
        .set("Restart", "always")
        .set("RestartSec", 3)
        .set("NoNewPrivileges", "yes")
        .section("Install")
        .set("WantedBy", "multi-user.target")
        .text()
}

fn unit_file(tunnel: &Tunnel) -> String {
    format!("/etc/systemd/system/{}.service", tunnel.unit())
}

pub fn stop(tunnel: &Tunnel) -> Step {
    let folder = folder(tunnel);
    let unit = tunnel.unit();
    let commands = [
        call("disable_service", [&unit]),
        call("rm -rf", [&folder, &format!("/var/lib/joinctl/backup{folder}"), &unit_file(tunnel)]),
        "systemctl daemon-reload\n".to_owned(),
        call("clear_failed_state", [&unit]),
        call("remove_user_after_last_tunnel", [CLIENT_USER]),
        "remove_if_empty /etc/joinctl\n".to_owned(),
    ];
    Step::script(StepKind::TunnelStop, format!("Remove {unit} and its key"), commands.concat())
}

pub fn revoke_key(tunnel: &Tunnel) -> Step {
    Step::script(
        StepKind::TunnelDismiss,
        format!("Remove the account {} and sshd's settings for it", account(tunnel)),
        call("remove_proxy_account", [account(tunnel), sshd_file(tunnel), proxy_folder(tunnel)]),
    )
}
