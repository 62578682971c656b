//! Reads containerd's config, and merges into it the few settings that a node needs.

mod repair;

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

pub use self::repair::{faulty_line, repair};

pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const SOCKET: &str = "unix:///run/containerd/containerd.sock";
pub const CNI_FOLDER: &str = "/opt/cni/bin";
pub const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";
/// containerd 2.2 has this after `HOSTS_FOLDER` by default.
const DOCKERS_HOSTS_FOLDER: &str = "/etc/docker/certs.d";
const RUNC_SHIM: &str = "io.containerd.runc.v2";

/// Where each version of the format keeps the CRI settings.
struct Layout {
    runtime: &'static str,
    pause: &'static [&'static str],
}

impl Layout {
    fn of(config: &DocumentMut) -> Self {
        match config.get("version").and_then(Item::as_integer).unwrap_or(1) {
            ..=1 => Self { runtime: "cri", pause: &["plugins", "cri", "sandbox_image"] },
            2 => Self {
                runtime: "io.containerd.grpc.v1.cri",
                pause: &["plugins", "io.containerd.grpc.v1.cri", "sandbox_image"],
            },
            _ => Self {
                runtime: "io.containerd.cri.v1.runtime",
                pause: &["plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"],
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerdSettings {
    pub cri_disabled: bool,
    /// `None` when the default runtime is not runc's kind.
    pub systemd_cgroup: Option<bool>,
    pub pause_image: Option<String>,
    pub cni_folders: Vec<String>,
    pub cni_config_folder: Option<String>,
    /// Whether pulls are sent elsewhere by settings in the file itself.
    pub has_inline_mirrors: bool,
    /// Where it looks for each registry's hosts.toml.
    pub hosts_folders: Vec<String>,
    /// From 2.1 it pulls through a service that takes a list of folders for the name of one, and so reads none of them.
    pub reads_one_folder: bool,
    /// Where it keeps images and its database.
    pub root: Option<String>,
    /// Where it keeps what lasts only until a reboot.
    pub state: Option<String>,
    /// The shim of the default runtime, if that is of runc's kind: a path, or a name to look for on the PATH.
    pub shim: Option<String>,
    /// The same, for the program that this shim runs.
    pub oci_runtime: Option<String>,
}

fn get<'a>(config: &'a DocumentMut, path: &[&str]) -> Option<&'a Item> {
    path.iter().try_fold(config.as_item(), |item, key| item.get(key))
}

fn strings(item: Option<&Item>) -> Vec<String> {
    let listed = item.and_then(Item::as_array).into_iter().flatten().filter_map(|entry| entry.as_str());
    listed.chain(item.and_then(Item::as_str)).filter(|text| !text.is_empty()).map(str::to_owned).collect()
}

fn is_cri(plugin: &str) -> bool {
    plugin == "cri" || plugin.ends_with(".v1.cri") || plugin.starts_with("io.containerd.cri.v1.")
}

impl ContainerdSettings {
    /// From `containerd config dump`, whose errors come on the same stream.
    pub fn from_dump(dump: &str) -> Result<Self, String> {
        let is_log = |line: &&str| ["time=\"", "WARN[", "INFO["].iter().any(|start| line.starts_with(start));
        let text = dump.lines().filter(|line| !is_log(line)).collect::<Vec<_>>().join("\n");
        match text.lines().find(|line| line.starts_with("containerd: ")) {
            Some(load_error) => Err(load_error.to_owned()),
            None => Ok(text.parse().map(|config| Self::read(&config)).unwrap_or_default()),
        }
    }

    fn read(config: &DocumentMut) -> Self {
        let layout = Layout::of(config);
        let cri = |path: &[&str]| get(config, &[&["plugins", layout.runtime], path].concat());
        let runtime = cri(&["containerd", "default_runtime_name"]).and_then(Item::as_str).unwrap_or("runc");
        let is_runc =
            cri(&["containerd", "runtimes", runtime, "runtime_type"]).and_then(Item::as_str) == Some(RUNC_SHIM);
        let systemd = cri(&["containerd", "runtimes", runtime, "options", "SystemdCgroup"]).and_then(Item::as_bool);
        let one_folder = strings(cri(&["cni", "bin_dir"]));
        let images = |key| layout.pause.get(1).and_then(|plugin| get(config, &["plugins", plugin, key]));
        let registry = |key: &str| images("registry")?.get(key);
        let mirrors = registry("mirrors");
        let folders = strings(registry("config_path"));
        let program = |setting: &[&str], default: &str| {
            let chosen = strings(cri(&[&["containerd", "runtimes", runtime], setting].concat())).pop();
            is_runc.then(|| chosen.unwrap_or_else(|| default.to_owned()))
        };
        Self {
            cri_disabled: strings(config.get("disabled_plugins")).iter().any(|plugin| is_cri(plugin)),
            systemd_cgroup: is_runc.then_some(systemd.unwrap_or_default()),
            pause_image: strings(get(config, layout.pause)).pop(),
            cni_folders: if one_folder.is_empty() { strings(cri(&["cni", "bin_dirs"])) } else { one_folder },
            cni_config_folder: strings(cri(&["cni", "conf_dir"])).pop(),
            has_inline_mirrors: mirrors.and_then(Item::as_table_like).is_some_and(|mirrors| !mirrors.is_empty()),
            hosts_folders: folders.iter().flat_map(|list| list.split(':')).map(str::to_owned).collect(),
            reads_one_folder: images("use_local_image_pull").and_then(Item::as_bool) == Some(false),
            root: strings(config.get("root")).pop(),
            state: strings(config.get("state")).pop(),
            shim: program(&["runtime_path"], "containerd-shim-runc-v2"),
            oci_runtime: program(&["options", "BinaryName"], "runc"),
        }
    }

    pub fn reads_hosts_folder(&self) -> bool {
        self.hosts_folders.iter().any(|folder| folder == HOSTS_FOLDER)
            && (self.hosts_folders.len() == 1 || !self.reads_one_folder)
    }

    /// A folder of the operator's choice that would be lost if `HOSTS_FOLDER` were set.
    pub fn other_hosts_folder(&self) -> Option<&String> {
        let is_default = self.reads_one_folder && self.hosts_folders == [HOSTS_FOLDER, DOCKERS_HOSTS_FOLDER];
        self.hosts_folders.iter().find(|folder| *folder != HOSTS_FOLDER && !is_default && !self.reads_hosts_folder())
    }

    pub fn satisfy(&self, wanted: &DesiredSettings) -> bool {
        !self.cri_disabled
            && wanted.systemd_cgroup.is_none_or(|systemd| self.systemd_cgroup.is_none_or(|set| set == systemd))
            && wanted.pause_image.as_ref().is_none_or(|image| self.pause_image.as_ref() == Some(image))
            && wanted.cni_folder.as_ref().is_none_or(|folder| self.cni_folders.contains(folder))
            && (!wanted.reads_hosts_folder || self.reads_hosts_folder())
    }
}

/// CRI is always turned on. A `None` is left as it is.
#[derive(Clone, Debug, Default)]
pub struct DesiredSettings {
    pub systemd_cgroup: Option<bool>,
    pub pause_image: Option<String>,
    pub cni_folder: Option<String>,
    pub reads_hosts_folder: bool,
}

/// The config with `wanted` in it, and its comments, order and other settings as they were.
/// A new file is version 2, which both containerd 1 and 2 read.
pub fn merge(existing: &str, wanted: &DesiredSettings) -> Result<String, String> {
    let parsed = existing.trim_start_matches('\u{feff}').parse::<DocumentMut>();
    let mut config = parsed.map_err(|error| match repair::syntax_error(existing) {
        Some((line, message)) => format!("line {line}: {message}"),
        None => error.message().to_owned(),
    })?;
    if let Some(disabled) = config.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
        disabled.retain(|plugin| !plugin.as_str().is_some_and(is_cri));
    }
    if !config.contains_key("version") && !uses_short_plugin_names(&config) {
        config.insert("version", value(2));
    }
    let layout = Layout::of(&config);
    if let (Some(image), Some((key, path))) = (&wanted.pause_image, layout.pause.split_last()) {
        set(table(&mut config, path)?, key, image.as_str());
    }
    if let Some(plugin) = layout.pause.get(1).filter(|_| wanted.reads_hosts_folder) {
        set(table(&mut config, &["plugins", plugin, "registry"])?, "config_path", HOSTS_FOLDER);
    }
    if let Some(folder) = &wanted.cni_folder {
        let cni = table(&mut config, &["plugins", layout.runtime, "cni"])?;
        match cni.get_mut("bin_dirs").and_then(Item::as_array_mut).filter(|folders| !folders.is_empty()) {
            Some(folders) if folders.iter().any(|listed| listed.as_str() == Some(folder)) => {}
            Some(folders) => folders.insert(0, folder),
            None => set(cni, "bin_dir", folder.as_str()),
        }
    }
    if let Some(systemd) = wanted.systemd_cgroup {
        let path = ["plugins", layout.runtime, "containerd", "runtimes"];
        // In containerd 1, a table for runc replaces the whole default one, its type included.
        table(&mut config, &[&path[..], &["runc"]].concat())?.entry("runtime_type").or_insert(value(RUNC_SHIM));
        let runtimes = table(&mut config, &path)?.iter();
        let like_runc =
            runtimes.filter(|(_, runtime)| runtime.get("runtime_type").and_then(Item::as_str) == Some(RUNC_SHIM));
        for name in like_runc.map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
            set(table(&mut config, &[&path[..], &[&name, "options"]].concat())?, "SystemdCgroup", systemd);
        }
    }
    Ok(config.to_string())
}

