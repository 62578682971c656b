//! Ansible's YAML format, which may also be written as JSON.

use std::sync::Arc;

use crate::error::Error;
use crate::host_name;
use crate::tree::{GroupId, Tree};
use crate::value::{Kind, Map, Value};

pub fn read(groups: &Map, tree: &mut Tree) -> Result<(), Error> {
    groups.iter().try_for_each(|(name, body)| read_group(name, body, tree).map(drop))
}

fn read_group(name: &str, body: &Value, tree: &mut Tree) -> Result<GroupId, Error> {
    let group = tree.add_group(name, &body.location)?;
    for (key, section) in body.as_map("a group")?.iter() {
        match key.as_str() {
            "hosts" => {
                for (hosts, variables) in entries(section, key)?.iter() {
                    let location = &variables.location;
                    let (names, port) = host_name::expand(hosts).map_err(|problem| location.error(problem))?;
                    let variables = variables.as_map("a host's variables");
                    names.iter().try_for_each(|name| tree.add_host(name, port, group, &variables, location))?;
                }
            }
            "children" => {
                for (name, body) in entries(section, key)?.iter() {
                    let child = read_group(name, body, tree)?;
                    tree.add_child(group, child, &body.location)?;
                }
            }
            "vars" => tree.set_group_variables(group, section)?,
            // Ansible only warns, and the hosts under a misspelt key go missing.
            _ => return Err(section.location.error("a group may contain only `hosts`, `children` and `vars`")),
        }
    }
    Ok(group)
}

/// A single name is allowed instead of a mapping.
fn entries(section: &Value, key: &str) -> Result<Arc<Map>, Error> {
    match &section.kind {
        Kind::Text(name) => Ok(Arc::new(Map::from([(name.to_string(), Value::new(Kind::Null, &section.location))]))),
        _ => section.as_map(&format!("`{key}`")),
    }
}
