//! Callers that keep an instance busy and write down what they were told, and the checker of that
//! history. They use only the API, and know nothing of what is being done to the daemons.

mod checker;
mod client;
mod doors;
mod edits;
mod envd;
mod files;
mod history;
mod origin;
mod posts;
mod runs;
mod shells;
mod tools;
mod tus;
mod versions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rand::prelude::*;
use tokio::task::JoinSet;

pub use checker::{Verdict, check};
pub use doors::Doors;
pub use history::{Event, Fact, Kind, Outcome, Seen, Way};
pub use origin::{Origin, SERVICE_KEY};

use crate::{Instance, until};

/// Far longer than any wait that a fault may cause.
const HANG: Duration = Duration::from_secs(120);

/// For all workloads, since several may share an [`Origin`].
static NUMBERS: AtomicU64 = AtomicU64::new(1);

pub struct Plan {
    pub seed: u64,
    /// The same instance through each frontend address. Every operation picks one.
    pub entrances: Vec<Instance>,
    pub doors: Doors,
    /// A directory in the sandbox for the files.
    pub directory: String,
    /// The file that was given to [`Workload::agent`]. Its disk must never be full.
    pub ledger: String,
    /// Adds a writer that overwrites a file in place, which the checker must catch.
    pub careless_writer: bool,
}

pub struct Workload {
    shared: Arc<Shared>,
    workers: JoinSet<()>,
}

struct Shared {
    plan: Plan,
    history: std::sync::Mutex<Vec<Event>>,
    is_over: AtomicBool,
}

/// One caller, who does one thing at a time.
struct Worker {
    shared: Arc<Shared>,
    rng: StdRng,
    gateway: Option<posts::Gateway>,
    has_file_to_edit: bool,
}

#[derive(Debug, Clone, Copy)]
enum Role {
    Write(&'static str),
    Swap,
    Resume,
    Overwrite,
    Read,
    Turn,
    Command,
    Shell,
    Edit,
    Visit,
    Service,
    Proxy,
    McpExec,
    McpWrite,
    E2bUpload,
    E2bProcess,
}

/// Each with its mean pause in milliseconds. A file that seldom changes lets cut downloads go on.
const CAST: [(Role, u64); 19] = [
    (Role::Write(files::BUSY), 700),
    (Role::Write(files::BUSY), 700),
    (Role::Write(files::CALM), 8000),
    (Role::Swap, 700),
    (Role::Swap, 700),
    (Role::Resume, 600),
    (Role::Read, 300),
    (Role::Read, 300),
    (Role::Turn, 600),
    (Role::Command, 600),
    (Role::Shell, 300),
    (Role::Edit, 700),
    (Role::Visit, 600),
    (Role::Service, 250),
    (Role::Proxy, 250),
    (Role::McpExec, 600),
    (Role::McpWrite, 700),
    (Role::E2bUpload, 700),
    (Role::E2bProcess, 600),
];

impl Workload {
    /// The executor's `--agent`. It notes each prompt in `ledger`, and answers with the prompt.
    pub fn agent(ledger: &str) -> String {
        format!("read -r key; {}", runs::script("$key", ledger))
    }

    pub fn start(plan: Plan) -> Self {
        let careless = plan.careless_writer.then_some((Role::Overwrite, 100));
        let mut seeds = StdRng::seed_from_u64(plan.seed);
        let shared = Arc::new(Shared {
            plan,
            history: Default::default(),
            is_over: AtomicBool::new(false),
        });
        let mut workers = JoinSet::new();
        for (role, pause) in CAST.into_iter().chain(careless) {
            workers.spawn(Worker::new(&shared, seeds.random()).work(role, pause));
        }
        Self { shared, workers }
    }

    /// What has happened so far.
    pub fn history(&self) -> Vec<Event> {
        self.shared.history.lock().unwrap().clone()
    }

