//! What the daemons tell systemd, and take from it, with a socket standing in for it.

use tokio::net::UnixDatagram;
use towline_tests::{Executor, Folder, Frontend, Program, in_time};

struct Manager {
    socket: UnixDatagram,
    folder: Folder,
}

impl Manager {
    fn new() -> Self {
        let folder = Folder::empty();
        let socket = UnixDatagram::bind(folder.path("notify")).unwrap();
        Self { socket, folder }
    }

    fn supervise(&self, program: Program) -> Program {
        program.env("NOTIFY_SOCKET", self.folder.path("notify"))
    }

    async fn hears(&self, text: &str) {
        in_time(text, async {
            let mut message = [0; 4096];
            loop {
                let length = self.socket.recv(&mut message).await.unwrap();
                if String::from_utf8_lossy(&message[..length]).contains(text) {
                    return;
                }
            }
        })
        .await;
    }
}

#[tokio::test]
async fn the_executor_is_ready_without_a_frontend_and_reports_its_tunnel() {
    let mut frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    frontend.stop().await;

    let manager = Manager::new();
    let mut executor = Executor::spawn(manager.supervise(Executor::program(&instance.join)));
    manager.hears("READY=1").await;
    manager.hears("STATUS=cannot reach the frontend").await;
    frontend.start_again().await;
    manager.hears("STATUS=tunnel up").await;
    executor.process.stop().await;
    manager.hears("STOPPING=1").await;
}

#[tokio::test]
async fn the_frontend_is_ready_once_it_listens_and_keeps_feeding_the_watchdog() {
    let (manager, state) = (Manager::new(), Folder::empty());
    let program = manager.supervise(Frontend::program(&state));
    let frontend = program.env("WATCHDOG_USEC", "60000").spawn();
    manager.hears("READY=1").await;
    assert!(frontend.stdout().contains("tunnel"));
    for _ in 0..3 {
        manager.hears("WATCHDOG=1").await;
    }
}

#[tokio::test]
async fn the_join_string_comes_from_a_credential_unless_the_environment_has_one() {
    let frontend = Frontend::start(&[]).await;
    let (first, second) = (frontend.api().create().await, frontend.api().create().await);
    let credentials = Folder::empty();
    credentials.write("towline.join", format!("{}\n", first.join));
    let start = |join| {
        Executor::spawn(Executor::program(join).env("CREDENTIALS_DIRECTORY", credentials.root()))
    };
    let _executors = (start(""), start(&second.join));
    first.becomes("running").await;
    second.becomes("running").await;
}
