//! What a cloud says of one VM, in the same terms for every cloud.

mod vm;

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::vm::{azure_part, fingerprint, usual_user};

/// The gap of a VM whose rule sets are not all known.
pub const RULES: &str = "the security rules";
pub const PUBLIC_ADDRESS: &str = "the public address";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Azure,
    Aws,
    OpenStack,
}

impl Cloud {
    pub fn name(self) -> &'static str {
        match self {
            Self::Azure => "Azure",
            Self::Aws => "AWS",
            Self::OpenStack => "OpenStack",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VmId {
    pub cloud: Cloud,
    /// A resource ID, an instance ID, or a server's ID or name.
    pub id: String,
    pub region: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Vm {
    pub name: String,
    pub state: VmState,
    /// The cloud lists it as powered off or deleted, with no memory kept. A VM that is still stopping, is paused or is
    /// merely not listed is not off: its programs may run, or run again where they left off.
    pub is_off: bool,
    /// The state, in the cloud's own words.
    #[serde(rename = "said")]
    pub state_text: String,
    pub fault: Option<String>,
    /// What the cloud says is wrong with the physical host under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_fault: Option<String>,
    pub private: Vec<IpAddr>,
    pub public: Vec<IpAddr>,
    /// The ranges from which a packet arrives with its own source address.
    pub networks: Vec<IpNet>,
    #[serde(rename = "guards")]
    pub rule_sets: Vec<RuleSet>,
    /// Its subnet, when that is known to have no router, or one with no way out.
    pub dead_end: Option<DeadEnd>,
    /// The keys that it was made with: a name, and the public key as OpenSSH writes it.
    pub keys: Vec<(String, String)>,
    /// The user that those keys log in as, and what says so.
    pub user: Option<(String, String)>,
    /// What could not be read, and why.
    pub gaps: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    Running,
    Starting,
    Stopped,
    Failed,
    /// Deleted, if `Vm::is_off` says so. Otherwise the login that was used sees no such VM.
    Absent,
    #[default]
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadEnd {
    pub subnet: String,
    pub router: Option<String>,
}

/// One set of rules that a packet has to pass. The first rule that matches decides, and without one it is dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleSet {
    pub kind: RuleSetKind,
    /// For people: `the subnet's security group workers`.
    pub title: String,
    /// What a new rule is added to.
    pub id: String,
    /// The VM's addresses that it stands before.
    pub addresses: Vec<IpAddr>,
    /// Traffic from these does not cross it.
    pub exempt: Vec<IpNet>,
    pub rules: Vec<SecurityRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RuleSetKind {
    AzureGroup,
    Ec2Groups,
    /// The only kind that does not let answers through by itself.
    Ec2Acl,
    NeutronGroups,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SecurityRule {
    /// For people.
    pub text: String,
    pub priority: Option<u32>,
    pub is_inbound: bool,
    pub denies: bool,
    /// The IP protocol's number; `None` for any.
    pub protocol: Option<u8>,
    /// Destination ports; none for any.
    pub ports: Vec<RangeInclusive<u16>>,
    /// The far side.
    pub remote: Vec<RulePeer>,
    /// The VM's side; none for any.
    pub local: Vec<RulePeer>,
    /// It also depends on something that is not known here, such as the source port.
    pub is_conditional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RulePeer {
    Any,
    Range(IpNet),
    /// Every public address outside the VM's networks.
    Internet,
    /// Addresses that the cloud does not list.
    SomePublic,
    SomePrivate,
    Unlisted,
}

/// An Azure Bastion, which `az` can tunnel through only when it is set up for that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bastion {
    pub id: String,
    pub tier: String,
    pub has_native_client: bool,
}

impl Bastion {
    pub fn has_tier(&self) -> bool {
        !["basic", "developer"].contains(&self.tier.to_lowercase().as_str())
    }

    pub fn is_fit(&self) -> bool {
        self.has_tier() && self.has_native_client
    }
}
