//! One frontend and one executor, with a link and a disk that can be broken.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use reqwest::Method;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use crate::workload::{Doors, Origin, Plan, Workload};
use crate::{Api, Executor, Folder, Frontend, Instance, MB, Process, Program, Relay, until};

pub(super) const TUNNEL_TIMEOUT: Duration = Duration::from_millis(500);
pub(super) const TUNNEL_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Rig {
    pub(super) executor: Process,
    pub(super) frontend: Frontend,
    pub(super) relay: Relay,
    pub(super) instance: Instance,
    pub(super) operator: Api,
    pub(super) origin: Origin,
    doors: Doors,
    program: Program,
    /// Keeps the namespace in which the workspace is a small disk, from one executor to the next.
    disk: Process,
    workspace: Folder,
    /// Holds the ledger, outside the small disk so that it never fills.
    notes: Folder,
    panics: Vec<String>,
}

impl Rig {
    pub(super) async fn start() -> Self {
        let relay = Relay::start().await;
        relay.stop_recording();
        relay.cut_by_reset();
        // About 2 MB a second, so that downloads last long enough to be cut.
        relay.throttle(Duration::from_millis(6));
        let origin = Origin::start().await;
        let [gateway, previews, e2b] = origin.flags();
        let frontend = Frontend::start(&[
            gateway,
            previews,
            e2b,
            &format!("--advertise={}", relay.address()),
            &format!("--tunnel-timeout={}ms", TUNNEL_TIMEOUT.as_millis()),
            &format!("--tunnel-wait={}ms", TUNNEL_WAIT.as_millis()),
            "--log-level=warn",
        ])
        .await;
        relay.forward_to(&frontend.tunnel);
        let instance = frontend.api().create().await;

        let (workspace, notes) = (Folder::empty(), Folder::empty());
        let mount = format!(
            "mount -t tmpfs -o size=16m small '{}' && echo mounted",
            workspace.root()
        );
        let holder = Program::system("sleep").args(&["infinity"]).after(&mount);
        let mut disk = holder
            .under(&["unshare", "--map-root-user", "--mount"])
            .spawn();
        disk.prints("mounted").await;
        let target = format!("--target={}", disk.id());
        let program = Executor::program(&instance.join)
            .args(&["--workspace", workspace.root(), "--log-level=warn"])
            .args(&["--agent", &Workload::agent(&notes.path("ledger"))])
            .args(&[
                "--max-reconnect-pause=100ms",
                "--max-sessions=50",
                "--resumable-ttl=3m",
            ])
            .under(&[
                "nsenter",
                &target,
                "--user",
                "--mount",
                "--preserve-credentials",
            ]);
        let mut rig = Self {
            doors: Doors::open(&instance, &origin).await,
            origin,
            executor: program.spawn(),
            operator: frontend.caller(&["--tenant=0"]).await,
            frontend,
            relay,
            instance,
            program,
            disk,
            workspace,
            notes,
            panics: Vec::new(),
        };
        rig.recover().await;
        rig
    }

    /// Starts a workload with an empty ledger, with its files in the directory `name`.
    pub(super) fn workload(&self, seed: u64, name: &str) -> Workload {
        Workload::start(Plan {
            seed,
            entrances: vec![self.instance.clone()],
            doors: self.doors.clone(),
            directory: self.workspace.path(name),
            ledger: self.notes.write("ledger", ""),
            careless_writer: false,
        })
    }

    /// Waits until a request gets through.
    pub(super) async fn recover(&mut self) {
        let (began, dials, mut tries) = (Instant::now(), self.relay.dials(), 0);
        until("the instance answers again", async || {
            assert!(self.executor.is_running(), "the executor exited");
            tries += 1;
            let health = self.instance.call(Method::GET, "/health").into_request();
            let answer = health.timeout(Duration::from_secs(40)).send().await;
            let is_well = answer.as_ref().is_ok_and(|answer| answer.status() == 200);
            if !is_well && began.elapsed() > Duration::from_secs(30) {
                let text = async { answer?.text().await }.await;
                let dials = self.relay.dials() - dials;
                panic!("no recovery after {tries} tries and {dials} dials: {text:?}");
            }
            is_well
        })
        .await;
    }

    pub(super) async fn kill_frontend(&mut self) {
        self.frontend.kill().await;
        // Bound and not listening, these keep the ports from going to another program meanwhile.
        let addresses = [
            self.frontend.address(),
            &self.frontend.tunnel,
            &self.frontend.ssh,
        ];
        let _kept = addresses.map(|address| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(address.parse().unwrap()).map(|()| socket)
        });
        self.note_frontend_panics();
        self.frontend.start_again().await;
    }

    pub(super) async fn kill_executor(&mut self) {
        self.executor.kill().await;
        self.panics.extend(panic_in(&self.executor));
        self.executor = self.program.spawn();
    }

    pub(super) async fn freeze(&mut self, time: Duration) {
        self.executor.signal(Signal::SIGSTOP);
        sleep(time).await;
        self.executor.signal(Signal::SIGCONT);
    }

    pub(super) async fn outage(&self, time: Duration) {
        self.relay.refuse();
        self.relay.cut();
        sleep(time).await;
        self.relay.forward_to(&self.frontend.tunnel);
    }

    /// Leaves `room` bytes free, for `time`.
    pub(super) async fn fill_disk(&self, room: usize, time: Duration) {
        let path = format!(
            "/proc/{}/root{}",
            self.disk.id(),
            self.workspace.path("filler")
        );
        let (mut filler, zeros) = (File::create(&path).unwrap(), vec![0; MB]);
        let full = std::iter::repeat_with(|| filler.write_all(&zeros))
            .take(32)
            .find_map(Result::err);
        assert_eq!(full.map(|error| error.kind()), Some(ErrorKind::StorageFull));
        let size = filler.metadata().unwrap().len();
        filler.set_len(size.saturating_sub(room as u64)).unwrap();
        sleep(time).await;
        fs::remove_file(path).unwrap();
    }

    /// The panics that any daemon has logged, killed ones included.
    pub(super) fn panics(&mut self) -> Vec<String> {
        self.note_frontend_panics();
        self.panics.extend(panic_in(&self.executor));
        std::mem::take(&mut self.panics)
    }

    fn note_frontend_panics(&mut self) {
        let panics = self.frontend.processes().filter_map(|node| panic_in(node));
        self.panics.extend(panics);
    }
}

pub(super) fn panic_in(daemon: &Process) -> Option<String> {
    let log = daemon.log();
    let lines: Vec<_> = log[log.find("panicked")?..].lines().take(2).collect();
    Some(format!("a daemon {}", lines.join(" ")))
}
