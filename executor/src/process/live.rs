//! A process that lasts as long as its caller stays. It waits for a slow reader, so no output is lost.

use tokio::sync::Mutex;
use tokio::time::timeout;
use towline_shared::ApiError;
use towline_shared::limits::LINGER;
use towline_shared::process::{Control, Frame, Spec};

use super::peer::{Inlet, Outlet, Source};
use super::{Child, Output, Processes, Started};

pub(super) async fn serve(processes: &Processes, (mut outlet, mut inlet): (Outlet, Inlet)) {
    let outcome = run(processes, &mut outlet, &mut inlet).await;
    outlet.close(inlet, outcome.err()).await;
}

async fn run(
    processes: &Processes,
    outlet: &mut Outlet,
    inlet: &mut Inlet,
) -> Result<(), ApiError> {
    let spec = timeout(LINGER, read_spec(inlet))
        .await
        .map_err(|_| no_start())??;
    let is_login = spec.login;
    let Started {
        mut child,
        input,
        permit: _permit,
    } = processes.start(spec).await?;
    let (input, controls) = (Mutex::new(input), child.controls());
    outlet.send(Control::Started).await;
    let outcome = tokio::select! {
        () = outlet.relay(processes.ping_interval, &mut child) => Ok(()),
        outcome = inlet.obey(&input, &controls) => outcome,
    };
    if is_login {
        child.hang_up();
    }
    outcome
}

async fn read_spec(inlet: &mut Inlet) -> Result<Spec, ApiError> {
    loop {
        match inlet.next().await? {
            Some(Frame::Control(Control::Start(spec))) => return Ok(spec),
            Some(Frame::Ping) => {}
            _ => return Err(no_start()),
        }
    }
}

fn no_start() -> ApiError {
    ApiError::bad_request(
        "invalid_frame",
        r#"the first message must be {"type":"start"} with the command"#,
    )
}

impl Source for Child {
    async fn next_frame(&mut self) -> Frame {
        match self.next().await {
            Output::Stdout(bytes) => Frame::Stdout(bytes),
            Output::Stderr(bytes) => Frame::Stderr(bytes),
            Output::Exit(returncode) => Control::Exit { returncode }.into(),
        }
    }
}
