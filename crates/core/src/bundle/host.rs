//! What is kept of each section of a host's facts.

use joinctl_model::facts::host::{Host, Section};

use super::{Log, files, flags, is_listed, kept_lines, logs, toml, urls};

const AGENT_FIELDS: &str = "agent certificate-authority-data image mirrors node-name pin server version";
const UNIT_PROPERTIES: &str = "
    ActiveState ExecMainStartTimestampMonotonic Id LoadState MainPID NRestarts Result SubState UnitFileState";

pub fn own(host: &Host) -> Host {
    let mut kept = sections(host);
    kept.files = host.files.iter().map(|(path, text)| (path.clone(), files::trim(path, text))).collect();
    kept
}

/// Nobody asked for a peer to be looked at, so none of its files is kept.
pub fn peer(host: &Host) -> Host {
    sections(host)
}

fn sections(host: &Host) -> Host {
    let mut kept = Host::default();
    kept.unfinished.clone_from(&host.unfinished);
    kept.failed.clone_from(&host.failed);
    kept.sections =
        host.sections.iter().filter_map(|(name, text)| Some((name.clone(), section(name, text)?))).collect();
    kept
}

fn section(name: &str, text: &str) -> Option<String> {
    use Section::*;
    Some(match Section::named(name)? {
        // The script prints only chosen fields in these, or the kernel's own tables.
        ApiProxy | Basics | Bgp | Disks | Etcd | Inotify | Ip6tablesLegacy | Ip6tablesNft | IptablesLegacy
        | IptablesNft | Kubelet | Listeners | Lock | LookedFor | Network | NftJson | NftText | PackageLocks
        | Packages | Paths | Runtime | Tunnels => text.to_owned(),
        ContainerdLog | CrioLog | EtcdLog | KubeletLog | LogFiles => logs::trim(Log::Service, text),
        BootLog => logs::trim(Log::Boot, from_first_whole_line(text)),
        Agents | FirstBoot => agents(text),
        Credentials => {
            kept_lines(text, |line| labelled(line, "certificate-authority-data client-certificate-data path server"))
        }
        Join => kept_lines(text, join_line),
        Processes => kept_lines(text, process),
        Proxies => kept_lines(text, proxy),
        RuntimeConfig => toml::dump(text),
        Units => kept_lines(text, unit_property),
        Files | KubeletFiles | KubeletUnit => return None,
    })
}

/// The script takes the end of a long boot log, and half a line may have lost the start that shows what it is.
fn from_first_whole_line(text: &str) -> &str {
    const NEAR_READ_LIMIT: usize = 60_000;
    if text.len() < NEAR_READ_LIMIT { text } else { text.split_once('\n').unwrap_or_default().1 }
}

/// A line of the form `label: value`.
fn labelled(line: &str, labels: &str) -> Option<String> {
    is_listed(labels, line.split_once(':')?.0).then(|| urls::without_logins(line).into_owned())
}

fn join_line(line: &str) -> Option<String> {
    if line.starts_with("kubeadm ") {
        return Some(flags::command(line));
    }
    labelled(line, "apiServerEndpoint certificate-authority-data digest server sha256 source")
}

/// Its ID, its age and its command line.
fn process(line: &str) -> Option<String> {
    let (pid, rest) = line.split_once(' ')?;
    let (age, command) = rest.split_once(' ')?;
    Some(format!("{} {} {}", pid.parse::<u32>().ok()?, age.parse::<i64>().ok()?, flags::command(command)))
}

/// A program, and one of its settings.
fn proxy(line: &str) -> Option<String> {
    let (program, setting) = line.split_once(' ')?;
    let (name, value) = setting.split_once('=')?;
    let value = match program {
        "apt" if name.to_lowercase().starts_with("acquire::") => urls::without_login(value.trim()),
        "apt" => return None,
        _ => files::proxy_value(name.trim(), value)?,
    };
    Some(format!("{program} {name}={value}"))
}

/// Blank lines stay, because they part the units.
fn unit_property(line: &str) -> Option<String> {
    (line.is_empty() || is_listed(UNIT_PROPERTIES, line.split_once('=')?.0)).then(|| line.to_owned())
}

fn agents(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let runs = lines.chunk_by(|one, next| one.starts_with("log: ") && next.starts_with("log: "));
    let kept = runs.map(|run| match run {
        [line] if !line.starts_with("log: ") => kept_lines(line, |line| labelled(line, AGENT_FIELDS)),
        _ => {
            let log: Vec<&str> = run.iter().filter_map(|line| line.strip_prefix("log: ")).collect();
            kept_lines(&logs::trim(Log::Service, &log.join("\n")), |line| Some(format!("log: {line}")))
        }
    });
    kept.collect()
}
