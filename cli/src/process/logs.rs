//! `logs`: the output that a sandbox keeps of its background processes.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::bail;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use towline_shared::api::Reason;
use towline_shared::api::process::{OUTPUT, OutputPage, Process, ReadOutput};

use super::list::{ending, processes};
use crate::client::{Client, InstanceClient, RetryPolicy, field, has_reason, is_transient};
use crate::output::{self, Format};

/// Seconds for one request to wait for output. Proxies end a quiet one after 30 or more.
const POLL_WAIT: f64 = 20.0;

/// Between looks for processes that have started since.
const LIST_INTERVAL: Duration = Duration::from_secs(2);

/// The characters of a process's ID that stand before its lines.
const LABEL_WIDTH: usize = 8;

/// An unfinished line that is longer is not held back.
const MAX_HELD: usize = 64 * 1024;

#[derive(clap::Args)]
pub(crate) struct Logs {
    /// The instance's name or ID
    name: String,
    /// A process's ID from `towline ps`, or its start [default: all, with their IDs before their lines]
    process: Option<String>,
    /// Go on printing until the processes have ended
    #[arg(short, long)]
    follow: bool,
    /// Begin with the last N lines of each output
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Pass on control characters, such as those for colour, which can act on a terminal
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    retry: RetryPolicy,
}

struct Reader {
    options: Logs,
    instance: InstanceClient,
    format: Format,
}

/// One of a process's two outputs.
struct Printer<'a> {
    reader: &'a Reader,
    process: &'a str,
    stream: &'static str,
    /// The start of a line that another process's must not break into.
    held: String,
}

impl Logs {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let reader = Reader {
            instance: client.instance(&self.name).await?,
            options: self,
            format,
        };
        let (name, ids) = (&reader.options.name, reader.ids().await?);
        match &reader.options.process {
            Some(wanted) => return reader.print(find(ids, wanted, name)?).await,
            None if ids.is_empty() => output::note(&format!("{name} has no background processes.")),
            None if reader.options.follow => reader.follow_all(ids).await?,
            None => {
                for id in ids {
                    reader.print_unless_deleted(id).await?;
                }
            }
        }
        Ok(())
    }
}

fn find(mut ids: Vec<String>, wanted: &str, name: &str) -> anyhow::Result<String> {
    ids.retain(|id| id.starts_with(&wanted.to_ascii_lowercase()));
    match ids.len() {
        1 => Ok(ids.remove(0)),
        0 => bail!("{name} has no process {wanted:?}; `towline ps {name}` shows those that it has"),
        _ => bail!("the IDs of several processes begin with {wanted:?}; give more of one"),
    }
}

impl Reader {
    async fn ids(&self) -> anyhow::Result<Vec<String>> {
        let processes = processes(&self.instance).await?;
        let ids = processes
            .iter()
            .map(|it| it.get(field!(Process.process_id)));
        ids.collect()
    }

    async fn follow_all(&self, mut ids: Vec<String>) -> anyhow::Result<()> {
        let (mut seen, mut readers) = (HashSet::new(), FuturesUnordered::new());
        loop {
            let new = ids.into_iter().filter(|id| seen.insert(id.clone()));
            readers.extend(new.map(|id| self.print_unless_deleted(id)));
            let read = async {
                while readers.next().await.transpose()?.is_some() {}
                anyhow::Ok(())
            };
            let list = async {
                tokio::time::sleep(LIST_INTERVAL).await;
                self.ids().await
            };
            ids = tokio::select! {
                outcome = read => return outcome,
                listed = list => match listed {
                    // The readers decide when to give up.
                    Err(error) if is_transient(&error) => Vec::new(),
                    listed => listed?,
                },
            };
        }
    }

    async fn print_unless_deleted(&self, id: String) -> anyhow::Result<()> {
        match self.print(id.clone()).await {
            Err(error) if has_reason(&error, Reason::ProcessNotFound) => {
                output::notice(&format!("{} is gone.", label(&id)));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn print(&self, id: String) -> anyhow::Result<()> {
        let Logs { follow, tail, .. } = self.options;
        let [mut stdout, mut stderr] = ["stdout", "stderr"].map(|stream| Printer {
            reader: self,
            process: &id,
            stream,
            held: String::new(),
        });
        let mut after = None;
        let outcome = loop {
            let page = match self.page(&id, after).await {
                Ok(page) => page,
                Err(error) => break Err(error),
            };
            let tail = tail.filter(|_| after.is_none());
            if page.dropped > 0 && tail.is_none() {
                let (bytes, label) = (page.dropped, label(&id));
                output::notice(&format!("{bytes} bytes from {label} are no longer kept."));
            }
            for (printer, text) in [(&mut stdout, &page.stdout), (&mut stderr, &page.stderr)] {
                printer.add(tail.map_or(text, |count| last_lines(text, count)))?;
            }
            if page.returncode.is_some() || !follow {
                break Ok(page);
            }
            after = Some(page.next);
        };
        stdout.finish()?;
        stderr.finish()?;
        let last = outcome?;
        let is_news = follow || last.out_of_memory || last.timed_out;
        if let Some(returncode) = last.returncode.filter(|_| is_news) {
            let ending = ending(returncode, last.out_of_memory, last.timed_out);
            output::note(&format!("{}: {ending}", label(&id)));
        }
        Ok(())
    }

    /// The first page is what there is. A later one waits for more.
    async fn page(&self, id: &str, after: Option<u64>) -> anyhow::Result<OutputPage> {
        let wait = after.map(|_| POLL_WAIT);
        let mut retry = self.options.retry.start();
        loop {
            let call = self.instance.call_at(OUTPUT, &[id]);
            match call.query(&ReadOutput { after, wait }).answer().await {
                Ok(page) => return page.parse(),
                Err(error) => retry.wait_after(error, 0).await?,
            }
        }
    }
}

impl Printer<'_> {
    fn add(&mut self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if self.reader.format == Format::Json {
            let (id, stream) = (self.process, self.stream);
            return output::json(&json!({"process_id": id, "stream": stream, "text": text}));
        }
        if self.reader.options.process.is_some() {
            return self.write(text);
        }
        self.held += text;
        let whole = match self.held.rfind('\n') {
            Some(end) => end + 1,
            None if self.held.len() > MAX_HELD => self.held.len(),
            None => 0,
        };
        let rest = self.held.split_off(whole);
        self.finish()?;
        self.held = rest;
        Ok(())
    }

    /// Prints what is held, as whole lines.
    fn finish(&mut self) -> io::Result<()> {
        let (held, label) = (std::mem::take(&mut self.held), label(self.process));
        let lines = held.lines().map(|line| format!("{label} | {line}\n"));
        self.write(&lines.collect::<String>())
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let text = match self.reader.options.raw {
            true => text.to_owned(),
            false => output::clean_lines(text),
        };
        match self.stream {
            "stderr" => io::stderr().write_all(text.as_bytes()),
            _ => output::write(text.as_bytes()),
        }
    }
}

fn label(id: &str) -> String {
    output::clean(&id.chars().take(LABEL_WIDTH).collect::<String>())
}

fn last_lines(text: &str, count: usize) -> &str {
    let lines = text.split_inclusive('\n').rev().take(count);
    &text[text.len() - lines.map(str::len).sum::<usize>()..]
}
