//! What a tool works with: its sandbox, the time that it may wait, and a way to undo its start.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, timeout};
use towline_shared::api::Endpoint;
use towline_shared::limits::{MAX_HEAD_SIZE, MB};
use towline_shared::units::show_size;
use towline_shared::{ApiError, InstanceId, Reason, TRACE_ID};

use super::Mcp;
use super::bounded::Excerpt;
use super::failure::Failure;
use crate::auth::Caller;
use crate::sandbox::{Sandbox, read_answer};
use crate::serve::audit::Audit;
use crate::serve::guard;

/// The most JSON that a sandbox can make a tool hold. A process's 1 MB of output may be escaped to six.
pub(super) const MAX_ANSWER: u64 = 8 * MB;

/// Codex and the TypeScript SDK give up on a call after 60 s, whatever its progress.
pub(super) const MAX_WAIT: f64 = 50.0;

/// For one request and its answer. Nothing else ends those of [`undoable`] and [`Undo`].
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// How long after the end of a wait the sandbox may still answer.
const GRACE: Duration = Duration::from_secs(3);

/// A wait is made in steps, so that it ends soon when the frontend is stopping.
const WAIT_STEP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Call {
    pub(super) door: Arc<Mcp>,
    pub(super) caller: Arc<Caller>,
    pub(super) audit: Arc<Audit>,
    pub(super) instance: Option<InstanceId>,
    pub(super) began: Instant,
}

/// A request to one of the executor's routes, whose query is a `Q`.
pub(super) struct Request<'a, Q: 'static, B: 'static, A: 'static> {
    call: &'a Call,
    endpoint: &'static Endpoint<Q, B, A>,
    id: Option<&'a str>,
    query: Q,
    headers: HeaderMap,
    body: Result<Body, ApiError>,
}

/// Runs its work if it is dropped before [`keep`](Self::keep), as it is when a call is cancelled.
pub(super) struct Undo(Option<BoxFuture<'static, ()>>);

impl Call {
    pub(super) fn instance(&self) -> Result<InstanceId, ApiError> {
        guard::named(self.instance)
    }

    pub(super) fn sandbox(&self) -> Result<Sandbox, ApiError> {
        let sandboxes = &self.door.sandboxes;
        Ok(sandboxes.get(self.caller.clone(), self.instance()?))
    }

    pub(super) fn take_slot(&self) -> Result<(), ApiError> {
        self.audit.take_slot(&self.door.sandboxes, &self.caller)
    }

    pub(super) fn to<Q, B, A>(
        &self,
        endpoint: &'static Endpoint<Q, B, A>,
        query: Q,
    ) -> Request<'_, Q, B, A> {
        Request {
            call: self,
            endpoint,
            id: None,
            query,
            headers: HeaderMap::from_iter([(TRACE_ID, self.audit.trace().clone())]),
            body: Ok(Body::empty()),
        }
    }

    /// The end of a wait of `seconds`. It counts from the start of the call, as a client's timeout does.
    pub(super) fn deadline(&self, seconds: f64) -> Result<Instant, Failure> {
        let wait = Duration::try_from_secs_f64(seconds.min(MAX_WAIT));
        let wait = wait.map_err(|_| Failure::of_arguments("`wait` cannot be negative"))?;
        Ok(self.began + wait)
    }

    /// The next step of a wait, which is zero once that is over.
    pub(super) fn step_towards(&self, deadline: Instant) -> Duration {
        match self.door.unready.is_cancelled() {
            true => Duration::ZERO,
            false => (deadline - Instant::now()).min(WAIT_STEP),
        }
    }
}

impl<'a, Q: Serialize, B, A> Request<'a, Q, B, A> {
    /// The process or the session in its path.
    pub(super) fn of(self, id: &'a str) -> Self {
        let id = Some(id);
        Self { id, ..self }
    }

    pub(super) fn header(mut self, name: &'static str, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    pub(super) fn bytes(self, bytes: impl Into<Body>) -> Self {
        let body = Ok(bytes.into());
        Self { body, ..self }
    }

    pub(super) fn json(mut self, json: &impl Serialize) -> Self {
        let kind = HeaderValue::from_static("application/json");
        self.headers.insert(CONTENT_TYPE, kind);
        let json = serde_json::to_vec(json).map_err(ApiError::internal);
        let body = json.map(Body::from);
        Self { body, ..self }
    }

    pub(super) async fn send(self) -> Result<Body, Failure> {
        let (sandbox, values) = (self.call.sandbox()?, self.id.as_slice());
        let answer = sandbox.send(self.endpoint, values, &self.query, self.headers, self.body?);
        Ok(answer.await??)
    }

    /// For a request whose answer says only that it was done.
    pub(super) async fn done(self) -> Result<(), Failure> {
        let answer = self.answer_within::<IgnoredAny>(MAX_HEAD_SIZE as u64);
        answer.await.map(drop)
    }

    /// `T` may be a part of the contract's type, so as to hold less.
    pub(super) async fn answer<T: DeserializeOwned>(self) -> Result<T, Failure> {
        self.answer_within(MAX_ANSWER).await
    }

    async fn answer_within<T: DeserializeOwned>(self, limit: u64) -> Result<T, Failure> {
        let read = async move {
            let answer = self.send().await?;
            Ok::<_, Failure>(read_answer(answer, limit).await)
        };
        let Ok(read) = timeout(ANSWER_TIMEOUT, read).await else {
            return Err(Failure::new(format!(
                "the sandbox did not answer in {} s. Check whether it took effect before you call again.",
                ANSWER_TIMEOUT.as_secs()
            )));
        };
        match read? {
            Ok(json) => parse(&json),
            Err(error) if error.reason() == Reason::TooLarge => Err(too_large(limit)),
            Err(error) => Err(error.into()),
        }
    }
}

/// When to stop waiting for a sandbox that should have answered by `deadline`.
pub(super) fn cutoff(deadline: Instant) -> Instant {
    deadline.max(Instant::now()) + GRACE
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|cause| {
        let cause = Excerpt::of(&cause.to_string());
        let message = format!("the sandbox's executor gave an answer that is not valid: {cause}");
        ApiError::new(Reason::BadExecutorAnswer, message).into()
    })
}

pub(super) fn too_large(limit: u64) -> Failure {
    let limit = show_size(limit);
    Failure::from(ApiError::too_large(format!(
        "the sandbox's answer is over {limit}. Ask for less, or have it written to a file"
    )))
}

/// Runs `start` to its end even if the call is cancelled meanwhile, so that the [`Undo`] in its
/// outcome is made, and then dropped.
pub(super) async fn undoable<T: Send + 'static>(
    start: impl Future<Output = Result<(T, Undo), Failure>> + Send + 'static,
) -> Result<(T, Undo), Failure> {
    tokio::spawn(start).await.map_err(ApiError::from)?
}

impl Undo {
    pub(super) fn by<T>(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(async { drop(work.await) })))
    }

    pub(super) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(work) = self.0.take() {
            tokio::spawn(work);
        }
    }
}
