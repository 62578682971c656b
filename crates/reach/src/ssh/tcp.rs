//! The TCP stream to a hop, from this machine or through the hop before it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::Hop;
use tokio::time::sleep;

use super::settings::{Family, HostSettings};
use super::{Session, forward};
use crate::{DIAL_TIMEOUT, Local, Stream, Vantage, local};

/// Long enough for the resolver to give up on one name server, after 5 s, and ask the next.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(6500);
/// The delay before the next address is tried, as in Happy Eyeballs.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(400);
const MAX_ADDRESSES: usize = 16;
/// Each forwarded stream uses a file descriptor on the jump host, which commonly allows 1,024.
const MAX_FORWARDED_STREAMS: usize = 256;

pub enum ConnectError {
    /// The connection to the jump host cannot forward any more streams, so another connection is needed.
    JumpHostFull,
    Dial(DialFailure),
}

pub async fn connect(via: Option<&Session>, settings: &HostSettings, hop: &mut Hop) -> Result<Stream, ConnectError> {
    let Some(via) = via else {
        let addresses = local::look_up(&settings.hostname, settings.port, settings.at_least(LOOKUP_TIMEOUT)).await;
        return dial_first_reachable(&Local, addresses.map_err(ConnectError::Dial)?, settings, hop)
            .await
            .map_err(ConnectError::Dial);
    };
    let forwarded_streams = via.forwarded_streams.clone();
    if Arc::strong_count(&forwarded_streams) > MAX_FORWARDED_STREAMS {
        return Err(ConnectError::JumpHostFull);
    }
    let stream = tokio::select! {
        biased;
        stream = connect_via(via, settings, hop) => stream.map_err(ConnectError::Dial)?.with_guard(forwarded_streams),
        () = via.connection.slots.wait_until_full() => return Err(ConnectError::JumpHostFull),
    };
    Ok(if stream.relayed { stream.with_guard(via.connection.slots.count_forward()) } else { stream })
}

async fn connect_via(via: &Session, settings: &HostSettings, hop: &mut Hop) -> Result<Stream, DialFailure> {
    let name = &settings.hostname;
    let wait = settings.at_least(LOOKUP_TIMEOUT);
    let is_name = name.parse::<IpAddr>().is_err();
    let by_name =
        || async { forward::dial(&via.connection, name, settings.port, wait).await.map_err(DialFailure::from) };
    if is_name && (via.no_shell.load(Ordering::Relaxed) || name.contains('%')) {
        return by_name().await;
    }
    let addresses = match via.look_up(name, wait).await {
        Err(DialFailure::NotTried(_)) => return by_name().await,
        other => other?.into_iter().map(|address| SocketAddr::new(address, settings.port)).collect(),
    };
    match dial_first_reachable(via, addresses, settings, hop).await {
        // PermitOpen may list the name and not the address.
        Err(DialFailure::ForwardingDenied) if is_name => by_name().await,
        other => other,
    }
}

/// Dials every address, each a little after the one before, and takes the first that answers.
async fn dial_first_reachable(
    from: &dyn Vantage,
    addresses: Vec<SocketAddr>,
    settings: &HostSettings,
    hop: &mut Hop,
) -> Result<Stream, DialFailure> {
    let wanted = |address: &SocketAddr| match settings.family {
        Family::Any => true,
        Family::V4 => address.is_ipv4(),
        Family::V6 => address.is_ipv6(),
    };
    let mut waiting = addresses.into_iter().filter(wanted).take(MAX_ADDRESSES).enumerate().peekable();
    let mut dials = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        if let Some((rank, to)) = waiting.next() {
            dials.push(async move { (rank, to, from.dial(to, settings.at_least(DIAL_TIMEOUT)).await) });
        }
        tokio::select! {
            done = dials.next() => match done {
                Some((_, to, Ok(stream))) => {
                    hop.address = Some(to.ip());
                    return Ok(stream);
                }
                Some((rank, to, Err(failure))) => failures.push((rank, to, failure)),
                None => break,
            },
            () = sleep(NEXT_ADDRESS_DELAY), if waiting.peek().is_some() => {}
        }
    }
    // "Network unreachable" often means only that the client lacks this address family, so prefer any other failure.
    let most_relevant =
        failures.into_iter().min_by_key(|(rank, _, failure)| (*failure == DialFailure::NetworkUnreachable, *rank));
    let (_, to, failure) = most_relevant.ok_or(DialFailure::NameUnknown)?;
    hop.address = Some(to.ip());
    Err(failure)
}
