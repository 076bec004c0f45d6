//! An event as one line: the time, the level, the message, and then `name=value` for each field.
//!
//! Every request writes one, and tracing-subscriber's formatter costs a fifth of a small request.

use std::cell::RefCell;
use std::fmt::{self, Write};

use jiff::Timestamp;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

thread_local! {
    /// The latest second that was logged, and its text.
    static SECOND: RefCell<(i64, String)> = const { RefCell::new((0, String::new())) };
}

/// Hands each event's line to `write`. It has no use for spans.
pub(super) struct Lines {
    pub(super) level: LevelFilter,
    pub(super) write: fn(&str),
}

struct Line(String);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // rmcp logs several lines for each request, and some hold all of it, the token included.
        metadata.is_event()
            && *metadata.level() <= self.level
            && !metadata.target().starts_with("rmcp")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line::begin(Timestamp::now(), *event.metadata().level());
        event.record(&mut line);
        line.0.push('\n');
        (self.write)(&line.0);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

impl Line {
    fn begin(now: Timestamp, level: Level) -> Self {
        let mut text = String::with_capacity(512);
        let _ = SECOND.try_with(|second| {
            let (latest, shown) = &mut *second.borrow_mut();
            if *latest != now.as_second() {
                (*latest, *shown) = (now.as_second(), now.strftime("%FT%T").to_string());
            }
            text.push_str(shown);
        });
        let _ = write!(text, ".{:06}Z {level:>5}", now.subsec_microsecond());
        Self(text)
    }

    fn name(&mut self, field: &Field) {
        match field.name() {
            "message" => self.0.push(' '),
            name => self.0.extend([" ", name, "="]),
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.name(field);
        let _ = write!(self, "{value:?}");
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if !is_plain(value) {
            return self.record_debug(field, &value);
        }
        self.name(field);
        self.0.extend(["\"", value, "\""]);
    }
}

/// Control characters are escaped, so that no value can start a line or steer a terminal.
impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if is_plain(text) {
            self.0.push_str(text);
            return Ok(());
        }
        for character in text.chars() {
            match character.is_control() {
                true => self.0.extend(character.escape_debug()),
                false => self.0.push(character),
            }
        }
        Ok(())
    }
}

/// It looks at every byte, which lets the compiler take many at once.
fn is_plain(text: &str) -> bool {
    let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    text.bytes().fold(true, |all, byte| all & is_plain(byte))
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn a_line_has_its_time_level_and_fields_and_no_control_character() {
        static WRITTEN: Mutex<String> = Mutex::new(String::new());
        let lines = Lines {
            level: LevelFilter::INFO,
            write: |line| WRITTEN.lock().push_str(line),
        };
        tracing::subscriber::with_default(lines, || {
            let (text, absent) = ("é\"\n\x1b", None::<u8>);
            tracing::debug!("too fine");
            tracing::info!(plain = "a b", text, shown = %text, absent, count = 3, "said {text}");
        });
        let written = WRITTEN.lock();
        let (time, rest) = written.split_once(' ').unwrap();
        assert!(
            time.len() == 27 && time.parse::<Timestamp>().is_ok(),
            "{time}"
        );
        let expected =
            r#" INFO said é"\n\u{1b} plain="a b" text="é\"\n\u{1b}" shown=é"\n\u{1b} count=3"#;
        assert_eq!(rest, format!("{expected}\n"));
    }
}
