//! Reads `nft -j list ruleset`.

mod expr;
mod listing;
mod statement;

use std::collections::BTreeMap;

use serde_json::Value as Json;

use self::listing::ListedTable;
pub use self::listing::Listing;
use self::statement::Sets;
use super::logic::{Pattern, Truth};
use super::model::{Backend, BaseChain, Chain, ChainRule, Family, Field, Hook, Match, Table};

/// None when the text is not nft's JSON.
pub fn parse(json: &str, listing: &Listing) -> Option<Vec<Table>> {
    let document: Json = serde_json::from_str(json).ok()?;
    let mut by_table: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (kind, object) in document.get("nftables")?.as_array()?.iter().filter_map(tagged) {
        let table = text(object, if kind == "table" { "name" } else { "table" });
        if let Some(key) = text(object, "family").and_then(Family::named).zip(table) {
            by_table.entry(key).or_default().push((kind, object));
        }
    }
    by_table.into_iter().map(|((family, name), objects)| table(family, name, &objects, listing)).collect()
}

fn table(family: Family, name: &str, objects: &[(&str, &Json)], listing: &Listing) -> Option<Table> {
    let listed = listing.table(family, name);
    let mut table = Table::new(Backend::Nft, family, name);
    let mut sets = Sets::new(objects);
    for (kind, object) in objects {
        match *kind {
            "table" => {
                table.is_active = !has_flag(object, listed, "dormant");
                table.is_owned = has_flag(object, listed, "owner") == Truth::Yes;
            }
            "chain" => {
                let name = text(object, "name")?;
                let base = if object.get("hook").is_some() { Some(base(object, name, listed)?) } else { None };
                table.chains.insert(name.to_owned(), Chain { base, rules: Vec::new() });
            }
            "rule" => {
                let chain = text(object, "chain")?;
                let statements = object.get("expr")?;
                let number = object.get("handle").and_then(Json::as_u64).unwrap_or_default();
                let words = listed.and_then(|listed| listed.rules.get(&(chain, number)));
                let text = words.map_or_else(|| statements.to_string(), |words| without_counter(words));
                let steps = statement::steps(statements.as_array()?, &mut sets);
                let is_native = !statements.as_array()?.iter().all(could_be_from_iptables);
                table.chains.get_mut(chain)?.rules.push(ChainRule {
                    number,
                    text,
                    steps,
                    is_from_nft: true,
                    is_native,
                });
            }
            _ => {}
        }
    }
    Some(table)
}

fn could_be_from_iptables(statement: &Json) -> bool {
    match tagged(statement) {
        Some(("match", body)) => {
            let has = |path| body.pointer(path).is_some();
            let is_lookup = has("/right/set") || text(body, "right").is_some_and(|name| name.starts_with('@'));
            !is_lookup && ["/left/payload", "/left/meta", "/left/&"].into_iter().any(has)
        }
        Some((kind, _)) => {
            matches!(kind, "xt" | "counter" | "limit" | "log" | "accept" | "drop" | "return" | "jump" | "goto")
        }
        None => false,
    }
}

/// nft 1.0.6 prints some unrelated string in the JSON in place of a table's only flag.
fn has_flag(table: &Json, listed: Option<&ListedTable>, flag: &str) -> Truth {
    if let Some(listed) = listed {
        return listed.flags.contains(&flag).into();
    }
    Truth::any(one_or_many(table.get("flags")).iter().map(|printed| match printed.as_str() {
        Some(printed @ ("dormant" | "owner" | "persist")) => (printed == flag).into(),
        _ => Truth::Maybe,
    }))
}

fn base(chain: &Json, name: &str, listed: Option<&ListedTable>) -> Option<BaseChain> {
    let hook = Hook::named(text(chain, "hook")?)?;
    let mut devices: Vec<_> = one_or_many(chain.get("dev")).iter().filter_map(Json::as_str).collect();
    devices.extend(listed.and_then(|listed| listed.devices.get(name)).into_iter().flatten());
    let on_devices = |field: Field| match devices.is_empty() {
        true => Match::UNKNOWN,
        false => Match::In(field.into(), devices.iter().map(|name| Pattern::interface(name, '*')).collect()),
    };
    Some(BaseChain {
        hook,
        priority: chain.get("prio")?.as_i64()?,
        is_nat: text(chain, "type") == Some("nat"),
        drops_by_policy: text(chain, "policy") == Some("drop"),
        applies: match hook {
            Hook::Ingress => on_devices(Field::InInterface),
            Hook::Egress => on_devices(Field::OutInterface),
            _ => Match::Always(Truth::Yes),
        },
    })
}

/// Counts would make the same rule read differently on each run.
fn without_counter(rule: &str) -> String {
    let Some((before, counts)) = rule.split_once("counter packets ") else { return rule.to_owned() };
    let after = counts.splitn(4, ' ').nth(3).unwrap_or_default();
    format!("{before}counter {after}").trim_end().to_owned()
}

/// nft writes each thing as an object with one key, which names its kind.
fn tagged(json: &Json) -> Option<(&str, &Json)> {
    json.as_object()?.iter().next().map(|(kind, body)| (kind.as_str(), body))
}

fn text<'a>(object: &'a Json, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn one_or_many(json: Option<&Json>) -> &[Json] {
    match json {
        Some(Json::Array(many)) => many,
        Some(one) => std::slice::from_ref(one),
        None => &[],
    }
}
