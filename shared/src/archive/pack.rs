//! Writing a tar.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::{DirEntry, WalkDir};

use super::FAILURE_KEY;

const READ_SIZE: u64 = 128 * 1024;

/// Writes `root` as `./` and what is in it by relative names. Devices, FIFOs and sockets are left
/// out, and so is whatever vanishes meanwhile. After an error the output has no end marker.
pub fn pack(root: &Path, out: impl Write) -> io::Result<()> {
    let mut tar = Builder::new(Breakable(Some(out)));
    for entry in WalkDir::new(root) {
        let path = entry
            .as_ref()
            .map_or_else(|error| error.path(), |entry| Some(entry.path()))
            .unwrap_or(root)
            .to_owned();
        let failure = match entry
            .map_err(io::Error::from)
            .and_then(|entry| open(&entry))
        {
            Ok(Some(opened)) => {
                append(&mut tar, path.strip_prefix(root).unwrap_or(&path), opened).err()
            }
            Ok(None) => None,
            Err(cause) if cause.kind() == ErrorKind::NotFound && path != root => None,
            Err(cause) => {
                let _ = announce(
                    &mut tar,
                    &format!("cannot read {}: {cause}", path.display()),
                );
                Some(cause)
            }
        };
        if let Some(cause) = failure {
            // The builder would otherwise write the end marker when it is dropped.
            let _ = tar.get_mut().0.take().map(|mut out| out.flush());
            return Err(io::Error::new(
                cause.kind(),
                format!("cannot pack {}: {cause}", path.display()),
            ));
        }
    }
    tar.into_inner()?.flush()
}

enum Content {
    None,
    Link(std::path::PathBuf),
    File(File),
}

fn open(entry: &DirEntry) -> io::Result<Option<(Header, Content)>> {
    let (path, kind) = (entry.path(), entry.file_type());
    let (metadata, content) = if entry.depth() == 0 || kind.is_dir() {
        (fs::metadata(path)?, Content::None)
    } else if kind.is_symlink() {
        (
            fs::symlink_metadata(path)?,
            Content::Link(fs::read_link(path)?),
        )
    } else if kind.is_file() {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        (file.metadata()?, Content::File(file))
    } else {
        return Ok(None);
    };
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
    header.set_mode(header.mode()? & 0o7777);
    Ok(Some((header, content)))
}

fn append(
    tar: &mut Builder<impl Write>,
    name: &Path,
    (mut header, content): (Header, Content),
) -> io::Result<()> {
    match content {
        Content::None if name.as_os_str().is_empty() => {
            tar.append_data(&mut header, "./", io::empty())
        }
        Content::None => tar.append_data(&mut header, name.join(""), io::empty()),
        Content::Link(target)
            if header
                .set_link_name_literal(target.as_os_str().as_encoded_bytes())
                .is_ok() =>
        {
            tar.append_data(&mut header, name, io::empty())
        }
        Content::Link(target) => tar.append_link(&mut header, name, target),
        Content::File(file) => {
            let mut content = file.take(header.size()?);
            // Left to itself, `tar` reads 8 KB at a time.
            let capacity = content.limit().min(READ_SIZE) as usize;
            tar.append_data(
                &mut header,
                name,
                BufReader::with_capacity(capacity, &mut content),
            )?;
            match content.limit() {
                0 => Ok(()),
                _ => Err(io::Error::other("it shrank while it was read")),
            }
        }
    }
}

/// Other readers skip this header, and then find the archive cut short.
fn announce(tar: &mut Builder<impl Write>, failure: &str) -> io::Result<()> {
    let record = format!(" {FAILURE_KEY}={}\n", failure.replace('\n', " "));
    let record = format!("{:08}{record}", record.len() + 8);
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::XGlobalHeader);
    header.set_size(record.len() as u64);
    tar.append_data(&mut header, "failure", record.as_bytes())
}

struct Breakable<W>(Option<W>);

impl<W: Write> Write for Breakable<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().ok_or(ErrorKind::BrokenPipe)?.flush()
    }
}
