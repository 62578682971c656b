//! The agents of other platforms, as their collectors describe them in the section `agents`.

use joinctl_model::facts::host::{Host, Section, field, pem_field};
use url::Url;

use super::HostContext;
use super::profile::{Profile, Role};

#[derive(Clone, Debug)]
pub struct Agent {
    /// The name of its platform.
    pub platform: &'static str,
    /// Its unit, or its pod.
    pub program: &'static str,
    pub role: Role,
    pub server: Option<Url>,
    /// The first hex digits of the SHA-256 that it was told the server's CA has.
    pub pin: Option<String>,
    /// PEM.
    pub ca: Option<String>,
    pub major_version: Option<u32>,
    /// The name that a supervisor registers under.
    pub node_name: Option<String>,
    pub log: String,
}

impl Agent {
    /// Those that are known. `gaps` says when that may not be all.
    pub(super) fn all(host: &Host, profiles: &[&Profile]) -> Vec<Self> {
        let Some(section) = host.section(Section::Agents) else { return Vec::new() };
        format!("\n{section}").split("\nagent: ").skip(1).filter_map(|text| Self::parse(text, profiles)).collect()
    }

    fn parse(text: &str, profiles: &[&Profile]) -> Option<Self> {
        let name = text.lines().next()?;
        let (profile, program) = profiles
            .iter()
            .find_map(|profile| Some((profile, profile.programs.iter().find(|program| program.name == name)?)))?;
        let server = field(text, "server").and_then(|url| Url::parse(url).ok());
        Some(Self {
            platform: profile.name,
            program: program.name,
            role: program.role,
            server: server.filter(|url| url.host().is_some()),
            pin: field(text, "pin").filter(|pin| pin.chars().all(|c| c.is_ascii_hexdigit())).map(str::to_owned),
            ca: pem_field(text, "certificate-authority-data"),
            major_version: field(text, "version").and_then(|version| version.split('.').next()?.parse().ok()),
            node_name: field(text, "node-name").map(str::to_lowercase),
            log: text.lines().filter_map(|line| line.strip_prefix("log: ")).map(|line| format!("{line}\n")).collect(),
        })
    }

    pub fn is_pod(&self) -> bool {
        matches!(self.role, Role::PodAgent)
    }

    /// The last line of its log that holds any of these words.
    pub fn last_log_line(&self, words: &[&str]) -> Option<&str> {
        self.log.lines().rfind(|line| words.iter().any(|word| line.contains(word)))
    }
}

impl HostContext<'_> {
    pub fn agent(&self, program: &str) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.program == program)
    }

    /// The agent that runs the kubelet and containerd itself.
    pub fn supervisor(&self) -> Option<&Agent> {
        self.host.and(self.agents.iter().find(|agent| agent.role.is_supervisor()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::profile::Program;
    use super::*;

    static PROFILE: Profile = Profile {
        programs: &[Program { name: "one", role: Role::Agent }, Program { name: "two", role: Role::Agent }],
        ..Profile::BLANK
    };

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_log_line_never_passes_for_a_setting(line in "(agent: two|server: https://b|pin: 12|é| ){1,4}") {
            let mut host = Host::default();
            host.sections.insert("agents".to_owned(), format!("agent: one\nlog: {line}\nagent: other\nserver: https://c\n"));
            let [agent] = &Agent::all(&host, &[&PROFILE])[..] else { panic!() };
            prop_assert_eq!((&agent.server, &agent.pin, &agent.log), (&None, &None, &format!("{line}\n")));
        }
    }
}
