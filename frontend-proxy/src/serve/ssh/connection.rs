//! russh's callbacks for one connection. They run on its one task, so none waits for a sandbox,
//! except those that start and cancel a remote forward: russh takes their result as the answer.
//!
//! A channel's requests are answered here, because russh remembers only whether the latest one
//! wants an answer. The channel's own task then acts on them, in order with its data.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use russh::server::{
    Auth, ChannelOpenHandle, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey,
};
use russh::{ChannelId, Disconnect, Error, Pty, Sig};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_shared::ApiError;
use towline_shared::text::trim_pasted;

use super::agent::Agent;
use super::channel::{Channel, Context, Input, Tasks};
use super::end_of_write::Sessions;
use super::login::Login;
use super::remote_forward::RemoteForwards;
use super::reverse::Reverse;
use super::{Ssh, forward, session};
use crate::auth::Caller;

/// The text in all of one channel's requests, which wait in memory while its input is stalled.
const MAX_REQUEST_TEXT: usize = 1024 * 1024;

/// What is known of a connection before its first byte.
pub(super) struct Client {
    pub(super) peer: SocketAddr,
    pub(super) local: SocketAddr,
    /// Where HTTP has already said who it is. No user name, password or key then changes that.
    pub(super) login: Option<Arc<Login>>,
}

pub(super) struct Connection {
    ssh: Arc<Ssh>,
    client: Client,
    tasks: Tasks,
    sessions: Sessions,
    /// An error is a good token with a user name that leads nowhere.
    login: Option<Result<Arc<Login>, ApiError>>,
    logged_in: Option<oneshot::Sender<Arc<Login>>>,
    channels: HashMap<ChannelId, Open>,
    admitted: Option<Admitted>,
}

/// What a connection has from its login on.
struct Admitted {
    reverse: Arc<Reverse>,
    forwards: RemoteForwards,
    agent: Arc<Agent>,
    _ended: DropGuard,
}

struct Open {
    closed: DropGuard,
    has_started: bool,
    request_text: usize,
}

impl Connection {
    pub(super) fn new(
        ssh: Arc<Ssh>,
        client: Client,
        tasks: Tasks,
        logged_in: oneshot::Sender<Arc<Login>>,
    ) -> Self {
        Self {
            ssh,
            login: client.login.clone().map(Ok),
            client,
            tasks,
            sessions: Sessions::default(),
            logged_in: Some(logged_in),
            channels: HashMap::new(),
            admitted: None,
        }
    }

    pub(super) fn sessions(&self) -> Sessions {
        self.sessions.clone()
    }

    /// A refusal can carry no reason, so a wrong user name is told just after the login.
    async fn admit(&mut self, caller: Arc<Caller>, user: &str) -> Auth {
        self.login = Some(self.ssh.login(caller, user).await.map(Arc::new));
        Auth::Accept
    }

    /// The user name is left out, since people put tokens there by mistake.
    fn refuse(&self, error: &ApiError) -> Auth {
        tracing::info!(peer = %self.client.peer, ssh = "login", reason = error.reason().name(), "audit");
        Auth::Reject {
            proceed_with_methods: Some(self.ssh.config.methods.clone()),
            partial_success: false,
        }
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        channel: russh::Channel<Msg>,
        work: impl FnOnce(Channel, Input) -> F,
    ) -> Result<(), Error> {
        let closed = self.track(channel.id());
        let context = &self.admitted()?.reverse.context;
        let (channel, input) = Channel::new(channel, context, context.audit());
        self.tasks.spawn(closed, work(channel, input));
        Ok(())
    }

    fn admitted(&mut self) -> Result<&mut Admitted, Error> {
        self.admitted.as_mut().ok_or(Error::NotAuthenticated)
    }

    /// Returns a token that is cancelled when the client closes the channel or leaves.
    fn track(&mut self, id: ChannelId) -> CancellationToken {
        // russh reports no close for a channel that the server closed first.
        self.channels
            .retain(|_, open| !open.closed.token().is_cancelled());
        let closed = CancellationToken::new();
        let open = Open {
            closed: closed.clone().drop_guard(),
            has_started: false,
            request_text: 0,
        };
        self.channels.insert(id, open);
        closed
    }

    /// Answers a request that holds `text` bytes, and is granted if `grant` says so.
    fn answer(
        &mut self,
        id: ChannelId,
        text: usize,
        session: &mut Session,
        grant: impl FnOnce(&mut Open) -> bool,
    ) -> Result<(), Error> {
        let Some(open) = self.channels.get_mut(&id) else {
            return session.channel_failure(id);
        };
        open.request_text += text;
        if open.request_text > MAX_REQUEST_TEXT {
            let reason = "a channel's requests hold too much text";
            return session.disconnect(Disconnect::ByApplication, reason, "en");
        }
        match grant(open) {
            true => session.channel_success(id),
            false => session.channel_failure(id),
        }
    }
}

impl Open {
    fn start(&mut self) -> bool {
        !std::mem::replace(&mut self.has_started, true)
    }
}

/// The refusal of a global request has no room for a reason. `ssh -v` shows this one.
fn refuse_request(error: &ApiError, session: &mut Session) -> Result<bool, Error> {
    session.debug(true, error.message(), "en").map(|()| false)
}

