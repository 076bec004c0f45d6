//! Remote forwards (`ssh -R`): ports on the sandbox's loopback that lead to the client.

use std::sync::Arc;

use towline_shared::api::Scope;
use towline_shared::api::listeners::Listening;
use towline_shared::{ApiError, Reason};

use super::audit::Audit;
use super::forward::check_host;
use super::listener::{Bound, Listener, wrong_address};
use super::reverse::{Reverse, Target};

/// Each holds one of the tunnel's streams.
const MAX_FORWARDS: usize = 64;

/// Those of one connection.
pub(super) struct RemoteForwards {
    reverse: Arc<Reverse>,
    open: Vec<Forward>,
}

struct Forward {
    address: String,
    port: u16,
    listener: Listener,
    _audit: Audit,
}

impl RemoteForwards {
    pub(super) fn new(reverse: Arc<Reverse>) -> Self {
        let open = Vec::new();
        Self { reverse, open }
    }

    /// Returns the port, which for 0 is one that was free. As with sshd's `GatewayPorts no`, `address`
    /// only names the forward.
    pub(super) async fn add(&mut self, address: &str, port: u32) -> Result<u16, ApiError> {
        let audit = self.reverse.context.audit();
        let _ = audit.kind.set("listen");
        let bound = self.bind(address, port).await;
        let (bound, port) = bound.inspect_err(|error| audit.fail(error))?;
        let _ = audit.port.set(port);
        let target = Target::Forward {
            address: address.into(),
            port,
        };
        self.open.push(Forward {
            address: address.into(),
            port,
            listener: bound.serve(self.reverse.clone(), target),
            _audit: audit,
        });
        Ok(port)
    }

    /// Whether there was such a forward.
    pub(super) async fn cancel(&mut self, address: &str, port: u32) -> bool {
        let is_it = |it: &Forward| it.address == address && u32::from(it.port) == port;
        let Some(index) = self.open.iter().position(is_it) else {
            return false;
        };
        self.open.swap_remove(index).listener.close().await;
        true
    }

    async fn bind(&self, address: &str, port: u32) -> Result<(Bound, u16), ApiError> {
        self.reverse.context.require(Scope::Ports)?;
        check_host(address)?;
        let port = u16::try_from(port)
            .map_err(|_| ApiError::invalid_parameter(format!("{port} is not a port")))?;
        if self.open.len() >= MAX_FORWARDS {
            let message = format!("the connection has all of its {MAX_FORWARDS} remote forwards");
            return Err(ApiError::new(Reason::TooManyConnections, message));
        }
        let bound = Bound::new(&self.reverse, Some(port)).await?;
        match bound.address {
            Listening::Port(given) if given != 0 && (port == 0 || port == given) => {
                Ok((bound, given))
            }
            _ => Err(wrong_address()),
        }
    }
}
