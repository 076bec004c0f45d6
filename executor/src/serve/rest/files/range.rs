//! The `Range` header.

use std::ops::Range;

/// What to send of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Selection {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

/// Several ranges, another unit and a header that cannot be read all select the whole file.
pub(super) fn select(header: &str, size: u64) -> Selection {
    match parse(header, size) {
        None => Selection::Whole,
        Some(range) if range.is_empty() => Selection::Unsatisfiable,
        Some(range) => Selection::Part(range),
    }
}

fn parse(header: &str, size: u64) -> Option<Range<u64>> {
    let (unit, range) = header.split_once('=')?;
    unit.trim().eq_ignore_ascii_case("bytes").then_some(())?;
    Some(match range.trim().split_once('-')? {
        ("", count) => size.saturating_sub(number(count)?)..size,
        (first, "") => number(first)?..size,
        (first, last) => number(first)?..number(last)?.saturating_add(1).min(size),
    })
}

/// Digits only. One too large to hold is still a position, past the end of any file.
fn number(text: &str) -> Option<u64> {
    let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    digits.then(|| text.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn positions(selection: Selection) -> Vec<u64> {
        match selection {
            Selection::Part(range) => range.collect(),
            Selection::Unsatisfiable => Vec::new(),
            Selection::Whole => panic!("a single range was ignored"),
        }
    }

    #[test]
    fn what_is_not_one_byte_range_selects_the_whole() {
        for header in [
            "bytes=0-1,3-4",
            "items=0-1",
            "bytes=-",
            "bytes=a-b",
            "bytes=+1-2",
            "",
        ] {
            assert_eq!(select(header, 10), Selection::Whole, "{header}");
        }
    }

    #[test]
    fn an_end_too_large_to_hold_is_clamped() {
        assert_eq!(
            select("Bytes=2-99999999999999999999999", 10),
            Selection::Part(2..10)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_range_selects_the_positions_that_it_names(size in 0..30u64, a in 0..40u64, b in 0..40u64) {
            let those = |keep: &dyn Fn(u64) -> bool| (0..size).filter(|&i| keep(i)).collect::<Vec<_>>();
            prop_assert_eq!(positions(select(&format!("bytes={a}-{b}"), size)), those(&|i| a <= i && i <= b));
            prop_assert_eq!(positions(select(&format!("bytes={a}-"), size)), those(&|i| a <= i));
            prop_assert_eq!(positions(select(&format!("bytes=-{b}"), size)), those(&|i| i + b >= size));
        }
    }
}
