//! The JSON that asks for a command, as it arrives.
//!
//! It goes to a spool, and its `stdin` to another. Parsed, a long request can take many times its
//! size. So one that no program could be started with is refused unparsed, and the others take turns.

use std::convert::Infallible;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Resource, getrlimit};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::timeout;
use towline_shared::limits::MB;
use towline_shared::text::one_line;
use towline_shared::{ApiError, Reason, body};

use super::launch::LIMITS;
use crate::memory::{Spool, Spooled};
use crate::task::{self, spawn_blocking};

/// A request up to this size takes no turn.
const SHORT: u64 = 4 * 1024;

/// How long a turn lasts after its parsing. A start may hang, as on a mount that does not answer.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// `stdin` is decoded in pieces of about this size.
const PIECE_SIZE: usize = 8 * 1024;

/// What the kernel counts for an argument or a variable beyond its text: a pointer and a NUL.
const ITEM_WEIGHT: u64 = 9;

/// The most that a byte becomes in a JSON string, as in `\u0001`.
const ESCAPED_SIZE: u64 = 6;

/// An error may quote what it was given.
const MAX_MESSAGE: usize = 2000;

pub(crate) struct Arriving {
    scanner: Scanner,
    json: Spool,
    stdin: Spool,
    max_weight: u64,
}

/// Held from the parsing of a long request until its command has started, or has been slow to.
#[derive(Default)]
pub(crate) struct Turn {
    _holder: Option<oneshot::Sender<Infallible>>,
}

/// Follows just enough of JSON to find the strings. Whatever is wrong is left for the parser.
#[derive(Default)]
struct Scanner {
    /// The names of the fields that hold input, and the depth of the object that has them.
    input_names: &'static [&'static str],
    input_depth: u32,
    place: Place,
    depth: u32,
    is_after_colon: bool,
    /// The bytes that are left of an escape, at most.
    escape: u8,
    /// The start of the latest string, or the piece of `stdin` that is not decoded yet.
    string: Vec<u8>,
    /// About what the kernel would count against its limit on a command, and no more.
    weight: u64,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    InString,
    InStdin,
}

impl Arriving {
    pub(crate) fn new() -> Self {
        // As `execve` works it out. The rest is for the request's other fields.
        let stack = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX);
        Self {
            scanner: Scanner::default(),
            json: Spool::new(),
            stdin: Spool::new(),
            max_weight: (stack / 4).clamp(128 * 1024, 6 * MB) + 64 * 1024,
        }
    }

    /// Keeps the field `stdin` apart, and leaves it empty in what is parsed.
    pub(crate) fn with_stdin() -> Self {
        Self::with_input(&["stdin"], 1)
    }

    /// The same for the fields `names` of the objects at `depth`, where the outermost is at 1.
    pub(crate) fn with_input(names: &'static [&'static str], depth: u32) -> Self {
        let mut arriving = Self::new();
        arriving.scanner.input_names = names;
        arriving.scanner.input_depth = depth;
        arriving
    }

    pub(crate) async fn push(&mut self, bytes: Bytes) -> Result<(), ApiError> {
        if self.is_too_long() {
            return Ok(());
        }
        let (mut json, mut stdin) = (Vec::new(), Vec::new());
        for byte in bytes {
            self.scanner.step(byte, &mut json, &mut stdin)?;
        }
        self.json.push(json.into()).await.map_err(Spool::failure)?;
        self.stdin.push(stdin.into()).await.map_err(Spool::failure)
    }

    /// Gives what `parse` makes of the JSON, and `stdin`.
    pub(crate) async fn parse_with<T: Send + 'static>(
        self,
        parse: fn(&[u8]) -> Result<T, ApiError>,
    ) -> Result<(T, Spooled, Turn), ApiError> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        if self.is_too_long() {
            let message = format!("the command is too long{LIMITS}");
            return Err(ApiError::new(Reason::InvalidCommand, message));
        }
        let (mut json, stdin) = (self.json.finish(), self.stdin.finish());
        let is_short = json.len() <= SHORT && !json.is_on_disk();
        let mut work = move || {
            let mut bytes = Vec::with_capacity(json.len() as usize);
            json.read_to_end(&mut bytes).map_err(Spool::failure)?;
            let value = parse(&bytes).map_err(|error| {
                ApiError::new(error.reason(), one_line(error.message(), MAX_MESSAGE))
            })?;
            Ok::<_, ApiError>(value)
        };
        if is_short {
            return Ok((work()?, stdin, Turn::default()));
        }
        let guard = ONE_AT_A_TIME.lock().await;
        let (value, guard) = spawn_blocking(move || (work(), guard)).await?;
        Ok((value?, stdin, Turn::new(guard)))
    }

    pub(crate) async fn parse<T: DeserializeOwned + Send + 'static>(
        self,
    ) -> Result<(T, Spooled, Turn), ApiError> {
        self.parse_with(|json| body::parse_json(json)).await
    }

    fn is_too_long(&self) -> bool {
        self.scanner.weight > self.max_weight || self.json.len() > ESCAPED_SIZE * self.max_weight
    }
}

impl Turn {
    fn new(guard: MutexGuard<'static, ()>) -> Self {
        let (holder, released) = oneshot::channel();
        task::spawn(async move {
            let _ = timeout(LONGEST_TURN, released).await;
            drop(guard);
        });
        Self {
            _holder: Some(holder),
        }
    }
}

