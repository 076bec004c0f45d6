//! Listening on the frontend's behalf. A connection waits here until the frontend takes it.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::sleep;
use tokio_util::either::Either;
use towline_shared::api::listeners::{Listen, Listening, Waiting};
use towline_shared::{ApiError, Reason};

use crate::task::{self, OwnedTask};
use crate::users::User;

/// Of one group. More stay in the kernel's backlog.
const MAX_WAITING: usize = 64;
/// After this, a connection that the frontend has not taken is closed.
const PATIENCE: Duration = Duration::from_secs(60);
/// After a failed accept, which mostly means that descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) type Connection = Either<TcpStream, UnixStream>;

/// Every connection that waits, by its number.
pub(crate) struct Lobby {
    waiting: watch::Sender<BTreeMap<u64, Entry>>,
    next_number: AtomicU64,
}

struct Entry {
    group: u64,
    notice: Waiting,
    connection: Connection,
    _place: OwnedSemaphorePermit,
    _expiry: OwnedTask,
}

/// Listeners whose connections are announced together. Dropping it closes them, and those that wait.
pub(crate) struct Group {
    lobby: Arc<Lobby>,
    id: u64,
    places: Arc<Semaphore>,
    listeners: parking_lot::Mutex<Vec<OwnedTask>>,
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix {
        socket: UnixListener,
        _folder: SocketFolder,
    },
}

/// The default user's, who could put anything in it. So it is that user who removes it.
pub(crate) struct SocketFolder(Option<TempDir>);

/// One stream's view of a group's connections.
pub(crate) struct Notices {
    changes: watch::Receiver<BTreeMap<u64, Entry>>,
    group: u64,
    next_number: u64,
}

impl Lobby {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            waiting: watch::Sender::default(),
            // So that a number from an executor before this one names nothing.
            next_number: (uuid::Uuid::new_v4().as_u64_pair().0 >> 16).into(),
        })
    }

    pub(crate) fn take(&self, number: u64) -> Option<Connection> {
        let mut taken = None;
        self.waiting.send_if_modified(|all| {
            taken = all.remove(&number);
            false
        });
        taken.map(|entry| entry.connection)
    }

    pub(crate) fn group(self: &Arc<Self>) -> Group {
        Group {
            lobby: self.clone(),
            id: self.next_number.fetch_add(1, Relaxed),
            places: Arc::new(Semaphore::new(MAX_WAITING)),
            listeners: parking_lot::Mutex::default(),
        }
    }

    pub(crate) async fn listen(
        self: &Arc<Self>,
        Listen { port }: Listen,
    ) -> Result<(Group, Listening), ApiError> {
        let group = self.group();
        let listen = async {
            let Some(port) = port else {
                let (listener, path) = User::default().spawn_blocking(Listener::unix).await??;
                group.add(listener, None);
                return Ok(Listening::Path(path));
            };
            let (listener, port) = Listener::tcp(port).await?;
            group.add(listener, None);
            // For a program that takes `localhost` for IPv6, where the sandbox has that.
            if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
                group.add(Listener::Tcp(listener), None);
            }
            io::Result::Ok(Listening::Port(port))
        };
        let listening = listen.await.map_err(cannot_listen)?;
        Ok((group, listening))
    }
}

pub(crate) fn cannot_listen(cause: io::Error) -> ApiError {
    let message = format!("cannot listen in the sandbox: {cause}");
    ApiError::new(Reason::PortFailed, message)
}

impl Listener {
    /// On IPv4's loopback. Also gives the port, which for 0 is one that was free.
    pub(crate) async fn tcp(port: u16) -> io::Result<(Self, u16)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let port = listener.local_addr()?.port();
        Ok((Self::Tcp(listener), port))
    }

    /// In a folder that only this user can enter. It blocks.
    fn unix() -> io::Result<(Self, String)> {
        let folder = tempfile::Builder::new()
            .prefix("towline-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let path = folder.path().join("socket");
        let listener = Self::Unix {
            socket: UnixListener::bind(&path)?,
            _folder: SocketFolder(Some(folder)),
        };
        Ok((listener, path.display().to_string()))
    }

    /// With its peer's port.
    async fn accept(&self) -> io::Result<(Connection, u16)> {
        match self {
            Self::Tcp(listener) => {
                let (tcp, peer) = listener.accept().await?;
                tcp.set_nodelay(true)?;
                Ok((Either::Left(tcp), peer.port()))
            }
            Self::Unix { socket, .. } => Ok((Either::Right(socket.accept().await?.0), 0)),
        }
    }
}

impl Drop for SocketFolder {
    fn drop(&mut self) {
        User::default().run(|| drop(self.0.take()));
    }
}

impl Group {
    pub(crate) fn add(&self, listener: Listener, service: Option<String>) {
        let (lobby, group, places) = (self.lobby.clone(), self.id, self.places.clone());
        let accept = async move {
            loop {
                let Ok((connection, peer_port)) = listener.accept().await else {
                    sleep(PAUSE).await;
                    continue;
                };
                let Ok(place) = places.clone().acquire_owned().await else {
                    return;
                };
                lobby.waiting.send_modify(|all| {
                    let (number, lobby) = (lobby.next_number.fetch_add(1, Relaxed), lobby.clone());
                    let expiry = task::after(PATIENCE, move || drop(lobby.take(number)));
                    let entry = Entry {
                        group,
                        notice: Waiting {
                            connection: number,
                            service: service.clone(),
                            peer_port,
                        },
                        connection,
                        _place: place,
                        _expiry: expiry.owned(),
                    };
                    all.insert(number, entry);
                });
            }
        };
        let task = task::spawn(accept).owned();
        self.listeners.lock().push(task);
    }

    /// Unlike a drop, it returns only when the listeners are closed.
    pub(crate) async fn close(self) {
        let listeners = std::mem::take(&mut *self.listeners.lock());
        for task in listeners {
            task.abort();
            let _ = task.await;
        }
    }

    /// From the oldest that waits now.
    pub(crate) fn notices(&self) -> Notices {
        Notices {
            changes: self.lobby.waiting.subscribe(),
            group: self.id,
            next_number: 0,
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let forget = |all: &mut BTreeMap<_, Entry>| all.retain(|_, entry| entry.group != self.id);
        self.lobby.waiting.send_modify(forget);
    }
}

impl Notices {
    pub(crate) async fn next(&mut self) -> Option<Waiting> {
        let mut found = None;
        let has_one = self.changes.wait_for(|all| {
            let mut later = all.range(self.next_number..).map(|(_, entry)| entry);
            let next = later.find(|entry| entry.group == self.group);
            found = next.map(|entry| entry.notice.clone());
            found.is_some()
        });
        drop(has_one.await.ok()?);
        self.next_number = found.as_ref()?.connection + 1;
        found
    }
}
