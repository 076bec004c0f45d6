//! SFTP, as client libraries see it.

use serde_json::{Value, json};

use super::{ASYNCSSH, Client, PARAMIKO, SSH2, Server};

/// The files that the clients' scripts expect to find.
const PLANT: &str = "
    printf 0123456789 > planted; chmod 640 planted; touch -d @1000000000 planted
    mkdir many open; touch many/{0..299} locked; chmod 0 locked
    ln -s loop loop; ln -s absent dangling";

/// The checks for which paramiko has no function.
const BEYOND_PARAMIKO: [&str; 6] = [
    "copy-data",
    "dots",
    "fsync",
    "hard link",
    "lsetstat",
    "statvfs",
];

/// The checks for which only ssh2 has one.
const ONLY_SSH2: [&str; 1] = ["home-directory"];

fn right_values() -> Value {
    let (no_such_file, denied, failure, bad_message) = (2, 3, 4, 5);
    let planted = json!(["100640", 10, 1_000_000_000]);
    let errors = json!({
        "open a missing file": no_such_file,
        "open a locked file": denied,
        "open under a file": no_such_file,
        "open under a tilde": no_such_file,
        "write a folder": failure,
        "read what is open to write": no_such_file,
        "list a file": no_such_file,
        "stat a loop": no_such_file,
        "stat a long name": bad_message,
        "readlink a file": bad_message,
        "realpath under a missing folder": no_such_file,
        "mkdir again": failure,
        "rmdir a full folder": failure,
        "remove a folder": failure,
        "rename a missing file": no_such_file,
        "symlink over a file": failure,
    });
    let line = [
        "-rw-r-----",
        "1",
        "tester",
        "testers",
        "10",
        "Sep",
        "9",
        "2001",
        "planted",
    ];
    json!({
        "realpath": ["HOME", "HOME/new", "HOME/absent"],
        "large file": [true, true],
        "non-ASCII": ["grüß\r\n", true],
        "stat": ["100640", 10, 1_000_000_000, 1000, 2000],
        "fstat": planted,
        "read at the end": ["789", ""],
        "statvfs": [true, true],
        "listing": true,
        "dots": [".", ".."],
        "long name": line,
        "mkdir": "40750",
        "rmdir": [false, false],
        "rename": [failure, "second", "first"],
        "posix-rename": ["first", false],
        "symlink": ["planted", "planted", "0123456789"],
        "lstat": ["120777", 7],
        "symlink to nothing": [true, false],
        "hard link": true,
        "copy-data": true,
        "setstat": ["104711", 2, 2],
        "fsetstat": ["100600", 4, 4],
        "fsync": 0,
        "lsetstat": [failure, bad_message, ["120777", 7, 6], planted, "100604"],
        "append and exclusive": [failure, "onetwo"],
        "open files": 500,
        "home-directory": "HOME",
        "errors": errors,
    })
}

async fn check(client: Client, left_out: &[&str]) {
    let mut right = right_values();
    let checks = right.as_object_mut().unwrap();
    checks.retain(|name, _| !left_out.contains(&name.as_str()));
    let [openssh, towline] = Server::both().await;
    for server in [&openssh, &towline] {
        server.at_home(PLANT).await;
        server.assert_saw(&server.observe(client, "files", &server.home).await, &right);
    }
    assert_eq!(towline.disk().await, openssh.disk().await);
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Python with paramiko"]
async fn paramiko_sees_the_same_files() {
    check(PARAMIKO, &[&BEYOND_PARAMIKO[..], &ONLY_SSH2].concat()).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Python with asyncssh"]
async fn asyncssh_sees_the_same_files() {
    check(ASYNCSSH, &ONLY_SSH2).await;
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, unshare, and Node with ssh2"]
async fn ssh2_sees_the_same_files() {
    check(SSH2, &[]).await;
}
