//! A process's output and exit as E2B's events.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use towline_shared::process::{Control, Exit, Frame};

use crate::process::{Reader, Source};
use crate::serve::e2b::connect::{Code, Error};

pub(super) fn of(reader: Reader) -> BoxStream<'static, Result<Value, Error>> {
    let start = event("start", json!({"pid": reader.process().pid()}));
    let rest = stream::unfold(Some(reader), |reader| async move {
        let mut reader = reader?;
        let (name, bytes) = match reader.next_frame().await {
            Frame::Stdout(bytes) if reader.process().has_terminal => ("pty", bytes),
            Frame::Stdout(bytes) => ("stdout", bytes),
            Frame::Stderr(bytes) => ("stderr", bytes),
            Frame::Control(Control::Exit(exit)) => {
                return Some((Ok(event("end", end(exit))), None));
            }
            _ => {
                let message = "some of the process's output could not be kept";
                return Some((Err(Error::new(Code::DataLoss, message)), None));
            }
        };
        let data = object(name, STANDARD.encode(bytes).into());
        Some((Ok(event("data", data)), Some(reader)))
    });
    stream::iter([Ok(start)]).chain(rest).boxed()
}

/// In the words of Go's `os.ProcessState`, which E2B passes on.
fn end(exit: Exit) -> Value {
    let status = match Signal::try_from(-exit.returncode) {
        _ if exit.returncode >= 0 => format!("exit status {}", exit.returncode),
        Ok(Signal::SIGKILL) => "signal: killed".to_owned(),
        Ok(Signal::SIGTERM) => "signal: terminated".to_owned(),
        Ok(signal) => format!("signal: {signal}"),
        Err(_) => format!("signal: {}", -exit.returncode),
    };
    let mut end = json!({
        "exitCode": exit.returncode.max(-1),
        "exited": exit.returncode >= 0,
        "status": status,
    });
    if exit.out_of_memory {
        end["error"] = format!("{status}, since the sandbox ran out of memory").into();
    } else if exit.returncode != 0 {
        end["error"] = status.into();
    }
    end
}

fn event(kind: &str, content: Value) -> Value {
    object("event", object(kind, content))
}

/// Unlike `json!`, it does not copy `value`.
fn object(name: &str, value: Value) -> Value {
    Value::Object([(name.to_owned(), value)].into_iter().collect())
}