/// A hosts.toml in which the mirror at `api_root` is tried first, and all else is as it was.
pub fn with_mirror(existing: &str, api_root: &str) -> Result<String, String> {
    let entry = mirror_entry(api_root)?;
    let parse = |text: &str| {
        text.trim_start_matches('\u{feff}').parse::<DocumentMut>().map_err(|error| error.message().to_owned())
    };
    if get(&parse(existing)?, &["host", api_root]).is_some() {
        return Ok(existing.to_owned());
    }
    // A file that holds only joinctl's entry for another mirror is replaced.
    if existing.starts_with("[host.") && existing.split_inclusive('\n').skip(1).eq(entry.split_inclusive('\n').skip(1))
    {
        return Ok(entry);
    }
    let mut lines: Vec<String> = existing.lines().map(|line| format!("{line}\n")).collect();
    let first_table = lines.iter().position(|line| line.trim_start().starts_with("[host"));
    lines.insert(first_table.unwrap_or(lines.len()), entry);
    let merged = lines.concat();
    parse(&merged).map(|_| merged.clone())
}

/// Its layout is a stored format: `with_mirror` knows joinctl's own files by it.
fn mirror_entry(api_root: &str) -> Result<String, String> {
    let mut document = DocumentMut::new();
    let mirror = table(&mut document, &["host", api_root])?;
    set(mirror, "capabilities", Array::from_iter(["pull", "resolve"]));
    set(mirror, "override_path", true);
    for (mut key, _) in mirror.iter_mut() {
        key.leaf_decor_mut().set_prefix("  ");
    }
    Ok(document.to_string())
}

