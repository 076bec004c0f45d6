//! An archive as a stream of chunks. Each is made on a shared thread once there is room for it, so
//! no thread waits for the caller.

use std::io::{self, Read, Write};
use std::mem::{replace, take};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;
use towline_shared::ApiError;
use towline_shared::archive::{CHUNK_SIZE, Compressor, Lister, Packer};
use towline_shared::budget::{Budget, Share};

use super::stored::Stored;
use crate::chunks::Allowance;
use crate::memory::{self, Spooled};
use crate::task;
use crate::users::User;

/// How many chunks are packed before the caller asks for them.
const AHEAD: usize = 3;

/// Its tables and its buffers.
const COMPRESSOR_SIZE: usize = 512 * 1024;

/// Apart from that of the chunks, so that stalled downloads do not cost an archive its compression.
static COMPRESSORS: LazyLock<Budget> = LazyLock::new(|| {
    let whole = memory::budget();
    whole.part(whole.size() / 6)
});

/// A manifest's reader compares one chunk while the next is listed.
const MANIFEST_CHUNK_SIZE: usize = 64 * 1024;

/// A tar, or the manifest of one.
pub(crate) struct Archive {
    /// The directory's path, with the archive's extension.
    pub(crate) name: PathBuf,
    pub(crate) media_type: &'static str,
    /// An error among them means that the archive is incomplete.
    pub(crate) chunks: BoxStream<'static, io::Result<Bytes>>,
}

pub(super) enum Source {
    Tar {
        packer: Box<Packer>,
        may_be_partial: bool,
    },
    Listing(Box<Lister>),
    /// What is left of a manifest.
    Records(Spooled),
}

struct Job {
    source: Source,
    encoding: Encoding,
}

enum Encoding {
    Plain,
    Compressed(Box<Compressor<Vec<u8>>>, Share),
    Stored(Stored<Vec<u8>>),
}

impl Archive {
    pub(super) fn start(
        root: &Path,
        source: Source,
        is_gzip: bool,
        user: User,
    ) -> Result<Self, ApiError> {
        let (extension, media_type) = match (&source, is_gzip) {
            (Source::Tar { .. }, true) => ("tar.gz", "application/gzip"),
            (Source::Tar { .. }, false) => ("tar", "application/x-tar"),
            (_, true) => ("manifest.gz", "application/gzip"),
            (_, false) => ("manifest", "application/octet-stream"),
        };
        let encoding = Encoding::new(is_gzip).map_err(ApiError::internal)?;
        let job = Box::new(Job { source, encoding });
        let (chunks, mut packed) = mpsc::channel(AHEAD);
        task::spawn(async move {
            if let Err(error) = job.run(&chunks, &user).await {
                tracing::warn!(error = error.to_string(), "an archive broke off");
                let _ = chunks.send(Err(error)).await;
            }
        });
        Ok(Self {
            name: root.with_added_extension(extension),
            media_type,
            chunks: stream::poll_fn(move |cx| packed.poll_recv(cx)).boxed(),
        })
    }
}

impl Source {
    fn is_done(&self) -> bool {
        match self {
            Self::Tar { packer, .. } => packer.is_done(),
            Self::Listing(lister) => lister.is_done(),
            Self::Records(rest) => rest.len() == 0,
        }
    }

    fn next_chunk(&mut self, size: usize) -> io::Result<Vec<u8>> {
        match self {
            Self::Tar { packer, .. } => packer.next_chunk(size),
            Self::Listing(lister) => lister.next_chunk(size.min(MANIFEST_CHUNK_SIZE)),
            Self::Records(rest) => {
                let mut chunk = vec![0; rest.len().min(size as u64) as usize];
                rest.read_exact(&mut chunk).map(|()| chunk)
            }
        }
    }

    fn failure(&self) -> Option<String> {
        match self {
            Self::Tar {
                packer,
                may_be_partial: false,
            } => packer.report().failure(),
            _ => None,
        }
    }
}

impl Job {
    async fn run(
        mut self: Box<Self>,
        chunks: &mpsc::Sender<io::Result<Bytes>>,
        user: &User,
    ) -> io::Result<()> {
        let allowance = Allowance::new();
        loop {
            let place = chunks.reserve().await;
            let place = place.map_err(|_| io::Error::other("the caller has left"))?;
            let room = allowance.room(CHUNK_SIZE).await;
            let size = room.size();
            let chunk;
            (chunk, self) = user
                .spawn_blocking(move || (self.next_chunk(size), self))
                .await?;
            if let Some(chunk) = Some(chunk?).filter(|chunk| !chunk.is_empty()) {
                place.send(Ok(room.fill(chunk)));
            }
            if self.source.is_done() {
                let failure = self.source.failure();
                return failure.map_or(Ok(()), |lack| Err(io::Error::other(lack)));
            }
        }
    }

    /// It blocks. The chunk is empty while the compressor has nothing to give.
    fn next_chunk(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut chunk = self.encoding.encode(self.source.next_chunk(size)?)?;
        if self.source.is_done() {
            chunk.extend(replace(&mut self.encoding, Encoding::Plain).finish()?);
        }
        Ok(chunk)
    }
}

impl Encoding {
    fn new(is_gzip: bool) -> io::Result<Self> {
        if !is_gzip {
            return Ok(Self::Plain);
        }
        Ok(match COMPRESSORS.try_take(COMPRESSOR_SIZE) {
            Some(share) => Self::Compressed(Box::new(Compressor::new(Vec::new())?), share),
            None => Self::Stored(Stored::new(Vec::new())?),
        })
    }

    fn encode(&mut self, tar: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut encoded = take(match self {
            Self::Plain => return Ok(tar),
            Self::Compressed(gzip, _) => gzip.write_all(&tar).map(|()| gzip.get_mut())?,
            Self::Stored(gzip) => gzip.write_all(&tar).map(|()| gzip.get_mut())?,
        });
        encoded.shrink_to_fit();
        Ok(encoded)
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Compressed(gzip, _share) => gzip.finish(),
            Self::Stored(gzip) => gzip.finish(),
        }
    }
}
