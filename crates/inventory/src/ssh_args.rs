//! Reads connection settings from `ansible_ssh_common_args` and similar variables. Options that weaken checks are
//! ignored.

use crate::host_name;

const FLAGS_WITH_A_VALUE: &str = "BDEFIJLOPQRSWbceilmopw";
const UNSUPPORTED_PROXY: &str =
    "has a ProxyCommand other than `ssh -W %h:%p HOST`, which joinctl does not run. Move it to your ssh_config";
const BAD_JUMP: &str = "has a jump host that is not [user@]host[:port]";

/// As in OpenSSH, the first value of a setting wins.
#[derive(Debug, Default, PartialEq)]
pub struct SshArgs {
    pub address: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub keys: Vec<String>,
    pub jump: Option<String>,
    pub jump_keys: Vec<String>,
}

impl SshArgs {
    /// An error continues a sentence that starts with the variable's name.
    pub fn read(&mut self, text: &str) -> Result<(), &'static str> {
        let words = shlex::split(text).ok_or("has a quote that is not closed")?;
        let (options, operands) = split_options(&words)?;
        if !operands.is_empty() {
            return Err("has a word that is not an ssh option. Put quotes around the whole ProxyCommand");
        }
        options.iter().try_for_each(|(name, value)| self.apply(name, value))
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let bare = value.trim_matches('"');
        match name {
            "hostname" if !host_name::is_host(bare) => return Err("has a HostName that is not a host"),
            "hostname" => _ = self.address.get_or_insert_with(|| bare.into()),
            "user" if !host_name::is_user(bare) => return Err("has a user name that is not valid"),
            "user" => _ = self.user.get_or_insert_with(|| bare.into()),
            "port" => _ = self.port.get_or_insert(host_name::parse_port(bare).ok_or("has a port that is not valid")?),
            "identityfile" if bare != "none" => self.keys.push(bare.into()),
            "proxyjump" if !bare.split(',').all(is_hop) => return Err(BAD_JUMP),
            "proxyjump" => _ = self.jump.get_or_insert_with(|| bare.into()),
            "proxycommand" if self.jump.is_none() => self.read_proxy_command(value)?,
            "-F" if !["none", "/dev/null"].contains(&bare) => {
                return Err("names an ssh_config with -F. Remove it there, and give the file with --ssh-config");
            }
            _ => {}
        }
        Ok(())
    }

    fn read_proxy_command(&mut self, command: &str) -> Result<(), &'static str> {
        if command == "none" {
            self.jump = Some("none".into());
            return Ok(());
        }
        if command.contains(['$', '`', ';', '|', '&']) {
            return Err(UNSUPPORTED_PROXY);
        }
        let words = shlex::split(command).ok_or(UNSUPPORTED_PROXY)?;
        let (program, arguments) = words.split_first().ok_or(UNSUPPORTED_PROXY)?;
        let (options, operands) = split_options(arguments)?;
        let forwards = options.iter().any(|(name, value)| name == "-W" && ["%h:%p", "[%h]:%p"].contains(value));
        let is_nested = options.iter().any(|(name, _)| name == "proxycommand");
        let [destination] = operands[..] else { return Err(UNSUPPORTED_PROXY) };
        if program.rsplit('/').next() != Some("ssh") || !forwards || is_nested {
            return Err(UNSUPPORTED_PROXY);
        }
        let mut proxy = Self::default();
        options.iter().try_for_each(|(name, value)| proxy.apply(name, value))?;
        let (user, host) = destination.rsplit_once('@').map_or((None, destination), |(user, host)| (Some(user), host));
        let last = hop(proxy.user.as_deref().or(user), proxy.address.as_deref().unwrap_or(host), proxy.port);
        if !is_hop(&last) {
            return Err(BAD_JUMP);
        }
        let earlier = proxy.jump.filter(|jump| jump != "none");
        self.jump = Some(earlier.map_or(last.clone(), |earlier| format!("{earlier},{last}")));
        self.jump_keys = proxy.keys;
        Ok(())
    }
}

/// One hop, as `ssh -J` takes it.
pub fn hop(user: Option<&str>, host: &str, port: Option<u16>) -> String {
    let user = user.map(|user| format!("{user}@")).unwrap_or_default();
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    if host.contains(':') { format!("{user}[{host}]{port}") } else { format!("{user}{host}{port}") }
}

fn is_hop(hop: &str) -> bool {
    let hop = hop.strip_prefix("ssh://").unwrap_or(hop);
    let (user, rest) = hop.rsplit_once('@').map_or((None, hop), |(user, rest)| (Some(user), rest));
    let (host, port) = host_name::split_port(rest);
    user.is_none_or(host_name::is_user)
        && host_name::is_host(host)
        && port.is_none_or(|port| host_name::parse_port(port).is_some())
}

/// Named by the ssh_config keyword in lower case, or by the flag where there is none.
type Options<'a> = Vec<(String, &'a str)>;

fn split_options(words: &[String]) -> Result<(Options<'_>, Vec<&str>), &'static str> {
    let mut options = Vec::new();
    let mut operands = Vec::new();
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let Some(flags) = word.strip_prefix('-') else {
            operands.push(word);
            continue;
        };
        let Some((at, flag)) = flags.char_indices().find(|(_, flag)| FLAGS_WITH_A_VALUE.contains(*flag)) else {
            continue;
        };
        let value = match &flags[at + 1..] {
            "" => words.next().ok_or("has an ssh option without its value")?.trim(),
            attached => attached.trim(),
        };
        options.push(match flag {
            'o' => {
                let (name, value) = value.split_once(['=', ' ', '\t']).ok_or("has an ssh option without its value")?;
                (name.to_ascii_lowercase(), value.trim_start_matches(['=', ' ', '\t']))
            }
            'J' => ("proxyjump".into(), value),
            'i' => ("identityfile".into(), value),
            'l' => ("user".into(), value),
            'p' => ("port".into(), value),
            _ => (format!("-{flag}"), value),
        });
    }
    Ok((options, operands))
}
