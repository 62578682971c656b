//! Recognises an SSH key, since `-i` is also OpenSSH's flag for one.

use std::path::Path;

use crate::error::{Error, Location};
use crate::{files, text};

pub fn refuse_content(text: &str, location: &Location) -> Result<(), Error> {
    let is_key = text::significant_lines(text).next().is_some_and(|(_, line)| starts_a_key(line))
        || text.lines().any(|line| line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY"));
    if is_key {
        return Err(location.error("this is an SSH key, and -i takes an inventory. Give a private key with --ssh-key"));
    }
    Ok(())
}

/// `-i "$KEY"` would otherwise print the key as the name of a missing file.
pub fn refuse_argument(path: &Path) -> Result<(), Error> {
    let argument = path.to_string_lossy();
    refuse_content(&argument, &Location::named("-i"))?;
    let name = files::file_name(path);
    let is_named_like_a_key = name.starts_with("id_") || ["pem", "ppk", "key"].contains(&&*files::extension(path));
    if is_named_like_a_key && !path.exists() {
        return Err(Location::of_path(path)
            .error("there is no such file. -i takes an inventory; give an SSH key with --ssh-key"));
    }
    Ok(())
}

fn starts_a_key(line: &str) -> bool {
    const PREFIXES: [&str; 5] =
        ["-----BEGIN ", "---- BEGIN SSH2", "PuTTY-User-Key-File-", "SSH PRIVATE KEY FILE", "b3BlbnNzaC1rZXktdjE"];
    const BASE64_OF_PEM: &str = "LS0tLS1CRUdJTi";
    let is_public_key = ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| line.starts_with(kind)) && line.contains(" AAAA");
    is_public_key || line.starts_with(BASE64_OF_PEM) || PREFIXES.iter().any(|prefix| line.starts_with(prefix))
}
