//! Whether a host with `ansible_connection=local` really is the machine that joinctl runs on.

use std::net::{IpAddr, UdpSocket};

use joinctl_inventory::Host;

/// An inventory that was written for use on one machine may have been copied to another, such as a laptop.
pub fn contradiction(entry: &Host) -> Option<String> {
    let named = entry.address.iter().chain([&entry.name]).filter_map(|name| name.parse().ok());
    let addresses: Vec<IpAddr> = entry.ip.into_iter().chain(named).collect();
    let address = addresses.first().filter(|_| entry.is_local)?;
    // Binding succeeds only for an address of this machine, and sends nothing.
    let has_address = addresses.iter().any(|address| UdpSocket::bind((*address, 0)).is_ok());
    let own_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let short = |name: &str| name.trim().split('.').next().unwrap_or_default().to_lowercase();
    (!has_address && short(&own_name) != short(&entry.name)).then(|| {
        let Host { origin, name, .. } = entry;
        format!(
            "{origin}: {name} has ansible_connection=local, but this machine has neither that name nor the address \
             {address}. Run joinctl on {name}, or remove the variable to reach it over SSH"
        )
    })
}
