//! A route: where it is, who may call it, who answers, and what may go in and come out.

use std::marker::PhantomData;
use std::ops::Deref;

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderName, Method, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::feature::Feature;
use super::query::Query;
use super::scope::Access;
use crate::InstanceId;

/// The start of every route into a sandbox. Executors see only what follows it.
pub const INSTANCE: &str = "/api/agent/{id}";

/// A route with the types of its query, its JSON body and its JSON answer. `()` is none.
pub struct Endpoint<Query, Body, Answer> {
    route: Route,
    types: PhantomData<fn(Query, Body) -> Answer>,
}

#[derive(Debug, Clone, Copy)]
pub struct Route {
    /// The `operationId` in OpenAPI.
    pub id: &'static str,
    pub summary: &'static str,
    pub verb: Verb,
    /// As its server sees it: an executor's paths lack [`INSTANCE`].
    pub path: &'static str,
    /// `None` needs no token.
    pub access: Option<Access>,
    pub server: Server,
    pub body: RequestBody,
    pub reply: ReplyKind,
    pub transport: Transport,
    /// It only watches the sandbox, so it is not activity and wakes none.
    pub is_passive: bool,
    /// Those of its successful answers. The first is that of the JSON one.
    pub statuses: &'static [u16],
    /// The request headers that reach the sandbox, beyond those that every route passes.
    pub headers: &'static [Header],
    /// Other routes' flags that can only be true here, since it does that in any case.
    pub implied: &'static [&'static str],
    /// Beside its own query it takes [`AsUser`](super::files::AsUser).
    pub takes_user: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Post,
    Put,
    Patch,
    Delete,
    Options,
    Any,
}

/// Who answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Frontend,
    /// An executor that has this feature.
    Executor(Feature),
    /// A program that listens in the sandbox.
    Port,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestBody {
    Nothing,
    /// JSON or a form, up to the limit on input.
    Input,
    /// A file, up to the limit on uploads.
    Upload,
    /// A tar. Only the executor has a limit for it.
    Archive,
    /// More of a resumable upload, whose length is the limit.
    Part,
    /// Any bytes, which are used as they arrive and so have no limit.
    Bytes,
}

/// A successful answer. An error is always JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    /// JSON that repeats its status as `code`, or no body.
    Json,
    /// JSON in a shape that others chose, without `code`.
    BareJson,
    /// An attachment of one of these media types.
    File(&'static [&'static str]),
    /// Server-sent events, or JSON.
    Events,
    /// A JSON-RPC message, or server-sent events that end with one. A refusal may be one too.
    JsonRpc,
    WebSocket,
    /// A stream of bytes after an upgrade. Only the frontend asks for one.
    Raw,
    /// Text of this media type.
    Text(&'static str),
}

/// How a request crosses the tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// A stream of the tunnel, which is the fastest.
    Stream,
    /// The same, but it may use the streams that are kept back for stopping work.
    Urgent,
    /// A tether, for an answer that may be long in coming and cannot be picked up in the middle.
    Tether,
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub name: &'static str,
    pub meaning: &'static str,
    pub is_required: bool,
    /// The only values that it can have, unless this is empty.
    pub values: &'static [&'static str],
    /// What an executor needs to honour it, beyond the route's own feature.
    pub since: Option<Feature>,
}

/// An answer with its status.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(inline, description = "")]
pub struct Coded<T> {
    pub code: u16,
    #[serde(flatten)]
    pub answer: T,
}

impl Route {
    /// One that the frontend answers.
    pub(super) const fn local(verb: Verb, path: &'static str, access: Option<Access>) -> Self {
        Self {
            id: "",
            summary: "",
            verb,
            path,
            access,
            server: Server::Frontend,
            body: RequestBody::Nothing,
            reply: ReplyKind::Json,
            transport: Transport::Stream,
            is_passive: false,
            statuses: &[200],
            headers: &[],
            implied: &[],
            takes_user: false,
        }
    }

    /// One that an executor answers: at once, in JSON and without a body, until more is said.
    pub(super) const fn inside(
        verb: Verb,
        path: &'static str,
        access: Access,
        feature: Feature,
    ) -> Self {
        Self::local(verb, path, Some(access)).served_by(Server::Executor(feature))
    }

    pub(super) const fn served_by(self, server: Server) -> Self {
        Self { server, ..self }
    }

    pub(super) const fn body(self, body: RequestBody) -> Self {
        Self { body, ..self }
    }

    pub(super) const fn reply(self, reply: ReplyKind) -> Self {
        let (transport, statuses): (_, &[u16]) = match reply {
            ReplyKind::WebSocket | ReplyKind::Raw => (Transport::Tether, &[101]),
            ReplyKind::Events => (Transport::Tether, self.statuses),
            _ => (self.transport, self.statuses),
        };
        Self {
            reply,
            transport,
            statuses,
            ..self
        }
    }

