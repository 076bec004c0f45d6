//! What a client sends.

use std::io;
use std::path::Path;

use super::MAX_PACKET;
use super::attributes::Changes;
use super::fields::Fields;

/// The length, the type, and the request's ID or the protocol's version.
pub(super) const HEADER_SIZE: usize = 9;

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

/// The size of the first packet in `input`, if all of it is there.
pub(super) fn whole_packet(input: &[u8]) -> io::Result<Option<usize>> {
    Ok(packet_size(input)?.filter(|&size| size <= input.len()))
}

/// The same, if its length is there.
pub(super) fn packet_size(input: &[u8]) -> io::Result<Option<usize>> {
    let Some(length) = Fields(input).u32() else {
        return Ok(None);
    };
    let size = (length as usize).saturating_add(4);
    if !(HEADER_SIZE..=MAX_PACKET + 4).contains(&size) {
        let message = format!("a packet of {length} bytes is not allowed");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(Some(size))
}

/// The packet's ID, and its request unless a field is cut short.
pub(super) fn parse(packet: &[u8]) -> (u32, Option<Request<'_>>) {
    let mut fields = Fields(packet);
    match (fields.u32(), fields.array(), fields.u32()) {
        (Some(_), Some([kind]), Some(id)) => (id, request(&mut fields, kind)),
        _ => (0, None),
    }
}

fn request<'a>(fields: &mut Fields<'a>, kind: u8) -> Option<Request<'a>> {
    Some(match kind {
        1 => Request::Init,
        3 => Request::Open(fields.path()?, fields.u32()?, Changes::parse(fields)?),
        4 => Request::Close(fields.string()?),
        5 => Request::Read(fields.string()?, fields.u64()?, fields.u32()?),
        6 => Request::Write(fields.string()?, fields.u64()?, fields.string()?),
        7 => Request::LinkStat(fields.path()?),
        8 => Request::HandleStat(fields.string()?),
        9 => Request::SetStat(fields.path()?, Changes::parse(fields)?),
        10 => Request::HandleSetStat(fields.string()?, Changes::parse(fields)?),
        11 => Request::OpenDirectory(fields.path()?),
        12 => Request::ReadDirectory(fields.string()?),
        13 => Request::Remove(fields.path()?),
        14 => Request::MakeDirectory(fields.path()?, Changes::parse(fields)?),
        15 => Request::RemoveDirectory(fields.path()?),
        16 => Request::RealPath(fields.path()?),
        17 => Request::Stat(fields.path()?),
        18 => Request::Rename(fields.path()?, fields.path()?),
        19 => Request::ReadLink(fields.path()?),
        20 => Request::Symlink(fields.path()?, fields.path()?),
        200 => extension(fields)?,
        _ => Request::Unsupported,
    })
}

fn extension<'a>(fields: &mut Fields<'a>) -> Option<Request<'a>> {
    Some(match fields.string()? {
        b"posix-rename@openssh.com" => Request::PosixRename(fields.path()?, fields.path()?),
        b"statvfs@openssh.com" => Request::StatVfs(fields.path()?),
        b"fstatvfs@openssh.com" => Request::HandleStatVfs(fields.string()?),
        b"hardlink@openssh.com" => Request::HardLink(fields.path()?, fields.path()?),
        b"fsync@openssh.com" => Request::Sync(fields.string()?),
        b"lsetstat@openssh.com" => Request::LinkSetStat(fields.path()?, Changes::parse(fields)?),
        b"limits@openssh.com" => Request::Limits,
        b"expand-path@openssh.com" => Request::ExpandPath(fields.path()?),
        b"copy-data" => Request::Copy(fields.position()?, fields.u64()?, fields.position()?),
        b"home-directory" => Request::Home(fields.path()?),
        b"users-groups-by-id@openssh.com" => Request::OwnerNames(fields.ids()?, fields.ids()?),
        _ => Request::Unsupported,
    })
}
