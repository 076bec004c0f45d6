//! `top`: what sandboxes use and when they were last used, with those in trouble first.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use indicatif::BinaryBytes;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};
use towline_shared::api::Reason;
use towline_shared::api::instances::{Instance, InstanceStatus};
use towline_shared::api::stats::{STATS, Stats};
use towline_shared::text::one_line;
use towline_shared::units::show_duration;

use crate::client::{Client, Received, field, has_reason};
use crate::manage::instances::Filter;
use crate::output::{self, Format, show};

/// Between the two readings that give a rate of CPU use.
const INTERVAL: Duration = Duration::from_secs(1);

/// A sandbox that takes longer to answer counts as stuck.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// The sandboxes that are asked at once.
const PARALLEL: usize = 32;

/// The share of a limit from which it counts as reached.
const FULL: f64 = 0.9;

/// The characters of an error that are shown.
const CAUSE_WIDTH: usize = 80;

const HEADINGS: [&str; 8] = [
    "NAME", "STATUS", "CPU", "MEMORY", "DISK", "THREADS", "IDLE", "NOTES",
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Names or IDs [default: all instances]
    #[arg(value_name = "NAME", conflicts_with = "Filter")]
    names: Vec<String>,
    #[command(flatten)]
    filter: Filter,
}

struct Row {
    instance: Received<Instance>,
    /// `None` for one that is not running, and so is not asked.
    reading: Option<anyhow::Result<Reading>>,
}

struct Reading {
    stats: Stats,
    taken: Instant,
    /// The cores in use since the reading before.
    cores: f64,
}

impl Arguments {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let mut rows = Vec::from_iter(self.instances(client).await?.into_iter().map(Row::new));
        measure(client, &mut rows).await;
        if rows.iter().any(|row| row.figures().is_some()) {
            sleep(INTERVAL).await;
            measure(client, &mut rows).await;
        }
        rows.sort_by_cached_key(|row| {
            let hundredths = row.figures().map_or(-1, |it| (it.cores * 100.0) as i64);
            (row.notes().is_empty(), -hundredths, row.idle_time())
        });
        if format == Format::Json {
            return Ok(rows.iter().try_for_each(|row| output::json(&row.json()))?);
        }
        let cells = rows.iter().map(Row::cells).collect();
        Ok(output::rows(HEADINGS, cells, "No instances.")?)
    }

    async fn instances(self, client: &Client) -> anyhow::Result<Vec<Received<Instance>>> {
        if self.names.is_empty() {
            return client.instances(self.filter.into()).await;
        }
        let mut named = Vec::new();
        for name in &self.names {
            named.push(client.describe(client.instance(name).await?.id).await?);
        }
        Ok(named)
    }
}

/// Takes the next reading of each running sandbox that has not failed one.
async fn measure(client: &Client, rows: &mut [Row]) {
    let due = rows.iter_mut().filter(|row| {
        row.status() == Some(InstanceStatus::Running) && !matches!(row.reading, Some(Err(_)))
    });
    let read = async |row: &mut Row| row.reading = Some(row.read(client).await);
    stream::iter(due).for_each_concurrent(PARALLEL, read).await;
}

impl Row {
    fn new(instance: Received<Instance>) -> Self {
        let reading = None;
        Self { instance, reading }
    }

    fn status(&self) -> Option<InstanceStatus> {
        self.instance.get(field!(Instance.status)).ok()
    }

    fn figures(&self) -> Option<&Reading> {
        self.reading.as_ref()?.as_ref().ok()
    }

    async fn read(&self, client: &Client) -> anyhow::Result<Reading> {
        let id = self.instance.get(field!(Instance.instance_id))?;
        let answer = timeout(ANSWER_TIME, client.instance_by_id(id).call(STATS).answer()).await;
        let stuck = || format!("no answer in {}", show_duration(ANSWER_TIME));
        let stats = answer.ok().with_context(stuck)??.parse()?;
        let cores = self.figures().map_or(0.0, |before| {
            // A sandbox that has started again counts from zero.
            let used = (stats.cpu_seconds - before.stats.cpu_seconds).max(0.0);
            used / before.taken.elapsed().as_secs_f64()
        });
        let taken = Instant::now();
        Ok(Reading {
            stats,
            taken,
            cores,
        })
    }

    /// In seconds, since its creation if it has not been used. `None` from a frontend that does not say.
    fn idle_time(&self) -> Option<i64> {
        let activity = field!(Instance.last_activity);
        self.instance.json().get(activity.name)?;
        let created = || self.instance.get(field!(Instance.created_at)).ok();
        let since = self.instance.get(activity).ok()?.or_else(created)?;
        Some(Timestamp::now().duration_since(since).as_secs().max(0))
    }

    /// What is wrong with it.
    fn notes(&self) -> Vec<String> {
        let cause = || show(&self.instance, field!(Instance.status_reason));
        let note = match (&self.reading, self.status()) {
            (Some(Ok(reading)), _) => return reading.notes(),
            (Some(Err(error)), _) if has_reason(error, Reason::InstanceStopped) => return vec![],
            (Some(Err(error)), _) => format!("{error:#}"),
            (None, Some(InstanceStatus::Failed)) => cause(),
            (None, Some(InstanceStatus::Disconnected)) => {
                let seen = show(&self.instance, field!(Instance.last_seen));
                format!("last seen {seen}")
            }
            (None, _) => return vec![],
        };
        vec![one_line(&note, CAUSE_WIDTH)]
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "instance": self.instance.json(),
            "stats": self.figures().map(|it| &it.stats),
            "cpu_used": self.figures().map(|it| it.cores),
            "notes": self.notes(),
        })
    }

    fn cells(&self) -> [String; 8] {
        let name = match self.instance.get(field!(Instance.name)) {
            Ok(Some(name)) => name,
            _ => show(&self.instance, field!(Instance.instance_id)),
        };
        let [cpu, memory, disk, threads] = match self.figures() {
            Some(Reading { stats, cores, .. }) => [
                format!("{cores:.2}/{:.2}", stats.cpu_limit),
                part_of(stats.memory_used, stats.memory_limit),
                part_of(stats.disk_used, stats.disk_total),
                stats.processes.to_string(),
            ],
            None => ["-"; 4].map(str::to_owned),
        };
        let status = show(&self.instance, field!(Instance.status));
        let idle = self.idle_time().map_or("-".to_owned(), roughly);
        let notes = self.notes().join(", ");
        [name, status, cpu, memory, disk, threads, idle, notes]
    }
}

impl Reading {
    fn notes(&self) -> Vec<String> {
        let stats = &self.stats;
        let memory = share(stats.memory_used, stats.memory_limit);
        let shares = [
            ("CPU", self.cores / stats.cpu_limit),
            ("memory", memory),
            ("disk", share(stats.disk_used, stats.disk_total)),
        ];
        let full = shares.iter().filter(|(_, share)| *share >= FULL);
        let kills = (stats.oom_kills > 0).then(|| format!("{} killed for memory", stats.oom_kills));
        let notes = full.map(|(what, _)| format!("{what} full"));
        notes.chain(kills).collect()
    }
}

fn share(used: u64, limit: u64) -> f64 {
    used as f64 / limit.max(1) as f64
}

fn part_of(used: u64, limit: u64) -> String {
    format!(
        "{:.0}% of {}",
        share(used, limit) * 100.0,
        BinaryBytes(limit)
    )
}

/// In the largest unit that fits.
fn roughly(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let unit = units.into_iter().find(|&(length, _)| seconds >= length);
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}
