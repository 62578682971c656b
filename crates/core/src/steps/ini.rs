//! Writes systemd units, and other files with one setting on each line.

use std::fmt::Display;

pub(crate) struct Ini {
    text: String,
    separator: char,
    indent: &'static str,
}

impl Ini {
    /// With `key=value` lines.
    pub fn new() -> Self {
        Self { text: String::new(), separator: '=', indent: "" }
    }

    /// With OpenSSH's `Key value` lines.
    pub fn for_ssh() -> Self {
        Self { separator: ' ', ..Self::new() }
    }

    pub fn section(mut self, name: &'static str) -> Self {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        self.text.extend([gap, "[", name, "]\n"]);
        self
    }

    /// Starts a block of sshd's settings.
    pub fn match_user(self, name: &str) -> Self {
        Self { indent: "  ", ..self.set("Match User", name) }
    }

    /// Values come from validated types. Even so, none can start another line, or continue on the next.
    pub fn set(mut self, key: &'static str, value: impl Display) -> Self {
        let value = value.to_string().replace(char::is_control, " ");
        self.text += &format!("{}{key}{}{}\n", self.indent, self.separator, value.trim_end_matches('\\'));
        self
    }

    pub fn text(self) -> String {
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_on_its_line() {
        let unit =
            Ini::new().section("Unit").set("Description", "a\nExecStart=b\\").section("Service").set("User", "c");
        assert_eq!(unit.text(), "[Unit]\nDescription=a ExecStart=b\n\n[Service]\nUser=c\n");
    }
}
