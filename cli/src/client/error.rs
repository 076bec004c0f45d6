//! The two ways in which a call fails, and whether trying again can help.

use std::fmt;

use serde::Deserialize;

/// The frontend or the sandbox said no.
#[derive(Debug, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    /// Empty if the answer was not Towline's, as from a proxy.
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// The connection failed.
#[derive(Debug)]
pub(crate) struct Cut(pub(crate) String);

impl Refusal {
    pub(crate) fn advice(&self) -> Option<&'static str> {
        Some(match &*self.reason {
            "invalid_signature" => return None,
            _ if self.code == 401 => {
                "Give a valid token to `towline login URL`, or in TOWLINE_TOKEN, which outranks it. `towline-frontend token` makes one."
            }
            "insufficient_scope" => {
                "Use a token that allows it. `towline-frontend token` makes one with every scope."
            }
            "instance_not_found" => "`towline list` shows the instances.",
            "no_tunnel" => {
                "Check that the sandbox's executor is running. `towline info NAME` says when it was last seen."
            }
            "name_taken" => {
                "Choose another name, or get a new join string with `towline rotate NAME`."
            }
            "parent_not_found" => "Add -p to make its parents too.",
            "busy" if self.message.contains("in_place") => "For `towline cp`, that is --in-place.",
            "session_busy" => "Wait for that turn to end, or leave out --session.",
            "port_closed" => "Start the server in the sandbox, listening on its loopback.",
            "route_not_found" => "Check the URL, and that the frontend is as new as this command.",
            _ => return None,
        })
    }
}

impl Cut {
    /// Only the innermost cause: the layers around it repeat the URL and say nothing more.
    pub(crate) fn from(what: &str, mut cause: &dyn std::error::Error) -> Self {
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        Self(format!("{what}: {cause}"))
    }
}

pub(crate) fn has_reason(error: &anyhow::Error, reason: &str) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.reason == reason)
}

/// Whether the same request may well succeed later.
pub(crate) fn is_passing(error: &anyhow::Error) -> bool {
    let passes = |refusal: &Refusal| {
        matches!(
            (refusal.code, &*refusal.reason),
            (503, _) | (502 | 504, "") | (_, "tunnel_lost" | "incomplete_body" | "offset_mismatch")
        )
    };
    error.is::<Cut>() || error.downcast_ref().is_some_and(passes)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}
impl std::error::Error for Cut {}
