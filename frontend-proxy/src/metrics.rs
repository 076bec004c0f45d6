//! What the frontend counts, for Prometheus. No label holds text that a caller chose.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use towline_shared::VERSION;

use crate::threads::live_tasks;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// In seconds: from a small file on a near sandbox to an agent's long turn.
const BUCKETS: [f64; 12] = [
    0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 3600.0,
];

/// One for the process, as the log is.
pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    requests: Family::default(),
    durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
    received: Family::default(),
    sent: Family::default(),
    connects: Counter::default(),
    refusals: Family::default(),
});

pub(crate) struct Metrics {
    requests: Family<Outcome, Counter>,
    durations: Family<RouteName, Histogram>,
    received: Family<RouteName, Counter>,
    sent: Family<RouteName, Counter>,
    connects: Counter,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
}

/// A row of the route table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct RouteName {
    pub(crate) method: &'static str,
    pub(crate) route: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    method: &'static str,
    route: &'static str,
    status: u16,
}

/// What is open at the moment of a scrape. Counting it then costs requests nothing.
pub(crate) struct Census {
    pub(crate) tunnels: usize,
    pub(crate) streams: usize,
}

impl RouteName {
    pub(crate) const PREVIEW: Self = Self {
        method: "ANY",
        route: "preview",
    };

    pub(crate) const CONSOLE: Self = Self {
        method: "GET",
        route: "console",
    };

    pub(crate) const GATEWAY: Self = Self {
        method: "ANY",
        route: "gateway",
    };

    pub(crate) const UNMATCHED: Self = Self {
        method: "ANY",
        route: "unmatched",
    };
}

impl Metrics {
    pub(crate) fn request_ended(
        &self,
        name: RouteName,
        status: u16,
        took: Duration,
        [received, sent]: [u64; 2],
    ) {
        let outcome = Outcome {
            method: name.method,
            route: name.route,
            status,
        };
        self.requests.get_or_create(&outcome).inc();
        let seconds = took.as_secs_f64();
        self.durations.get_or_create(&name).observe(seconds);
        for (total, bytes) in [(&self.received, received), (&self.sent, sent)] {
            if bytes > 0 {
                total.get_or_create(&name).inc_by(bytes);
            }
        }
    }

    pub(crate) fn tunnel_connected(&self) {
        self.connects.inc();
    }

    pub(crate) fn tunnel_refused(&self, reason: &'static str) {
        self.refusals.get_or_create(&[("reason", reason)]).inc();
    }

    #[rustfmt::skip]
    pub(crate) fn encode(&self, census: Census) -> Result<String, fmt::Error> {
        let gauge = |count: usize| ConstGauge::new(count as i64);
        let mut all = Registry::with_prefix("towline");
        all.register("build", "The frontend's version", Info::new([("version", VERSION)]));
        all.register("requests", "Requests that have ended", self.requests.clone());
        all.register("request_duration_seconds", "From a request's head to its answer's end", self.durations.clone());
        all.register("received_bytes", "Bodies received from callers", self.received.clone());
        all.register("sent_bytes", "Bodies sent to callers", self.sent.clone());
        all.register("tunnels", "Tunnels that are up", gauge(census.tunnels));
        all.register("open_streams", "Streams in use, on all tunnels", gauge(census.streams));
        all.register("tasks", "Asynchronous tasks that are alive", gauge(live_tasks()));
        all.register("tunnel_connects", "Tunnels that came up", self.connects.clone());
        all.register("tunnel_refusals", "Executors that were turned away", self.refusals.clone());
        let mut page = String::new();
        text::encode(&mut page, &all).map(|()| page)
    }
}
