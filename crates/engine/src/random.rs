//! Random names and secrets.

/// Lower-case letters and digits, each as likely as any other.
pub fn random_word(length: usize) -> std::io::Result<String> {
    let digit = |_| char::from_digit((getrandom::u64().ok()? % 36) as u32, 36);
    let word = (0..length).map(digit).collect::<Option<_>>();
    word.ok_or_else(|| std::io::Error::other("the system gives no random numbers"))
}
