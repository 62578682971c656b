//! One hop's settings. OpenSSH itself reads ssh_config, through `ssh -G`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use russh::MethodKind;
use tokio::process::Command;
use tokio::time::timeout;

use super::tokens::{ACCOUNT, expand_home, expand_path};
use crate::Target;
use crate::util::excerpt;

/// `Match exec` may run anything, such as a fetch of a short-lived certificate.
const CONFIG_TIMEOUT: Duration = Duration::from_secs(60);

const DEFAULT_KEYS: [&str; 5] = ["id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NewHostKeys {
    Refuse,
    Ask,
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Any,
    V4,
    V6,
}

#[derive(Clone, Debug)]
pub struct HostSettings {
    pub alias: String,
    pub hostname: String,
    pub port: u16,
    pub user: String,
    pub proxy_jump: Option<String>,
    pub proxy_command: Option<String>,
    pub proxy_passes_descriptor: bool,
    /// From outside ssh_config, and offered first.
    pub given_keys: Vec<PathBuf>,
    pub in_memory_key: Option<super::InMemoryKey>,
    pub given_socket: Option<std::net::SocketAddr>,
    pub console_keys: Vec<String>,
    pub identity_files: Vec<PathBuf>,
    /// False when `identity_files` are OpenSSH's defaults.
    pub identities_chosen: bool,
    pub identities_only: bool,
    pub certificate_files: Vec<PathBuf>,
    pub agent: Option<PathBuf>,
    pub host_key_alias: Option<String>,
    pub user_known_hosts: Vec<PathBuf>,
    pub global_known_hosts: Vec<PathBuf>,
    pub revoked_host_keys: Vec<PathBuf>,
    pub new_host_keys: NewHostKeys,
    pub hash_known_hosts: bool,
    /// Zero when not set.
    pub connect_timeout: Duration,
    pub batch_mode: bool,
    /// LogLevel is below INFO.
    pub is_quiet: bool,
    pub family: Family,
    pub methods: Vec<MethodKind>,
}

/// Whether a hop's own ProxyJump and ProxyCommand apply.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProxySettings {
    FromConfig,
    /// The route to the hop is already decided.
    Ignored,
}

/// Runs `ssh -G` for the target.
pub async fn read(
    ssh: &str,
    file: Option<&Path>,
    target: &Target,
    proxy: ProxySettings,
) -> Result<HostSettings, String> {
    target.check().map_err(|error| error.to_string())?;
    let mut command = Command::new(ssh);
    command.args(["-G", "-T"]).stdin(Stdio::null()).kill_on_drop(true);
    if let Some(file) = file {
        command.arg("-F").arg(expand_home(file.into()));
    }
    if let Some(user) = &target.user {
        command.args(["-l", user]);
    }
    if let Some(port) = target.port {
        command.args(["-p", &port.to_string()]);
    }
    if proxy == ProxySettings::Ignored {
        command.args(["-o", "ProxyJump=none"]);
    }
    let printed = match timeout(CONFIG_TIMEOUT, command.args(["--", &target.host]).output()).await {
        Err(_) => return Err(format!("`ssh -G {}` did not finish: a Match exec command may hang", target.host)),
        Ok(Ok(output)) if output.status.success() => output.stdout,
        Ok(Ok(output)) => return Err(format!("ssh rejects its configuration: {}", excerpt(output.stderr))),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound && file.is_none() => Vec::new(),
        Ok(Err(error)) => return Err(format!("ssh_config is read with the ssh program, which cannot be run: {error}")),
    };
    let mut settings = HostSettings::parse(target, &String::from_utf8_lossy(&printed));
    if proxy == ProxySettings::Ignored {
        settings.proxy_jump = None;
        settings.proxy_command = None;
    }
    Ok(settings)
}

struct ConfigDump<'a>(Vec<(&'a str, &'a str)>);

impl<'a> ConfigDump<'a> {
    fn all(&self, key: &str) -> Vec<&'a str> {
        self.0.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value).collect()
    }

    fn raw(&self, key: &str) -> Option<&'a str> {
        self.all(key).first().copied()
    }

    fn text(&self, key: &str) -> Option<String> {
        self.raw(key).filter(|value| !value.eq_ignore_ascii_case("none")).map(str::to_owned)
    }

    fn is_on(&self, key: &str) -> bool {
        matches!(self.raw(key), Some("yes" | "true"))
    }

    fn methods(&self) -> Vec<MethodKind> {
        let order = self.raw("preferredauthentications").unwrap_or("publickey,keyboard-interactive,password");
        let enabled = |method: &MethodKind| {
            let switch = match method {
                MethodKind::PublicKey => "pubkeyauthentication",
                MethodKind::KeyboardInteractive => "kbdinteractiveauthentication",
                MethodKind::Password => "passwordauthentication",
                _ => return false,
            };
            !matches!(self.raw(switch), Some("no" | "false"))
        };
        order.split(',').filter_map(|name| name.trim().parse().ok()).filter(enabled).collect()
    }
}

/// `ssh -G` prints these lists unquoted, so a word that does not start a path continues the one before it.
fn split_paths(list: &str) -> Vec<PathBuf> {
    let mut paths: Vec<String> = Vec::new();
    for word in list.split(' ') {
        match paths.last_mut() {
            Some(path) if !word.starts_with(['/', '~']) => *path = format!("{path} {word}"),
            _ => paths.push(word.into()),
        }
    }
    paths.into_iter().filter(|path| path != "none").map(|path| expand_home(path.into())).collect()
}

