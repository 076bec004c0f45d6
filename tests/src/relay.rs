//! A TCP relay that stands for the network between an executor and its frontend.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use crate::KB;

pub struct Relay {
    address: String,
    network: Arc<Mutex<Network>>,
    listener: AbortHandle,
}

#[derive(Default)]
struct Network {
    /// Where to forward to. With `None`, new connections are closed at once.
    target: Option<String>,
    connections: JoinSet<()>,
    accepted: usize,
    /// Connections with a lower number are black-holed: open, but passing nothing.
    first_alive: usize,
    pause: Duration,
    carried: Vec<u8>,
    is_forgetful: bool,
    resets: bool,
}

impl Relay {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let network = Arc::default();
        Self {
            address: listener.local_addr().unwrap().to_string(),
            listener: tokio::spawn(accept(listener, Arc::clone(&network))).abort_handle(),
            network,
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn forward_to(&self, target: &str) {
        self.network.lock().unwrap().target = Some(target.to_owned());
    }

    /// Closes the connections that it carries. New ones still pass.
    pub fn cut(&self) {
        self.network.lock().unwrap().connections.abort_all();
    }

    /// Closes new connections until [`forward_to`](Self::forward_to).
    pub fn refuse(&self) {
        self.network.lock().unwrap().target = None;
    }

    /// Makes the connections that it carries fall silent, with neither end told. New ones still pass.
    pub fn black_hole(&self) {
        let mut network = self.network.lock().unwrap();
        network.first_alive = network.accepted;
    }

    /// Carries at most 16 KB in each `pause`, each way.
    pub fn throttle(&self, pause: Duration) {
        self.network.lock().unwrap().pause = pause;
    }

    /// How often it has been dialled.
    pub fn dials(&self) -> usize {
        self.network.lock().unwrap().accepted
    }

    /// Makes [`cut`](Self::cut) reset later connections, so that what is in their buffers is lost.
    pub fn cut_by_reset(&self) {
        self.network.lock().unwrap().resets = true;
    }

    /// Stops recording for [`carried`](Self::carried), which would fill memory in a long run.
    pub fn stop_recording(&self) {
        self.network.lock().unwrap().is_forgetful = true;
    }

    /// All that has passed, in either direction.
    pub fn carried(&self) -> Vec<u8> {
        self.network.lock().unwrap().carried.clone()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.listener.abort();
        self.cut();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Mutex<Network>>) {
    loop {
        let (near, _) = listener.accept().await.unwrap();
        let mut network = shared.lock().unwrap();
        let number = network.accepted;
        network.accepted += 1;
        if let Some(target) = network.target.clone() {
            network
                .connections
                .spawn(connect(near, target, number, shared.clone()));
        }
    }
}

async fn connect(mut near: TcpStream, target: String, number: usize, network: Arc<Mutex<Network>>) {
    let Ok(mut far) = TcpStream::connect(target).await else {
        return;
    };
    near.set_nodelay(true).unwrap();
    far.set_nodelay(true).unwrap();
    if network.lock().unwrap().resets {
        near.set_zero_linger().unwrap();
        far.set_zero_linger().unwrap();
    }
    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
    tokio::join!(
        carry(near_in, far_out, number, &network),
        carry(far_in, near_out, number, &network),
    );
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: usize,
    network: &Mutex<Network>,
) {
    let mut buffer = vec![0; 16 * KB];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let pause = {
            let mut network = network.lock().unwrap();
            if !network.is_forgetful {
                network.carried.extend_from_slice(&buffer[..count]);
            }
            (number >= network.first_alive).then_some(network.pause)
        };
        match pause {
            None => std::future::pending().await,
            Some(Duration::ZERO) => {}
            Some(pause) => tokio::time::sleep(pause).await,
        }
        if count == 0 || to.write_all(&buffer[..count]).await.is_err() {
            let _ = to.shutdown().await;
            return;
        }
    }
}
