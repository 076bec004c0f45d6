use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use towline_shared::Fingerprint;

use super::*;

struct Rig {
    directory: TempDir,
    store: Store,
}

impl Rig {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path().to_owned(), 2);
        Self { directory, store }
    }

    fn file(&self) -> PathBuf {
        let name = "ypeBEsobvcr6wjGzmiPcTaeG7_gUfE5yuYB3ha_uSLs.session";
        self.directory.path().join(name)
    }

    /// The prompt is also the turn's key.
    fn begin(&self, session: &str, prompt: &str) -> Session {
        let turn = Record::running(prompt.into(), Vec::new(), Some(key(prompt)));
        let stored = self.store.load(&id(session)).unwrap();
        let begun = (self.store).begin(id(session), stored, turn, History::default());
        begun.unwrap()
    }

    fn end(&self, mut session: Session, result: &str) {
        session.latest.end(Ok(result.into()));
        let message = Json::of(json!({"content": result}));
        self.store.end(&mut session, [message]).unwrap();
    }

    /// The latest turn's prompt and result, and the history, of the session `a`.
    fn state(&self) -> Value {
        let ended = self.store.ended(&id("a")).unwrap().unwrap();
        let Record { prompt, result, .. } = ended.record;
        parse(Json::array([prompt.into(), result.into(), ended.history]))
    }

    fn result_for(&self, prompt: &str) -> Option<Value> {
        let ended = self.store.find(&key(prompt)).unwrap();
        ended.map(|ended| parse(ended.record.result.into()))
    }
}

fn id(text: &str) -> SessionId {
    text.to_owned().try_into().unwrap()
}

fn key(text: &str) -> Fingerprint {
    Fingerprint::of(text.as_bytes())
}

fn parse(json: Json) -> Value {
    serde_json::from_slice(&json.rope().read(0..u64::MAX).unwrap()).unwrap()
}

#[test]
fn a_crash_at_any_byte_leaves_the_last_whole_commit() {
    let rig = Rig::new();
    let mut commits = Vec::new();
    for text in ["one", "two\n[\"commit\",0,{}]\n"] {
        let mut note = || commits.push((fs::read(rig.file()).unwrap().len(), rig.state()));
        let session = rig.begin("a", text);
        note();
        rig.end(session, text);
        note();
    }
    let whole = fs::read(rig.file()).unwrap();
    for pair in commits.windows(2) {
        let ((start, state), (end, _)) = (&pair[0], &pair[1]);
        let commit = whole[..end - 1].iter().rposition(|&byte| byte == b'\n');
        for cut in *start..*end {
            // The file is short, or has its length without its bytes, or lacks part of its commit.
            let mut torn = vec![whole[..cut].to_vec(); 2];
            torn[1].resize(*end, 0);
            if Some(cut) > commit {
                torn.push(whole[..*end].to_vec());
                torn[2][cut] ^= 1;
            }
            for bytes in torn {
                fs::write(rig.file(), bytes).unwrap();
                assert_eq!(rig.state(), *state, "torn at {cut}");
            }
        }
        rig.end(rig.begin("a", "next"), "after");
        let mut history = state[2].as_array().unwrap().clone();
        history.push(json!({"content": "after"}));
        assert_eq!(rig.state(), json!(["next", "after", history]));
    }
}

#[test]
fn a_commit_from_an_older_file_is_not_taken_for_this_ones() {
    let (rig, older) = (Rig::new(), Rig::new());
    drop(rig.begin("a", "new"));
    older.end(older.begin("a", "old"), "stale");
    let (mut bytes, stale) = (
        fs::read(rig.file()).unwrap(),
        fs::read(older.file()).unwrap(),
    );
    bytes.extend(&stale[bytes.len()..]);
    fs::write(rig.file(), bytes).unwrap();
    assert_eq!(rig.state(), json!(["new", null, []]));
}

#[test]
fn what_is_written_follows_the_turns_even_at_the_limit_on_history() {
    use std::os::unix::fs::MetadataExt;

    const TURNS: usize = 150;
    const SIZE: usize = 256 * 1024;
    let rig = Rig::new();
    let (mut written, mut before, mut rewrites) = (0, (0, 0), 0);
    let mut note = || {
        let file = rig.file().metadata().unwrap();
        let is_same = file.ino() == before.0 && file.len() >= before.1;
        written += file.len() - if is_same { before.1 } else { 0 };
        rewrites += usize::from(!is_same);
        before = (file.ino(), file.len());
    };
    let result = |turn| {
        format!(
            "{turn:03}{}",
            "x".repeat(SIZE - r#"000{"content":""}"#.len())
        )
    };
    for turn in 0..TURNS {
        let session = rig.begin("a", &turn.to_string());
        note();
        rig.end(session, &result(turn));
        note();
    }
    // A result is stored as such and as a message, and copies add at most as much again.
    assert!(
        rewrites > 1 && written < (4 * TURNS * SIZE) as u64,
        "{written}"
    );
    let kept = (TURNS - 64..TURNS).map(|turn| json!({"content": result(turn)}));
    assert!(rig.state()[2] == Value::from_iter(kept));
    assert!(rig.result_for("133").unwrap() == result(133));
    assert!(rig.result_for("132").is_none());
}

#[test]
fn keys_are_found_with_and_without_the_index_and_go_with_their_sessions() {
    let rig = Rig::new();
    for session in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(rig.result_for(session), None);
        rig.end(rig.begin(session, session), "done");
        assert_eq!(rig.result_for(session).unwrap(), "done");
    }
    rig.store.prune(&[]);
    let left = ["a", "b", "c", "d", "e", "f"].map(|session| rig.result_for(session));
    assert_eq!(left.iter().flatten().count(), 2);
}

#[test]
fn format_1_stays_readable_and_migrates() {
    let rig = Rig::new();
    let stored = concat!(
        r#"{"format":1,"session_id":"a","keys":["k"],"latest":{"status":"failed","prompt":"p","#,
        r#""files":[{"name":"n","path":"/n","size":1,"mime_type":"text/plain"}],"created":1.5,"#,
        r#""key":"k","first_event":3,"last_event":4,"duration_ms":5,"result":null,"#,
        r#""failure":{"kind":"agent","message":"m"}}}"#,
        "\n",
        r#"{"messages":[{"role":"user","content":"hi"}],"keyed_turns":[],"agent_session":"s"}"#,
        "\n"
    );
    fs::write(rig.file(), stored).unwrap();
    let history = json!([{"role": "user", "content": "hi"}]);
    assert_eq!(rig.state(), json!(["p", null, history]));
    drop(rig.begin("a", "next"));
    assert_eq!(rig.state(), json!(["next", null, history]));
    let session = rig.store.load(&id("a")).unwrap().unwrap();
    assert_eq!(session.past.agent_session.unwrap(), "s");
    assert_eq!(session.latest.first_event, 5);
    let first = rig.store.find(&serde_json::from_value(json!("k")).unwrap());
    let mut expected = stored.lines().next().unwrap().parse::<Value>().unwrap()["latest"].take();
    let members = expected.as_object_mut().unwrap();
    members.retain(|name, _| name != "prompt" && name != "result");
    assert_eq!(json!(first.unwrap().unwrap().record), expected);
}

#[test]
fn format_2_stays_readable() {
    let rig = Rig::new();
    fs::write(rig.file(), include_str!("format2.session")).unwrap();
    let history = json!([{"content": "first"}, {"content": "second"}]);
    assert_eq!(rig.state(), json!(["two", "second", history]));
    assert_eq!(rig.result_for("one").unwrap(), "first");
}
