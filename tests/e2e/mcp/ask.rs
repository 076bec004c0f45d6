//! `ask`.

use serde_json::json;
use towline_tests::{Frontend, Stack};

use super::{Mcp, SLEEPER, given, sleeper, text};

#[tokio::test]
async fn a_long_turn_is_resumed_and_its_session_goes_on() {
    let agent = "until [ -e go ]; do sleep 0.05; done; tee -a said";
    let stack = Stack::with_agent(agent).await;
    let mcp = Mcp::of(&stack);
    let working = mcp.ok("ask", json!({"prompt": "one", "wait": 0})).await;
    let resume = json!({"resume": given(&working, "resume")});
    stack.disk().write("go", "");
    let done = mcp.ok("ask", resume).await;
    let created = format!("[Created {}]", stack.path("said"));
    assert!(
        done.starts_with("one\n") && done.contains(&created),
        "{done}"
    );

    let session = given(&done, "session_id");
    let next = json!({"prompt": "two", "session_id": session});
    let done = mcp.ok("ask", next).await;
    assert!(done.starts_with("two\n[Modified"), "{done}");
    assert_eq!(given(&done, "session_id"), session);
    mcp.fails("ask", json!({}), "either `prompt` or `resume`")
        .await;
    mcp.fails("ask", json!({"resume": "0:none"}), "Start a new turn")
        .await;
}

#[tokio::test]
async fn a_question_goes_to_the_model_and_its_answer_to_the_agent() {
    let agent = r#"read input; echo '{"type":"ask_user","question":"Which?","options":["a","b"]}'
        read answer; echo "$answer" >answer; echo '{"type":"result","result":"done"}'"#;
    let stack = Stack::with(&[], &["--agent", agent, "--agent-protocol=jsonl"]).await;
    let mcp = Mcp::of(&stack);
    let asked = mcp.ok("ask", json!({"prompt": "go"})).await;
    assert!(asked.starts_with("The agent asks: \"Which?\"\nOptions: [\"a\",\"b\"]"));
    let reply = json!({"resume": given(&asked, "resume"), "answer": "b"});
    let again = json!({"resume": given(&asked, "resume")});
    assert_eq!(mcp.ok("ask", again).await, asked);
    assert!(mcp.ok("ask", reply.clone()).await.starts_with("done\n"));
    assert!(stack.disk().text("answer").contains(r#""answer":"b""#));

    let late = text(&mcp.call("ask", reply).await, true);
    let past = json!({"resume": given(&late, "resume")});
    assert!(mcp.ok("ask", past).await.starts_with("done\n"));
}

#[tokio::test]
async fn a_tenant_at_its_quota_can_answer_and_cancel_a_turn() {
    let question = r#"{"type":"ask_user","question":"Which?"}"#;
    let agent = format!("read input; echo '{question}'; read answer; {SLEEPER}");
    let flags = ["--agent", &agent, "--agent-protocol=jsonl"];
    let frontend = Frontend::alone(&["--max-tenant-streams=1"]).await;
    let stack = Stack::on(frontend, |program, _| program.args(&flags)).await;
    let mcp = Mcp::of(&stack);
    let asked = mcp.ok("ask", json!({"prompt": "go"})).await;
    let exec = json!({"command": SLEEPER, "wait": 50});
    let other = mcp.clone();
    // It is refused until the last call's stream is free.
    let filler = tokio::spawn(async move {
        loop {
            other.call("exec", exec.clone()).await;
        }
    });
    let filler_ends = sleeper(&stack).await;
    mcp.fails("ask", json!({"prompt": "more"}), "all of its 1 streams")
        .await;

    let reply = json!({"resume": given(&asked, "resume"), "answer": "b"});
    let answered = text(&mcp.call("ask", reply).await, true);
    assert!(answered.contains("did get your answer"), "{answered}");
    let turn_ends = sleeper(&stack).await;
    let cancel = json!({"resume": given(&answered, "resume"), "cancel": true});
    mcp.ok("ask", cancel).await;
    turn_ends.await;
    filler.abort();
    filler_ends.await;
}

#[tokio::test]
async fn a_turn_ends_when_it_is_cancelled_or_its_client_leaves() {
    let stack = Stack::with_agent(SLEEPER).await;
    let mcp = Mcp::of(&stack);
    let working = mcp.ok("ask", json!({"prompt": "go", "wait": 0})).await;
    let ends = sleeper(&stack).await;
    let cancel = json!({"resume": given(&working, "resume"), "cancel": true});
    mcp.ok("ask", cancel).await;
    ends.await;

    let client = tokio::spawn(mcp.call("ask", json!({"prompt": "go"})).into_future());
    let ends = sleeper(&stack).await;
    client.abort();
    ends.await;
}

#[tokio::test]
async fn a_failing_or_missing_agent_is_an_error_with_its_cause() {
    let (failing, missing) = tokio::join!(
        Stack::with_agent("echo out of credit >&2; exit 1"),
        Stack::start()
    );
    for (stack, words) in [(failing, "out of credit"), (missing, "other tools")] {
        let mcp = Mcp::of(&stack);
        mcp.fails("ask", json!({"prompt": "go"}), words).await;
    }
}
