//! The proxy's connections. A name is resolved once, and only the addresses that passed are dialled.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use towline_shared::{ApiError, Reason};
use url::Host;

use super::addresses::is_public;
use super::hosts::Target;
use super::rules::{Reach, forbidden};
use crate::sandbox::Allowance;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The start that each of a host's addresses has on the next, which matters where one family is down.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 4;

pub(crate) async fn connect(
    target: &Target,
    reach: Reach,
    allowance: &Arc<Allowance>,
) -> Result<TcpStream, ApiError> {
    let failed = |cause: io::Error| {
        let message = format!("cannot connect to {target}: {cause}");
        ApiError::new(Reason::UpstreamFailed, message)
    };
    let connect = async {
        let mut addresses = resolve(target, allowance).await.map_err(failed)?;
        addresses.retain(|address| reach == Reach::Any || is_public(address.ip()));
        if addresses.is_empty() {
            return Err(forbidden(format!(
                "{target} is not at a public address, and the operator has not named that very host and port"
            )));
        }
        first_to_answer(addresses).await.map_err(failed)
    };
    let connected = timeout(CONNECT_TIMEOUT, connect).await;
    connected.map_err(|late| failed(late.into()))?
}

async fn resolve(target: &Target, allowance: &Arc<Allowance>) -> io::Result<Vec<SocketAddr>> {
    let port = target.port;
    let name = match &target.host {
        Host::Ipv4(address) => return Ok(vec![(*address, port).into()]),
        Host::Ipv6(address) => return Ok(vec![(*address, port).into()]),
        Host::Domain(name) => name.clone(),
    };
    let turn = allowance.turn_to_look_up().await;
    // In a task, so that the turn lasts as long as the thread does.
    let lookup = tokio::spawn(async move {
        let _turn = turn;
        lookup_host((name, port)).await.map(Vec::from_iter)
    });
    lookup.await?
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    // Each family's first address is tried before either's second.
    let mut seen = [0, 0];
    let mut ranked: Vec<_> = addresses
        .into_iter()
        .map(|address| {
            let rank = &mut seen[usize::from(address.is_ipv6())];
            *rank += 1;
            (*rank, address)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut waiting = ranked.into_iter().take(MAX_ADDRESSES);
    let (mut attempts, mut failure) = (FuturesUnordered::new(), io::ErrorKind::NotFound.into());
    loop {
        attempts.extend(waiting.next().map(|(_, it)| TcpStream::connect(it)));
        tokio::select! {
            outcome = attempts.next() => match outcome {
                Some(Ok(tcp)) => return tcp.set_nodelay(true).map(|()| tcp),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = sleep(HEAD_START) => {}
        }
    }
}
