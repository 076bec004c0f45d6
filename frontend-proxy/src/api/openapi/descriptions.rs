//! What each route takes and answers. A name that ends in `?` is optional.

use serde_json::{Value, json};
use towline_shared::tunnel::handshake;

use super::operation::{JSON, Operation, op};
use super::schema::*;

const FORM: &str = "multipart/form-data";
const BYTES: &str = "application/octet-stream";
const TAR: &str = "application/x-tar";
const PART: &str = "application/offset+octet-stream";
const EVENTS: &str = "text/event-stream";

pub(super) fn all() -> Vec<Operation> {
    let groups = [
        frontend(),
        instances(),
        keys(),
        files(),
        agent(),
        processes(),
        ports(),
    ];
    groups.into_iter().flatten().collect()
}

#[rustfmt::skip]
pub(super) fn components() -> Value {
    json!({
        "Error": object([("code", integer_in(400, 599)), ("reason", text()), ("message", text()), ("error?", text())]),
        "Instance": object([
            ("instance_id", uuid()), ("tenant", text()), ("name", or_null(text())), ("namespace", text()),
            ("labels", map(text())), ("created_at", time()), ("status", instance_status()),
            ("status_reason", or_null(text())), ("last_seen", or_null(time())), ("executor_version", or_null(text())),
            ("expires_at", or_null(time())), ("join_key", or_null(uuid())),
        ]),
        "Ttl": either(json!({"type": "number", "exclusiveMinimum": 0}), json!({"type": "string", "examples": ["1h"]})),
        "Item": object([
            ("name", text()), ("path", text()), ("size", at_least(0)), ("is_directory", boolean()), ("modified_time", time()),
            ("type", one_of(&["file", "directory"])), ("mode", mode()), ("link_target?", text()),
        ]),
        "Attachment": object([("name", text()), ("path", text()), ("size", at_least(0)), ("mime_type", text())]),
        "Session": object([("session_id?", text()), ("messages?", list(map(anything())))]),
        "Turn": object([
            ("session_id", text()), ("status", turn_status()), ("prompt", text()), ("result", or_null(text())), ("error", or_null(text())),
            ("files", list(named("Attachment"))), ("warning?", or_null(text())), ("created", number()), ("duration_ms", or_null(at_least(0))),
        ]),
        "Command": either(text(), list(text())),
        "Process": object([
            ("process_id", text()), ("command", or_null(named("Command"))),
            ("status", one_of(&["running", "exited"])), ("returncode", or_null(integer())),
        ]),
    })
}

#[rustfmt::skip]
fn frontend() -> Vec<Operation> {
    vec![
        op("GET /healthz", "get_liveness", "Whether the frontend is alive").answers([("status", one_of(&["ok"]))]),
        op("GET /readyz", "get_readiness", "Whether the frontend takes requests").answers([("status", one_of(&["ready"]))]),
        op("GET /openapi.json", "get_openapi", "This document").gives(200, JSON, map(anything())),
        op("GET /metrics", "get_metrics", "Metrics for Prometheus").gives(200, "application/openmetrics-text", text()),
        op(&format!("GET {}", handshake::PATH), "open_tunnel", "An executor's tunnel. It shows its join string's secret, and no token").websocket(),
    ]
}

#[rustfmt::skip]
fn instances() -> Vec<Operation> {
    vec![
        op("POST /api/agent", "create_instance", "Create an instance")
            .may_take(JSON, object([("name?", or_null(word())), ("namespace?", or_null(word())), labels(), ttl()]))
            .answers([("instance_id", uuid()), ("join", text()), ("ignored?", list(text()))]),
        op("GET /api/agent", "list_instances", "List instances, oldest first")
            .query("name?", text(), "Only those of this name")
            .query("namespace?", text(), "Only those in this namespace")
            .query("status?", instance_status(), "Only those with this status")
            .query("label?", list(text()), "`key=value`, or `key` for any value")
            .query("limit?", at_least(1), "The size of a page: 100 by default, 1,000 at most")
            .query("after?", text(), "The previous page's `next`")
            .answers([("instances", list(named("Instance"))), ("next?", text())]),
        op("GET …", "get_instance", "Get an instance").answers([("instance", named("Instance"))]),
        op("DELETE …", "delete_instance", "Delete an instance and end its tunnel").answers([deleted()]),
        op("POST …/renew", "renew_instance", "Move the end of an instance's life")
            .query("ttl?", named("Ttl"), "The time from now, which wins over the body's. Without either, it never ends")
            .may_take(JSON, closed(object([ttl()])))
            .answers([("instance_id", uuid()), ("expires_at", or_null(time()))]),
        op("POST …/rotate", "rotate_instance", "Replace the join string").answers([("instance_id", uuid()), ("join", text())]),
    ]
}

