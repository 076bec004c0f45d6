//! Manifests, and unpacking a tar into a temporary folder beside another that must not change.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::{Builder, EntryType, Header};
use towline_shared::archive::{Error, Filter, Records, Rules, unpack};

/// Its records are the start of it, or all of it, and each name stays inside the directory.
pub fn manifest(bytes: &[u8]) {
    let (mut records, mut rest) = (Records::new(bytes), bytes);
    loop {
        let record = match records.read() {
            Ok(Some(record)) => record.bytes,
            Ok(None) => return assert!(rest.is_empty()),
            Err(_) => return,
        };
        rest = rest.strip_prefix(record).unwrap();
        let record = String::from_utf8_lossy(record);
        let (fields, _) = record.split_once('\0').unwrap();
        let name = fields.splitn(5, ' ').nth(4).unwrap();
        assert!(!name.starts_with('/') && name.split('/').all(|part| part != ".."));
    }
}

/// As they are, and with the checksums put right, without which hardly any change gets far.
pub fn bytes(bytes: &[u8]) {
    check(|_| bytes.to_vec());
    let mut mended = bytes.to_vec();
    for block in mended.chunks_exact_mut(512) {
        if block[257..].starts_with(b"ustar") {
            let mut header = Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    check(|_| mended);
}

/// Each line is an entry: a letter for its kind, its name, a space and its link's target. Names
/// are made of few parts, so that entries meet each other's links.
pub fn entries(script: &[u8]) {
    check(|outside| {
        let path = |letters: &[u8]| {
            let parts = [
                "a",
                "b",
                ".",
                "..",
                "outside",
                "kept",
                "target",
                outside.to_str().unwrap(),
            ];
            let chosen = letters
                .iter()
                .map(|&letter| parts[letter as usize % parts.len()]);
            chosen.collect::<Vec<_>>().join("/")
        };
        let mut builder = Builder::new(Vec::new());
        for line in script.split(|&byte| byte == b'\n').take(12) {
            let Some((kind, rest)) = line.split_first() else {
                continue;
            };
            let kinds = [
                EntryType::Regular,
                EntryType::Directory,
                EntryType::Symlink,
                EntryType::Link,
            ];
            let mut header = Header::new_gnu();
            header.set_entry_type(kinds[*kind as usize % kinds.len()]);
            header.set_mode(0o700);
            header.set_size(0);
            let fields = header.as_old_mut();
            let words = rest.split(|&byte| byte == b' ');
            for (field, letters) in [&mut fields.name, &mut fields.linkname]
                .into_iter()
                .zip(words)
            {
                field
                    .iter_mut()
                    .zip(path(letters).bytes())
                    .for_each(|(to, byte)| *to = byte);
            }
            header.set_cksum();
            builder.append(&header, &[][..]).unwrap();
        }
        builder.into_inner().unwrap()
    });
}

fn check(archive: impl FnOnce(&Path) -> Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let [target, outside] = ["target", "outside"].map(|name| folder.path().join(name));
    let kept = outside.join("kept");
    fs::create_dir(&target).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(&kept, "kept").unwrap();
    let look = || {
        let paths = [
            folder.path().parent().unwrap(),
            folder.path(),
            &outside,
            &kept,
        ];
        paths.map(|path| {
            let found = path.symlink_metadata().unwrap();
            let count = fs::read_dir(path).map_or(0, Iterator::count);
            (
                found.ino(),
                found.mode(),
                found.nlink(),
                found.len(),
                found.mtime(),
                count,
            )
        })
    };
    let before = look();
    let rules = Rules {
        max_size: 1 << 20,
        keeps_special_bits: false,
        filter: Filter::default(),
    };
    // Under `fuzz/run`, this is how a write to anywhere else ends.
    if let Err(Error::Disk(path, cause)) = unpack(&archive(&outside)[..], &target, rules) {
        assert_ne!(cause.kind(), ErrorKind::ReadOnlyFilesystem, "{path:?}");
    }
    assert_eq!(look(), before);
    // The folder cannot be removed while an archive's modes shut its owner out.
    open_up(&target);
}

fn open_up(directory: &Path) {
    fs::set_permissions(
        directory,
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    for entry in fs::read_dir(directory).unwrap().flatten() {
        if entry.file_type().unwrap().is_dir() {
            open_up(&entry.path());
        }
    }
}
