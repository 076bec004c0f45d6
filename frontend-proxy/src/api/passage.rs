//! The kinds of request that go into a sandbox. They differ in what may go in and come out, and in
//! what a cut tunnel does to them.

use towline_shared::tunnel::handshake::Feature;

use super::options::Options;

#[derive(Debug, Clone, Copy)]
pub(super) struct Passage {
    pub(super) feature: Feature,
    pub(super) options: Options,
    pub(super) takes: Takes,
    pub(super) carriage: Carriage,
    pub(super) gives: Gives,
}

/// The request's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Nothing,
    Upload,
    Input,
    /// A tar. Only the executor has a limit for it.
    Archive,
    /// More of a resumable upload, whose length is the limit.
    Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Carriage {
    /// A stream of the tunnel, which is the fastest.
    Stream,
    /// The same, but it may use the streams that are kept back for stopping work.
    Urgent,
    /// A tether, for an answer that may be long in coming and cannot be picked up in the middle.
    Tether,
}

/// A successful answer. An error is always JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Gives {
    Json,
    File,
    /// Server-sent events, or JSON.
    Events,
    WebSocket,
}

impl Passage {
    /// A request with no body, answered at once in JSON.
    pub(super) const fn to(feature: Feature) -> Self {
        Self {
            feature,
            options: &[],
            takes: Takes::Nothing,
            carriage: Carriage::Stream,
            gives: Gives::Json,
        }
    }

    pub(super) const fn with(self, options: Options) -> Self {
        Self { options, ..self }
    }

    pub(super) const fn taking(self, takes: Takes) -> Self {
        Self { takes, ..self }
    }

    pub(super) const fn by(self, carriage: Carriage) -> Self {
        Self { carriage, ..self }
    }

    pub(super) const fn giving(self, gives: Gives) -> Self {
        let carriage = match gives {
            Gives::Events | Gives::WebSocket => Carriage::Tether,
            Gives::Json | Gives::File => self.carriage,
        };
        Self {
            gives,
            carriage,
            ..self
        }
    }
}
