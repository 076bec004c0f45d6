//! Who may call each route and tool. This is written apart from the frontend's tables, to be held
//! against them.

use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    Public,
    /// No token opens it.
    Executors,
    Operator,
    AnyToken,
    /// Every scope, and not confined.
    Full,
    /// The scope `instances`, and not confined.
    Manage,
    /// The scope `files:read`, or a link.
    Download,
    /// Both file scopes.
    Edit,
    Scope(&'static str),
}

/// Methods with commas between, and a path in which `…` stands for `/api/agent/{id}`.
#[rustfmt::skip]
const RULES: &[(Rule, &[&str])] = &[
    (Rule::Public, &["GET /healthz", "GET /readyz", "GET /openapi.json", "GET /console/"]),
    (Rule::Executors, &["GET /tunnel"]),
    (Rule::Operator, &["GET /metrics"]),
    (Rule::AnyToken, &["GET …", "GET …/info", "GET …/health", "GET …/stats", "GET …/ssh", "GET /api/e2b", "POST /api/tokens"]),
    (Rule::AnyToken, &["POST …/mcp", "POST /mcp"]),
    (Rule::Full, &["GET,POST /api/ssh-keys", "DELETE /api/ssh-keys/{key}", "POST /api/tokens/revoke"]),
    (Rule::Manage, &[
        "GET,POST /api/agent", "DELETE …", "POST …/renew", "POST …/rotate", "POST …/stop", "POST …/start",
        "POST …/snapshots", "GET /api/snapshots", "DELETE /api/snapshots/{snapshot_id}", "GET /api/templates",
        "PUT …/gateway",
        "GET,POST /api/join-keys", "DELETE /api/join-keys/{key}",
    ]),
    (Rule::Download, &["GET …/files/download"]),
    (Rule::Edit, &["POST …/files/edit"]),
    (Rule::Scope("files:read"), &["GET …/files/search"]),
    (Rule::Scope("files:read"), &["GET …/files/list", "GET …/files/stat", "GET …/files/archive", "GET …/files/watch"]),
    (Rule::Scope("files:read"), &["GET …/files/manifest", "POST …/files/manifest/compare", "POST …/files/manifest/pack"]),
    (Rule::Scope("files:write"), &[
        "POST,PUT …/files/upload", "POST …/files/mkdir", "POST …/files/remove", "POST …/files/move",
        "POST …/files/chmod", "PUT …/files/archive", "OPTIONS,POST …/files/uploads",
        "GET,PATCH,POST,DELETE …/files/uploads/{upload}",
    ]),
    (Rule::Scope("input"), &[
        "POST …/input", "GET …/ws", "GET …/ws/input", "GET …/sessions", "GET …/sessions/{sid}",
        "GET …/sessions/{sid}/messages",
        "GET …/sessions/{sid}/events", "POST …/sessions/{sid}/cancel", "POST …/sessions/{sid}/answer",
    ]),
    (Rule::Scope("exec"), &[
        "GET,POST …/exec", "GET,POST …/processes", "GET,DELETE …/processes/{pid}",
        "GET …/processes/{pid}/output", "GET …/processes/{pid}/attach", "POST …/processes/{pid}/signal",
        "POST …/processes/{pid}/input", "POST …/processes/{pid}/eof", "POST …/processes/{pid}/resize",
    ]),
    (Rule::Scope("ports"), &[
        "GET …/ports", "GET …/tcp/{port}", "GET /serverless/v1/ws/{path}",
        "GET,POST …/previews", "DELETE …/previews/{preview_id}",
        "GET,PUT,POST,DELETE,PATCH,HEAD,OPTIONS …/ports/{port}/{path}",
        "GET,PUT,POST,DELETE,PATCH,HEAD,OPTIONS /serverless/v1/http/{path}",
    ]),
];

/// By `METHOD /path`.
pub(super) fn all() -> std::collections::BTreeMap<String, Rule> {
    let mut all = std::collections::BTreeMap::new();
    for &(rule, routes) in RULES {
        for (methods, path) in routes.iter().map(|route| route.split_once(' ').unwrap()) {
            let path = path.replace('…', "/api/agent/{id}");
            all.extend(
                methods
                    .split(',')
                    .map(|method| (format!("{method} {path}"), rule)),
            );
        }
    }
    all
}

/// MCP's tools in the order of their list, each with valid arguments.
#[rustfmt::skip]
pub(super) fn tools() -> Vec<(&'static str, Rule, Value)> {
    let (read, exec) = (Rule::Scope("files:read"), Rule::Scope("exec"));
    vec![
        ("read", read, json!({"path": "a"})),
        ("write", Rule::Scope("files:write"), json!({"path": "b", "content": ""})),
        ("edit", Rule::Edit, json!({"path": "a", "old": "absent", "new": ""})),
        ("list", read, json!({})),
        ("glob", read, json!({"pattern": "a"})),
        ("grep", read, json!({"pattern": "x"})),
        ("exec", exec, json!({"command": "true"})),
        ("process_output", exec, json!({"process_id": "absent"})),
        ("process_input", exec, json!({"process_id": "absent", "input": "x"})),
        ("process_kill", exec, json!({"process_id": "absent"})),
        ("preview", Rule::Scope("ports"), json!({"port": 80})),
        ("ask", Rule::Scope("input"), json!({"prompt": "x"})),
        ("sandbox_list", Rule::Manage, json!({})),
        ("sandbox_create", Rule::Manage, json!({"template": "absent"})),
        ("sandbox_delete", Rule::Manage, json!({})),
    ]
}
