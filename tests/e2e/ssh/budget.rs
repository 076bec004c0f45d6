//! SFTP under the least memory budget, packet by packet.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use reqwest::Method;
use russh::ChannelStream;
use russh::client::{Handle, Msg};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_tests::{Folder, KB, Stack, in_time, noise};

use super::library::{Trusting, log_in};

const LEAST: [&str; 2] = ["--memory-budget", "4MB"];

const INIT: u8 = 1;
const OPEN: u8 = 3;
const READ: u8 = 5;
const WRITE: u8 = 6;
const OPEN_DIRECTORY: u8 = 11;
const READ_DIRECTORY: u8 = 12;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;

struct Sftp {
    stream: ChannelStream<Msg>,
    _client: Handle<Trusting>,
}

impl Sftp {
    async fn start(stack: &Stack) -> Self {
        let _client = log_in(stack).await;
        let channel = _client.channel_open_session().await.unwrap();
        channel.request_subsystem(true, "sftp").await.unwrap();
        let stream = channel.into_stream();
        let mut sftp = Self { stream, _client };
        sftp.ask(INIT, &[]).await;
        sftp
    }

    /// The reply's kind, and what follows its ID. The ID is 3, which is also the version.
    async fn ask(&mut self, kind: u8, fields: &[&[u8]]) -> (u8, Bytes) {
        let packet = string([&[kind, 0, 0, 0, 3][..], &fields.concat()].concat());
        let exchange = async {
            self.stream.write_all(&packet).await?;
            let mut reply = vec![0; self.stream.read_u32().await? as usize];
            self.stream.read_exact(&mut reply).await?;
            std::io::Result::Ok(Bytes::from(reply))
        };
        let reply = in_time("a reply", exchange).await;
        let mut reply = reply.expect("the session goes on");
        let kind = reply.get_u8();
        assert_eq!(reply.get_u32(), 3);
        (kind, reply)
    }

    async fn expect(&mut self, kind: u8, fields: &[&[u8]], expected: u8) -> Bytes {
        let (kind, reply) = self.ask(kind, fields).await;
        assert_eq!(kind, expected, "{reply:?}");
        reply
    }

    async fn list(&mut self, handle: &[u8]) -> Vec<Bytes> {
        let mut names = Vec::new();
        loop {
            let (kind, mut reply) = self.ask(READ_DIRECTORY, &[handle]).await;
            let count = reply.get_u32();
            if kind != NAME {
                assert_eq!((kind, count), (STATUS, 1), "{reply:?}");
                return names;
            }
            for _ in 0..count {
                names.push(take_string(&mut reply));
                take_string(&mut reply);
                let has_attributes = reply.get_u32() != 0;
                reply.advance(if has_attributes { 28 } else { 0 });
            }
        }
    }
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn take_string(bytes: &mut Bytes) -> Bytes {
    let length = bytes.get_u32();
    bytes.split_to(length as usize)
}

#[tokio::test]
async fn hundreds_of_open_directories_can_be_read_and_leave_the_budget_to_others() {
    let stack = Stack::with(&[], &LEAST).await;
    let long_and_short = (0..1500).map(|n| format!("{n:0width$}", width = 1 + n / 750 * 254));
    let mut names = BTreeSet::from_iter(long_and_short);
    for name in &names {
        stack.disk().write(&format!("many/{name}"), "");
    }
    names.extend([".".into(), "..".into()]);
    let (mut sftp, mut handles) = (Sftp::start(&stack).await, Vec::new());
    for _ in 0..400 {
        handles.push(
            sftp.expect(OPEN_DIRECTORY, &[&string("many")], HANDLE)
                .await,
        );
    }

    // Output that found no room would be in a file without a name.
    let executor = stack.executor.process.id();
    let print = json!({"command": format!("yes | head -c 400000; ls -l /proc/{executor}/fd >&2")});
    let answer = stack.call(Method::POST, "/exec").json(print).await.ok();
    let open = answer["stderr"].as_str().unwrap().lines();
    let in_workspace = Vec::from_iter(open.filter(|line| line.contains(stack.disk().root())));
    assert!(in_workspace.len() == 400 && in_workspace.iter().all(|line| line.ends_with("many")));

    std::fs::rename(stack.path("many"), stack.path("moved")).unwrap();
    let mut listed = sftp.list(&handles[399]).await;
    listed.sort();
    assert!(listed.iter().eq(&names));
    std::fs::remove_dir_all(stack.path("moved")).unwrap();
    assert_eq!(sftp.list(&handles[0]).await, [".", ".."]);
}

#[tokio::test]
#[ignore = "needs unshare, mount and user namespaces"]
async fn with_no_room_in_the_budget_or_on_disk_every_request_is_still_answered() {
    let stack = Stack::with_only_a_small_disk(&LEAST).await;
    let (elsewhere, content) = (Folder::empty(), noise(250 * KB));
    let path = string(elsewhere.write("a", &content));
    let mut sftp = Sftp::start(&stack).await;
    let read_and_write = [0, 0, 0, 3, 0, 0, 0, 0];
    let file = sftp.expect(OPEN, &[&path, &read_and_write], HANDLE).await;

    let fill = json!({"command": "! cat /dev/zero >filler"});
    stack.call(Method::POST, "/exec").json(fill).await.ok();
    // A process's command is kept for as long as it is listed.
    for size in [120 * KB, 30 * KB] {
        let body = json!({"command": ["true", "x".repeat(size)]});
        let start = || stack.call(Method::POST, "/processes").json(body.clone());
        let mut started = 0;
        while start().await.status == 200 {
            started += 1;
            assert!(started < 64, "the budget is never spent");
        }
    }

    let (start, length) = (0_u64.to_be_bytes(), (content.len() as u32).to_be_bytes());
    let zeros = string(vec![0; content.len()]);
    let mut refusal = sftp.expect(WRITE, &[&file, &start, &zeros], STATUS).await;
    assert_eq!(refusal.get_u32(), 4);
    assert!(String::from_utf8_lossy(&refusal).contains("memory budget"));
    assert!(sftp.expect(READ, &[&file, &start, &length], DATA).await == string(&content));
}
