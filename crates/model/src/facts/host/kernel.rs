//! Kernel settings as they are now and as they will be after a boot, and the machine's resources.

use std::collections::BTreeMap;

use super::{Host, Section};
use crate::formats::config_file::settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub path: String,
    pub bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Kernel<'a> {
    pub fn sysctl(self, key: &str) -> Option<&'a str> {
        self.host.value(&format!("/proc/sys/{}", key.replace('.', "/")))
    }

    /// The value that sysctl.d sets at boot, and the file that has the last word.
    pub fn sysctl_at_boot(self, key: &str) -> Option<(&'a str, &'a str)> {
        let mut last = None;
        for (path, text) in self.drop_ins("sysctl.d") {
            for (name, value) in settings(text).filter_map(|line| line.split_once('=')) {
                let name = name.trim().trim_start_matches('-').replace('/', ".");
                if name == key || (key == "net.ipv4.ip_forward" && name == "net.ipv4.conf.all.forwarding") {
                    last = Some((value.trim(), path));
                }
            }
        }
        last
    }

    /// In the order in which systemd reads them: by name, with /etc hiding /run and /usr/lib.
    fn drop_ins(self, kind: &str) -> Vec<(&'a str, &'a str)> {
        let mut by_name = BTreeMap::new();
        for root in ["/usr/lib", "/run", "/etc"] {
            let folder = format!("{root}/{kind}/");
            for (path, text) in &self.host.files {
                by_name.extend(path.strip_prefix(&folder).map(|name| (name, (path.as_str(), text.as_str()))));
            }
        }
        by_name.into_values().collect()
    }

    /// Judged by what the module provides, since one that is built in is not listed.
    pub fn module_works(self, name: &str) -> bool {
        match name {
            "overlay" => {
                self.host.file("/proc/filesystems").is_some_and(|text| text.split_whitespace().any(|fs| fs == name))
            }
            "br_netfilter" => self.sysctl("net.bridge.bridge-nf-call-iptables").is_some(),
            _ => self.sysctl(&format!("net.netfilter.{name}_count")).is_some(),
        }
    }

    fn module_loaded(self, name: &str) -> bool {
        self.host.file("/proc/modules").unwrap_or_default().lines().any(|line| line.split(' ').next() == Some(name))
    }

    pub fn module_works_at_boot(self, name: &str) -> bool {
        let listed = self.drop_ins("modules-load.d").iter().any(|(_, text)| settings(text).any(|line| line == name));
        listed || (self.module_works(name) && !self.module_loaded(name))
    }

    pub fn active_swap(self) -> Vec<&'a str> {
        let rows = self.host.file("/proc/swaps").unwrap_or_default().lines().skip(1);
        rows.filter_map(|row| row.split_whitespace().next()).collect()
    }

    pub fn swap_in_fstab(self) -> bool {
        settings(self.host.file("/etc/fstab").unwrap_or_default()).any(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            fields.get(2) == Some(&"swap")
                && !fields.get(3).is_some_and(|options| options.split(',').any(|o| o == "noauto"))
        })
    }

    pub fn has_cgroup_v2(self) -> bool {
        self.host.basic("cgroup_fs") == Some("cgroup2fs")
    }

    /// Of the controllers that the kubelet needs.
    pub fn missing_cgroup_controllers(self) -> Vec<&'static str> {
        let enabled: Vec<&str> =
            match (self.host.file("/sys/fs/cgroup/cgroup.controllers"), self.host.file("/proc/cgroups")) {
                (Some(v2), _) => v2.split_whitespace().collect(),
                (None, Some(v1)) => settings(v1)
                    .filter(|row| row.ends_with('1'))
                    .filter_map(|row| row.split_whitespace().next())
                    .collect(),
                (None, None) => return Vec::new(),
            };
        ["cpu", "cpuset", "memory", "pids"].into_iter().filter(|name| !enabled.contains(name)).collect()
    }

    pub fn memory_bytes(self) -> Option<u64> {
        let row = self.host.file("/proc/meminfo")?.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        row.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
    }

    pub fn disks(self) -> Vec<Disk> {
        let parse = |line: &str| {
            let (path, numbers) = line.split_once(' ')?;
            let numbers: Vec<u64> = numbers.split(' ').map(|n| n.parse().ok()).collect::<Option<_>>()?;
            let &[block, blocks, free, inodes, free_inodes] = numbers.as_slice() else { return None };
            let bytes = block.saturating_mul(blocks);
            let free_bytes = block.saturating_mul(free);
            Some(Disk { path: path.to_owned(), bytes, free_bytes, inodes, free_inodes })
        };
        self.host.text(Section::Disks).lines().filter_map(parse).collect()
    }

    /// Root's inotify instances, and the limit.
    pub fn inotify_instances(self) -> Option<(u64, u64)> {
        Some((
            self.host.text(Section::Inotify).trim().parse().ok()?,
            self.sysctl("fs.inotify.max_user_instances")?.parse().ok()?,
        ))
    }
}
