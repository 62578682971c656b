//! The JSON of `ansible-inventory --list`, and of inventory scripts.

use std::sync::Arc;

use crate::error::{Error, Location};
use crate::tree::{GroupId, Tree};
use crate::value::{Kind, Map, Value};

/// A listing has lists where the YAML format has mappings.
pub fn recognises(groups: &Map) -> bool {
    let is_list = |value: &Value| matches!(value.kind, Kind::List(_));
    let has_list = |body: &Value| match &body.kind {
        Kind::Map(body) => ["hosts", "children"].iter().any(|key| body.get(*key).is_some_and(is_list)),
        _ => is_list(body),
    };
    groups.contains_key("_meta") || groups.values().any(has_list)
}

pub fn read(groups: &Map, tree: &mut Tree) -> Result<(), Error> {
    let meta = groups.get("_meta").map(|meta| meta.as_map("`_meta`")).transpose()?.unwrap_or_default();
    let hostvars = meta.get("hostvars").map(|all| all.as_map("`hostvars`")).transpose()?.unwrap_or_default();
    for (name, body) in groups.iter().filter(|(name, _)| *name != "_meta") {
        let group = tree.add_group(name, &body.location)?;
        if matches!(body.kind, Kind::List(_)) {
            read_hosts(body, group, &hostvars, tree)?;
            continue;
        }
        for (key, section) in body.as_map("a group")?.iter() {
            match key.as_str() {
                "hosts" => read_hosts(section, group, &hostvars, tree)?,
                "children" => {
                    for (name, location) in names(section)? {
                        let child = tree.add_group(name, location)?;
                        tree.add_child(group, child, location)?;
                    }
                }
                "vars" => tree.set_group_variables(group, section)?,
                _ => return Err(section.location.error("a group may contain only `hosts`, `children` and `vars`")),
            }
        }
    }
    Ok(())
}

fn read_hosts(list: &Value, group: GroupId, hostvars: &Map, tree: &mut Tree) -> Result<(), Error> {
    for (name, location) in names(list)? {
        let variables = hostvars.get(name).map_or(Ok(Arc::default()), |found| found.as_map("a host's variables"));
        tree.add_host(name, None, group, &variables, location)?;
    }
    Ok(())
}

fn names(list: &Value) -> Result<Vec<(&str, &Location)>, Error> {
    let items = match &list.kind {
        Kind::List(items) => &items[..],
        Kind::Null => &[],
        _ => return Err(list.location.error("`hosts` and `children` must be lists in all groups, or in none")),
    };
    let mut names = Vec::new();
    for item in items {
        let (Kind::Text(name) | Kind::Unsafe(name) | Kind::Number(name)) = &item.kind else {
            return Err(item.location.error("this item must be the name of a host or a group"));
        };
        names.push((&**name, &item.location));
    }
    Ok(names)
}
