//! Reads `nft -a list ruleset` for the text of each rule, and for details that some versions omit from the JSON.

use std::collections::BTreeMap;

use crate::firewall::model::Family;

#[derive(Default)]
pub struct Listing<'a> {
    tables: BTreeMap<(Family, &'a str), ListedTable<'a>>,
}

#[derive(Default)]
pub struct ListedTable<'a> {
    pub flags: Vec<&'a str>,
    /// By chain and handle.
    pub rules: BTreeMap<(&'a str, u64), &'a str>,
    /// By chain.
    pub devices: BTreeMap<&'a str, Vec<&'a str>>,
    has_hook: bool,
}

impl<'a> Listing<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut listing = Self::default();
        let mut table = None;
        let mut chain = None;
        let mut in_object = false;
        for line in text.lines().map(str::trim) {
            let mut words = line.split_whitespace();
            let first = words.next();
            let second = words.next();
            let third = words.next();
            if first == Some("table") {
                table = second.and_then(Family::named).zip(third);
                chain = None;
                in_object = false;
            }
            let Some(listed) = table.map(|key| listing.tables.entry(key).or_default()) else { continue };
            match (first, chain) {
                (Some("table"), _) => {}
                (Some("}"), _) => {
                    chain = None;
                    in_object = false;
                }
                (Some("chain"), None) => chain = second,
                (Some("flags"), None) if !in_object => listed.flags = names(line).skip(1).collect(),
                (Some(_), None) => in_object |= line.contains('{'),
                (Some("type"), Some(chain)) => {
                    listed.has_hook = true;
                    let devices = names(line).skip_while(|word| !word.starts_with("device")).skip(1);
                    listed.devices.insert(chain, devices.take_while(|word| *word != "priority").collect());
                }
                (_, Some(chain)) => {
                    if let Some((rule, Ok(handle))) = line.rsplit_once(" # handle ").map(|(a, b)| (a, b.parse())) {
                        listed.rules.insert((chain, handle), rule);
                    }
                }
                (None, None) => {}
            }
        }
        listing
    }

    pub fn table<'b>(&'b self, family: Family, name: &'b str) -> Option<&'b ListedTable<'b>> {
        let tables: &BTreeMap<(Family, &str), ListedTable> = &self.tables;
        tables.get(&(family, name))
    }

    /// The tables that packets pass through.
    pub fn hooked_tables(&self) -> impl Iterator<Item = (Family, &'a str)> {
        self.tables.iter().filter(|(_, table)| table.has_hook).map(|(key, _)| *key)
    }
}

fn names(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', ',', '"', '{', '}', '=', ';']).filter(|word| !word.is_empty())
}