    /// Whether each kind of operation has succeeded `least` times, and in over a fifth of its tries.
    pub fn has_enough(&self, least: usize) -> bool {
        checker::has_enough(&self.shared.history.lock().unwrap(), least)
    }

    /// Lets operations end, and then reads every file, the ledger and the origin's notes. Faults must have stopped.
    pub async fn finish(mut self) -> Vec<Event> {
        self.shared.is_over.store(true, Ordering::Relaxed);
        while let Some(ended) = self.workers.join_next().await {
            ended.unwrap();
        }
        let mut auditor = Worker::new(&self.shared, 0);
        for file in files::ALL {
            until("a last read", async || auditor.read(file).await.is_some()).await;
        }
        until("the ledger is read", async || auditor.read_ledger().await).await;
        let mut edits = None;
        until("the edits are read", async || {
            edits = auditor.read_edits().await;
            edits.is_some()
        })
        .await;
        let notes = self.shared.plan.doors.notes.lock().unwrap().clone();
        for fact in notes.into_iter().chain(edits.map(Fact::Edits)) {
            auditor.record(Instant::now(), fact);
        }
        self.history()
    }
}

impl Worker {
    fn new(shared: &Arc<Shared>, seed: u64) -> Self {
        Self {
            shared: shared.clone(),
            rng: StdRng::seed_from_u64(seed),
            gateway: None,
            has_file_to_edit: false,
        }
    }

    async fn work(mut self, role: Role, pause: u64) {
        let mut next = Instant::now();
        while !self.shared.is_over.load(Ordering::Relaxed) {
            let began = Instant::now();
            if began < next {
                tokio::time::sleep((next - began).min(Duration::from_millis(500))).await;
                continue;
            }
            if tokio::time::timeout(HANG, self.act(role)).await.is_err() {
                self.record(began, Fact::Surprise(format!("{role:?} hung")));
            }
            next = Instant::now() + Duration::from_millis(self.rng.random_range(0..2 * pause));
        }
    }

    async fn act(&mut self, role: Role) {
        match role {
            Role::Write(file) => self.write(file).await,
            Role::Swap => self.swap().await,
            Role::Resume => self.write_resumably().await,
            Role::Overwrite => self.overwrite_in_place().await,
            Role::Read => self.read_any().await,
            Role::Turn => self.turn().await,
            Role::Command => self.command().await,
            Role::Shell => self.shell().await,
            Role::Edit => self.race_edits().await,
            Role::Visit => self.visit().await,
            Role::Service => self.call_out(Way::Service).await,
            Role::Proxy => {
                let way = *[Way::Proxy, Way::Connect].choose(&mut self.rng).unwrap();
                self.call_out(way).await;
            }
            Role::McpExec => self.exec_by_mcp().await,
            Role::McpWrite => self.write_by_mcp().await,
            Role::E2bUpload => self.upload_by_e2b().await,
            Role::E2bProcess => self.run_by_e2b().await,
        }
    }

    fn instance(&mut self) -> Instance {
        let entrances = &self.shared.plan.entrances;
        entrances.choose(&mut self.rng).unwrap().clone()
    }

    fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.shared.plan.directory)
    }

    /// A unique number for a version or a key. It is never 0, which means no file.
    fn number(&self) -> u64 {
        NUMBERS.fetch_add(1, Ordering::Relaxed)
    }

    /// One whose content has at most about `size` bytes.
    fn number_within(&self, size: usize) -> u64 {
        let mut numbers = std::iter::repeat_with(|| self.number());
        numbers
            .find(|&number| versions::stretch(number).len() <= size)
            .unwrap()
    }

    fn surprise(&self, what: String) {
        self.record(Instant::now(), Fact::Surprise(what));
    }

    fn record(&self, began: Instant, fact: Fact) {
        let ended = Instant::now();
        let mut history = self.shared.history.lock().unwrap();
        history.push(Event { began, ended, fact });
    }
}
