//! Other people's proxies, on loopback: nginx in front of a frontend, tinyproxy in front of a sandbox.

use std::net::SocketAddr;

use tokio::net::TcpStream;

use crate::port::unused_address;
use crate::{Folder, Process, Program, until};

/// An ingress that ends TLS, with a certificate from an authority of its own.
pub struct Nginx {
    process: Option<Process>,
    address: SocketAddr,
    folder: Folder,
}

/// A forward proxy that wants the user `sandbox` and [`Tinyproxy::PASSWORD`].
pub struct Tinyproxy {
    pub process: Process,
    address: SocketAddr,
    _folder: Folder,
}

impl Nginx {
    /// What a `location` needs to pass WebSockets.
    pub const UPGRADES: &str = "proxy_http_version 1.1;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection upgrade;";

    /// One that has its address and certificate, and is not running yet.
    pub async fn prepare() -> Self {
        let address = unused_address();
        Self::prepare_for(address, &format!("IP:{}", address.ip())).await
    }

    /// The same, with `names` as the certificate's `subjectAltName`.
    pub async fn prepare_for(address: SocketAddr, names: &str) -> Self {
        let folder = Folder::empty();
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let script = format!(
            "cd '{}' && {request} -subj /CN=authority -keyout ca.key -out ca.pem &&
             {request} -subj /CN=ingress -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
               -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
            folder.root(),
        );
        Program::system("sh").args(&["-c", &script]).output().await;
        Self {
            process: None,
            address,
            folder,
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The file for `SSL_CERT_FILE`.
    pub fn authority(&self) -> String {
        self.folder.path("ca.pem")
    }

    /// Where `cert.pem` and `key.pem` are, and where its relative paths begin.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.process.iter().map(Process::log).collect()
    }

    /// Starts it with `directives` in its server block, after killing the one before.
    pub async fn serve(&mut self, directives: &str) {
        let server = format!(
            "access_log off;
             server {{
               listen {} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
               {directives}
             }}",
            self.address
        );
        self.serve_sites(&server).await;
    }

    /// The same, with `sites` in its `http` block.
    pub async fn serve_sites(&mut self, sites: &str) {
        self.process = None;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};"));
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ {} {sites} }}",
            temporary.concat(),
        );
        let file = self.folder.write("nginx.conf", configuration);
        let flags = ["-e", "stderr", "-p", self.folder.root(), "-c", &file];
        self.process = Some(listening(Program::system("nginx").args(&flags), self.address).await);
    }
}

impl Tinyproxy {
    pub const PASSWORD: &str = "open-sesame";

    pub async fn start() -> Self {
        let (address, folder) = (unused_address(), Folder::empty());
        let configuration = format!(
            "Listen {}\nPort {}\nTimeout 600\nBasicAuth sandbox {}\n",
            address.ip(),
            address.port(),
            Self::PASSWORD
        );
        let file = folder.write("tinyproxy.conf", configuration);
        let program = Program::system("tinyproxy").args(&["-d", "-c", &file]);
        Self {
            process: listening(program, address).await,
            address,
            _folder: folder,
        }
    }

    /// The value for `HTTPS_PROXY`.
    pub fn url(&self, password: &str) -> String {
        format!("http://sandbox:{password}@{}", self.address)
    }
}

pub(crate) async fn listening(program: Program, address: SocketAddr) -> Process {
    let mut process = program.spawn();
    until("the proxy listens", async || {
        assert!(process.is_running(), "the proxy exited early");
        TcpStream::connect(address).await.is_ok()
    })
    .await;
    process
}
