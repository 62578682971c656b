//! A login's settings, from where the `openstack` command takes them: clouds.yaml and secure.yaml, or `OS_*`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use joinctl_model::formats::yaml;
use joinctl_model::text;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// What the environment may add to an entry. A project or a domain from there could be another cloud's.
const FROM_ENVIRONMENT: [&str; 5] = ["password", "application_credential_secret", "cacert", "region_name", "interface"];

/// The variables that start with `OS_`, and the few that say where files are.
pub type Environment = BTreeMap<String, String>;

/// It holds secrets, so it has no `Debug`.
pub struct Settings {
    /// The entry's name, if they are from a file.
    pub entry: Option<String>,
    values: BTreeMap<String, String>,
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The first of these that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is(&self, name: &str, wanted: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(wanted))
    }

    pub fn load(entry: Option<&str>, environment: &Environment) -> Result<Self, String> {
        let variables = environment.iter().filter_map(|(name, value)| Some((name.strip_prefix("OS_")?, value)));
        let variables = variables.map(|(name, value)| (name.to_lowercase(), value.clone()));
        let given = Self { entry: None, values: variables.collect() };
        let entry = entry.or(given.get("cloud"));
        if entry.is_none() && given.get("auth_url").is_some() {
            return Ok(given);
        }
        let Some((path, mut clouds)) = read_first("clouds", given.get("client_config_file"), environment)? else {
            return Err(
                "there is no clouds.yaml in ., ~/.config/openstack or /etc/openstack, and no OS_AUTH_URL".into()
            );
        };
        if let Some((_, secrets)) = read_first("secure", given.get("client_secure_file"), environment)? {
            yaml::merge(&mut clouds, &secrets);
        }
        let names: Vec<&str> = clouds["clouds"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect();
        let has = format!("{} has {}", path.display(), if names.is_empty() { "none".into() } else { names.join(", ") });
        let name = match (entry, &names[..]) {
            (Some(name), _) if names.contains(&name) => name,
            (Some(name), _) => return Err(format!("there is no cloud called {name}; {has}")),
            (None, [only]) => only,
            (None, _) => return Err(format!("no cloud is chosen with OS_CLOUD; {has}")),
        };
        let mut values = flattened(&clouds["clouds"][name]);
        for (key, value) in FROM_ENVIRONMENT.iter().filter_map(|key| Some((*key, given.get(key)?))) {
            // As with `openstack`, the variable chooses among the regions of the cloud that the environment chose.
            let overrides = key == "region_name" && given.get("cloud") == Some(name);
            if overrides || !values.contains_key(key) {
                values.insert(key.to_owned(), value.to_owned());
            }
        }
        Ok(Self { entry: Some(name.to_owned()), values })
    }
}

fn flattened(entry: &Value) -> BTreeMap<String, String> {
    let fields = [entry, &entry["auth"]].into_iter().flat_map(|part| part.as_object().into_iter().flatten());
    let scalars = fields.filter(|(_, value)| !value.is_object() && !value.is_array());
    let mut values: BTreeMap<_, _> =
        scalars.filter_map(|(name, value)| Some((name.replace('-', "_"), yaml::text(value)?))).collect();
    let region = &entry["regions"][0];
    if let Some(first) = region.as_str().or(region["name"].as_str()) {
        values.entry("region_name".to_owned()).or_insert(first.to_owned());
    }
    values
}

fn read_first(stem: &str, named: Option<&str>, environment: &Environment) -> Result<Option<(PathBuf, Value)>, String> {
    let under = |variable: &str, rest: &str| environment.get(variable).map(|folder| Path::new(folder).join(rest));
    let folders = [
        Some(PathBuf::from(".")),
        under("XDG_CONFIG_HOME", "openstack"),
        under("HOME", ".config/openstack"),
        Some(PathBuf::from("/etc/openstack")),
    ];
    let usual = folders.into_iter().flatten();
    let usual = usual.flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(format!("{stem}.{end}"))));
    let Some(path) = named.map(PathBuf::from).into_iter().chain(usual).find(|path| path.exists()) else {
        return Ok(None);
    };
    let parsed =
        read(&path).and_then(|text| yaml::strictly(&text).map_err(|error| format!("{}: {error}", path.display())));
    Ok(Some((path, parsed?)))
}

pub fn read(path: &Path) -> Result<String, String> {
    let cannot = |reason: &dyn std::fmt::Display| format!("cannot read {}: {reason}", path.display());
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(path);
    opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| cannot(&error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(cannot(&format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    text::decode(&bytes).map_err(|error| cannot(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOUDS: &str = "\u{feff}# ours\r\nclouds:\r\n  prod:\r\n    regions: [{name: north}, south]\r\n    auth:\r\n      \
        auth-url: https://keystone.example\r\n      username: ops\r\n      project_id: 1234\r\n  test: {auth: {username: qa}}\r\n";

    fn load(entry: Option<&str>, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".config/openstack");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("clouds.yaml"), CLOUDS).unwrap();
        std::fs::write(folder.join("secure.yml"), "clouds: {prod: {auth: {password: hidden}}}").unwrap();
        let variables = variables.iter().copied().chain([("HOME", home.path().to_str().unwrap())]);
        Settings::load(entry, &variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn an_entry_is_read_with_its_secrets_and_takes_no_project_or_region_from_another_clouds_variables() {
        let others = [("OS_CLOUD", "test"), ("OS_PROJECT_NAME", "qa"), ("OS_PASSWORD", "qa"), ("OS_REGION_NAME", "x")];
        let settings = load(Some("prod"), &others).unwrap();
        let values = ["auth_url", "password", "project_id", "project_name", "region_name"].map(|key| settings.get(key));
        assert_eq!(values, [Some("https://keystone.example"), Some("hidden"), Some("1234"), None, Some("north")]);
    }

    #[test]
    fn the_environment_chooses_an_entry_or_stands_for_one() {
        let chosen = load(None, &[("OS_CLOUD", "prod"), ("OS_REGION_NAME", "south")]).unwrap();
        assert_eq!((chosen.get("username"), chosen.get("region_name")), (Some("ops"), Some("south")));
        let alone = load(None, &[("OS_AUTH_URL", "https://other.example"), ("OS_USERNAME", "me")]).unwrap();
        assert_eq!((alone.get("username"), alone.get("password")), (Some("me"), None));
        assert!(load(None, &[]).err().unwrap().ends_with("clouds.yaml has prod, test"));
        assert!(load(Some("prd"), &[]).err().unwrap().starts_with("there is no cloud called prd"));
    }
}
