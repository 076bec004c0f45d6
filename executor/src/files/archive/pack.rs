//! A directory as a stream of chunks. Each is made on a shared thread once there is room for it, so
//! no thread waits for the caller.

use std::io::{self, Write};
use std::mem::{replace, take};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;
use towline_shared::ApiError;
use towline_shared::api::files::Pack;
use towline_shared::archive::{self, CHUNK_SIZE, Compressor, Packer, ReportTo};
use towline_shared::budget::{Budget, Share};

use super::stored::Stored;
use crate::chunks::Allowance;
use crate::files::{AbsolutePath, OnPath};
use crate::memory;
use crate::users::User;

/// How many chunks are packed before the caller asks for them.
const AHEAD: usize = 3;

/// How long to search for unreadable files before packing starts.
const SEARCH_BUDGET: Duration = Duration::from_secs(2);

/// Its tables and its buffers.
const COMPRESSOR_SIZE: usize = 512 * 1024;

/// Apart from that of the chunks, so that stalled downloads do not cost an archive its compression.
static COMPRESSORS: LazyLock<Budget> = LazyLock::new(|| {
    let whole = memory::budget();
    whole.part(whole.size() / 6)
});

pub(crate) struct Archive {
    /// The directory's path, with the archive's extension.
    pub(crate) name: PathBuf,
    /// An error among them means that the archive is incomplete.
    pub(crate) chunks: BoxStream<'static, io::Result<Bytes>>,
}

struct Job {
    packer: Packer,
    encoding: Encoding,
    may_be_partial: bool,
}

enum Encoding {
    Plain,
    Compressed(Box<Compressor<Vec<u8>>>, Share),
    Stored(Stored<Vec<u8>>),
}

pub(crate) async fn pack(request: Pack, user: User) -> Result<Archive, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, &user).await?;
    let name = root.with_added_extension(if request.gzip { "tar.gz" } else { "tar" });
    let job = user
        .spawn_blocking(move || Job::new(&root, &request))
        .await??;
    let (chunks, mut packed) = mpsc::channel(AHEAD);
    tokio::spawn(async move {
        if let Err(error) = job.run(&chunks, &user).await {
            tracing::warn!(error = error.to_string(), "an archive broke off");
            let _ = chunks.send(Err(error)).await;
        }
    });
    let chunks = stream::poll_fn(move |cx| packed.poll_recv(cx)).boxed();
    Ok(Archive { name, chunks })
}

impl Job {
    /// It blocks.
    fn new(root: &AbsolutePath, request: &Pack) -> Result<Box<Self>, ApiError> {
        root.metadata().on_existing("read", root)?;
        root.read_dir().on("read", root)?;
        if !request.partial {
            refuse_unreadable(root)?;
        }
        Ok(Box::new(Self {
            packer: Packer::new(root, ReportTo::Reader),
            encoding: Encoding::new(request.gzip).map_err(ApiError::internal)?,
            may_be_partial: request.partial,
        }))
    }

    async fn run(
        mut self: Box<Self>,
        chunks: &mpsc::Sender<io::Result<Bytes>>,
        user: &User,
    ) -> io::Result<()> {
        let allowance = Allowance::new();
        while !self.packer.is_done() {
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
        }
        match self.packer.report().failure() {
            Some(lack) if !self.may_be_partial => Err(io::Error::other(lack)),
            _ => Ok(()),
        }
    }

    /// It blocks. The chunk is empty while the compressor has nothing to give.
    fn next_chunk(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut chunk = self.encoding.encode(self.packer.next_chunk(size)?)?;
        if self.packer.is_done() {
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

/// Every client understands a refusal, but not all notice an archive that breaks off.
fn refuse_unreadable(root: &Path) -> Result<(), ApiError> {
    let Some((path, cause)) = archive::find_unreadable(root, SEARCH_BUDGET) else {
        return Ok(());
    };
    Err(cause).on("read", &path).map_err(|error| {
        let message = format!("{error}; with partial=true, the rest is packed");
        ApiError::new(error.reason(), message)
    })
}