impl Handler for Connection {
    type Error = Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        if self.client.login.is_some() {
            return Ok(Auth::Accept);
        }
        Ok(match self.ssh.gate.anyone() {
            Some(caller) => self.admit(caller, user).await,
            None => Auth::reject(),
        })
    }

    async fn auth_password(&mut self, user: &str, password: &str) -> Result<Auth, Error> {
        if self.client.login.is_some() {
            return Ok(Auth::Accept);
        }
        let token = trim_pasted(password);
        Ok(match self.ssh.gate.verify(token).await {
            Ok(caller) => self.admit(caller, user).await,
            Err(error) => self.refuse(&error),
        })
    }

    /// A key that does not lead to the instance is refused, so that the client tries its next.
    async fn auth_publickey_offered(
        &mut self,
        user: &str,
        offer: PublicKeyOffer<'_>,
    ) -> Result<Auth, Error> {
        if self.client.login.is_some() {
            return Ok(Auth::Accept);
        }
        Ok(match self.ssh.login_by_key(offer.public_key, user).await {
            Ok(_) => Auth::Accept,
            Err(error) => self.refuse(&error),
        })
    }

    async fn auth_publickey(
        &mut self,
        user: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Error> {
        if self.client.login.is_some() {
            return Ok(Auth::Accept);
        }
        match self.ssh.login_by_key(key.public_key, user).await {
            Ok(login) => self.login = Some(Ok(Arc::new(login))),
            Err(error) => return Ok(self.refuse(&error)),
        }
        Ok(Auth::Accept)
    }

    async fn auth_succeeded(&mut self, session: &mut Session) -> Result<(), Error> {
        match self.login.as_ref().ok_or(Error::NotAuthenticated)? {
            Ok(login) => {
                let context = Context {
                    connection: session.handle(),
                    login: login.clone(),
                    sandboxes: self.ssh.sandboxes.clone(),
                    peer: self.client.peer,
                };
                let reverse = Reverse::new(context, self.tasks.clone(), self.ssh.limits);
                self.admitted = Some(Admitted {
                    forwards: RemoteForwards::new(reverse.clone()),
                    agent: Agent::new(reverse.clone()),
                    _ended: reverse.ended.clone().drop_guard(),
                    reverse,
                });
                if let Some(logged_in) = self.logged_in.take() {
                    let _ = logged_in.send(login.clone());
                }
                Ok(())
            }
            Err(error) => {
                self.refuse(error);
                session.disconnect(Disconnect::IllegalUserName, error.message(), "en")
            }
        }
    }

    async fn channel_open_session(
        &mut self,
        channel: russh::Channel<Msg>,
        opening: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Error> {
        let variables = session::variables(self.client.peer, self.client.local);
        let (sessions, agent) = (self.sessions(), self.admitted()?.agent.clone());
        self.spawn(channel, |channel, input| {
            sessions.add(channel.output.id(), &channel.stdout, session);
            session::run(channel, input, opening, variables, agent)
        })
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: russh::Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        opening: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let host = host.to_owned();
        self.spawn(channel, |channel, input| {
            forward::run(channel, input, opening, host, port)
        })
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: russh::Channel<Msg>,
        _: &str,
        opening: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.spawn(channel, |channel, _| async move {
            let _ = channel.audit.kind.set("forward");
            channel.refuse(opening, forward::no_unix_sockets()).await;
        })
    }

    async fn channel_open_confirmation(
        &mut self,
        id: ChannelId,
        _: u32,
        _: u32,
        _: &mut Session,
    ) -> Result<(), Error> {
        let closed = self.track(id);
        self.admitted()?.reverse.confirm(id, closed);
        Ok(())
    }

    async fn tcpip_forward(
        &mut self,
        address: &str,
        port: &mut u32,
        session: &mut Session,
    ) -> Result<bool, Error> {
        let Admitted {
            reverse, forwards, ..
        } = self.admitted()?;
        match reverse
            .ended
            .run_until_cancelled(forwards.add(address, *port))
            .await
        {
            Some(Ok(bound)) => *port = bound.into(),
            Some(Err(error)) => return refuse_request(&error, session),
            None => return Ok(false),
        }
        Ok(true)
    }

    async fn cancel_tcpip_forward(
        &mut self,
        address: &str,
        port: u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        Ok(self.admitted()?.forwards.cancel(address, port).await)
    }

    async fn streamlocal_forward(&mut self, _: &str, session: &mut Session) -> Result<bool, Error> {
        let (audit, error) = (
            self.admitted()?.reverse.context.audit(),
            forward::no_unix_sockets(),
        );
        let _ = audit.kind.set("listen");
        audit.fail(&error);
        refuse_request(&error, session)
    }

    async fn agent_request(&mut self, id: ChannelId, _: &mut Session) -> Result<bool, Error> {
        Ok(self.channels.get(&id).is_some_and(|open| !open.has_started))
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.channels.remove(&id);
        self.sessions.remove(id);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        term: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        modes: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        let text = term.len() + size_of_val(modes);
        self.answer(id, text, session, |open| !open.has_started)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        let text = name.len() + value.len();
        self.answer(id, text, session, |open| !open.has_started)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        self.answer(id, 0, session, Open::start)
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, command.len(), session, Open::start)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, name.len(), session, |open| {
            name == session::SFTP && open.start()
        })
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, 0, session, |_| true)
    }

    async fn signal(
        &mut self,
        id: ChannelId,
        signal: Sig,
        session: &mut Session,
    ) -> Result<(), Error> {
        let text = match signal {
            Sig::Custom(name) => name.len(),
            _ => 0,
        };
        self.answer(id, text, session, |open| open.has_started)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        protocol: &str,
        cookie: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, protocol.len() + cookie.len(), session, |_| false)
    }
}
