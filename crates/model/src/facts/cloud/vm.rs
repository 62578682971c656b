//! The ways to name a VM, and what follows from its facts.

use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::{Digest, Sha256};

use super::{Cloud, Vm, VmId, VmState};
use crate::shell;

const FORMS: &str = "name it by a provider ID, an Azure resource ID, an EC2 instance ID, an OpenStack server ID, \
    openstack:NAME or aws:REGION/ID";

impl VmId {
    /// `None` for another cloud's.
    pub fn of_provider(id: &str) -> Option<Self> {
        id.contains("://").then(|| id.parse().ok()).flatten()
    }

    pub fn short_name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    /// An OpenStack server may be given by its name, which other servers can have too.
    pub fn is_unique(&self) -> bool {
        self.cloud != Cloud::OpenStack || is_uuid(&self.id)
    }

    /// For its cloud's command line, with a space before it.
    pub fn region_flag(&self) -> String {
        let flag = if self.cloud == Cloud::OpenStack { "--os-region-name" } else { "--region" };
        self.region.as_ref().map(|name| format!(" {flag} {}", shell::quote(name))).unwrap_or_default()
    }

    /// The flags that name its Azure scale set. `az vm` takes no member of one, and not all of `az vmss` takes `--ids`.
    pub fn scale_set(&self) -> Option<String> {
        let parts: Vec<&str> = self.id.split('/').collect();
        let [_, _, subscription, _, group, _, _, _, name, _, _] = parts[..] else { return None };
        Some(shell::words(["--subscription", subscription, "--resource-group", group, "--name", name]))
    }
}

impl FromStr for VmId {
    type Err = String;

    /// A Node may have written the text, and it goes to a command line: it must pass for no flag, file or URL there.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').unwrap_or(("", text));
        let rest = rest.trim_matches('/');
        let (before, last) = rest.rsplit_once('/').unwrap_or(("", rest));
        let (cloud, id, region) = match scheme.to_lowercase().as_str() {
            "azure" | "" if is_azure_vm(rest) => (Cloud::Azure, format!("/{rest}"), None),
            "aws" | "" if last.starts_with("i-") => (Cloud::Aws, last.to_owned(), region_of(before)),
            "openstack" => (Cloud::OpenStack, last.to_owned(), Some(before.to_owned())),
            "" if is_uuid(last) && before.is_empty() => (Cloud::OpenStack, last.to_owned(), None),
            _ => return Err(FORMS.to_owned()),
        };
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with(['-', '.'])
                && part.chars().all(|c| c.is_alphanumeric() || "-_.() ".contains(c))
        };
        let region = region.filter(|region| !region.is_empty());
        let is_valid = id.trim_start_matches('/').split('/').chain(region.as_deref()).all(is_plain);
        is_valid.then_some(Self { cloud, id, region }).ok_or_else(|| FORMS.to_owned())
    }
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn is_azure_vm(path: &str) -> bool {
    let lower = path.to_lowercase();
    let parts: Vec<&str> = lower.split('/').collect();
    matches!(
        parts[..],
        ["subscriptions", _, "resourcegroups", _, "providers", "microsoft.compute", ref kind @ ..]
            if matches!(kind, ["virtualmachines", _] | ["virtualmachinescalesets", _, "virtualmachines", _])
    )
}

/// A zone's name starts with its region's, which ends in its first number.
fn region_of(zone: &str) -> Option<String> {
    let (start, rest) = zone.split_at(zone.find(|c: char| c.is_ascii_digit())?);
    Some(start.chars().chain(rest.chars().take_while(char::is_ascii_digit)).collect())
}

/// A part of an Azure resource ID, by the word before it.
pub fn azure_part<'a>(id: &'a str, word: &str) -> &'a str {
    id.split('/').skip_while(|part| !part.eq_ignore_ascii_case(word)).nth(1).unwrap_or_default()
}

/// As `ssh-keygen -l` prints it.
pub fn fingerprint(public_key: &str) -> Option<String> {
    let blob = STANDARD.decode(public_key.split_whitespace().nth(1)?).ok()?;
    Some(format!("SHA256:{}", STANDARD_NO_PAD.encode(Sha256::digest(blob))))
}

/// The user that a distribution's cloud image gives the key to, by a word in the image's name.
pub fn usual_user(image: &str) -> Option<&'static str> {
    const USERS: [(&str, &str); 12] = [
        ("coreos", "core"),
        ("rhcos", "core"),
        ("flatcar", "core"),
        ("ubuntu", "ubuntu"),
        ("debian", "debian"),
        ("rocky", "rocky"),
        ("alma", "almalinux"),
        ("fedora", "fedora"),
        ("rhel", "cloud-user"),
        ("stream", "cloud-user"),
        ("centos", "centos"),
        ("cirros", "cirros"),
    ];
    let image = image.to_lowercase();
    USERS.iter().find(|(word, _)| image.contains(word)).map(|(_, user)| *user)
}

impl Vm {
    /// The login that was used sees no such VM, which does not show that it was deleted.
    pub fn is_unlisted(&self) -> bool {
        self.state == VmState::Absent && !self.is_off
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.private.contains(&address) || self.public.contains(&address)
    }

    pub fn describe_addresses(&self) -> String {
        let listed: Vec<String> = self.private.iter().chain(&self.public).map(ToString::to_string).collect();
        listed.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_way_to_name_a_vm() {
        let azure = "/subscriptions/s/resourceGroups/MC_g/providers/Microsoft.Compute/virtualMachines/w-1";
        let in_set = azure.replace("virtualMachines", "virtualMachineScaleSets/pool/virtualMachines");
        let uuid = "0b5c1f0e-77d2-4d57-9c55-3c0e0f6f2a10";
        for (text, cloud, id, region) in [
            (azure, Cloud::Azure, azure, None),
            (&format!("azure://{in_set}"), Cloud::Azure, &in_set, None),
            ("aws:///us-east-1a/i-0ab", Cloud::Aws, "i-0ab", Some("us-east-1")),
            ("aws:///us-west-2-lax-1a/i-0ab", Cloud::Aws, "i-0ab", Some("us-west-2")),
            ("AWS:eu-west-3/i-0ab", Cloud::Aws, "i-0ab", Some("eu-west-3")),
            (" i-0ab\r", Cloud::Aws, "i-0ab", None),
            (uuid, Cloud::OpenStack, uuid, None),
            (&format!("openstack://RegionOne/{uuid}"), Cloud::OpenStack, uuid, Some("RegionOne")),
            ("openstack:web 1", Cloud::OpenStack, "web 1", None),
        ] {
            assert_eq!(text.parse(), Ok(VmId { cloud, id: id.to_owned(), region: region.map(str::to_owned) }));
        }
        for text in ["web", "gce://p/z/n", "openstack:///--help", "openstack://-x/a", &azure.replace("MC_g", "..")] {
            assert!(text.parse::<VmId>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_name_passes_for_a_flag_a_file_or_a_url(text in "(aws|openstack)?:?/{0,3}[-@a1/:?é ]{0,9}(i-)?[-@a1/:?]{0,5}") {
            for part in text.parse::<VmId>().into_iter().flat_map(|vm| vm.region.into_iter().chain([vm.id])) {
                prop_assert!(!part.starts_with('-') && !part.contains(['@', ':', '?', '/']));
            }
        }
    }
}
