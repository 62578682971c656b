//! An INI value: a Python literal if it is one, and otherwise text.

use super::{Kind, Map, Value, is_number};
use crate::error::Location;
use crate::limits;

pub fn parse(text: &str, location: &Location) -> Value {
    let mut parser = Parser { rest: text, location };
    let literal = if text.len() <= limits::MAX_TEXT_BYTES { parser.literal(0) } else { None };
    let rest = parser.rest.trim_start();
    literal
        .filter(|_| rest.is_empty() || rest.starts_with('#'))
        .unwrap_or_else(|| Value::new(Kind::Text(text.into()), location))
}

struct Parser<'a> {
    rest: &'a str,
    location: &'a Location,
}

impl Parser<'_> {
    fn literal(&mut self, depth: usize) -> Option<Value> {
        if depth > limits::MAX_NESTING {
            return None;
        }
        let kind = if self.take("{") {
            let mut map = Map::new();
            self.each_until("}", |parser| {
                let key = parser.literal(depth + 1)?.kind.as_text().ok()?.to_owned();
                if !parser.take(":") {
                    return None;
                }
                map.insert(key, parser.literal(depth + 1)?);
                Some(())
            })?;
            Kind::Map(map.into())
        } else if let Some((_, close)) = [("[", "]"), ("(", ")")].into_iter().find(|(open, _)| self.take(open)) {
            let mut items = Vec::new();
            self.each_until(close, |parser| parser.literal(depth + 1).map(|item| items.push(item)))?;
            Kind::List(items.into())
        } else if self.take("'") || self.take("u'") {
            self.string('\'')?
        } else if self.take("\"") || self.take("u\"") {
            self.string('"')?
        } else {
            self.word()?
        };
        Some(Value::new(kind, self.location))
    }

    fn each_until(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.take(close) {
            item(self)?;
            if !self.take(",") {
                return if self.take(close) { Some(()) } else { None };
            }
        }
        Some(())
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn string(&mut self, quote: char) -> Option<Kind> {
        let mut text = String::new();
        let mut has_rare_escape = false;
        let mut characters = self.rest.chars();
        loop {
            match characters.next()? {
                character if character == quote => break,
                '\\' => match characters.next()? {
                    'n' => text.push('\n'),
                    't' => text.push('\t'),
                    escaped @ ('\\' | '\'' | '"') => text.push(escaped),
                    'a' | 'b' | 'f' | 'r' | 'v' | 'x' | 'u' | 'U' | 'N' | '0'..='7' => has_rare_escape = true,
                    other => text.extend(['\\', other]),
                },
                character => text.push(character),
            }
        }
        self.rest = characters.as_str();
        Some(if has_rare_escape {
            Kind::Unusable("has a backslash escape that joinctl does not support")
        } else {
            Kind::Text(text.into())
        })
    }

    fn word(&mut self) -> Option<Kind> {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        match word {
            "None" => Some(Kind::Null),
            "True" | "False" => Some(Kind::Bool(word == "True")),
            _ => is_number(word).then(|| Kind::Number(word.into())),
        }
    }
}
