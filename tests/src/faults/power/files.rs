//! Callers that write files, each its own, and know what a cut may leave of them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use rand::prelude::*;
use reqwest::Method;
use serde_json::json;

use super::Site;
use crate::{Call, KB};

const UPLOAD: &str = "upload";
const IN_PLACE: &str = "upload in place";
const EDIT: &str = "edit";
const ARCHIVE: &str = "archive";
const RESUMABLE: &str = "resumable upload";
/// A request of a resumable upload that is not its last.
const PIECE: &str = "piece of a resumable upload";

#[derive(Clone, Copy)]
pub(super) enum Job {
    Plain,
    Resumable,
    Archives,
}

pub(super) struct Writer {
    job: Job,
    rng: StdRng,
    /// By path.
    files: BTreeMap<String, Versions>,
    unfinished: Option<Resumable>,
    /// Since the last check.
    finished: Vec<Resumable>,
}

#[derive(Default)]
struct Versions {
    /// What was last acknowledged or found.
    old: Option<Version>,
    /// What has been sent since.
    new: Option<Version>,
}

struct Version {
    kind: &'static str,
    content: Bytes,
}

struct Resumable {
    location: String,
    path: String,
    content: Bytes,
    offset: usize,
}

impl Writer {
    pub(super) fn new(job: Job, seed: u64) -> Self {
        Self {
            job,
            rng: StdRng::seed_from_u64(seed),
            files: BTreeMap::new(),
            unfinished: None,
            finished: Vec::new(),
        }
    }

    pub(super) async fn work(&mut self, site: &Site, round: u64, steps: usize) -> Option<()> {
        for step in 0..steps {
            // Writers race to make it.
            let directory = site.machine.disk.path(&format!("{round}-{step}/inner"));
            match self.job {
                Job::Plain => self.write(site, &directory).await?,
                Job::Resumable => self.resume(site, &directory).await?,
                Job::Archives => self.unpack(site).await?,
            }
        }
        Some(())
    }

    async fn write(&mut self, site: &Site, directory: &str) -> Option<()> {
        let (instance, content) = (&site.machine.instance, self.content(site));
        let path = self.path(site, directory);
        let old = self.files.get(&path).and_then(|file| file.old.as_ref());
        let old = old.map(|old| String::from_utf8_lossy(&old.content).into_owned());
        let (kind, call, content) = match (self.rng.random_range(0..4), old) {
            (0 | 1, Some(old)) if old.starts_with("version") && old.contains('\n') => {
                let line = old.split_inclusive('\n').next().unwrap();
                let new = format!("version {}\n", site.number());
                let edit = instance.call(Method::POST, "/files/edit");
                let edit = edit.query("path", &path);
                let edit = edit.json(json!({"old": line, "new": new}));
                (EDIT, edit, Bytes::from(old.replacen(line, &new, 1)))
            }
            (2, Some(_)) => {
                let put = instance.put(&path, content.clone());
                (IN_PLACE, put.query("in_place", "true"), content)
            }
            (0, _) => (UPLOAD, instance.upload(&path, &content), content),
            _ => (UPLOAD, instance.put(&path, content.clone()), content),
        };
        self.change(site, kind, call, vec![(path, content)]).await
    }

    async fn unpack(&mut self, site: &Site) -> Option<()> {
        let target = site.machine.disk.path("unpacked");
        let (mut archive, mut files) = (tar::Builder::new(Vec::new()), Vec::new());
        for place in 0..4 {
            let name = format!("{place}/{}", self.rng.random_range(0..3));
            let (mut header, content) = (tar::Header::new_gnu(), self.content(site));
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive
                .append_data(&mut header, &name, &content[..])
                .unwrap();
            files.push((format!("{target}/{name}"), content));
        }
        let put = site.machine.instance.call(Method::PUT, "/files/archive");
        let put = put.query("path", &target);
        let put = put.body(archive.into_inner().unwrap());
        self.change(site, ARCHIVE, put, files).await
    }

    /// Takes a resumable upload one piece further. A plain upload then replaces some that are done.
    async fn resume(&mut self, site: &Site, directory: &str) -> Option<()> {
        if self.unfinished.is_none() {
            self.unfinished = Some(self.create(site, directory).await?);
        }
        let upload = self.unfinished.as_ref()?;
        let (start, length) = (upload.offset, upload.content.len());
        let end = length.min(start + self.rng.random_range(1..=length * 3 / 2));
        let patch = upload
            .call(site, Method::PATCH)
            .header("content-type", "application/offset+octet-stream")
            .header("upload-offset", &start.to_string())
            .body(upload.content.slice(start..end));
        if end < length {
            site.send(PIECE, patch).await?;
            self.unfinished.as_mut()?.offset = end;
            return Some(());
        }
        let (path, content) = (upload.path.clone(), upload.content.clone());
        self.change(site, RESUMABLE, patch, vec![(path.clone(), content)])
            .await?;
        self.finished.extend(self.unfinished.take());
        if self.rng.random() {
            let content = self.content(site);
            let put = site.machine.instance.put(&path, content.clone());
            let files = vec![(path, content)];
            self.change(site, UPLOAD, put, files).await?;
        }
        Some(())
    }

