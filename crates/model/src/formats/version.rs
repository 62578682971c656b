//! Versions of Kubernetes and containerd, however a program or a package spells them.

use std::fmt;

pub const OLDEST_KUBERNETES: Version = Version::new(1, 31, 0);
/// The newest minor whose kubeadm, flags and images joinctl has been checked against. `create` chooses none above it.
pub const NEWEST_MINOR: u32 = 37;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// The first `X.Y.Z` in the text.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
            let mut numbers = word.split('.').map(str::parse);
            Some(Self::new(numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
        })
    }
}

impl std::str::FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = Self::find_in(text).filter(|version| version.to_string() == text.trim_start_matches(['v', 'V']));
        exact.ok_or_else(|| "write a full version, such as 1.34.3".to_owned())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_version_in_each_spelling() {
        for (text, wanted) in [
            ("v1.34.3-eks-113cf36", "1.34.3"),
            ("containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7", "2.1.4"),
            ("1:1.7.24~ds1-6+deb13u2", "1.7.24"),
            ("v1.31.4+k3s1", "1.31.4"),
        ] {
            assert_eq!(Version::find_in(text).unwrap().to_string(), wanted);
        }
        assert_eq!(Version::find_in("(none)"), None);
    }
}