#[rustfmt::skip]
fn keys() -> Vec<Operation> {
    let join_key = object([
        ("key_id", uuid()), ("tenant", text()), ("labels", map(text())), ("max_instances", or_null(at_least(1))),
        ("instances", at_least(0)), ("created_at", time()), ("expires_at", or_null(time())),
    ]);
    let ssh_key = object([("key_id", text()), ("tenant", text()), ("fingerprint", text()), ("public_key", text()), ("created_at", time())]);
    vec![
        op("POST /api/join-keys", "create_join_key", "Make one join string for many sandboxes")
            .may_take(JSON, closed(object([labels(), ("max_instances?", or_null(integer_in(1, u32::MAX.into()))), ttl()])))
            .answers([("key_id", uuid()), ("join", text())]),
        op("GET /api/join-keys", "list_join_keys", "List join keys").answers([("keys", list(join_key))]),
        op("DELETE /api/join-keys/{key}", "delete_join_key", "Delete a join key").answers([deleted()]),
        op("POST /api/tokens", "mint_token", "Make a token that is no wider than the caller's and ends no later. With `path`, a link to one file")
            .takes(JSON, closed(object([
                ("instance?", or_null(uuid())), ("scope?", or_null(text())), ("path?", or_null(matching("^/[^\\x00]*$"))), ("ttl", named("Ttl")),
            ])))
            .answers([("token", text()), ("jti", text()), ("expires_at", time())]),
        op("POST /api/tokens/revoke", "revoke_tokens", "End a token, or a tenant's from before a time in seconds since 1970, and all minted from them")
            .takes(JSON, either(closed(object([("jti", word()), ("tenant?", word())])), closed(object([("before", number()), ("tenant?", word())]))))
            .answers([("status", one_of(&["revoked"]))]),
        op("POST /api/ssh-keys", "add_ssh_key", "Register a public key for SSH")
            .takes(JSON, closed(object([("public_key", text())])))
            .answers([("key_id", text())]),
        op("GET /api/ssh-keys", "list_ssh_keys", "List SSH keys").answers([("keys", list(ssh_key))]),
        op("DELETE /api/ssh-keys/{key}", "delete_ssh_key", "Delete an SSH key and end its sessions").answers([deleted()]),
    ]
}

