//! What the validated types share. Each is written as text, and is read back only through its `FromStr`.

macro_rules! serde_as_text {
    ($type:ty) => {
        $crate::spec::text::serde_as_text!($type, ToString::to_string);
    };
    ($type:ty, $to_text:path) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&$to_text(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// For a tuple struct around one `String`.
macro_rules! text_newtype {
    ($type:ty) => {
        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::ops::Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        $crate::spec::text::serde_as_text!($type);
    };
}

pub(crate) use {serde_as_text, text_newtype};

/// Letters and digits, with `inner` allowed between them.
pub(crate) fn is_word(text: &str, max_length: usize, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= max_length
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

pub(super) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(|part| is_word(part, 63, "-"))
}
