use super::*;
use crate::archive::{Error, Filter, Rules, Unpacked, unpack};

const SIZE: usize = 4096;

/// Packs one long file, does `meddle` to it part way through, and unpacks the archive.
fn round_trip(meddle: fn(&Path)) -> (Result<Unpacked, Error>, Option<Vec<u8>>) {
    let [source, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let file = source.path().join("a");
    fs::write(&file, [7; 100_001]).unwrap();
    let selection = Selection::tree(source.path(), &Filter::default()).unwrap();
    let (mut packer, mut chunks) = (Packer::new(selection, ReportTo::Reader), Vec::new());
    while !packer.is_done() {
        chunks.push(packer.next_chunk(SIZE).unwrap());
        if chunks.len() == 3 {
            meddle(&file);
        }
    }
    let longest = chunks.iter().map(Vec::len).max().unwrap();
    assert!(longest <= SIZE + SLACK + TRIAL_SIZE);
    let rules = Rules {
        max_size: u64::MAX,
        keeps_special_bits: false,
        filter: Filter::default(),
    };
    let outcome = unpack(&chunks.concat()[..], copy.path(), rules);
    (outcome, fs::read(copy.path().join("a")).ok())
}

#[test]
fn a_file_that_shrinks_between_chunks_is_packed_again() {
    let (outcome, content) = round_trip(|file| fs::write(file, [8; 20_001]).unwrap());
    assert!(outcome.unwrap().warnings[0].ends_with("shrank while it was read"));
    assert!(content.unwrap() == [8; 20_001]);
}

#[test]
fn one_that_cannot_be_packed_again_is_not_stored() {
    let (outcome, content) = round_trip(|file| {
        fs::write(file, "").unwrap();
        fs::remove_file(file).unwrap();
    });
    assert!(matches!(outcome, Err(Error::Incomplete(_))) && content.is_none());
}
