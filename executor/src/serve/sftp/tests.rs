use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::request::{Request, parse, whole_packet};
use super::*;

const CREATE_EMPTY: [u8; 8] = [0, 0, 0, 2 | 8 | 16, 0, 0, 0, 0];

const DESCRIPTORS: usize = 16;

fn session_in(workspace: &Path) -> Session {
    Session::new(workspace.into(), HandleBudget::new(DESCRIPTORS))
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn packet(kind: u8, id: u32, fields: &[&[u8]]) -> Vec<u8> {
    string([&[kind][..], &id.to_be_bytes(), &fields.concat()].concat())
}

/// The code of the reply to `request`, or `None` if the reply is not a status.
fn status(session: &mut Session, request: &[u8]) -> Option<u8> {
    let mut replies = Replies::default();
    session.answer(request, &mut replies);
    (replies.bytes()[4] == 101).then(|| replies.bytes()[12])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_packet_is_framed_and_keeps_its_id(
        kind in prop_oneof![0..22u8, Just(200)],
        id: u32,
        // Mostly zeros, so that lengths are often small enough to be met.
        fields in vec(prop_oneof![6 => Just(0), 2 => 0..16u8, 1 => any::<u8>()], 0..64),
    ) {
        let packet = packet(kind, id, &[&fields]);
        prop_assert_eq!(whole_packet(&packet).unwrap(), Some(packet.len()));
        prop_assert_eq!(parse(&packet).0, id);
    }

    #[test]
    fn a_write_is_parsed_whole_or_not_at_all(handle: Vec<u8>, offset: u64, data: Vec<u8>) {
        let packet = packet(6, 7, &[&string(&handle), &offset.to_be_bytes(), &string(&data)]);
        prop_assert_eq!(parse(&packet), (7, Some(Request::Write(&handle, offset, &data))));
        for cut in 0..packet.len() {
            prop_assert_eq!(whole_packet(&packet[..cut]).unwrap(), None);
            prop_assert_eq!(parse(&packet[..cut]).1, None);
        }
    }
}

#[test]
fn a_packet_too_long_or_too_short_is_refused_by_its_length() {
    for length in [0, 4, MAX_PACKET as u32 + 1, u32::MAX] {
        assert!(whole_packet(&length.to_be_bytes()).is_err(), "{length}");
    }
}

#[test]
fn an_open_past_the_limit_of_handles_leaves_its_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = session_in(folder.path());
    fs::write(folder.path().join("kept"), "content").unwrap();
    let open = |name| packet(3, 1, &[&string(name), &CREATE_EMPTY]);
    for _ in 0..DESCRIPTORS / 2 {
        assert_eq!(status(&mut session, &open("other")), None);
    }
    assert_eq!(status(&mut session, &open("kept")), Some(4));
    assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"content");

    let close = packet(4, 1, &[&string(1u64.to_be_bytes())]);
    assert_eq!(status(&mut session, &close), Some(0));
    assert_eq!(status(&mut session, &open("other")), None);
    assert_eq!(status(&mut session, &close), Some(4));
}

#[test]
fn sessions_share_a_budget_of_handles_and_give_it_back_when_they_end() {
    let (folder, budget) = (tempfile::tempdir().unwrap(), HandleBudget::new(DESCRIPTORS));
    let [mut first, mut second] =
        [(); 2].map(|()| Session::new(folder.path().into(), budget.clone()));
    let open = packet(3, 1, &[&string("a"), &CREATE_EMPTY]);
    let fill = |session: &mut Session| {
        (0..)
            .take_while(|_| status(session, &open).is_none())
            .count()
    };
    assert_eq!((fill(&mut first), fill(&mut second)), (8, 4));
    drop(first);
    assert_eq!(fill(&mut second), 4);
}

#[test]
fn a_copy_says_when_its_source_is_short_and_refuses_one_that_has_no_end() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = session_in(folder.path());
    fs::write(folder.path().join("a"), "content").unwrap();
    let (read, append) = ([0, 0, 0, 1, 0, 0, 0, 0], [0, 0, 0, 2 | 4, 0, 0, 0, 0]);
    for (name, flags) in [
        ("a", read),
        ("b", CREATE_EMPTY),
        ("a", append),
        ("/dev/zero", read),
    ] {
        assert_eq!(
            status(&mut session, &packet(3, 1, &[&string(name), &flags])),
            None
        );
    }
    let mut copy = |source: u64, length: u64, target: u64| {
        let start = |handle: u64| [string(handle.to_be_bytes()), vec![0; 8]].concat();
        let fields = [
            &string("copy-data")[..],
            &start(source),
            &length.to_be_bytes(),
            &start(target),
        ];
        status(&mut session, &packet(200, 1, &fields))
    };
    assert_eq!([copy(1, 7, 2), copy(1, 8, 2)], [Some(0), Some(1)]);
    assert_eq!([copy(1, 1, 3), copy(4, 1, 2)], [Some(4), Some(4)]);
    for name in ["a", "b"] {
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"content");
    }
}

#[test]
fn bad_requests_get_their_statuses_and_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = session_in(folder.path());
    assert_eq!(
        status(&mut session, &packet(15, 1, &[&string("")])),
        Some(2)
    );
    assert_eq!(status(&mut session, &packet(15, 1, &[])), Some(5));
    assert_eq!(status(&mut session, &packet(99, 1, &[])), Some(8));
    for name in ["a", "b"] {
        fs::write(folder.path().join(name), name).unwrap();
    }
    let rename = packet(18, 1, &[&string("a"), &string("b")]);
    assert_eq!(status(&mut session, &rename), Some(4));
    assert_eq!(fs::read(folder.path().join("b")).unwrap(), b"b");
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_packet_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let init = packet(1, 3, &[]);
    for (input, is_clean) in [(&init[..], true), (&init[..6], false)] {
        let stream = tokio::io::join(input, tokio::io::sink());
        assert_eq!(
            serve(stream, session_in(folder.path())).await.is_ok(),
            is_clean
        );
    }
}
