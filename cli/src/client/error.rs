//! The two ways in which a call fails, and whether trying again can help.

use std::fmt;

use towline_shared::api::{ErrorBody, Reason};

/// An error answer. Its reason is empty if the answer was not Towline's, as from a proxy.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) ErrorBody);

/// The connection could not be made, broke or timed out.
#[derive(Debug)]
pub(crate) struct ConnectionError(pub(crate) String);

impl Refusal {
    pub(crate) fn advice(&self) -> Option<&'static str> {
        Some(match self.0.reason() {
            Some(Reason::InvalidSignature) => return None,
            _ if self.0.code == 401 => {
                "Give a valid token to `towline login URL`, or in TOWLINE_TOKEN, which outranks it. `towline-frontend token` makes one."
            }
            Some(Reason::InsufficientScope) => {
                "Use a token that allows it. `towline-frontend token` makes one with every scope."
            }
            Some(Reason::InstanceNotFound) => "`towline list` shows the instances.",
            Some(Reason::InstanceStopped) => "`towline start NAME` starts it again.",
            Some(Reason::NoTunnel) => {
                "Check that the sandbox's executor is running. `towline info NAME` says when it was last seen."
            }
            Some(Reason::GatewayForbidden) => {
                "The frontend's operator lists the services and hosts in its gateway file."
            }
            Some(Reason::NameTaken) => {
                "Choose another name, or get a new join string with `towline rotate NAME`."
            }
            Some(Reason::ParentNotFound) => "Add -p to make its parents too.",
            Some(Reason::Busy) if self.0.message.contains("in_place") => {
                "For `towline cp`, that is --in-place."
            }
            Some(Reason::SessionBusy) => "Wait for that turn to end, or leave out --session.",
            Some(Reason::PortClosed) => {
                "Start the server in the sandbox, listening on its loopback."
            }
            Some(Reason::RouteNotFound) => {
                "Check the URL, and that the frontend is as new as this command."
            }
            _ => return None,
        })
    }

    fn is_transient(&self) -> bool {
        match self.0.reason() {
            Some(reason) => reason.is_transient(),
            // A later server's reason, or a proxy's own answer.
            None => matches!((self.0.code, &*self.0.reason), (503, _) | (502 | 504, "")),
        }
    }
}

impl ConnectionError {
    /// Only the innermost cause: the layers around it repeat the URL and say nothing more.
    pub(crate) fn from(what: &str, mut cause: &dyn std::error::Error) -> Self {
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        Self(format!("{what}: {cause}"))
    }
}

pub(crate) fn has_reason(error: &anyhow::Error, reason: Reason) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.0.reason() == Some(reason))
}

/// Whether the same request may well succeed later.
pub(crate) fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<ConnectionError>() || error.downcast_ref().is_some_and(Refusal::is_transient)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Display for ConnectionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}
impl std::error::Error for ConnectionError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_reason_decides_a_retry_and_otherwise_the_status_does() {
        for (code, reason, is_retried) in [
            (502, "tunnel_lost", true),
            (502, "port_closed", false),
            (409, "offset_mismatch", true),
            (503, "a_later_reason", true),
            (502, "a_later_reason", false),
            (502, "", true),
            (504, "", true),
            (500, "", false),
        ] {
            let refusal = Refusal(ErrorBody {
                code,
                reason: reason.to_owned(),
                message: String::new(),
                error: None,
            });
            assert_eq!(is_transient(&refusal.into()), is_retried, "{code} {reason}");
        }
    }
}
