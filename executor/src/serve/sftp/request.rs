//! What a client sends.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::MAX_PACKET;
use super::attributes::Changes;

/// The length, the type, and the request's ID or the protocol's version.
const HEADER_SIZE: usize = 9;

/// The extensions of OpenSSH's server, each with its version.
pub(super) const EXTENSIONS: [(&str, &str); 11] = [
    ("posix-rename@openssh.com", "1"),
    ("statvfs@openssh.com", "2"),
    ("fstatvfs@openssh.com", "2"),
    ("hardlink@openssh.com", "1"),
    ("fsync@openssh.com", "1"),
    ("lsetstat@openssh.com", "1"),
    ("limits@openssh.com", "1"),
    ("expand-path@openssh.com", "1"),
    ("copy-data", "1"),
    ("home-directory", "1"),
    ("users-groups-by-id@openssh.com", "1"),
];

#[derive(Debug, PartialEq)]
pub(super) enum Request<'a> {
    Init,
    /// With the protocol's flags for reading, writing, creating and so on.
    Open(&'a Path, u32, Changes),
    Close(&'a [u8]),
    /// From an offset, up to a length.
    Read(&'a [u8], u64, u32),
    Write(&'a [u8], u64, &'a [u8]),
    LinkStat(&'a Path),
    HandleStat(&'a [u8]),
    SetStat(&'a Path, Changes),
    HandleSetStat(&'a [u8], Changes),
    OpenDirectory(&'a Path),
    ReadDirectory(&'a [u8]),
    Remove(&'a Path),
    MakeDirectory(&'a Path, Changes),
    RemoveDirectory(&'a Path),
    RealPath(&'a Path),
    Stat(&'a Path),
    Rename(&'a Path, &'a Path),
    ReadLink(&'a Path),
    /// The target, then the link, as OpenSSH has them. The draft has them the other way, and the
    /// frontend's version line tells the clients that know both which to send.
    Symlink(&'a Path, &'a Path),
    PosixRename(&'a Path, &'a Path),
    StatVfs(&'a Path),
    HandleStatVfs(&'a [u8]),
    LinkSetStat(&'a Path, Changes),
    HardLink(&'a Path, &'a Path),
    Sync(&'a [u8]),
    Limits,
    ExpandPath(&'a Path),
    /// From a handle and an offset, a length, to a handle and an offset.
    Copy((&'a [u8], u64), u64, (&'a [u8], u64)),
    /// Of the user with this name.
    Home(&'a Path),
    /// Of these users, and of these groups.
    OwnerNames(Vec<u32>, Vec<u32>),
    Unsupported,
}

/// The rest of a packet.
pub(super) struct Fields<'a>(&'a [u8]);

/// The size of the first packet in `input`, if all of it is there.
pub(super) fn whole_packet(input: &[u8]) -> io::Result<Option<usize>> {
    let Some(length) = Fields(input).u32() else {
        return Ok(None);
    };
    let size = (length as usize).saturating_add(4);
    if !(HEADER_SIZE..=MAX_PACKET + 4).contains(&size) {
        let message = format!("a packet of {length} bytes is not allowed");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok((size <= input.len()).then_some(size))
}

/// The packet's ID, and its request unless a field is cut short.
pub(super) fn parse(packet: &[u8]) -> (u32, Option<Request<'_>>) {
    let mut fields = Fields(packet);
    match (fields.u32(), fields.array(), fields.u32()) {
        (Some(_), Some([kind]), Some(id)) => (id, fields.request(kind)),
        _ => (0, None),
    }
}

impl<'a> Fields<'a> {
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn request(&mut self, kind: u8) -> Option<Request<'a>> {
        Some(match kind {
            1 => Request::Init,
            3 => Request::Open(self.path()?, self.u32()?, Changes::parse(self)?),
            4 => Request::Close(self.string()?),
            5 => Request::Read(self.string()?, self.u64()?, self.u32()?),
            6 => Request::Write(self.string()?, self.u64()?, self.string()?),
            7 => Request::LinkStat(self.path()?),
            8 => Request::HandleStat(self.string()?),
            9 => Request::SetStat(self.path()?, Changes::parse(self)?),
            10 => Request::HandleSetStat(self.string()?, Changes::parse(self)?),
            11 => Request::OpenDirectory(self.path()?),
            12 => Request::ReadDirectory(self.string()?),
            13 => Request::Remove(self.path()?),
            14 => Request::MakeDirectory(self.path()?, Changes::parse(self)?),
            15 => Request::RemoveDirectory(self.path()?),
            16 => Request::RealPath(self.path()?),
            17 => Request::Stat(self.path()?),
            18 => Request::Rename(self.path()?, self.path()?),
            19 => Request::ReadLink(self.path()?),
            20 => Request::Symlink(self.path()?, self.path()?),
            200 => self.extension()?,
            _ => Request::Unsupported,
        })
    }

    fn extension(&mut self) -> Option<Request<'a>> {
        Some(match self.string()? {
            b"posix-rename@openssh.com" => Request::PosixRename(self.path()?, self.path()?),
            b"statvfs@openssh.com" => Request::StatVfs(self.path()?),
            b"fstatvfs@openssh.com" => Request::HandleStatVfs(self.string()?),
            b"hardlink@openssh.com" => Request::HardLink(self.path()?, self.path()?),
            b"fsync@openssh.com" => Request::Sync(self.string()?),
            b"lsetstat@openssh.com" => Request::LinkSetStat(self.path()?, Changes::parse(self)?),
            b"limits@openssh.com" => Request::Limits,
            b"expand-path@openssh.com" => Request::ExpandPath(self.path()?),
            b"copy-data" => Request::Copy(self.position()?, self.u64()?, self.position()?),
            b"home-directory" => Request::Home(self.path()?),
            b"users-groups-by-id@openssh.com" => Request::OwnerNames(self.ids()?, self.ids()?),
            _ => Request::Unsupported,
        })
    }

    fn position(&mut self) -> Option<(&'a [u8], u64)> {
        Some((self.string()?, self.u64()?))
    }

    fn ids(&mut self) -> Option<Vec<u32>> {
        let (ids, rest) = self.string()?.as_chunks();
        let ids = ids.iter().copied().map(u32::from_be_bytes);
        rest.is_empty().then(|| ids.collect())
    }

    fn path(&mut self) -> Option<&'a Path> {
        Some(Path::new(OsStr::from_bytes(self.string()?)))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
