//! Reads Pools from a file or from the cluster. Each fault is named by its path.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{API_VERSION, PoolName, PoolSpec};
use crate::formats::yaml;
use crate::redact;

const MAX_POOLS: usize = 100;

#[derive(Clone, Debug)]
pub struct PoolDocument {
    pub name: PoolName,
    pub spec: PoolSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    spec: &'a PoolSpec,
}

/// The rest of what `kubectl get -o yaml` prints there is the server's.
#[derive(Serialize, Deserialize)]
struct Metadata {
    name: PoolName,
}

impl PoolDocument {
    pub fn to_yaml(&self) -> String {
        let metadata = Metadata { name: self.name.clone() };
        yaml::write(&Written { api_version: API_VERSION, kind: "Pool", metadata, spec: &self.spec })
    }
}

/// `list_hosts` turns a `hosts` that names an inventory into a list.
pub fn documents(
    text: &str,
    list_hosts: &dyn Fn(&Value) -> Result<Vec<String>, String>,
) -> Result<Vec<PoolDocument>, String> {
    let objects = yaml::objects(text)?;
    if objects.len() > MAX_POOLS {
        return Err(format!("it has more than {MAX_POOLS} objects"));
    }
    let has_several = objects.len() > 1;
    let mut pools: Vec<PoolDocument> = Vec::new();
    for (object, number) in objects.into_iter().zip(1..) {
        let place = |fault: String| if has_several { format!("object {number}: {fault}") } else { fault };
        let pool = document(object, list_hosts).map_err(place)?;
        if pools.iter().any(|other| other.name == pool.name) {
            return Err(place(format!("metadata.name: there is already a pool called {}", pool.name)));
        }
        pools.push(pool);
    }
    Ok(pools)
}

fn document(
    mut object: Value,
    list_hosts: &dyn Fn(&Value) -> Result<Vec<String>, String>,
) -> Result<PoolDocument, String> {
    for (field, wanted) in [("apiVersion", API_VERSION), ("kind", "Pool")] {
        if object[field] != wanted {
            return Err(format!("{field}: it must be {wanted}"));
        }
    }
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(field) =
        fields.find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str()))
    {
        return Err(format!("{field}: unknown field, expected `metadata` or `spec`"));
    }
    if object["metadata"]["name"].is_null() {
        return Err("metadata.name: the pool has no name".into());
    }
    let Metadata { name } = typed("metadata", &object["metadata"])?;
    if let Some(hosts) = object.pointer_mut("/spec/hosts").filter(|hosts| hosts.is_object()) {
        *hosts = list_hosts(hosts).map_err(|fault| format!("spec.hosts: {fault}"))?.into();
    }
    Ok(PoolDocument { name, spec: read_spec(&object["spec"])? })
}

pub fn read_spec(spec: &Value) -> Result<PoolSpec, String> {
    let mut spec = spec.clone();
    normalise(&mut spec);
    let spec: PoolSpec = typed("spec", &spec)?;
    spec.check()?;
    Ok(spec)
}

/// YAML reads `zone: 1` as a number, and a list whose items are all commented out as null.
fn normalise(spec: &mut Value) {
    let as_text = |value: &mut Value| {
        // `1.10` and `yes` would not come back as they were written, so they stay faults.
        if value.is_u64() {
            *value = value.to_string().into();
        }
    };
    for pointer in ["/openstack/flavor", "/openstack/zone", "/azure/zone"] {
        spec.pointer_mut(pointer).into_iter().for_each(as_text);
    }
    let labels = spec.pointer_mut("/node/labels").and_then(Value::as_object_mut);
    labels.into_iter().flat_map(|labels| labels.values_mut()).for_each(as_text);
    for pointer in ["/node", "/openstack", "/aws", "/azure", ""] {
        if let Some(fields) = spec.pointer_mut(pointer).and_then(Value::as_object_mut) {
            fields.retain(|_, value| !value.is_null());
        }
    }
}

fn typed<T: serde::de::DeserializeOwned>(root: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let path = if path == "." { root.to_owned() } else { format!("{root}.{path}") };
        let fault = error.inner().to_string().replace("expected u32", "expected a whole number that is not negative");
        redact::text(&format!("{path}: {fault}"))
    })
}
