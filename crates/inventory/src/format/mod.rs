//! Detects an inventory's format and reads it.

mod ini;
mod listing;
mod plain;
mod yaml;

use crate::error::{Error, Location};
use crate::tree::Tree;
use crate::value::{self, Kind};
use crate::{key_file, text};

const USE_A_LISTING: &str = "Pipe `ansible-inventory -i INVENTORY --list` into `-i -`";

#[derive(PartialEq)]
pub enum Variables {
    /// `group_vars` and `host_vars` may be next to the file.
    InAdjacentFiles,
    /// `ansible-inventory --list` has merged `group_vars` and `host_vars` already.
    Included,
}

pub fn read(text: &str, extension: &str, location: &Location, tree: &mut Tree) -> Result<Variables, Error> {
    key_file::refuse_content(text, location)?;
    if text.starts_with("#!") || text.starts_with("\u{7f}ELF") {
        return Err(location.error(format!("this is a program, which joinctl does not run. {USE_A_LISTING}")));
    }
    if text.contains('\0') {
        return Err(location.error("this is not a text file. If it is an SSH key, give it with --ssh-key"));
    }
    if ["yml", "yaml", "json"].contains(&extension) || opens_like_yaml(text) {
        return read_document(text, location, tree);
    }
    if text::significant_lines(text).any(|(_, line)| ini::is_only_valid_in_ini(line)) {
        ini::read(text, location, tree)?;
    } else {
        plain::read(text, location, tree)?;
    }
    Ok(Variables::InAdjacentFiles)
}

fn opens_like_yaml(text: &str) -> bool {
    let first_word = text::significant_lines(text).next().and_then(|(_, line)| line.split_whitespace().next());
    first_word.is_some_and(|word| {
        ["---", "-", "%YAML"].contains(&word) || word.starts_with('{') || (word.ends_with(':') && !word.ends_with("::"))
    })
}

fn read_document(text: &str, location: &Location, tree: &mut Tree) -> Result<Variables, Error> {
    let document = value::yaml::parse(text, location)?;
    let groups = document.as_map("an inventory")?;
    if let Some(plugin) = groups.get("plugin").filter(|plugin| matches!(plugin.kind, Kind::Text(_))) {
        let problem = format!("this configures an inventory plugin, which joinctl does not run. {USE_A_LISTING}");
        return Err(plugin.location.error(problem));
    }
    if listing::recognises(&groups) {
        listing::read(&groups, tree)?;
    } else {
        yaml::read(&groups, tree)?;
    }
    Ok(if groups.contains_key("_meta") { Variables::Included } else { Variables::InAdjacentFiles })
}