impl HostSettings {
    /// What was not printed gets OpenSSH's default.
    pub fn parse(target: &Target, printed: &str) -> Self {
        let printed = ConfigDump(printed.lines().filter_map(|line| line.split_once(' ')).collect());
        let paths = |key, default| split_paths(printed.raw(key).unwrap_or(default));
        let seconds = printed.raw("connecttimeout").and_then(|text| text.parse::<u32>().ok());
        let mut settings = Self {
            alias: target.host.clone(),
            hostname: printed.raw("hostname").map_or_else(|| target.host.to_lowercase(), str::to_owned),
            port: printed.raw("port").and_then(|port| port.parse().ok()).or(target.port).unwrap_or(22),
            user: printed.raw("user").or(target.user.as_deref()).unwrap_or(&ACCOUNT.name).to_owned(),
            proxy_jump: printed.text("proxyjump"),
            proxy_command: printed.text("proxycommand"),
            proxy_passes_descriptor: printed.is_on("proxyusefdpass"),
            given_keys: Vec::new(),
            in_memory_key: None,
            given_socket: None,
            console_keys: Vec::new(),
            identity_files: Vec::new(),
            identities_chosen: false,
            identities_only: printed.is_on("identitiesonly"),
            certificate_files: Vec::new(),
            agent: None,
            host_key_alias: printed.text("hostkeyalias"),
            user_known_hosts: paths("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"),
            global_known_hosts: paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"),
            revoked_host_keys: Vec::new(),
            new_host_keys: match printed.raw("stricthostkeychecking") {
                Some("true" | "yes") => NewHostKeys::Refuse,
                Some("false" | "no" | "off" | "accept-new") => NewHostKeys::Accept,
                _ => NewHostKeys::Ask,
            },
            hash_known_hosts: printed.is_on("hashknownhosts"),
            connect_timeout: Duration::from_secs(seconds.unwrap_or(0).into()),
            batch_mode: printed.is_on("batchmode"),
            is_quiet: matches!(printed.raw("loglevel"), Some("SILENT" | "QUIET" | "FATAL" | "ERROR")),
            family: match printed.raw("addressfamily") {
                Some("inet") => Family::V4,
                Some("inet6") => Family::V6,
                _ => Family::Any,
            },
            methods: printed.methods(),
        };
        settings.read_identities(&printed);
        let revoked = printed.all("revokedhostkeys").into_iter().flat_map(split_paths);
        settings.revoked_host_keys = revoked.map(|file| expand_path(&file.to_string_lossy(), &settings)).collect();
        settings
    }

    fn read_identities(&mut self, printed: &ConfigDump<'_>) {
        let defaults = DEFAULT_KEYS.map(|name| format!("~/.ssh/{name}"));
        let mut files = printed.all("identityfile");
        if files.is_empty() {
            files.extend(defaults.iter().map(String::as_str));
        }
        self.identities_chosen = !defaults.iter().all(|default| files.contains(&default.as_str()));
        let expand = |files: Vec<&str>| -> Vec<PathBuf> {
            files.into_iter().filter(|file| *file != "none").map(|file| expand_path(file, self)).collect()
        };
        let identity_files = expand(files);
        let certificate_files = expand(printed.all("certificatefile"));
        self.identity_files = identity_files;
        self.certificate_files = certificate_files;
        let from_environment = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        self.agent = match printed.raw("identityagent") {
            None | Some("SSH_AUTH_SOCK") => from_environment("SSH_AUTH_SOCK"),
            Some("none") => None,
            Some(agent) => match agent.strip_prefix('$').filter(|name| !name.starts_with('{')) {
                Some(variable) => from_environment(variable),
                None => Some(expand_path(agent, self)),
            },
        };
    }

    /// Returns `wait` or ConnectTimeout, whichever is longer.
    pub fn at_least(&self, wait: Duration) -> Duration {
        wait.max(self.connect_timeout)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[tokio::test]
    async fn without_ssh_the_defaults_are_those_of_openssh() {
        let target = "ops@N1:2222".parse().unwrap();
        let ours = read("/nonexistent/ssh", None, &target, ProxySettings::FromConfig).await.unwrap();
        let theirs = read("ssh", Some(Path::new("/dev/null")), &target, ProxySettings::FromConfig).await.unwrap();
        assert!(ours.identity_files.iter().all(|file| theirs.identity_files.contains(file)));
        let theirs = HostSettings { identity_files: ours.identity_files.clone(), ..theirs };
        assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
    }

    #[tokio::test]
    async fn a_named_config_is_not_ignored_when_ssh_is_missing() {
        let error =
            read("/nonexistent/ssh", Some(Path::new("/dev/null")), &"n1".parse().unwrap(), ProxySettings::FromConfig)
                .await;
        assert!(error.unwrap_err().contains("cannot be run"));
    }

    #[test]
    fn paths_keep_their_spaces_and_lose_their_tokens() {
        let printed = "user ops\nuserknownhostsfile /a b/hosts /c\nidentityfile ~/%r@%h-100%%\n";
        let settings = HostSettings::parse(&"n1".parse().unwrap(), printed);
        assert_eq!(settings.user_known_hosts, [Path::new("/a b/hosts"), Path::new("/c")]);
        assert_eq!(settings.identity_files, [ACCOUNT.home.join("ops@n1-100%")]);
    }

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn odd_values_leave_the_other_settings_alone(
            printed in r"((identityfile|identityagent|connecttimeout|userknownhostsfile) [%~$/{}Chjé09= ]{0,24}\n){0,6}",
        ) {
            let settings = HostSettings::parse(&"ops@n1".parse().unwrap(), &printed);
            prop_assert_eq!((settings.user.as_str(), settings.port), ("ops", 22));
        }
    }
}