/// A hosts.toml that sends every pull to `api_root`.
pub fn with_only_server(api_root: &str) -> String {
    let mut document = DocumentMut::new();
    document.insert("server", value(api_root));
    document.insert("override_path", value(true));
    // containerd 1.7 insists on the table of mirrors, even an empty one.
    document.insert("host", Item::Table(Table::new()));
    document.to_string()
}

/// Version 1 of the format names plugins in a way that version 2 refuses.
fn uses_short_plugin_names(config: &DocumentMut) -> bool {
    let tables = config.get("plugins").and_then(Item::as_table_like).into_iter().flat_map(|plugins| plugins.iter());
    let listed = ["disabled_plugins", "required_plugins"].into_iter().flat_map(|key| strings(config.get(key)));
    tables.map(|(name, _)| name.to_owned()).chain(listed).any(|name| !name.contains('.'))
}

fn table<'a>(config: &'a mut DocumentMut, path: &[&str]) -> Result<&'a mut dyn TableLike, String> {
    let mut current: &mut dyn TableLike = config.as_table_mut();
    for key in path {
        if !current.contains_key(key) {
            let mut new = Table::new();
            new.set_implicit(true);
            current.insert(key, Item::Table(new));
        }
        current =
            current.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(|| format!("{key} is not a table"))?;
    }
    Ok(current)
}

