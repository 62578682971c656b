//! A host as the user names it.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

const MAX_LENGTH: usize = 512;

/// `[user@]host[:port]`, `[user@][v6]:port`, a bare IPv6 address, or an `ssh://` URI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

/// Never repeats the user part, where people put passwords.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; write a host as [user@]host[:port]")]
pub struct TargetError(String);

fn refuse<T>(why: impl Into<String>) -> Result<T, TargetError> {
    Err(TargetError(why.into()))
}

impl Target {
    /// The fields are public and reach ProxyCommand's shell, so they are checked again before use.
    pub(crate) fn check(&self) -> Result<(), TargetError> {
        if let Some(user) = &self.user {
            if user.contains(':') {
                return refuse("a password cannot be part of the host");
            }
            check_word("user name", user, "._-+@=")?;
        }
        match self.host.split_once('%') {
            Some((address, zone)) if is_ipv6(address) => check_word("IPv6 zone", zone, "._-"),
            None if is_ipv6(&self.host) => Ok(()),
            _ if self.host.contains(':') => refuse("the host has several colons and is not an IPv6 address"),
            _ => check_word("host name", &self.host, "._-+"),
        }
    }
}

fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

fn check_word(what: &str, word: &str, punctuation: &str) -> Result<(), TargetError> {
    if word.is_empty() {
        return refuse(format!("the {what} is empty"));
    }
    if word.starts_with('-') {
        return refuse(format!("the {what} starts with '-'"));
    }
    match word.chars().find(|c| !c.is_alphanumeric() && !punctuation.contains(*c)) {
        Some(bad) => refuse(format!("the {what} contains {bad:?}")),
        None => Ok(()),
    }
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), TargetError> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(match text.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        });
    };
    match bracketed.split_once(']') {
        None => refuse("the '[' is not closed"),
        Some((host, "")) => Ok((host, None)),
        Some((host, rest)) if rest.starts_with(':') => Ok((host, rest.strip_prefix(':'))),
        Some(_) => refuse("only :port may follow the ']'"),
    }
}

fn parse_port(text: &str) -> Result<u16, TargetError> {
    match text.parse() {
        Ok(port) if port > 0 && !text.starts_with('+') => Ok(port),
        _ => refuse("the port is not a number from 1 to 65535"),
    }
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        if text.len() > MAX_LENGTH {
            return refuse(format!("the host is longer than {MAX_LENGTH} bytes"));
        }
        let (text, is_uri) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("ssh") => {
                (rest.strip_suffix('/').unwrap_or(rest), true)
            }
            Some(_) => return refuse("only ssh:// URIs are accepted"),
            None => (text, false),
        };
        let (user, host_and_port) = match text.rsplit_once('@') {
            Some((user, host_and_port)) if is_uri => {
                (Some(percent_decode_str(user).decode_utf8_lossy().into_owned()), host_and_port)
            }
            Some((user, host_and_port)) => (Some(user.to_owned()), host_and_port),
            None => (None, text),
        };
        let (host, port) = split_port(host_and_port)?;
        let target = Self { user, host: host.to_owned(), port: port.map(parse_port).transpose()? };
        target.check()?;
        Ok(target)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, user, host, port) in [
            ("n1", None, "n1", None),
            ("ops@n1.example:2222", Some("ops"), "n1.example", Some(2222)),
            ("me@corp.example@n1", Some("me@corp.example"), "n1", None),
            ("2001:db8::22", None, "2001:db8::22", None),
            ("ops@[2001:db8::1]:22", Some("ops"), "2001:db8::1", Some(22)),
            ("fe80::1%eth0", None, "fe80::1%eth0", None),
            ("SSH://me%40corp@n1:23/", Some("me@corp"), "n1", Some(23)),
        ] {
            assert_eq!(text.parse(), Ok(Target { user: user.map(Into::into), host: host.into(), port }), "{text}");
        }
    }

    #[test]
    fn bad_input_gets_a_specific_error() {
        for (text, problem) in [
            ("", "host name is empty"),
            ("-oProxyCommand", "starts with '-'"),
            ("-l@n1", "starts with '-'"),
            ("n 1", "contains ' '"),
            ("n1\n", "contains '\\n'"),
            ("$(id)@n1", "contains '$'"),
            ("ssh://a%3Bb@n1", "contains ';'"),
            ("n1:0", "port"),
            ("n1:65536", "port"),
            ("[::1", "not closed"),
            ("a:b:c", "not an IPv6"),
            ("https://n1", "only ssh://"),
            ("ops:hunter2@n1", "password"),
        ] {
            let error = text.parse::<Target>().unwrap_err().to_string();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn what_parses_prints_and_parses_the_same(text in r"(ssh://)?([a-c%é;]{1,3}@)?[\[a1:.\]%-]{0,6}(:[0-9]{1,5})?") {
            if let Ok(target) = text.parse::<Target>() {
                prop_assert_eq!(target.to_string().parse(), Ok(target));
            }
        }
    }
}