#[rustfmt::skip]
fn files() -> Vec<Operation> {
    let path = || matching("^[/~][^\\x00]*$");
    let on_path = |route, id, summary| op(route, id, summary).query("path", path(), "A path in the sandbox: absolute, or from `~`");
    let written = || [("success", boolean()), ("path", text()), ("size", at_least(0))];
    let done = || [("success", boolean()), ("path", text())];
    let with_terms = |upload: Operation| upload
        .query("sha256?", matching("^[0-9a-fA-F]{64}$"), "Commit only if the content has this digest")
        .query("in_place?", boolean(), "Copy the content over the existing file, as a bind-mounted one needs")
        .header("If-Unmodified-Since?", text(), "Commit only if the file has not changed since this date")
        .header("Content-Digest?", text(), "Commit only if the body, which is no form, has this `sha-256` or `sha-512`")
        .header("If-Match?", text(), "Commit only if the file still has this ETag")
        .header("If-None-Match?", text(), "`*`: commit only if there is no such file");
    let tus = |route, id, summary| op(route, id, summary).header("Tus-Resumable", one_of(&["1.0.0"]), "The version of tus");
    vec![
        with_terms(op("POST …/files/upload", "upload_form", "Write a file atomically, from a form with `path` before `file`, or from any other body"))
            .query("path?", path(), "Stands for the form's field. A body that is no form needs it")
            .query("mode?", mode(), "Stands for the form's field")
            .takes(FORM, object([("path?", path()), ("mode?", mode()), ("file", binary())]))
            .takes(BYTES, binary())
            .answers(written()),
        with_terms(on_path("PUT …/files/upload", "upload", "Write a file atomically, from the body"))
            .query("mode?", mode(), "The file's permissions, in octal")
            .may_take(BYTES, binary())
            .answers(written()),
        on_path("GET …/files/download", "download", "Read a file, or a range of it")
            .header("Range?", text(), "One range of bytes")
            .header("If-Range?", text(), "Send the whole file unless it still has this ETag or date")
            .header("If-None-Match?", text(), "Answer 304 if the file still has this ETag")
            .header("If-Modified-Since?", text(), "Answer 304 if the file has not changed since this date")
            .header("If-Match?", text(), "Answer 412 unless the file still has this ETag")
            .header("If-Unmodified-Since?", text(), "Answer 412 if the file has changed since this date")
            .gives(200, BYTES, binary()).gives(206, BYTES, binary()).status(304),
        on_path("GET …/files/list", "list_files", "List a directory, or describe a file")
            .query("recursive?", boolean(), "Also list subdirectories")
            .query("max_depth?", at_least(0), "The levels that `recursive` covers. 0 means the most")
            .query("after?", text(), "The previous page's `next`")
            .answers([("items", list(named("Item"))), ("truncated", boolean()), ("next?", text()), ("unreadable?", list(text()))]),
        on_path("POST …/files/mkdir", "make_directory", "Make a directory")
            .query("mode?", mode(), "The directory's permissions, in octal")
            .query("recursive?", boolean(), "Also make missing parents")
            .answers([("success", boolean()), ("path", text()), ("created", boolean())]),
        on_path("GET …/files/stat", "describe_file", "Describe a file or directory").answers([("item", named("Item"))]),
        on_path("POST …/files/remove", "remove_file", "Remove a file, a link or a directory")
            .query("recursive?", boolean(), "Also remove what a directory holds")
            .answers(done()),
        on_path("POST …/files/move", "move_file", "Rename a file, a link or a directory")
            .query("to", path(), "Its new path")
            .query("overwrite?", boolean(), "Replace what is there")
            .answers(done()),
        on_path("POST …/files/chmod", "set_mode", "Set permissions")
            .query("mode", mode(), "The permissions, in octal")
            .answers([("success", boolean()), ("path", text()), ("mode", mode())]),
        on_path("GET …/files/archive", "pack_archive", "Read a directory as a tar")
            .query("gzip?", boolean(), "Compress it")
            .query("partial?", boolean(), "Pack all that can be read, and name the rest in the archive")
            .gives(200, TAR, binary()).gives(200, "application/gzip", binary()),
        on_path("PUT …/files/archive", "unpack_archive", "Merge a tar, plain or gzipped, into a directory")
            .takes(TAR, binary())
            .answers([("success", boolean()), ("path", text()), ("files", at_least(0)), ("size", at_least(0))]),
        on_path("GET …/files/watch", "watch_files", "Follow the changes to a directory or a file")
            .query("recursive?", boolean(), "Also those in subdirectories")
            .gives(200, EVENTS, event()),
        op("OPTIONS …/files/uploads", "describe_tus", "What the tus server supports").status(204),
        tus("POST …/files/uploads", "create_upload", "Begin a resumable upload")
            .header("Upload-Length", at_least(0), "The file's size")
            .header("Upload-Metadata", text(), "`path`, and optionally `mode`, `sha256` and `in_place`, each with its value in base64")
            .gives(201, JSON, object([("code", integer()), ("upload_id", uuid())])),
        tus("GET …/files/uploads/{upload}", "get_upload", "How far an upload has come. tus clients use HEAD")
            .answers([("upload_id", uuid()), ("offset", at_least(0)), ("length", at_least(0))]),
        tus("PATCH …/files/uploads/{upload}", "continue_upload", "Add to an upload, and commit it if it is then whole")
            .header("Upload-Offset", at_least(0), "Where the body goes")
            .takes(PART, binary()).status(204),
        tus("POST …/files/uploads/{upload}", "override_upload", "PATCH or DELETE, for a client that can only POST")
            .header("X-HTTP-Method-Override", one_of(&["PATCH", "DELETE"]), "The method that is meant")
            .header("Upload-Offset?", at_least(0), "Where the body goes")
            .may_take(PART, binary()).status(204),
        tus("DELETE …/files/uploads/{upload}", "delete_upload", "Give an upload up").status(204),
    ]
}

