//! The filters of `ansible.utils` that inventories use to work out a host's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::{Environment, Error, Value};

use super::engine::template_error;

pub fn add(environment: &mut Environment) {
    for prefix in ["", "ansible.utils.", "ansible.netcommon."] {
        environment.add_filter(format!("{prefix}ipaddr"), ipaddr);
        environment.add_filter(format!("{prefix}ipmath"), |text: &str, by: i64| offset(network(text)?.addr(), by));
        environment.add_filter(format!("{prefix}nthhost"), nthhost);
    }
}

fn network(text: &str) -> Result<IpNet, Error> {
    let address = |_| text.parse::<IpAddr>().map(IpNet::from);
    text.parse()
        .or_else(address)
        .map_err(|_| template_error("passes a value that is not an IP address to an address filter"))
}

fn offset(address: IpAddr, by: i64) -> Result<String, Error> {
    let moved = match address {
        IpAddr::V4(address) => i64::from(address.to_bits())
            .checked_add(by)
            .and_then(|bits| Some(Ipv4Addr::from_bits(bits.try_into().ok()?).to_string())),
        IpAddr::V6(address) => {
            address.to_bits().checked_add_signed(by.into()).map(|bits| Ipv6Addr::from_bits(bits).to_string())
        }
    };
    moved.ok_or_else(|| template_error("computes an IP address that is out of range"))
}

/// A negative position counts from the end.
fn nthhost(text: &str, position: i64) -> Result<String, Error> {
    let within = network(text)?;
    let found =
        if position < 0 { offset(within.broadcast(), position + 1) } else { offset(within.network(), position) }?;
    if !within.contains(&network(&found)?) {
        return Err(template_error("computes an IP address that is outside its network"));
    }
    Ok(found)
}

fn ipaddr(text: &str, query: Option<Value>) -> Result<Value, Error> {
    let Ok(within) = network(text) else { return Ok(false.into()) };
    let Some(query) = query.map(|query| query.to_string()) else { return Ok(text.into()) };
    Ok(match (query.as_str(), query.parse()) {
        ("address", _) => within.addr().to_string().into(),
        ("network", _) => within.network().to_string().into(),
        ("netmask", _) => within.netmask().to_string().into(),
        ("prefix", _) => within.prefix_len().into(),
        (_, Ok(position)) => format!("{}/{}", nthhost(text, position)?, within.prefix_len()).into(),
        _ => {
            return Err(template_error(
                "asks ipaddr for something other than address, network, netmask, prefix or a number",
            ));
        }
    })
}
