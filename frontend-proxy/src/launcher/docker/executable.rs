//! Whether an executor can run in any image, as any user.

use std::fs::File;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::ensure;

/// 64-bit, little-endian ELF.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
/// The kind of segment that names a dynamic loader.
const PT_INTERP: u32 = 3;

pub(super) fn check(path: &Path) -> anyhow::Result<()> {
    let file = File::open(path)?;
    ensure!(
        read::<6>(&file, 0).is_ok_and(|start| start == MAGIC),
        "it is not a 64-bit Linux program"
    );
    let table = u64::from_le_bytes(read(&file, 32)?);
    let entry_size = u16::from_le_bytes(read(&file, 54)?);
    for entry in 0..u16::from_le_bytes(read(&file, 56)?) {
        let offset = table.saturating_add(u64::from(entry) * u64::from(entry_size));
        ensure!(
            u32::from_le_bytes(read(&file, offset)?) != PT_INTERP,
            "it is dynamically linked, and an image may lack its libraries"
        );
    }
    let mode = file.metadata()?.permissions().mode();
    ensure!(
        mode & 0o111 == 0o111,
        "not every user may run it (chmod a+x)"
    );
    Ok(())
}

fn read<const N: usize>(file: &File, offset: u64) -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}
