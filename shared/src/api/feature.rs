//! What an executor can do, as it says in its handshake.

/// Something that an executor can do. Executors outlive frontends, so each route or option that is
/// added gets a name here, and the frontend answers 501 for an executor that lacks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feature(&'static str);

impl Feature {
    /// Upload, download, list and mkdir.
    pub const FILES: Self = Self("files");
    /// Agent input, its sessions and its WebSocket.
    pub const INPUT: Self = Self("input");

    /// Commands, processes and SFTP.
    pub const EXEC: Self = Self("exec");
    /// HTTP and TCP to ports.
    pub const PORTS: Self = Self("ports");
    /// Listing the ports that listen.
    pub const PORT_LIST: Self = Self("port_list");

    /// Uploads that are copied over the existing file.
    pub const IN_PLACE: Self = Self("in_place");
    /// `If-Unmodified-Since` and the digest headers on uploads.
    pub const UPLOAD_CHECKS: Self = Self("upload_checks");
    /// Archives that go on past what cannot be read, and name it.
    pub const PARTIAL_ARCHIVES: Self = Self("partial_archives");
    /// Naming the user that work is done as.
    pub const USERS: Self = Self("users");
    /// Archives that leave files out, and manifests.
    pub const SELECTIVE_COPIES: Self = Self("selective_copies");
    /// Attaching to a process without taking its output.
    pub const INPUT_ONLY_ATTACH: Self = Self("input_only_attach");
    /// A turn's output without its session's messages.
    pub const OMIT_HISTORY: Self = Self("omit_history");
    /// Listing sessions a page at a time.
    pub const SESSION_PAGES: Self = Self("session_pages");
    /// A session's history, without a turn.
    pub const SESSION_MESSAGES: Self = Self("session_messages");
    /// A process's `close_stdout` message.
    pub const CLOSE_STDOUT: Self = Self("close_stdout");

    /// A command's output as server-sent events.
    pub const EXEC_EVENTS: Self = Self("exec_events");
    /// A process's input, its end and its terminal's size over plain HTTP.
    pub const PROCESS_INPUT: Self = Self("process_input");
    /// E2B's sandbox API.
    pub const E2B: Self = Self("e2b");
    /// Finding lines and files.
    pub const SEARCH: Self = Self("search");
    /// Replacing text in a file.
    pub const EDIT: Self = Self("edit");
    /// The files that a turn changed.
    pub const CHANGES: Self = Self("changes");

    /// The sandbox's use of resources, and when its agent last worked.
    pub const STATS: Self = Self("stats");

    /// Listening for the frontend: the gateway, and SSH's remote and agent forwarding.
    pub const LISTENERS: Self = Self("listeners");

    /// Windows that begin narrow and grow, on streams and on tethers.
    pub const FRUGAL_FLOW: Self = Self("frugal_flow");

    /// All that an executor of this version has.
    pub const ALL: &[Self] = &[
        Self::FILES,
        Self::INPUT,
        Self::EXEC,
        Self::PORTS,
        Self::PORT_LIST,
        Self::FRUGAL_FLOW,
        Self::IN_PLACE,
        Self::UPLOAD_CHECKS,
        Self::PARTIAL_ARCHIVES,
        Self::USERS,
        Self::SELECTIVE_COPIES,
        Self::INPUT_ONLY_ATTACH,
        Self::OMIT_HISTORY,
        Self::SESSION_PAGES,
        Self::SESSION_MESSAGES,
        Self::CLOSE_STDOUT,
        Self::EXEC_EVENTS,
        Self::PROCESS_INPUT,
        Self::E2B,
        Self::SEARCH,
        Self::EDIT,
        Self::CHANGES,
        Self::STATS,
        Self::LISTENERS,
    ];

    pub fn name(self) -> &'static str {
        self.0
    }

    /// As a header or the registry holds them.
    pub fn join(features: &[Self]) -> String {
        let names: Vec<_> = features.iter().map(|feature| feature.0).collect();
        names.join(",")
    }

    /// Those that this version does not know are left out.
    pub fn split(names: &str) -> Vec<Self> {
        let is_named = |feature: &Self| names.split(',').any(|name| name == feature.0);
        Self::ALL.iter().copied().filter(is_named).collect()
    }
}

/// One feature will do wherever several can be asked for.
impl AsRef<[Self]> for Feature {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}