/// Keeps the comments around a value that is already there.
fn set(table: &mut dyn TableLike, key: &str, new: impl Into<toml_edit::Value>) {
    let mut new = new.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(key, value(new))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wanted() -> DesiredSettings {
        DesiredSettings {
            systemd_cgroup: Some(true),
            pause_image: Some("registry.k8s.io/pause:3.10.1".into()),
            cni_folder: Some(CNI_FOLDER.into()),
            reads_hosts_folder: true,
        }
    }

    #[test]
    fn every_format_gets_the_settings_once() {
        for existing in [
            "",
            "\u{feff}# Docker's\r\ndisabled_plugins = [\"cri\"]\r\n",
            "disabled_plugins = [\"cri\", \"restart\"]\n[plugins.cri]\nsandbox_image = \"old\"\n",
            "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\nbin_dir = \"/usr/lib/cni\"\n",
            "version = 2\nplugins = { \"io.containerd.grpc.v1.cri\" = { enable_cdi = true } }\n",
            "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/usr/lib/cni']\n",
            "version = 4\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n",
        ] {
            let merged = merge(existing, &wanted()).unwrap();
            let settings = ContainerdSettings::from_dump(&merged).unwrap();
            assert!(settings.satisfy(&wanted()) && settings.systemd_cgroup == Some(true), "{merged}");
            assert_eq!(merge(&merged, &wanted()).unwrap(), merged);
        }
    }

    #[test]
    fn keeps_comments_and_other_runtimes() {
        let runtimes = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes";
        let existing = format!(
            "# ours\nversion = 2\nroot = \"/data\" # big disk\n[{runtimes}.nvidia]\nruntime_type = \"{RUNC_SHIM}\"\n\
             [{runtimes}.nvidia.options]\nSystemdCgroup = false # why\n[{runtimes}.kata]\nruntime_type = \"io.containerd.kata.v2\"\n"
        );
        let merged = merge(&existing, &wanted()).unwrap();
        assert!(merged.starts_with("# ours\nversion = 2\nroot = \"/data\" # big disk\n"), "{merged}");
        assert!(merged.contains("SystemdCgroup = true # why") && !merged.contains("kata.options"), "{merged}");
    }

    #[test]
    fn a_mirror_replaces_the_one_that_an_earlier_run_wrote() {
        let stored =
            "[host.\"https://a.example/v2\"]\n  capabilities = [\"pull\", \"resolve\"]\n  override_path = true\n";
        assert_eq!(with_mirror("", "https://a.example/v2").unwrap(), stored);
        assert_eq!(with_mirror(stored, "https://b.example/v2").unwrap(), stored.replace("a.example", "b.example"));
    }

    #[test]
    fn refuses_what_it_cannot_read() {
        assert!(merge("version = ", &wanted()).is_err());
        assert_eq!(merge("version = 2\nplugins = 1", &wanted()), Err("plugins is not a table".into()));
        assert!(ContainerdSettings::from_dump("containerd: failed to load TOML: (1, 1): oops").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_merge_is_refused_or_valid(lines in prop::collection::vec("version = [0-4]|\\[plugins(\\.cri)?(\\.cni)?\\]|(cni|bin_dirs?|containerd) = (1|\\[\\]|\\{\\}|'x')|.{0,9}", 0..5)) {
            if let Ok(merged) = merge(&lines.join("\n"), &wanted()) {
                prop_assert!(ContainerdSettings::from_dump(&merged).unwrap().satisfy(&wanted()), "{}", merged);
            }
        }
    }
}