#[rustfmt::skip]
fn agent() -> Vec<Operation> {
    let file = object([("name?", text()), ("path?", text()), ("data", text()), ("mime_type?", text())]);
    let fields = |prompt| [
        (prompt, text()), ("images?", list(matching("^data:"))), ("files?", list(file.clone())),
        ("session_id?", text()), ("session?", named("Session")),
    ];
    let signed = object([("payload", object(fields("prompt"))), ("from?", text()), ("signature?", text())]);
    let saved = || ("files", list(named("Attachment")));
    let limits = object([("max_file_size_mb", number()), ("max_files_per_request", at_least(0))]);
    vec![
        op("POST …/input", "send_input", "Run one turn of the agent")
            .header("Idempotency-Key?", text(), "A repeated key joins the first request's turn")
            .header("Prefer?", text(), "`respond-async` answers 202 once the turn has started")
            .takes(JSON, either(object(fields("prompt")), signed))
            .takes(FORM, object([("prompt", text()), ("session_id?", text()), ("file?", list(binary()))]))
            .answers([
                ("status", one_of(&["done"])), ("session_id", text()), ("result", text()), ("duration_ms", at_least(0)),
                saved(), ("session", named("Session")), ("warning?", text()),
            ])
            .gives(200, EVENTS, event())
            .gives(202, JSON, object([("code", integer()), ("status", one_of(&["running"])), ("session_id", text()), saved()])),
        op("GET …/ws", "agent_socket", "Talk to the agent on a WebSocket").websocket(),
        op("GET …/ws/input", "agent_input_socket", "The agent's WebSocket, by its other name").websocket(),
        op("GET …/info", "get_agent_info", "What the agent accepts").gives(200, JSON, object([
            ("name", text()), ("version", text()), ("workspace", text()),
            ("accepted_inputs", object([("text", boolean()), ("images", boolean()), ("files", limits)])),
        ])),
        op("GET …/health", "get_agent_health", "Whether the executor answers")
            .gives(200, JSON, object([("status", one_of(&["healthy"])), ("agent", text()), ("uptime", at_least(0)), ("tasks", at_least(0))])),
        op("GET …/sessions", "list_sessions", "Each session's latest turn, newest first").answers([("sessions", list(named("Turn")))]),
        op("GET …/sessions/{sid}", "get_session", "A session's latest turn").gives(200, JSON, named("Turn")),
        op("GET …/sessions/{sid}/events", "follow_session", "The latest turn's events")
            .header("Last-Event-ID?", matching("^[0-9]+$"), "Only the events after this one")
            .gives(200, EVENTS, event()),
        op("POST …/sessions/{sid}/cancel", "cancel_turn", "End the turn").answers([("session_id", text()), ("status", or_null(turn_status()))]),
        op("POST …/sessions/{sid}/answer", "answer_question", "Answer the agent's question")
            .takes(JSON, object([("answer", anything()), ("request_id?", either(text(), integer()))]))
            .answers([("success", boolean())]),
    ]
}

