//! The routes that tell what the sandbox uses, and when its agent last worked.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use towline_shared::ApiError;
use towline_shared::api::stats::{STATS, TURNS, Turns};

use crate::agent::Agent;
use crate::serve::Handlers;
use crate::stats;
use crate::task::spawn_blocking;

pub(crate) fn routes(workspace: &Path, agent: Arc<Agent>) -> Router {
    Handlers::with(Arc::<Path>::from(workspace))
        .serve(&STATS, usage)
        .then_with(agent)
        .serve(&TURNS, turns)
        .finish()
}

async fn usage(State(workspace): State<Arc<Path>>) -> Result<Response, ApiError> {
    Ok(STATS.respond(spawn_blocking(move || stats::read(&workspace)).await??))
}

async fn turns(State(agent): State<Arc<Agent>>) -> Response {
    let idle_seconds = agent.idle_time().map(|time| time.as_secs_f64());
    TURNS.respond(Turns { idle_seconds })
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use clap::{Args, FromArgMatches};
    use http::Request;
    use tower_service::Service;

    use super::*;
    use crate::{Executor, Settings};

    async fn idle_seconds(router: &mut Router) -> Option<f64> {
        let request = Request::get(TURNS.path).body(Body::empty()).unwrap();
        let answer = router.call(request).await.unwrap().into_body();
        let json = to_bytes(answer, usize::MAX).await.unwrap();
        serde_json::from_slice::<Turns>(&json).unwrap().idle_seconds
    }

    // The frontend passes this route on for no caller, so the test asks the router.
    #[tokio::test]
    async fn a_turn_counts_while_it_runs_though_its_caller_has_left() {
        let workspace = tempfile::tempdir().unwrap();
        let flags = [
            "executor",
            r#"--agent=while [ ! -e go ] && [ -d "$PWD" ]; do sleep 0.02; done"#,
            &format!("--workspace={}", workspace.path().display()),
        ];
        let flags = Settings::augment_args(clap::Command::new("")).get_matches_from(flags);
        let executor = Executor::new(Settings::from_arg_matches(&flags).unwrap()).unwrap();
        let mut router = executor.routes.0;
        assert_eq!(idle_seconds(&mut router).await, None);

        let input = Request::post("/input").header("prefer", "respond-async");
        let input = input.body(Body::from(r#"{"prompt": "go"}"#)).unwrap();
        assert_eq!(router.call(input).await.unwrap().status(), 202);
        assert_eq!(idle_seconds(&mut router).await, Some(0.0));

        std::fs::write(workspace.path().join("go"), "").unwrap();
        while idle_seconds(&mut router).await == Some(0.0) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        let ended = idle_seconds(&mut router).await;
        assert!(ended > Some(0.0) && idle_seconds(&mut router).await > ended);
    }
}
