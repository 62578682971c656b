//! The sections that the script prints, and the parts of them that can fail alone.

/// How much of a host is read. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The network, the firewall and etcd alone, and no file.
    Peer,
    Host,
    /// The host, and the agents of other platforms on it.
    Platforms,
}

macro_rules! sections {
    ($($(#[$doc:meta])* $variant:ident = $name:literal in $scope:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Section {
            $($(#[$doc])* $variant,)*
        }

        impl Section {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// In the script's output, and in saved facts.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The smallest scope that reads it.
            pub fn scope(self) -> Scope {
                match self {
                    $(Self::$variant => Scope::$scope,)*
                }
            }
        }
    };
}

sections! {
    Lock = "lock" in Peer,
    /// What the script was told to look for. Older recordings lack it.
    LookedFor = "looked_for" in Peer,
    Basics = "basics" in Peer,
    Network = "network" in Peer,
    Listeners = "listeners" in Peer,
    NftJson = "nft_json" in Peer,
    NftText = "nft_text" in Peer,
    IptablesNft = "iptables_nft" in Peer,
    Ip6tablesNft = "ip6tables_nft" in Peer,
    IptablesLegacy = "iptables_legacy" in Peer,
    Ip6tablesLegacy = "ip6tables_legacy" in Peer,
    Etcd = "etcd" in Peer,
    Tunnels = "tunnels" in Peer,
    /// It is split into `Host::files`, and has no text of its own.
    Files = "files" in Host,
    Proxies = "proxies" in Host,
    Paths = "paths" in Host,
    Join = "join" in Host,
    KubeletUnit = "kubelet_unit" in Host,
    KubeletFiles = "kubelet_files" in Host,
    /// The summary of the two before it, which stands for them in a bundle.
    Kubelet = "kubelet" in Host,
    Credentials = "credentials" in Host,
    Processes = "processes" in Host,
    Units = "units" in Host,
    Packages = "packages" in Host,
    PackageLocks = "package_locks" in Host,
    Disks = "disks" in Host,
    Inotify = "inotify" in Host,
    KubeletLog = "kubelet_log" in Host,
    ContainerdLog = "containerd_log" in Host,
    RuntimeConfig = "runtime_config" in Host,
    Runtime = "runtime" in Host,
    EtcdLog = "etcd_log" in Host,
    BootLog = "boot_log" in Host,
    Agents = "agents" in Platforms,
    ApiProxy = "api_proxy" in Platforms,
    Bgp = "bgp" in Platforms,
    CrioLog = "crio_log" in Platforms,
    LogFiles = "log_files" in Platforms,
    FirstBoot = "first_boot" in Platforms,
}

impl Section {
    /// `None` for a name that this release does not know.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|section| section.name() == name)
    }

    /// Whether saved facts hold its text under its name.
    pub fn is_saved(self) -> bool {
        !matches!(self, Self::Files | Self::KubeletUnit | Self::KubeletFiles)
    }

    /// The sections that the script can be asked for. The others come with `KubeletUnit`.
    pub(super) fn to_ask_for(scope: Scope) -> impl Iterator<Item = Self> {
        let comes_with_another = |section| matches!(section, Self::Kubelet | Self::KubeletFiles | Self::Credentials);
        Self::ALL.iter().copied().filter(move |section| section.scope() <= scope && !comes_with_another(*section))
    }

    /// What the script prints after this section when it is asked for it. `Join` gets a second part in this way.
    pub(super) fn followers(self) -> &'static [Self] {
        match self {
            Self::KubeletUnit => &[Self::KubeletFiles, Self::Credentials, Self::Join],
            _ => &[],
        }
    }

    pub(super) fn journal_of(service: &str) -> Option<Self> {
        match service {
            "kubelet" => Some(Self::KubeletLog),
            "containerd" => Some(Self::ContainerdLog),
            "crio" => Some(Self::CrioLog),
            _ => None,
        }
    }
}

/// A command whose failure leaves the rest of its section known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    AptSettings,
    ConfigFiles,
    DiskSpace,
    Images,
    PackageDatabase,
    TunnelRules,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::AptSettings => "apt_settings",
            Self::ConfigFiles => "config_files",
            Self::DiskSpace => "disk_space",
            Self::Images => "images",
            Self::PackageDatabase => "package_database",
            Self::TunnelRules => "tunnel_rules",
        }
    }
}
