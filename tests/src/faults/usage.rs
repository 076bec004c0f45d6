//! What the daemons hold: memory, descriptors, streams and tasks.

use std::time::Duration;
use std::{fmt, fs};

use reqwest::Method;
use tokio::time::sleep;

use super::rig::Rig;
use crate::Process;

/// An allocator keeps some of what is freed, so memory may end this far above its start.
const MEMORY_SLACK_KB: u64 = 4096;

pub(super) struct Usage(Vec<Gauge>);

struct Gauge {
    name: &'static str,
    value: u64,
    slack: u64,
}

impl Usage {
    pub(super) async fn of(rig: &Rig) -> Self {
        let (frontend, executor) = (&rig.frontend.process, &rig.executor);
        let held = [frontend, executor].map(|daemon| (memory(daemon), descriptors(daemon)));
        let metrics = rig.operator.get("/metrics").await.body;
        let gauge = |name| number_after(&String::from_utf8_lossy(&metrics), name);
        let health = loop {
            let health = rig.instance.call(Method::GET, "/health").await;
            if health.status < 502 {
                break health.ok();
            }
        };
        let gauges = [
            ("Frontend's memory, KB", held[0].0, MEMORY_SLACK_KB),
            ("Frontend's descriptors", held[0].1, 0),
            ("Frontend's tasks", gauge("towline_tasks "), 0),
            ("Open streams", gauge("towline_open_streams "), 0),
            ("Executor's memory, KB", held[1].0, MEMORY_SLACK_KB),
            ("Executor's descriptors", held[1].1, 0),
            ("Executor's tasks", health["tasks"].as_u64().unwrap(), 0),
        ];
        Self(
            gauges
                .map(|(name, value, slack)| Gauge { name, value, slack })
                .into(),
        )
    }

    /// Measures after a reconnect, since a tunnel keeps idle streams from its busiest moment.
    pub(super) async fn at_rest(rig: &mut Rig, rest: Duration) -> Self {
        rig.origin.hang_up();
        rig.relay.cut();
        rig.recover().await;
        sleep(rest).await;
        Self::of(rig).await
    }

    pub(super) fn above(&self, start: &Self) -> Vec<String> {
        let pairs = start.0.iter().zip(&self.0);
        pairs
            .filter(|(start, end)| end.value > start.value + start.slack)
            .map(|(start, end)| format!("{} grew from {} to {}", end.name, start.value, end.value))
            .collect()
    }

    pub(super) fn table(cold: &Self, start: &Self, end: &Self) -> String {
        let mut table = "| Gauge | Before any load | Start | End |\n|---|---|---|---|\n".to_owned();
        for ((cold, start), end) in cold.0.iter().zip(&start.0).zip(&end.0) {
            table += &format!(
                "| {} | {} | {} | {} |\n",
                end.name, cold.value, start.value, end.value
            );
        }
        table
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|level| write!(f, "{} {}; ", level.name, level.value))
    }
}

/// Resident and not backed by a file, so that paging in more of the program does not count.
fn memory(daemon: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    number_after(&status, "RssAnon:")
}

fn descriptors(daemon: &Process) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", daemon.id()))
        .unwrap()
        .count() as u64
}

fn number_after(text: &str, label: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    let number = rest.expect(label).split_whitespace().next();
    number.unwrap().parse().unwrap()
}
