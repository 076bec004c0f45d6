//! A frontend with an engine of its own, and the faults that they suffer.

use std::time::Duration;

use tokio::time::sleep;

use crate::faults::rig::panic_in;
use crate::{Engine, Frontend, Relay};

const TUNNEL_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillFrontend,
    Reset,
    Outage,
    RestartEngine,
}

pub(super) struct Rig {
    pub(super) frontend: Frontend,
    pub(super) engine: Engine,
    relay: Relay,
    pub(super) panics: Vec<String>,
    /// Of the frontends that have been killed.
    pub(super) log: String,
}

impl Rig {
    pub(super) async fn start(engine: Engine) -> Self {
        let relay = Relay::start().await;
        relay.stop_recording();
        relay.cut_by_reset();
        let advertise = format!("--advertise={}", relay.address());
        let wait = format!("--tunnel-wait={}ms", TUNNEL_WAIT.as_millis());
        let flags = [&*advertise, &*wait, "--log-level=warn"];
        let frontend = engine.frontend(&flags).await;
        relay.forward_to(&frontend.tunnel);
        Self {
            frontend,
            engine,
            relay,
            panics: Vec::new(),
            log: String::new(),
        }
    }

    /// `length`, from 0 to 1, is how long an outage lasts. At 1 it outlasts the wait for a tunnel.
    pub(super) async fn inflict(&mut self, fault: Fault, length: f64) {
        match fault {
            Fault::KillFrontend => {
                self.kill_frontend().await;
                self.frontend.start_again().await;
            }
            Fault::Reset => self.relay.cut(),
            Fault::Outage => {
                self.relay.refuse();
                self.relay.cut();
                sleep(TUNNEL_WAIT.mul_f64(1.2 * length)).await;
                self.relay.forward_to(&self.frontend.tunnel);
            }
            Fault::RestartEngine => {
                self.engine.shut_down().await;
                self.engine.start_again().await;
            }
        }
    }

    pub(super) async fn kill_frontend(&mut self) {
        self.frontend.kill().await;
        for node in self.frontend.processes() {
            self.panics.extend(panic_in(node));
            self.log += &node.log();
        }
    }
}
