//! Puts text into shell scripts so that it stays text.

/// One word, whatever it holds.
pub fn quote(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:=,@+%".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\0', "").replace('\'', r"'\''"))
}

pub fn words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// A line that runs a program or a shell function. `command` may end in fixed arguments.
pub fn call(command: &'static str, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let arguments: String = arguments.into_iter().map(|argument| format!(" {}", quote(argument.as_ref()))).collect();
    format!("{command}{arguments}\n")
}

/// A line that sets a variable.
pub fn assign(name: &'static str, value: &str) -> String {
    format!("{name}={}\n", quote(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_stays_one_word(text in "[^\0]*|[ '\"$`\\\\;&|\n*a]{0,12}") {
            prop_assert_eq!(shlex::split(&quote(&text)), Some(vec![text]));
        }
    }
}
