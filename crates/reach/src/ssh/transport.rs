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
const LOOKUP_WAIT: Duration = Duration::from_millis(6500);
/// The head start of each address over the next.
const STAGGER: Duration = Duration::from_millis(400);
const MAX_ADDRESSES: usize = 16;
/// Each takes a file on the jump host, which commonly allows 1,024.
const MAX_CARRIED: usize = 256;

pub enum TransportError {
    /// The connection to the jump host can carry no more, and another one is needed.
    Crowded,
    Dial(DialFailure),
}

pub async fn connect(via: Option<&Session>, settings: &HostSettings, hop: &mut Hop) -> Result<Stream, TransportError> {
    let Some(via) = via else {
        let addresses = local::look_up(&settings.hostname, settings.port, settings.at_least(LOOKUP_WAIT)).await;
        return race(&Local, addresses.map_err(TransportError::Dial)?, settings, hop)
            .await
            .map_err(TransportError::Dial);
    };
    let carried = via.carried.clone();
    if Arc::strong_count(&carried) > MAX_CARRIED {
        return Err(TransportError::Crowded);
    }
    let stream = tokio::select! {
        biased;
        stream = through(via, settings, hop) => stream.map_err(TransportError::Dial)?.keeping(carried),
        () = via.link.slots.crowded() => return Err(TransportError::Crowded),
    };
    Ok(if stream.relayed { stream.keeping(via.link.slots.count_forward()) } else { stream })
}

async fn through(via: &Session, settings: &HostSettings, hop: &mut Hop) -> Result<Stream, DialFailure> {
    let (name, wait) = (&settings.hostname, settings.at_least(LOOKUP_WAIT));
    let is_name = name.parse::<IpAddr>().is_err();
    let by_name = || async { forward::dial(&via.link, name, settings.port, wait).await.map_err(DialFailure::from) };
    if is_name && (via.no_shell.load(Ordering::Relaxed) || name.contains('%')) {
        return by_name().await;
    }
    let addresses = match via.look_up(name, wait).await {
        Err(DialFailure::NotTried(_)) => return by_name().await,
        other => other?.into_iter().map(|address| SocketAddr::new(address, settings.port)).collect(),
    };
    match race(via, addresses, settings, hop).await {
        // PermitOpen may list the name and not the address.
        Err(DialFailure::ForwardingDenied) if is_name => by_name().await,
        other => other,
    }
}

/// Dials every address, each a little after the one before, and takes the first that answers.
async fn race(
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
    let (mut dials, mut failures) = (FuturesUnordered::new(), Vec::new());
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
            () = sleep(STAGGER), if waiting.peek().is_some() => {}
        }
    }
    // A family that the dialler lacks says least about the host.
    let telling =
        failures.into_iter().min_by_key(|(rank, _, failure)| (*failure == DialFailure::NetworkUnreachable, *rank));
    let (_, to, failure) = telling.ok_or(DialFailure::NameUnknown)?;
    hop.address = Some(to.ip());
    Err(failure)
}
