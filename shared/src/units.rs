//! Sizes and durations as people write them in settings, and read them in messages.

use std::time::Duration;

use crate::limits::MB;

/// `512MB`, `1.5 GB`, `64k`, or a number of bytes. Units are powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    // parse-size overflows where it rounds a longer number, which could then read as 0.
    let fits = text.bytes().filter(u8::is_ascii_digit).count() <= 19;
    let config = parse_size::Config::new().with_binary();
    let parsed = fits.then(|| config.parse_size(text).ok()).flatten();
    parsed.ok_or_else(|| "expected a size such as 512MB".to_owned())
}

/// `30s`, `500ms`, `24h`, `7d`, or a number of seconds. Never zero, and never so long that adding
/// it to the present overflows.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

    let text = text.trim().to_ascii_lowercase();
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if could_overflow(&text) => Some(Duration::MAX),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    match parsed {
        Some(duration) if !duration.is_zero() && duration <= CENTURY => Ok(duration),
        Some(_) => Err("expected a duration above zero and at most 100 years".to_owned()),
        None => Err("expected a duration such as 30s, 500ms or 24h".to_owned()),
    }
}

/// humantime panics on a sum of exactly 2^64 seconds. Five terms of eleven digits stay below that,
/// even in years.
fn could_overflow(text: &str) -> bool {
    let terms = text.split(|c: char| c.is_alphabetic() || c == '.');
    let mut digits = terms.map(|term| term.bytes().filter(u8::is_ascii_digit).count());
    text.len() > 64 || digits.any(|count| count > 11)
}

/// `10MB` or `12.3MB`; below a tenth of a megabyte, `512 bytes`.
pub fn show_size(bytes: u64) -> String {
    match bytes {
        _ if bytes < MB / 10 => format!("{bytes} bytes"),
        _ if bytes.is_multiple_of(MB) => format!("{}MB", bytes / MB),
        _ => format!("{:.1}MB", bytes as f64 / MB as f64),
    }
}

/// `30s` or `1h`.
pub fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_megabyte_is_a_power_of_two_in_any_spelling() {
        for text in ["2MB", "2 mb", "2MiB", "2048k", "2097152"] {
            assert_eq!(parse_size(text), Ok(2 * MB), "{text}");
        }
    }

    #[test]
    fn durations_that_cannot_be_waited_are_refused() {
        for text in ["0", "0s", "-1", "nan", "inf", "1e30", "5000y", "soon", ""] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_duration_reads_the_same_with_or_without_its_unit(seconds in 1..2_000_000u64) {
            let duration = Duration::from_secs(seconds);
            for text in [seconds.to_string(), format!("{seconds}S"), show_duration(duration)] {
                prop_assert_eq!(parse_duration(&text), Ok(duration));
            }
        }
    }

    #[test]
    fn a_size_at_the_edge_of_overflow_is_refused() {
        for text in ["184467440737095516155", "1.84467440737095516155GB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_sum_at_the_edge_of_overflow_is_refused() {
        let many = "99999999999y ".repeat(6);
        let edge = "18446744073709551615s 1000000000ns";
        for text in [edge, "1844674407 3709551615s 500ms 500ms", &many] {
            assert!(parse_duration(text).unwrap_err().contains("100 years"));
        }
    }
}
