//! Agent forwarding (`ssh -A`): a Unix socket in the sandbox that leads to the client's `ssh-agent`.

use std::sync::Arc;

use tokio::sync::Mutex;
use towline_shared::ApiError;
use towline_shared::api::listeners::Listening;

use super::listener::{Bound, Listener, wrong_address};
use super::reverse::{Reverse, Target};

/// As with sshd, a connection has one socket, from the first session that asks until its own end.
pub(super) struct Agent {
    reverse: Arc<Reverse>,
    socket: Mutex<Option<(String, Listener)>>,
}

impl Agent {
    pub(super) fn new(reverse: Arc<Reverse>) -> Arc<Self> {
        let socket = Mutex::default();
        Arc::new(Self { reverse, socket })
    }

    /// The socket's path, if there is one. It is made for a session that `has_asked`.
    pub(super) async fn path(&self, has_asked: bool) -> Result<Option<String>, ApiError> {
        let mut socket = self.socket.lock().await;
        socket.take_if(|(_, listener)| listener.is_lost());
        if socket.is_none() && has_asked {
            let bound = Bound::new(&self.reverse, None).await?;
            let Listening::Path(path) = &bound.address else {
                return Err(wrong_address());
            };
            let path = path.clone();
            *socket = Some((path, bound.serve(self.reverse.clone(), Target::Agent)));
        }
        Ok(socket.as_ref().map(|(path, _)| path.clone()))
    }
}
