//! Classes of IP address: those that are private, and those that joinctl must not be sent to.

use std::net::IpAddr;

/// Not routed on the internet.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            address.is_private()
                || address.is_loopback()
                || address.is_documentation()
                || matches!(address.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
    }
}

/// Where a cloud serves a machine its credentials.
pub fn is_metadata(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            matches!(address.octets(), [169, 254, 169 | 170, _] | [100, 100, 100, 200] | [168, 63, 129, 16])
        }
        IpAddr::V6(address) => matches!(address.segments(), [0xfd00, 0xec2, ..] | [0xfe80, .., 0xa9fe, 0xa9fe]),
    }
}

/// Not for a host or a server to send joinctl to.
pub fn is_off_limits(address: IpAddr) -> bool {
    is_metadata(address)
        || match address.to_canonical() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}
