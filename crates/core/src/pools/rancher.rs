//! Turns one of Rancher's OpenStack node templates, or one of its machine configs, into a Pool.

use std::collections::BTreeMap;

use joinctl_model::formats::yaml;
use joinctl_model::pool::{PoolDocument, PoolName, read_spec};
use serde_json::{Value, json};

/// A field of the Pool, and Rancher's options for it. An ID outranks a name, as it does there.
const FIELDS: [(&str, &[&str]); 9] = [
    ("region", &["region"]),
    ("flavor", &["flavorId", "flavorName"]),
    ("image", &["imageId", "imageName"]),
    ("network", &["netId", "netName"]),
    ("keyPair", &["keypairName"]),
    ("floatingIpPool", &["floatingipPool"]),
    ("zone", &["availabilityZone"]),
    ("serverGroup", &["serverGroupId", "serverGroupName"]),
    ("sshUser", &["sshUser"]),
];
/// Those that belong in clouds.yaml.
const LOGIN: [&str; 20] = [
    "authUrl",
    "endpointType",
    "cacert",
    "insecure",
    "username",
    "userId",
    "password",
    "domainId",
    "domainName",
    "userDomainId",
    "userDomainName",
    "tenantId",
    "tenantName",
    "tenantDomainId",
    "tenantDomainName",
    "applicationCredentialId",
    "applicationCredentialName",
    "applicationCredentialSecret",
    "cloudCredentialId",
    "cloudCredentialName",
];
/// What Rancher fills in by itself, and what a Pool does anyway.
const DEFAULTS: [(&str, &str); 5] = [
    ("activeTimeout", "200"),
    ("ipVersion", "4"),
    ("sshPort", "22"),
    ("volumeSize", "0"),
    ("useInternalIpAddress", "true"),
];
/// Rancher's own record of the template.
const BOOKKEEPING: [&str; 21] = [
    "actions",
    "annotations",
    "apiVersion",
    "baseType",
    "created",
    "createdTS",
    "creatorId",
    "description",
    "displayName",
    "driver",
    "id",
    "kind",
    "links",
    "metadata",
    "name",
    "namespaceId",
    "state",
    "status",
    "transitioning",
    "type",
    "uuid",
];

pub struct ImportOptions {
    pub name: Option<PoolName>,
    /// The entry of clouds.yaml.
    pub cloud: Option<String>,
    pub replicas: u32,
}

/// The options that are set, and have not been carried over yet.
struct Options(BTreeMap<String, Value>);

impl Options {
    fn take(&mut self, name: &str) -> Option<Value> {
        let key = self.0.keys().find(|key| key.eq_ignore_ascii_case(name))?.clone();
        self.0.remove(&key)
    }

    fn text(&mut self, name: &str) -> Option<String> {
        yaml::text(&self.take(name)?)
    }
}

fn is_set(name: &str, value: &Value) -> bool {
    let text = yaml::text(value).unwrap_or_default();
    !["", "false", "[]", "{}"].contains(&text.as_str()) && !DEFAULTS.contains(&(name, text.as_str()))
}

/// The Pool, and a sentence for each thing that it does not carry. None of them repeats a value.
pub fn import(text: &str, wanted: &ImportOptions) -> Result<(PoolDocument, Vec<String>), String> {
    let template = yaml::strictly(text)?;
    let config =
        [&template["openstackConfig"], &template["spec"]["openstackConfig"]].into_iter().find(|part| part.is_object());
    if config.is_none() && template["kind"] != "OpenstackConfig" {
        return Err("it has no openstackConfig, and is not an OpenstackConfig; give one OpenStack node template".into());
    }
    let parts = [&template, &template["spec"]].into_iter().chain(config);
    let fields = parts.flat_map(|part| part.as_object().into_iter().flatten());
    let is_option = |name: &str| !BOOKKEEPING.contains(&name) && !["spec", "openstackConfig"].contains(&name);
    let set = fields.filter(|(name, value)| is_option(name) && is_set(name, value));
    let mut options = Options(set.map(|(name, value)| (name.clone(), value.clone())).collect());

    let openstack = openstack(&mut options, wanted.cloud.as_deref());
    let node = node(&mut options);
    let spec = read_spec(&json!({"replicas": wanted.replicas, "node": node, "openstack": openstack}))?;
    let titles = [&template["spec"]["displayName"], &template["name"], &template["metadata"]["name"]];
    let title = titles.into_iter().find_map(Value::as_str).unwrap_or_default().to_lowercase();
    let words: Vec<&str> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name =
        wanted.name.clone().or(words.join("-").parse().ok()).ok_or("its name will not do for a pool; give --name")?;
    Ok((PoolDocument { name, spec }, notes(options)))
}

fn openstack(options: &mut Options, cloud: Option<&str>) -> Value {
    let mut openstack = json!({"cloud": cloud});
    for (field, names) in FIELDS {
        let values: Vec<String> = names.iter().filter_map(|name| options.text(name)).collect();
        openstack[field] = json!(values.first());
    }
    let groups = options.text("secGroups").unwrap_or_default();
    openstack["securityGroups"] = groups.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    openstack["configDrive"] = options.take("configDrive").is_some().into();
    // Without bootFromVolume, those options are for a data volume.
    if options.take("bootFromVolume").is_some() {
        let size = options.text("volumeSize").and_then(|size| size.parse::<u64>().ok());
        openstack["bootVolume"] = json!({"size": size, "type": options.text("volumeType")});
    }
    openstack
}

fn node(options: &mut Options) -> Value {
    let mut labels = options.take("labels").and_then(|labels| labels.as_object().cloned()).unwrap_or_default();
    labels.retain(|key, _| !key.contains("cattle.io/"));
    let taints = options.take("nodeTaints").and_then(|taints| taints.as_array().cloned()).unwrap_or_default();
    let spelled = taints.iter().map(|taint| {
        let [key, value, effect] = ["key", "value", "effect"].map(|part| yaml::text(&taint[part]).unwrap_or_default());
        format!("{key}={value}:{effect}")
    });
    json!({"labels": labels, "taints": spelled.collect::<Vec<_>>()})
}

fn notes(mut options: Options) -> Vec<String> {
    let login: Vec<&str> = LOGIN.into_iter().filter(|name| options.take(name).is_some()).collect();
    let login =
        (!login.is_empty()).then(|| format!("A Pool holds no login. Put these in clouds.yaml: {}.", login.join(", ")));
    let left = options.0.into_keys().map(|name| {
        let why = match name.as_str() {
            "privateKeyFile" => "a Pool holds no key; give it to joinctl with --ssh-key",
            "userDataFile" => "joinctl writes the user data; put what it did into the image",
            "activeTimeout" => "the nearest is spec.joinTimeout, which covers the whole join",
            "sshPort" => "give it to joinctl with --ssh-port",
            _ if name.starts_with("volume") => "a pool's machines have only a boot volume, which joinctl makes",
            _ if name.starts_with("engine") => "that is for Docker, and joinctl installs containerd",
            _ => "a Pool has nothing like it",
        };
        format!("{name} is not carried over: {why}.")
    });
    login.into_iter().chain(left).collect()
}