    pub(super) const fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    pub(super) const fn passive(self) -> Self {
        let is_passive = true;
        Self { is_passive, ..self }
    }

    pub(super) const fn statuses(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    pub(super) const fn headers(self, headers: &'static [Header]) -> Self {
        Self { headers, ..self }
    }

    pub(super) const fn implies(self, implied: &'static [&'static str]) -> Self {
        Self { implied, ..self }
    }

    pub(super) const fn with_user(self, takes_user: bool) -> Self {
        Self { takes_user, ..self }
    }

    pub(super) const fn named<Q, B, A>(
        self,
        id: &'static str,
        summary: &'static str,
    ) -> Endpoint<Q, B, A> {
        Endpoint {
            route: Self {
                id,
                summary,
                ..self
            },
            types: PhantomData,
        }
    }

    pub fn takes_header(&self, name: &HeaderName) -> bool {
        let mut headers = self.headers.iter();
        headers.any(|header| header.name.eq_ignore_ascii_case(name.as_str()))
    }

    /// A link cannot carry a header, and nor can a browser's WebSocket.
    pub fn takes_token_in_query(&self) -> bool {
        matches!(self.reply, ReplyKind::File(_) | ReplyKind::WebSocket)
    }

    /// The path at the frontend, with its `{placeholders}`.
    pub fn public_path(&self) -> String {
        match self.server {
            Server::Executor(_) => format!("{INSTANCE}{}", self.path),
            Server::Frontend | Server::Port => self.path.to_owned(),
        }
    }

    /// The path at its own server, with `values` in its placeholders.
    pub fn path_with(&self, values: &[&str]) -> String {
        let mut values = values.iter();
        let segments = self
            .path
            .split('/')
            .map(|part| match part.starts_with('{') {
                true => {
                    let value = values.next().copied().unwrap_or_default();
                    utf8_percent_encode(value, const { &NON_ALPHANUMERIC.remove(b'-') }).to_string()
                }
                false => part.to_owned(),
            });
        segments.collect::<Vec<_>>().join("/")
    }

    /// The path at the frontend of a route into the sandbox of `instance`.
    pub fn path_in(&self, instance: InstanceId, values: &[&str]) -> String {
        INSTANCE.replace("{id}", &instance.to_string()) + &self.path_with(values)
    }
}

impl<Q, B, A> Endpoint<Q, B, A> {
    pub const fn route(&self) -> Route {
        self.route
    }

    pub const fn id(&self) -> &'static str {
        self.route.id
    }

    pub fn query(&self, uri: &Uri) -> Result<Q, ApiError>
    where
        Q: DeserializeOwned,
    {
        Query::of(uri)?.deserialize()
    }

    /// The JSON answer.
    pub fn respond(&self, answer: A) -> Response
    where
        A: Serialize,
    {
        let code = self.statuses[0];
        // axum's `Json` writes through an adapter that is slow for megabytes of small pieces.
        let json = match self.reply {
            ReplyKind::BareJson => serde_json::to_vec(&answer),
            _ => serde_json::to_vec(&Coded { code, answer }),
        };
        let status = StatusCode::from_u16(code).map_err(ApiError::internal);
        let json = json.map_err(ApiError::internal);
        status
            .and_then(|status| Ok((status, [(CONTENT_TYPE, "application/json")], json?)))
            .into_response()
    }
}

impl<Q, B, A> Clone for Endpoint<Q, B, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, B, A> Copy for Endpoint<Q, B, A> {}

impl<Q, B, A> Deref for Endpoint<Q, B, A> {
    type Target = Route;

    fn deref(&self) -> &Route {
        &self.route
    }
}

impl Verb {
    /// `None` for any.
    pub fn method(self) -> Option<Method> {
        Some(match self {
            Self::Get => Method::GET,
            Self::Post => Method::POST,
            Self::Put => Method::PUT,
            Self::Patch => Method::PATCH,
            Self::Delete => Method::DELETE,
            Self::Options => Method::OPTIONS,
            Self::Any => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
            Self::Options => "OPTIONS",
            Self::Any => "ANY",
        }
    }
}

impl Header {
    pub(super) const fn new(name: &'static str, meaning: &'static str) -> Self {
        Self {
            name,
            meaning,
            is_required: false,
            values: &[],
            since: None,
        }
    }

    pub(super) const fn required(self) -> Self {
        let is_required = true;
        Self {
            is_required,
            ..self
        }
    }

    pub(super) const fn one_of(self, values: &'static [&'static str]) -> Self {
        Self { values, ..self }
    }

    pub(super) const fn since(self, feature: Feature) -> Self {
        let since = Some(feature);
        Self { since, ..self }
    }
}
