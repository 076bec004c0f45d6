//! A caller that takes one sandbox after another through its life, and tries each step until it is done.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rand::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Fact, Site};
use crate::faults::attempt::{attempt, json_in};
use crate::workload::Outcome;
use crate::{Call, Instance};

const RETRY_PAUSE: Duration = Duration::from_millis(150);
/// One is in the container's own layer, and the other is a volume.
const FOLDERS: [&str; 2] = ["/workspace", "/data"];
const LOOK: &str = "find /workspace /data -name 'mark-*' -exec cat {} +";

pub(super) struct Owner<'a> {
    pub(super) site: &'a Site,
    pub(super) place: usize,
    pub(super) rng: StdRng,
}

/// An instance, as its owner uses it.
struct Sandbox<'a> {
    site: &'a Site,
    number: u64,
    instance: Instance,
    /// Until then its container may still be starting, however long that takes.
    has_served: Cell<bool>,
    /// When the snapshot that is being taken began. A paused executor cannot dial after a fault.
    paused_since: Cell<Option<Instant>>,
}

struct Failure {
    outcome: Outcome,
    reason: String,
}

impl<'a> Owner<'a> {
    /// Leaves nothing behind.
    pub(super) async fn work(mut self) {
        let mut heir = None;
        loop {
            let sandbox = match heir.take() {
                Some(fork) => fork,
                None => self.create(None).await,
            };
            let fork = self.live(sandbox).await;
            let is_over = self.site.is_over.get();
            match !is_over && self.rng.random() {
                true => heir = Some(fork),
                false => self.delete(fork).await,
            }
            if is_over {
                return self.site.retire(self.place);
            }
        }
    }

    /// Returns a fork, and deletes the sandbox and the snapshot.
    async fn live(&mut self, sandbox: Sandbox<'a>) -> Sandbox<'a> {
        let snapshot = self.site.number();
        let mut stages = ["stop", "sleep", "snapshot"];
        stages.shuffle(&mut self.rng);
        // Mostly it is taken of a sandbox that is being written to.
        let snapshot_stage = ["stop", "sleep", "snapshot", "snapshot", "snapshot"];
        let snapshot_stage = snapshot_stage[self.rng.random_range(0..5)];
        for stage in stages {
            self.begin("writes", sandbox.number);
            for _ in 0..self.rng.random_range(2..6) {
                sandbox.mark().await;
            }
            let snapshot = (stage == snapshot_stage).then_some(snapshot);
            // One that is stopped before its first start has no files to take a snapshot of.
            while snapshot.is_some() && !sandbox.has_served.get() {
                sandbox.mark().await;
            }
            match (stage, snapshot) {
                ("stop", _) => self.stop_and_start(&sandbox, snapshot).await,
                ("sleep", _) => self.let_sleep(&sandbox, snapshot).await,
                (_, Some(snapshot)) => self.snapshot_while_writing(&sandbox, snapshot).await,
                (_, None) => continue,
            }
            self.begin("look", sandbox.number);
            sandbox.look().await;
        }
        sandbox.mark().await;
        let fork = self.create(Some(snapshot)).await;
        self.begin("delete of a snapshot", snapshot);
        let path = format!("/api/snapshots/snapshot-{snapshot}");
        let delete = || self.site.api.call(Method::DELETE, &path);
        self.site.persist(delete, &["snapshot_not_found"]).await;
        self.delete(sandbox).await;
        self.begin("look", fork.number);
        fork.look().await;
        fork
    }

    async fn create(&mut self, snapshot: Option<u64>) -> Sandbox<'a> {
        let (site, began, number) = (self.site, Instant::now(), self.site.number());
        self.begin(snapshot.map_or("create", |_| "fork"), number);
        let mut fields = match snapshot {
            Some(snapshot) => json!({"snapshot": format!("snapshot-{snapshot}")}),
            None => json!({
                "runtime_spec": {"rootfs": {"imageurl": site.image}},
                "env_vars": {"TOWLINE_MAX_RECONNECT_PAUSE": "200ms", "TOWLINE_SHUTDOWN_GRACE": "1s"},
            }),
        };
        let name = format!("sandbox-{number}");
        fields["name"] = json!(name);
        fields["idle_stop"] = json!(format!("{}ms", self.rng.random_range(100..1500)));
        let create = || {
            let create = site.api.post("/api/agent").json(fields.clone());
            create.header("idempotency-key", &name)
        };
        let made = site.persist(create, &[]).await;
        if let Some(snapshot) = snapshot {
            let sandbox = number;
            site.record(began, Fact::Fork { sandbox, snapshot });
        }
        Sandbox {
            site,
            number,
            has_served: Cell::default(),
            paused_since: Cell::default(),
            instance: site.api.instance(made["instance_id"].as_str().unwrap()),
        }
    }

