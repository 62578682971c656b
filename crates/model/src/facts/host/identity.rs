//! The names and IDs that tell one machine, and one boot, from another.

use super::Host;

#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Identity<'a> {
    pub fn hostname(self) -> String {
        self.host.basic("hostname").unwrap_or_default().to_lowercase()
    }

    pub fn machine_id(self) -> Option<&'a str> {
        self.host.value("/etc/machine-id").or_else(|| self.host.basic("machine_id"))
    }

    pub fn product_uuid(self) -> Option<&'a str> {
        self.host.value("/sys/class/dmi/id/product_uuid").or_else(|| self.host.basic("product_uuid"))
    }

    pub fn boot_id(self) -> Option<&'a str> {
        self.host.value("/proc/sys/kernel/random/boot_id").or_else(|| self.host.basic("boot_id"))
    }
}
