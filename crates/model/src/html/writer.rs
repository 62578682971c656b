//! Writes HTML. Markup can only be a constant, so anything from a host is always escaped.

#[derive(Default)]
pub struct Writer(String);

impl Writer {
    pub fn markup(&mut self, markup: &'static str) -> &mut Self {
        self.0.push_str(markup);
        self
    }

    pub fn number(&mut self, number: usize) -> &mut Self {
        self.text(&number.to_string())
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        for character in text.replace("\r\n", "\n").chars() {
            match character {
                '&' => self.0.push_str("&amp;"),
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '"' => self.0.push_str("&quot;"),
                '\'' => self.0.push_str("&#39;"),
                '\n' | '\t' => self.0.push(character),
                _ if is_invisible(character) => self.0.extend(character.escape_unicode()),
                _ => self.0.push(character),
            }
        }
        self
    }

    pub fn between(&mut self, open: &'static str, text: &str, close: &'static str) -> &mut Self {
        self.markup(open).text(text).markup(close)
    }

    pub fn finish(self) -> String {
        self.0
    }
}

/// These could make a command read differently from how it runs, so they are spelt out.
fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{feff}')
}
