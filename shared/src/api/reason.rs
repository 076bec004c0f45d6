//! Why a request failed, as programs are told. `docs/api.md` says when each is given.

use http::StatusCode;

macro_rules! reasons {
    ($($status:ident { $($(#[$doc:meta])* $reason:ident = $name:literal,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Reason {
            $($($(#[$doc])* $reason,)*)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$($(Self::$reason,)*)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$reason => $name,)*)*
                }
            }

            pub fn status(self) -> StatusCode {
                match self {
                    $($(Self::$reason)|* => StatusCode::$status,)*
                }
            }
        }
    };
}

reasons! {
    BAD_REQUEST {
        InvalidParameter = "invalid_parameter",
        InvalidJson = "invalid_json",
        InvalidField = "invalid_field",
        IncompleteBody = "incomplete_body",
        NoLauncher = "no_launcher",
        NoPreviews = "no_previews",
        NoE2b = "no_e2b",
        HostMount = "host_mount",
        InvalidPublicKey = "invalid_public_key",
        InvalidPath = "invalid_path",
        InvalidMode = "invalid_mode",
        InvalidPattern = "invalid_pattern",
        InvalidMultipart = "invalid_multipart",
        MissingFile = "missing_file",
        UnknownUser = "unknown_user",
        CannotSwitchUser = "cannot_switch_user",
        NotRegularFile = "not_regular_file",
        ParentNotFound = "parent_not_found",
        DigestMismatch = "digest_mismatch",
        InvalidArchive = "invalid_archive",
        InvalidManifest = "invalid_manifest",
        UnsafeEntry = "unsafe_entry",
        InvalidInput = "invalid_input",
        TooManyFiles = "too_many_files",
        TooManyImages = "too_many_images",
        FileTooLarge = "file_too_large",
        ImageTooLarge = "image_too_large",
        WebsocketRequired = "websocket_required",
        UnknownMessage = "unknown_message",
        ProgramNotFound = "program_not_found",
        InvalidCommand = "invalid_command",
        InvalidCwd = "invalid_cwd",
        InvalidFrame = "invalid_frame",
        NotStarted = "not_started",
        InvalidHandshake = "invalid_handshake",
    }
    UNAUTHORIZED {
        MissingToken = "missing_token",
        InvalidToken = "invalid_token",
        TokenExpired = "token_expired",
        TokenRevoked = "token_revoked",
        NoAccess = "no_access",
        InvalidSignature = "invalid_signature",
        InvalidJoin = "invalid_join",
        InvalidNode = "invalid_node",
        UnknownKey = "unknown_key",
    }
    FORBIDDEN {
        InsufficientScope = "insufficient_scope",
        GatewayForbidden = "gateway_forbidden",
        ImageForbidden = "image_forbidden",
        PublicForbidden = "public_forbidden",
        ForeignHost = "foreign_host",
        ForeignOrigin = "foreign_origin",
    }
    NOT_FOUND {
        InstanceNotFound = "instance_not_found",
        RouteNotFound = "route_not_found",
        KeyNotFound = "key_not_found",
        SnapshotNotFound = "snapshot_not_found",
        TemplateNotFound = "template_not_found",
        PreviewNotFound = "preview_not_found",
        UnknownHost = "unknown_host",
        PathNotFound = "path_not_found",
        UploadNotFound = "upload_not_found",
        SessionNotFound = "session_not_found",
        ProcessNotFound = "process_not_found",
    }
    METHOD_NOT_ALLOWED {
        MethodNotAllowed = "method_not_allowed",
    }
    CONFLICT {
        LaunchedInstance = "launched_instance",
        NotLaunched = "not_launched",
        InstanceFailed = "instance_failed",
        InstanceStopped = "instance_stopped",
        KeyReused = "key_reused",
        NameTaken = "name_taken",
        AmbiguousName = "ambiguous_name",
        TooManyRevocations = "too_many_revocations",
        TooManyPreviews = "too_many_previews",
        AlreadyExists = "already_exists",
        NotEmpty = "not_empty",
        NoMatch = "no_match",
        SeveralMatches = "several_matches",
        OffsetMismatch = "offset_mismatch",
        SessionBusy = "session_busy",
        NoQuestion = "no_question",
        TurnCancelled = "turn_cancelled",
        Replaced = "replaced",
        InputClosed = "input_closed",
        NoTerminal = "no_terminal",
    }
    GONE {
        InstanceDeleted = "instance_deleted",
        InstanceLapsed = "instance_lapsed",
    }
    PRECONDITION_FAILED {
        PreconditionFailed = "precondition_failed",
        WrongTusVersion = "wrong_tus_version",
    }
    PAYLOAD_TOO_LARGE {
        TooLarge = "too_large",
    }
    UNSUPPORTED_MEDIA_TYPE {
        WrongContentType = "wrong_content_type",
        UnsupportedEncoding = "unsupported_encoding",
    }
    RANGE_NOT_SATISFIABLE {
        RangeNotSatisfiable = "range_not_satisfiable",
    }
    EXPECTATION_FAILED {
        ExpectationFailed = "expectation_failed",
    }
    UPGRADE_REQUIRED {
        NotATunnel = "not_a_tunnel",
    }
    TOO_MANY_REQUESTS {
        InstanceQuota = "instance_quota",
        SnapshotQuota = "snapshot_quota",
        StreamQuota = "stream_quota",
        JoinKeyFull = "join_key_full",
        TooManyConnections = "too_many_connections",
        TooManyLookups = "too_many_lookups",
        TooManyTurns = "too_many_turns",
        TooManyProcesses = "too_many_processes",
    }
    INTERNAL_SERVER_ERROR {
        Internal = "internal",
        InvalidHostYaml = "invalid_host_yaml",
        IsDirectory = "is_directory",
        NotDirectory = "not_directory",
        PermissionDenied = "permission_denied",
        NoSpace = "no_space",
        ReadOnly = "read_only",
        /// `EEXIST` where no option would have helped. It shares its name with `AlreadyExists`.
        FileExists = "already_exists",
        NoSuchFile = "no_such_file",
        NameTooLong = "name_too_long",
        LinkLoop = "link_loop",
        Busy = "busy",
        CrossDevice = "cross_device",
        TooManyOpenFiles = "too_many_open_files",
        IoError = "io_error",
    }
    NOT_IMPLEMENTED {
        ExecutorTooOld = "executor_too_old",
        NoAgent = "no_agent",
        NotSupported = "not_supported",
    }
    BAD_GATEWAY {
        TunnelLost = "tunnel_lost",
        BadExecutorAnswer = "bad_executor_answer",
        RefusedBySandbox = "refused_by_sandbox",
        UpstreamFailed = "upstream_failed",
        SnapshotFailed = "snapshot_failed",
        AgentFailed = "agent_failed",
        TurnInterrupted = "turn_interrupted",
        PortClosed = "port_closed",
        PortFailed = "port_failed",
    }
    SERVICE_UNAVAILABLE {
        Stopping = "stopping",
        KeysUnavailable = "keys_unavailable",
        RegistryUnavailable = "registry_unavailable",
        NoTunnel = "no_tunnel",
        NoFreeStream = "no_free_stream",
        InstanceChanged = "instance_changed",
    }
    GATEWAY_TIMEOUT {
        LauncherTimeout = "launcher_timeout",
        ListTimeout = "list_timeout",
        TurnTimeout = "turn_timeout",
    }
}

impl Reason {
    /// `None` for one that this version does not know.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.name() == name)
    }

    /// Whether trying again may well succeed, with nothing changed by the caller.
    pub fn is_transient(self) -> bool {
        self.status() == StatusCode::SERVICE_UNAVAILABLE
            || matches!(
                self,
                Self::TunnelLost | Self::IncompleteBody | Self::OffsetMismatch
            )
    }
}
