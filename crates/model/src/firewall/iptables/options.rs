//! Splits a saved rule into its options.

use crate::firewall::symbols;

/// The value of these options is free text, which may look like another option.
const TEXT_OPTIONS: [&str; 6] = ["--comment", "--log-prefix", "--nflog-prefix", "--string", "--name", "--nfacct-name"];

pub struct RuleOption<'a> {
    pub name: &'a str,
    pub is_negated: bool,
    pub values: Vec<&'a str>,
}

impl<'a> RuleOption<'a> {
    pub fn value(&self) -> &'a str {
        self.values.first().copied().unwrap_or_default()
    }
}

pub fn split(rule: &str) -> Vec<RuleOption<'_>> {
    let mut options: Vec<RuleOption> = Vec::new();
    let mut is_negated = false;
    for word in words(rule) {
        let wants_text = options.last().is_some_and(|last| last.values.is_empty() && TEXT_OPTIONS.contains(&last.name));
        if word == "!" && !wants_text {
            is_negated = true;
        } else if word.starts_with('-') && !wants_text {
            options.push(RuleOption { name: word, is_negated: std::mem::take(&mut is_negated), values: Vec::new() });
        } else if let Some(last) = options.last_mut() {
            last.values.push(word);
        }
    }
    options
}

/// Quoted text stays one word, with its quotes.
fn words(rule: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let ends_word = move |character: char| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        character == ' ' && !is_quoted
    };
    rule.split(ends_word).filter(|word| !word.is_empty())
}

/// Reads `value[/mask]`.
pub fn masked_mark(text: &str) -> Option<(u128, u128)> {
    let (value, mask) = text.split_once('/').unwrap_or((text, "0xffffffff"));
    symbols::number(None, value).zip(symbols::number(None, mask))
}
