//! A plain list, with one `[user@]host[:port]` on each line.

use crate::error::{Error, Location};
use crate::tree::Tree;
use crate::{host_name, text};

pub fn read(text: &str, file: &Location, tree: &mut Tree) -> Result<(), Error> {
    for (number, line) in text::significant_lines(text) {
        let location = file.at_line(number);
        let entry = line.split('#').next().unwrap_or_default().trim();
        if entry.contains(|character: char| character.is_whitespace() || character == ',') {
            return Err(location.error("a host list must have one [user@]host[:port] on each line"));
        }
        let entry = entry.strip_prefix("ssh://").map_or(entry, |rest| rest.trim_end_matches('/'));
        let (user, hosts) = entry.rsplit_once('@').map_or((None, entry), |(user, hosts)| (Some(user), hosts));
        if user.is_some_and(|user| !host_name::is_user(user)) {
            return Err(location.error("the text before @ is not a user name"));
        }
        let (names, port) = host_name::expand(hosts).map_err(|problem| location.error(problem))?;
        for name in names {
            tree.add_listed_host(&name, user, port, &location)?;
        }
    }
    Ok(())
}
