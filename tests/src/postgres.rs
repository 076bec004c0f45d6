//! A PostgreSQL server on loopback, from Debian's package.

use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use sqlx::{AssertSqlSafe, Connection, PgConnection, query, query_scalar};

use crate::middlebox::listening;
use crate::port::unused_address;
use crate::{Folder, Process, Program, until};

/// Shared by the tests that do not stop or reconfigure it. It lasts as long as the test process.
static SHARED: LazyLock<Database> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    // A child is killed when the thread that started it ends, so this thread never ends.
    thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let server = Postgres::start().await;
            let _sweeper = Command::new("sh")
                .args(["-c", "read _; sleep 1; rm -rf \"$@\"", "sh"])
                .args([server.data.root(), server.process.home()])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
            sender.send(server.database()).unwrap();
            std::future::pending::<()>().await;
        });
    });
    receiver.recv().expect("PostgreSQL starts")
});

pub struct Postgres {
    process: Process,
    address: SocketAddr,
    data: Folder,
}

/// An empty database or schema for one registry.
#[derive(Clone)]
pub struct Database {
    pub url: String,
}

impl Postgres {
    pub async fn start() -> Self {
        let data = owned_folder();
        let flags = [
            "--no-sync",
            "--auth=trust",
            "--username=towline",
            "--encoding=UTF8",
        ];
        let initdb = program("initdb")
            .args(&flags)
            .args(&["--no-locale", data.root()]);
        initdb.output().await;
        Self::on(data).await
    }

    /// A server that follows this one by streaming replication.
    pub async fn standby(&self) -> Self {
        let (data, url) = (owned_folder(), self.database().url);
        let flags = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf"];
        let copy = program("pg_basebackup").args(&flags);
        copy.args(&["-d", &url, "-D", data.root()]).output().await;
        data.chmod("", 0o700);
        Self::on(data).await
    }

    async fn on(data: Folder) -> Self {
        let address = unused_address();
        let process = serve(&data, address).await;
        Self {
            process,
            address,
            data,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn database(&self) -> Database {
        Database {
            url: format!("postgres://towline@{}/postgres", self.address),
        }
    }

    /// As in a crash: it recovers from its log at the next start.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.exit_code().await;
    }

    pub async fn start_again(&mut self) {
        self.process = serve(&self.data, self.address).await;
    }

    /// Starts a server that has stopped as a standby, as a former primary is after a failover.
    pub async fn start_as_standby(&mut self) {
        self.data.write("standby.signal", "");
        self.start_again().await;
    }

    /// From now on it takes only TLS, with this certificate and key in PEM.
    pub async fn require_tls(&mut self, certificate: &str, key: &str) {
        self.database().run("ALTER SYSTEM SET ssl = on").await;
        self.stop().await;
        self.data.write("server.crt", certificate);
        give_to_server(&self.data.write("server.key", key));
        self.data.chmod("server.key", 0o600);
        self.data
            .write("pg_hba.conf", "hostssl all all all trust\n");
        self.start_again().await;
    }

    /// Sends `signal` to the server, and to the process of each connection.
    pub fn signal_all(&self, signal: Signal) {
        let id = self.process.id();
        let _ = kill(Pid::from_raw(id as i32), signal);
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
        for child in children.unwrap_or_default().split_whitespace() {
            let _ = kill(Pid::from_raw(child.parse().unwrap()), signal);
        }
    }
}

impl Drop for Postgres {
    /// `kill -9` would leave its children and its shared memory behind.
    fn drop(&mut self) {
        if self.process.is_running() {
            self.signal_all(Signal::SIGCONT);
            self.process.signal(Signal::SIGQUIT);
            self.process.wait();
        }
    }
}

impl Database {
    /// A schema of its own on the shared server, which costs far less than a database.
    pub async fn empty() -> Self {
        let schema = format!("test_{}", rand::random::<u64>());
        SHARED.run(&format!("CREATE SCHEMA {schema}")).await;
        Self {
            url: format!("{}?options[search_path]={schema}", SHARED.url),
        }
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    pub async fn run(&self, sql: &str) {
        let connection = &mut self.connect().await;
        query(AssertSqlSafe(sql)).execute(connection).await.unwrap();
    }

    /// The one column of text that `sql` selects.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        let connection = &mut self.connect().await;
        query_scalar(AssertSqlSafe(sql))
            .fetch_all(connection)
            .await
            .unwrap()
    }
}

/// PgBouncer, in front of one server.
pub struct PgBouncer {
    pub database: Database,
    _process: Process,
    _folder: Folder,
}

impl PgBouncer {
    /// `settings` are lines of its `[pgbouncer]` section.
    pub async fn start(server: &Postgres, settings: &str) -> Self {
        let (address, folder) = (unused_address(), owned_folder());
        let users = folder.write("users", "\"towline\" \"\"\n");
        let configuration = format!(
            "[databases]\npostgres = host={} port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = {users}\n{settings}\n",
            server.address.ip(),
            server.address.port(),
            address.ip(),
            address.port()
        );
        let file = folder.write("pgbouncer.ini", configuration);
        let program = unprivileged("/usr/sbin/pgbouncer").args(&[&file]);
        Self {
            database: Database {
                url: format!("postgres://towline@{address}/postgres"),
            },
            _process: listening(program, address).await,
            _folder: folder,
        }
    }
}

fn owned_folder() -> Folder {
    let folder = Folder::empty();
    give_to_server(folder.root());
    folder
}

fn give_to_server(path: &str) {
    if geteuid().is_root() {
        let owner = User::from_name("postgres").unwrap().unwrap();
        chown(path, Some(owner.uid.as_raw()), None).unwrap();
    }
}

async fn serve(data: &Folder, address: SocketAddr) -> Process {
    let server = program("postgres").args(&[
        "-D",
        data.root(),
        &format!("--listen_addresses={}", address.ip()),
        &format!("--port={}", address.port()),
        "--unix_socket_directories=",
        "--dynamic_shared_memory_type=mmap",
        "--max_connections=500",
        // Syncing matters only if the machine itself crashes.
        "--fsync=off",
    ]);
    let process = server.spawn();
    until("PostgreSQL starts", async || {
        process.log().contains("ready to accept")
    })
    .await;
    process
}

fn program(name: &str) -> Program {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
    let newest = versions
        .map(|version| version.unwrap().path())
        .max()
        .unwrap();
    unprivileged(&format!("{}/bin/{name}", newest.display()))
}

/// PostgreSQL and PgBouncer do not run as root, so root runs them as the package's own user.
fn unprivileged(path: &str) -> Program {
    let user: &[&str] = match geteuid().is_root() {
        true => &["--reuid=postgres", "--regid=postgres", "--clear-groups"],
        false => &[],
    };
    Program::system(path)
        .env("LC_ALL", "C")
        .under(&[&["setpriv", "--pdeathsig=QUIT"][..], user].concat())
}