impl Scanner {
    fn step(&mut self, byte: u8, json: &mut Vec<u8>, stdin: &mut Vec<u8>) -> Result<(), ApiError> {
        const LONGEST_KEY: usize = "stdin".len() * ESCAPED_SIZE as usize;
        match self.place {
            Place::Outside => self.step_outside(byte),
            place if byte == b'"' && self.escape == 0 => {
                if place == Place::InStdin {
                    self.decode(stdin)?;
                }
                self.place = Place::Outside;
            }
            Place::InString => {
                self.weight += u64::from(self.escape == 0);
                if self.string.len() <= LONGEST_KEY {
                    self.string.push(byte);
                }
                self.follow_escape(byte);
            }
            Place::InStdin => {
                if self.string.len() >= PIECE_SIZE && self.may_cut_before(byte) {
                    self.decode(stdin)?;
                }
                self.string.push(byte);
                self.follow_escape(byte);
                return Ok(());
            }
        }
        json.push(byte);
        Ok(())
    }

    fn step_outside(&mut self, byte: u8) {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => return,
            b'"' => {
                let is_field = self.depth == self.input_depth && self.is_after_colon;
                let is_input = |name: String| self.input_names.contains(&&*name);
                self.place = match is_field && unquote(&self.string).is_ok_and(is_input) {
                    true => Place::InStdin,
                    false => Place::InString,
                };
                self.string.clear();
            }
            b'{' | b'[' => {
                self.depth += 1;
                self.weight += ITEM_WEIGHT;
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b',' => self.weight += ITEM_WEIGHT,
            _ => {}
        }
        self.is_after_colon = byte == b':';
    }

    fn follow_escape(&mut self, byte: u8) {
        self.escape = match (self.escape, byte) {
            (0, b'\\') => 5,
            (5, b'u') => 4,
            (0 | 5, _) => 0,
            (left, _) => left - 1,
        };
    }

    /// Not inside a character, an escape or a surrogate pair. A string that has no such place is
    /// not valid, so any cut will do.
    fn may_cut_before(&self, byte: u8) -> bool {
        let is_in_pair = matches!(
            self.string[..],
            [
                ..,
                b'\\',
                b'u',
                b'd' | b'D',
                b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
                _,
                _
            ]
        );
        (self.escape == 0 && byte & 0xc0 != 0x80 && !is_in_pair)
            || self.string.len() >= 2 * PIECE_SIZE
    }

    fn decode(&mut self, stdin: &mut Vec<u8>) -> Result<(), ApiError> {
        let text = unquote(&self.string).map_err(|error| {
            // The place that it gives is within the piece.
            let error = error.to_string();
            let cause = error.split(" at line ").next().unwrap_or_default();
            ApiError::new(Reason::InvalidJson, format!("invalid JSON: stdin: {cause}"))
        })?;
        stdin.extend_from_slice(text.as_bytes());
        self.string.clear();
        Ok(())
    }
}

fn unquote(string: &[u8]) -> serde_json::Result<String> {
    serde_json::from_slice(&[b"\"", string, b"\""].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    async fn arrive(json: &[u8], size: usize) -> Result<(Value, Vec<u8>), ApiError> {
        let mut arriving = Arriving::with_stdin();
        for chunk in json.chunks(size) {
            arriving.push(Bytes::copy_from_slice(chunk)).await?;
        }
        let (rest, mut spooled, _) = arriving.parse().await?;
        let mut stdin = Vec::new();
        spooled.read_to_end(&mut stdin).unwrap();
        Ok((rest, stdin))
    }

    #[tokio::test]
    async fn stdin_is_decoded_as_a_parser_would_wherever_its_pieces_end() {
        let pattern = r#"é\"字\\😀\ud83d\ude00\uD83D\uDE00\\ud83d\n\u0041"#;
        for shift in 0..pattern.len() {
            let stdin = "x".repeat(shift) + &pattern.repeat(PIECE_SIZE / 20);
            let json =
                format!(r#"{{"env":{{"stdin":"}}"}},"a":"stdin","st\u0064in" : "{stdin}"}}"#);
            let whole: Value = serde_json::from_str(&json).unwrap();
            let (rest, stdin) = arrive(json.as_bytes(), 1 + shift * 7).await.unwrap();
            assert!(stdin == whole["stdin"].as_str().unwrap().as_bytes());
            assert_eq!(
                rest,
                json!({"env": {"stdin": "}"}, "a": "stdin", "stdin": ""})
            );
        }
    }

    #[tokio::test]
    async fn a_start_that_hangs_does_not_keep_other_long_requests_waiting() {
        let text = "x".repeat(SHORT as usize);
        let json = json!(text).to_string();
        let mut hanging = Arriving::new();
        hanging.push(json.clone().into()).await.unwrap();
        let (_, _, turn) = hanging.parse::<Value>().await.unwrap();
        assert!(turn._holder.is_some());
        let next = timeout(60 * LONGEST_TURN, arrive(json.as_bytes(), 100)).await;
        assert_eq!(next.expect("the turn passes on").unwrap().0, text);
        drop(turn);
    }

    #[tokio::test]
    async fn a_wrong_stdin_is_refused_and_so_is_a_request_that_no_kernel_would_take() {
        let endless = vec![0x80; 3 * PIECE_SIZE];
        for stdin in [&b"\\ud83d\"}"[..], b"\n\"}", b"\\x\"}", b"open", &endless] {
            let json = [br#"{"stdin":""#, stdin].concat();
            let error = arrive(&json, 100).await.unwrap_err();
            assert_eq!(error.reason(), Reason::InvalidJson, "{error}");
        }
        let many = format!("[{}0]", "0,".repeat(MB as usize));
        let error = arrive(many.as_bytes(), 4096).await.unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidCommand);
    }
}
