use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use towline_shared::api::files::Item;

/// Names that sort differently as whole paths than name by name, and one that is not UTF-8.
const NAMES: &[&[u8]] = &[
    b"a",
    b"a b",
    b"a.b",
    b"a0",
    b"B",
    b".c",
    "é".as_bytes(),
    b"\xff",
];

fn bounds(depth: usize, items: usize) -> Bounds {
    let abandoned = CancellationToken::new();
    Bounds {
        depth,
        items,
        steps: Cell::new(usize::MAX),
        abandoned,
    }
}

fn page(root: &Path, after: &Cursor, bounds: &Bounds) -> Result<(Page, Vec<Item>)> {
    let mut items = Vec::new();
    let page = super::page(root, after, bounds, &mut |found, _| items.push(found.item))?;
    Ok((page, items))
}

/// Later entries that collide with earlier ones are left out.
fn build(root: &Path, entries: &[(Vec<&[u8]>, u8)]) {
    for (names, kind) in entries {
        let path = root.join(OsStr::from_bytes(&names.join(&b'/')));
        let through_link = path.ancestors().take(names.len()).any(Path::is_symlink);
        if through_link || fs::create_dir_all(path.parent().unwrap()).is_err() {
            continue;
        }
        let _ = match kind {
            0 => fs::create_dir(path),
            1 => std::os::unix::fs::symlink(root, path),
            _ => fs::write(path, "x"),
        };
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn the_pages_add_up_to_a_plain_walk(
        entries in vec((vec(select(NAMES), 1..5), 0..4u8), 0..30),
        depth in 1..6usize,
        items in 1..9usize,
    ) {
        let root = tempfile::tempdir().unwrap();
        build(root.path(), &entries);
        let plain = walkdir::WalkDir::new(root.path()).min_depth(1).max_depth(depth).sort_by_file_name();
        let plain = plain.into_iter().map(|entry| entry.unwrap().path().to_string_lossy().into_owned());

        let (mut paged, mut after) = (Vec::new(), Cursor::default());
        loop {
            let (page, found) = page(root.path(), &after, &bounds(depth, items)).unwrap();
            prop_assert!(!found.is_empty() || paged.is_empty(), "a page was promised in vain");
            let count = found.len();
            paged.extend(found.into_iter().map(|item| item.path));
            let Some(next) = page.next else { break };
            prop_assert_eq!(count, items);
            after = next.to_string().parse().unwrap();
        }
        prop_assert_eq!(paged, plain.collect::<Vec<_>>());
    }
}

#[test]
fn a_page_resumes_after_its_last_item_is_gone() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("a/b/c")).unwrap();
    fs::write(root.path().join("z"), "").unwrap();
    let (first, _) = page(root.path(), &Cursor::default(), &bounds(5, 2)).unwrap();
    fs::remove_dir_all(root.path().join("a")).unwrap();
    let (_, second) = page(root.path(), &first.next.unwrap(), &bounds(5, 2)).unwrap();
    assert!(matches!(&second[..], [only] if only.path.ends_with("/z")));
}

#[test]
fn an_abandoned_walk_stops() {
    let bounds = bounds(20, 10);
    bounds.abandoned.cancel();
    assert_eq!(
        page("/".as_ref(), &Cursor::default(), &bounds).err(),
        Some(Errno::CANCELED)
    );
}
