//! A tool's failure, in words that tell a model what to do next.

use std::fmt;

use towline_shared::api::ErrorBody;
use towline_shared::{ApiError, Reason};

use super::bounded::Excerpt;

pub(super) struct Failure {
    /// `None` where the API has no name for it.
    reason: Option<Reason>,
    message: String,
    last_line: Option<String>,
}

impl Failure {
    /// `message` says what to do, too.
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            reason: None,
            message: message.into(),
            last_line: None,
        }
    }

    pub(super) fn of_arguments(cause: impl fmt::Display) -> Self {
        let cause = Excerpt::of(&cause.to_string());
        ApiError::invalid_field(format!("invalid arguments: {cause}")).into()
    }

    pub(super) fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// With a last line in place of the usual advice, which says how to come back to work that goes on.
    pub(super) fn followed_by(self, line: impl fmt::Display) -> Self {
        let last_line = Some(line.to_string());
        Self { last_line, ..self }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self {
            reason: Some(error.reason()),
            message: error.message().to_owned(),
            last_line: None,
        }
    }
}

impl From<ErrorBody> for Failure {
    fn from(refusal: ErrorBody) -> Self {
        Self {
            reason: refusal.reason(),
            message: Excerpt::of(&refusal.message).to_string(),
            last_line: None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match self.last_line.as_deref().or(self.reason.and_then(advice)) {
            Some(advice) => write!(f, "\n{advice}"),
            None => Ok(()),
        }
    }
}

fn advice(reason: Reason) -> Option<&'static str> {
    use Reason::*;

    Some(match reason {
        InvalidField | InvalidParameter | InvalidPath | InvalidCwd | InvalidCommand => {
            "Correct the arguments and call again."
        }
        PathNotFound | NoSuchFile | NotDirectory => {
            "Find the path with glob or list. A relative one starts at the workspace."
        }
        IsDirectory => "Name a file. list shows what a directory holds.",
        NotRegularFile => "Name a regular file. list shows what a directory holds.",
        NoMatch => {
            "Nothing was changed. Read the file again, and copy `old` from it exactly, with its \
             indentation and without the line numbers."
        }
        SeveralMatches => {
            "Nothing was changed. Add the lines around it to `old` and `new`, or set `all` to \
             replace every match."
        }
        InvalidPattern => {
            "Correct the pattern. For grep, set `literal` to search for the text as it is."
        }
        PermissionDenied | ReadOnly => "Use another path, such as one in the workspace.",
        NoSpace => "Remove files that are not needed, and call again.",
        ListTimeout => "Name a smaller directory.",
        ProcessNotFound => {
            "Use an ID that exec gave. A sandbox forgets processes that ended long ago, and all of \
             them when it restarts."
        }
        InputClosed => "It takes no more input. process_output shows whether it has ended.",
        TooManyProcesses => "End some with process_kill, and call again.",
        NoAgent => "This sandbox cannot be asked. Do the work with the other tools.",
        SessionBusy => "Come back to that turn with `resume`, or leave out `session_id`.",
        SessionNotFound => "Start a new turn with `prompt`.",
        NoQuestion => "Call again with only `resume`.",
        AgentFailed | TurnInterrupted | TurnTimeout => {
            "The agent may have done part of the work. Check that before you ask again."
        }
        InstanceNotFound => "sandbox_list, if you have it, shows the sandboxes that exist.",
        NameTaken => "Choose another name, or use the sandbox that has this one.",
        InstanceQuota => "Use a sandbox that exists, or delete one of yours with sandbox_delete.",
        TemplateNotFound | SnapshotNotFound | ImageForbidden => {
            "sandbox_list shows the templates that you can use."
        }
        NoLauncher => "Use a sandbox that sandbox_list shows.",
        PublicForbidden => "Call again without `public`.",
        TunnelLost => "Check whether it took effect before you call again.",
        NoTunnel => {
            "The sandbox is not connected. Try again shortly, and tell the user if it lasts."
        }
        InsufficientScope | InvalidToken => {
            "Calling again will not help. Ask the user for a token that allows it."
        }
        InstanceStopped | InstanceFailed | ExecutorTooOld | NoPreviews | TooManyPreviews => {
            "Calling again will not help. Tell the user."
        }
        StreamQuota | TooManyTurns | LauncherTimeout => "Try again shortly.",
        _ if reason.is_transient() => "Try again shortly.",
        _ => return None,
    })
}