    async fn create(&mut self, site: &Site, directory: &str) -> Option<Resumable> {
        let (path, content) = (self.path(site, directory), self.content(site));
        let create = site.machine.instance.call(Method::POST, "/files/uploads");
        let create = create
            .header("tus-resumable", "1.0.0")
            .header("upload-length", &content.len().to_string())
            .header(
                "upload-metadata",
                &format!("path {}", STANDARD.encode(&path)),
            );
        let created = site.send(PIECE, create).await?;
        Some(Resumable {
            location: created.header("location").unwrap().to_owned(),
            path,
            content,
            offset: 0,
        })
    }

    /// Sends a `call` that gives `files` their contents.
    async fn change(
        &mut self,
        site: &Site,
        kind: &'static str,
        call: Call,
        files: Vec<(String, Bytes)>,
    ) -> Option<()> {
        for (path, content) in files {
            self.files.entry(path).or_default().new = Some(Version { kind, content });
        }
        site.send(kind, call).await?;
        for file in self.files.values_mut().filter(|file| file.new.is_some()) {
            file.old = file.new.take();
        }
        Some(())
    }

    /// Offsets first, since asking for one can commit its upload.
    pub(super) async fn check(&mut self, site: &Site) {
        for upload in std::mem::take(&mut self.finished) {
            upload.offset_of_at_least(site, upload.content.len()).await;
        }
        if let Some(mut upload) = self.unfinished.take()
            && let Some(offset) = upload.offset_of_at_least(site, upload.offset).await
        {
            let file = self.files.entry(upload.path.clone()).or_default();
            let new = file.new.take();
            upload.offset = offset;
            match offset == upload.content.len() {
                true => file.old = new,
                false => self.unfinished = Some(upload),
            }
        }
        for (path, file) in &mut self.files {
            let reply = site.machine.instance.download(path).await;
            let found = (reply.status != 404).then(|| reply.body.clone());
            if let Err(fault) = file.settle(found) {
                let start = reply.body.slice(..reply.body.len().min(100));
                site.violation(format!("{fault}: {path} is {} {start:?}", reply.status));
            }
        }
    }

    /// One of its files, or a new one in `directory`.
    fn path(&mut self, site: &Site, directory: &str) -> String {
        let known = self.files.keys().choose(&mut self.rng).cloned();
        let known = known.filter(|_| self.rng.random());
        known.unwrap_or_else(|| format!("{directory}/{}", site.number()))
    }

    fn content(&mut self, site: &Site) -> Bytes {
        let number = site.number();
        let filler = format!("{number} ").repeat(self.rng.random_range(0..8 * KB));
        format!("version {number}\n{filler}").into()
    }
}

impl Versions {
    /// Takes what was `found` after a cut as the file's version, if it may be.
    fn settle(&mut self, found: Option<Bytes>) -> Result<(), String> {
        let (old, new) = (self.old.as_ref(), self.new.take());
        if found.as_ref() == old.map(|old| &old.content) {
            return Ok(());
        }
        let Some((Version { kind, content }, found)) = new.zip(found) else {
            return Err(match old {
                Some(old) => format!("an acknowledged {} was lost", old.kind),
                None => "a file came from nowhere".to_owned(),
            });
        };
        let is_allowed = match kind {
            // The copy is not atomic.
            IN_PLACE => true,
            // A file that replaces none is synced only with the whole archive.
            ARCHIVE if old.is_none() => content.starts_with(&found),
            _ => content == found,
        };
        let content = found;
        self.old = Some(Version { kind, content });
        let fault = || format!("a cut {kind} left neither the old file nor the new");
        is_allowed.then_some(()).ok_or_else(fault)
    }
}

impl Resumable {
    fn call(&self, site: &Site, method: Method) -> Call {
        let call = site.machine.instance.api.call(method, &self.location);
        call.header("tus-resumable", "1.0.0")
    }

    async fn offset_of_at_least(&self, site: &Site, least: usize) -> Option<usize> {
        let reply = self.call(site, Method::GET).await;
        let offset = reply.header("upload-offset");
        let offset = offset.and_then(|offset| offset.parse::<usize>().ok());
        let offset = offset.filter(|&offset| offset >= least);
        if offset.is_none() {
            site.violation(format!(
                "an acknowledged offset was lost: {least} became {reply:?}"
            ));
        }
        offset
    }
}