#[rustfmt::skip]
fn processes() -> Vec<Operation> {
    let (cwd, env) = (|| ("cwd?", or_null(text())), || ("env?", or_null(map(text()))));
    let pty = object([("cols?", integer_in(0, 65535)), ("rows?", integer_in(0, 65535))]);
    let after = "The bytes of output that the caller already has";
    vec![
        op("POST …/exec", "run_command", "Run a command to its end")
            .takes(JSON, closed(object([
                ("command", named("Command")), cwd(), env(), ("stdin?", or_null(text())),
                ("timeout?", or_null(json!({"type": "number", "exclusiveMinimum": 0}))), ("max_output?", or_null(at_least(0))),
            ])))
            .answers([("returncode", integer()), ("stdout", text()), ("stderr", text()), ("timed_out", boolean()), ("truncated", boolean()), ("incomplete?", boolean())]),
        op("GET …/exec", "run_command_live", "Run a command on a WebSocket").websocket(),
        op("POST …/processes", "start_process", "Start a process that outlives its caller")
            .header("Idempotency-Key?", text(), "A repeated key gives the first request's process")
            .may_take(JSON, object([("command?", or_null(named("Command"))), cwd(), env(), ("pty?", or_null(pty)), ("login?", boolean())]))
            .answers([("process_id", text())]),
        op("GET …/processes", "list_processes", "List processes").answers([("processes", list(named("Process")))]),
        op("GET …/processes/{pid}", "get_process", "Get a process").answers([("process", named("Process"))]),
        op("DELETE …/processes/{pid}", "delete_process", "Kill a process and forget it").answers([deleted()]),
        op("GET …/processes/{pid}/output", "read_output", "Read a process's output")
            .query("after?", at_least(0), after)
            .query("wait?", number(), "How many seconds to wait for more")
            .answers([("stdout", text()), ("stderr", text()), ("next", at_least(0)), ("dropped", at_least(0)), ("returncode", or_null(integer())), ("incomplete?", boolean())]),
        op("GET …/processes/{pid}/attach", "attach_process", "Attach to a process on a WebSocket").query("after?", at_least(0), after)
            .query("output?", boolean(), "Whether to be sent its output. True by default")
            .websocket(),
        op("POST …/processes/{pid}/signal", "signal_process", "Signal a process's group")
            .query("signal?", text(), "The signal. `TERM` by default")
            .answers([("success", boolean())]),
    ]
}

#[rustfmt::skip]
fn ports() -> Vec<Operation> {
    let serverless = |route, id, summary| op(route, id, summary)
        .query("instance", uuid(), "The instance's ID")
        .query("port?", integer_in(1, 65535), "A port in the sandbox. 18092 by default")
        .proxied();
    vec![
        op("GET …/tcp/{port}", "connect_port", "Raw TCP in binary WebSocket frames")
            .query("half_close?", boolean(), "Send the port's end as the text frame `eof`, and stay open")
            .websocket(),
        op("ANY …/ports/{port}/{*path}", "port", "HTTP or a WebSocket to a port").proxied(),
        serverless("ANY /serverless/v1/http/{*path}", "serverless_http", "HTTP to a port"),
        serverless("GET /serverless/v1/ws/{*path}", "serverless_socket", "A WebSocket to a port").websocket(),
    ]
}

/// One server-sent event. Its `data` is JSON.
fn event() -> Value {
    object([("data", text()), ("id?", text())])
}

fn deleted() -> (&'static str, Value) {
    ("status", one_of(&["deleted"]))
}

fn word() -> Value {
    json!({"type": "string", "maxLength": 253})
}

fn labels() -> (&'static str, Value) {
    ("labels?", or_null(map(word())))
}

fn ttl() -> (&'static str, Value) {
    ("ttl?", or_null(named("Ttl")))
}

fn mode() -> Value {
    matching("^[0-7]{3,4}$")
}

fn instance_status() -> Value {
    one_of(&["pending", "running", "disconnected", "failed"])
}

fn turn_status() -> Value {
    one_of(&["running", "done", "failed", "cancelled", "interrupted"])
}