    async fn delete(&self, sandbox: Sandbox<'a>) {
        self.begin("delete", sandbox.number);
        let delete = || sandbox.instance.delete();
        self.site.persist(delete, &["instance_not_found"]).await;
    }

    async fn stop_and_start(&mut self, sandbox: &Sandbox<'a>, snapshot: Option<u64>) {
        let (site, number, began) = (self.site, sandbox.number, Instant::now());
        self.begin("stop", number);
        sandbox.order("/stop").await;
        site.record(began, Fact::Stop(number));
        sandbox.mark().await;
        self.snapshot(sandbox, snapshot).await;
        sleep(Duration::from_millis(self.rng.random_range(0..1000))).await;
        let began = Instant::now();
        if sandbox.status().await != "stopped" || sandbox.has_processes().await {
            site.record(began, Fact::Awake(number));
        }
        self.begin("start", number);
        let began = Instant::now();
        sandbox.order("/start").await;
        site.record(began, Fact::Start(number));
    }

    async fn let_sleep(&mut self, sandbox: &Sandbox<'a>, snapshot: Option<u64>) {
        self.begin("idle stop", sandbox.number);
        // Half of the wakes come while it is still stopping.
        let early = self.rng.random::<bool>().then_some("pending");
        loop {
            let status = sandbox.status().await;
            if status == "stopped" || status.as_str() == early {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        self.snapshot(sandbox, snapshot).await;
        self.begin("wake", sandbox.number);
        while sandbox.mark().await != Outcome::Done {}
    }

    async fn snapshot_while_writing(&self, sandbox: &Sandbox<'a>, snapshot: u64) {
        let is_taken = Cell::new(false);
        let take = async {
            self.snapshot(sandbox, Some(snapshot)).await;
            is_taken.set(true);
        };
        let write = async {
            while !is_taken.get() {
                sandbox.mark().await;
            }
        };
        tokio::join!(take, write);
    }

    /// Its name finds one whose answer was lost, which the next frontend must finish.
    async fn snapshot(&self, sandbox: &Sandbox<'a>, snapshot: Option<u64>) {
        let Some(snapshot) = snapshot else { return };
        let (site, name) = (self.site, format!("snapshot-{snapshot}"));
        self.begin("snapshot", sandbox.number);
        let first = Instant::now();
        sandbox.paused_since.set(Some(first));
        let began = loop {
            let take = sandbox.instance.call(Method::POST, "/snapshots");
            let (take, began) = (take.json(json!({"name": name})), Instant::now());
            if site.send(take, &["name_taken"]).await.is_ok() {
                break began;
            }
            let listed = site.persist(|| site.api.get("/api/snapshots"), &[]).await;
            let mut listed = listed["snapshots"].as_array().unwrap().iter();
            if listed.any(|it| it["name"] == name) {
                break first;
            }
        };
        sandbox.paused_since.set(None);
        let sandbox = sandbox.number;
        site.record(began, Fact::Snapshot { sandbox, snapshot });
    }

    fn begin(&self, step: &'static str, number: u64) {
        self.site.begin(self.place, step, number);
    }
}

impl Sandbox<'_> {
    /// Tries once, since neither an upload nor a command may be sent twice.
    async fn mark(&self) -> Outcome {
        let (began, sandbox, mark) = (Instant::now(), self.number, self.site.number());
        let folder = FOLDERS[mark as usize % 2];
        let result = if mark % 4 < 2 {
            let path = format!("{folder}/mark-{mark}");
            let put = self.instance.put(&path, format!("{mark}\n"));
            self.send(put).await.map(drop)
        } else {
            let command = format!("echo {mark} >> {folder}/mark-commands; sleep 0.1");
            self.run(&command).await.map(drop)
        };
        let outcome = result.map_or_else(|failure| failure.outcome, |()| Outcome::Done);
        let fact = Fact::Mark {
            sandbox,
            mark,
            outcome,
        };
        self.site.record(began, fact);
        outcome
    }

    async fn look(&self) {
        loop {
            let (began, sandbox) = (Instant::now(), self.number);
            if let Ok(text) = self.run(LOOK).await {
                // No mark is 0, so the checker reports a damaged one.
                let marks = text.lines().map(|line| line.parse().unwrap_or(0)).collect();
                return self.site.record(began, Fact::Look { sandbox, marks });
            }
        }
    }

    async fn run(&self, command: &str) -> Result<String, Failure> {
        let (began, exec) = (Instant::now(), self.instance.call(Method::POST, "/exec"));
        let answer = self.send(exec.json(json!({"command": command}))).await?;
        if answer["returncode"] == 0 {
            return Ok(answer["stdout"].as_str().unwrap().to_owned());
        }
        let (needs_engine, what) = (true, format!("{command}: {answer}"));
        self.site.record(began, Fact::Failed { needs_engine, what });
        sleep(RETRY_PAUSE).await;
        let (outcome, reason) = (Outcome::Unknown, String::new());
        Err(Failure { outcome, reason })
    }

    async fn send(&self, call: Call) -> Result<Value, Failure> {
        let (began, paused_since) = (Instant::now(), self.paused_since.get());
        let expected = ["instance_stopped", "instance_failed", "no_tunnel"];
        let result = self.site.send(call, &expected).await;
        match result.as_ref().map_err(|failure| failure.reason.as_str()) {
            Err("instance_stopped") => self.site.record(began, Fact::Refused(self.number)),
            Err("instance_failed") => drop(self.status().await),
            Err("no_tunnel") if self.has_served.get() => {
                let (needs_engine, what) = (false, format!("no tunnel to sandbox {}", self.number));
                let began = paused_since.unwrap_or(began);
                self.site.record(began, Fact::Failed { needs_engine, what });
            }
            Err(_) => {}
            Ok(_) => self.has_served.set(true),
        }
        result
    }

    /// A stop or a start. One that was cut must come to an end before it is asked for again.
    async fn order(&self, route: &str) {
        let order = || self.instance.call(Method::POST, route);
        while self.site.send(order(), &[]).await.is_err() {
            while self.status().await == "pending" {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// No fault here may fail a sandbox. One that has failed is started, so that the run goes on.
    async fn status(&self) -> Value {
        let (site, began) = (self.site, Instant::now());
        let mut record = site.persist(|| self.instance.get(), &[]).await["instance"].take();
        if record["status"] == "failed" {
            let what = format!(
                "sandbox {} failed: {}",
                self.number, record["status_reason"]
            );
            site.record(began, Fact::Surprise(what));
            let start = self.instance.call(Method::POST, "/start");
            let _ = site.send(start, &["instance_failed"]).await;
        }
        record["status"].take()
    }

    async fn has_processes(&self) -> bool {
        let inspect = ["container", "inspect", "--format={{.State.Running}}"];
        let inspect = self.site.docker.clone().args(&inspect);
        let mut inspect = inspect.args(&[&self.instance.container()]).spawn();
        inspect.exit_code().await;
        inspect.stdout().trim() == "true"
    }
}

impl Site {
    /// Tries until it succeeds, or fails for a reason that shows that an earlier try did.
    pub(super) async fn persist(&self, call: impl Fn() -> Call, done: &[&str]) -> Value {
        let mut expected: &[&str] = &[];
        loop {
            match self.send(call(), expected).await {
                Ok(answer) => return answer,
                Err(failure) if done.contains(&failure.reason.as_str()) => return Value::Null,
                Err(_) => expected = done,
            }
        }
    }

    /// A failure is followed by a pause, and is recorded unless its reason is `expected`.
    async fn send(&self, call: Call, expected: &[&str]) -> Result<Value, Failure> {
        let (began, result) = (Instant::now(), attempt(call).await);
        let (answer, what) = match &result {
            Ok(reply) if reply.status < 300 => return Ok(json_in(reply)),
            Ok(reply) => (json_in(reply), format!("{:?}", reply.body)),
            Err(error) => (Value::Null, format!("{error:?}")),
        };
        let reason = answer["reason"].as_str().unwrap_or_default().to_owned();
        let failed = |needs_engine| {
            let what = what.clone();
            Some(Fact::Failed { needs_engine, what })
        };
        let (outcome, fact) = match reason.as_str() {
            _ if result.as_ref().is_err_and(|it| it.is_connect()) => {
                (Outcome::Refused, failed(false))
            }
            reason if expected.contains(&reason) => (Outcome::Refused, None),
            "registry_unavailable" => (Outcome::Refused, failed(false)),
            // The connection broke, or the balancer answered.
            "" | "tunnel_lost" => (Outcome::Unknown, failed(false)),
            "snapshot_failed" => (Outcome::Refused, failed(true)),
            _ => (Outcome::Unknown, Some(Fact::Surprise(what.clone()))),
        };
        if let Some(fact) = fact {
            self.record(began, fact);
        }
        sleep(RETRY_PAUSE).await;
        Err(Failure { outcome, reason })
    }
}
