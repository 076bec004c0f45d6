//! Files and directories in a sandbox.

use std::num::IntErrorKind;

use jiff::Timestamp;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::feature::Feature;
use super::route::Verb::{self, Get, Post, Put};
use super::route::{Endpoint, Header, ReplyKind, RequestBody, Route, Transport};
use super::schema::Entry;
use super::scope::{Access, Scope};
use super::values::{DateTime, FormFile, Mode, ModeText, PathText};

pub(super) const ALL: &[Entry] = &[
    UPLOAD_FORM.entry().or_form::<UploadForm>(),
    UPLOAD.entry(),
    DOWNLOAD.entry(),
    LIST.entry(),
    MKDIR.entry(),
    STAT.entry(),
    REMOVE.entry(),
    MOVE.entry(),
    CHMOD.entry(),
    PACK.entry(),
    UNPACK.entry(),
    MANIFEST.entry(),
    COMPARE.entry(),
    PACK_LISTED.entry(),
    WATCH.entry(),
];

pub(super) const fn read(path: &'static str) -> Route {
    Route::inside(Get, path, Access::Scope(Scope::FilesRead), Feature::FILES).with_user(true)
}

pub(super) const fn write(verb: Verb, path: &'static str) -> Route {
    Route::inside(verb, path, Access::Scope(Scope::FilesWrite), Feature::FILES).with_user(true)
}

const fn upload(verb: Verb) -> Route {
    const CHECKS: Feature = Feature::UPLOAD_CHECKS;
    const DIGEST: &str =
        "Commit only if the body, which is no form, has this `sha-256` or `sha-512`";
    const HEADERS: &[Header] = &[
        Header::new("If-Match", "Commit only if the file still has this ETag"),
        Header::new("If-None-Match", "`*`: commit only if there is no such file"),
        Header::new(
            "If-Unmodified-Since",
            "Commit only if the file has not changed since this date",
        )
        .since(CHECKS),
        Header::new("Content-Digest", DIGEST).since(CHECKS),
        Header::new("Repr-Digest", DIGEST).since(CHECKS),
        Header::new("Digest", DIGEST).since(CHECKS),
    ];
    write(verb, "/files/upload")
        .body(RequestBody::Upload)
        .headers(HEADERS)
        .implies(&["overwrite", "recursive"])
}

pub const UPLOAD_FORM: Endpoint<FormUpload, (), Written> = upload(Post).named(
    "upload_form",
    "Write a file atomically, from a form or from any other body",
);

pub const UPLOAD: Endpoint<Upload, (), Written> =
    upload(Put).named("upload", "Write a file atomically, from the body");

pub const DOWNLOAD: Endpoint<AtPath, (), ()> =
    Route::inside(Get, "/files/download", Access::Download, Feature::FILES)
        .with_user(true)
        .reply(ReplyKind::File(&["application/octet-stream"]))
        .statuses(&[200, 206, 304])
        .headers(&[
            Header::new("Range", "One range of bytes"),
            Header::new(
                "If-Range",
                "Send the whole file unless it still has this ETag or date",
            ),
            Header::new("If-Match", "Answer 412 unless the file still has this ETag"),
            Header::new(
                "If-None-Match",
                "Answer 304 if the file still has this ETag",
            ),
            Header::new(
                "If-Modified-Since",
                "Answer 304 if the file has not changed since this date",
            ),
            Header::new(
                "If-Unmodified-Since",
                "Answer 412 if the file has changed since this date",
            ),
        ])
        .named("download", "Read a file, or a range of it");

pub const LIST: Endpoint<List, (), Listing> = read("/files/list")
    .transport(Transport::Tether)
    .named("list_files", "List a directory, or describe a file");

pub const MKDIR: Endpoint<Mkdir, (), MadeDirectory> =
    write(Post, "/files/mkdir").named("make_directory", "Make a directory");

pub const STAT: Endpoint<AtPath, (), OneItem> =
    read("/files/stat").named("describe_file", "Describe a file or directory");

pub const REMOVE: Endpoint<Remove, (), Changed> =
    write(Post, "/files/remove").named("remove_file", "Remove a file, a link or a directory");

pub const MOVE: Endpoint<Move, (), Changed> = write(Post, "/files/move")
    .implies(&["recursive"])
    .named("move_file", "Rename a file, a link or a directory");

pub const CHMOD: Endpoint<Chmod, (), ModeSet> =
    write(Post, "/files/chmod").named("set_mode", "Set permissions");

const ARCHIVE: &str = "/files/archive";
const TAR: ReplyKind = ReplyKind::File(&["application/x-tar", "application/gzip"]);

pub const PACK: Endpoint<Pack, (), ()> = read(ARCHIVE)
    .reply(TAR)
    .transport(Transport::Tether)
    .implies(&["recursive"])
    .named("pack_archive", "Read a directory as a tar");

pub const UNPACK: Endpoint<Unpack, (), Unpacked> = write(Put, ARCHIVE)
    .body(RequestBody::Archive)
    .implies(&["overwrite", "recursive"])
    .named(
        "unpack_archive",
        "Merge a tar, plain or gzipped, into a directory",
    );

const fn manifest(verb: Verb, path: &'static str) -> Route {
    let access = Access::Scope(Scope::FilesRead);
    Route::inside(verb, path, access, Feature::SELECTIVE_COPIES)
        .with_user(true)
        .reply(ReplyKind::File(&[
            "application/octet-stream",
            "application/gzip",
        ]))
        .transport(Transport::Tether)
        .implies(&["recursive"])
}

pub const MANIFEST: Endpoint<Manifest, (), ()> = manifest(Get, "/files/manifest").named(
    "get_manifest",
    "List the names, sizes and times of what an archive would hold",
);

pub const COMPARE: Endpoint<AtDirectory, (), ()> = manifest(Post, "/files/manifest/compare")
    .body(RequestBody::Bytes)
    .named(
        "compare_manifest",
        "Find the records of a manifest in which a directory differs",
    );

pub const PACK_LISTED: Endpoint<AtDirectory, (), ()> = manifest(Post, "/files/manifest/pack")
    .body(RequestBody::Bytes)
    .reply(TAR)
    .named("pack_manifest", "Read what a manifest names as a tar");

pub const WATCH: Endpoint<Watch, (), ()> = read("/files/watch")
    .reply(ReplyKind::Events)
    .named("watch_files", "Follow the changes to a directory or a file");

/// What every file route takes beside its own query.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AsUser {
    /// Act with this user's rights, and not the default user's
    #[schemars(extend("x-since" = Feature::USERS.name()))]
    pub user: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AtPath {
    pub path: PathText,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Upload<Path = PathText> {
    pub path: Path,
    pub mode: Option<ModeText>,
    /// Commit only if the content has this digest
    #[schemars(pattern("^[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// Copy the content over the existing file, as a bind-mounted one needs
    #[serde(default)]
    #[schemars(extend("x-since" = Feature::IN_PLACE.name()))]
    pub in_place: bool,
}

/// A form may have the path instead.
pub type FormUpload = Upload<Option<PathText>>;

/// `path` comes before `file`
#[derive(JsonSchema)]
pub struct UploadForm {
    pub path: Option<PathText>,
    pub mode: Option<ModeText>,
    pub file: FormFile,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    pub success: bool,
    pub path: String,
    pub size: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct List {
    pub path: PathText,
    /// Also list subdirectories
    #[serde(default)]
    pub recursive: bool,
    /// The levels that `recursive` covers. 0 means the most
    pub max_depth: Option<Depth>,
    /// The previous page's `next`
    pub after: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from)]
pub struct Depth(pub usize);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The directories that could not be read
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
    pub items: Vec<Item>,
}

/// A file or a directory. Bytes of a name that are not UTF-8 become U+FFFD
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub path: String,
    pub size: u64,
    pub is_directory: bool,
    #[serde(serialize_with = "with_utc_offset")]
    #[schemars(with = "DateTime")]
    pub modified_time: Timestamp,
    pub r#type: ItemType,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_target: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ItemType {
    File,
    Directory,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OneItem {
    pub item: Item,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Mkdir {
    pub path: PathText,
    pub mode: Option<ModeText>,
    /// Also make missing parents
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MadeDirectory {
    pub success: bool,
    pub path: String,
    /// False if it was there already
    pub created: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Remove {
    pub path: PathText,
    /// Also remove what a directory holds
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    pub path: PathText,
    /// Its new path
    pub to: PathText,
    /// Replace what is there
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub success: bool,
    pub path: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Chmod {
    pub path: PathText,
    pub mode: ModeText,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModeSet {
    pub success: bool,
    pub path: String,
    pub mode: Mode,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pack {
    pub path: PathText,
    /// Compress it
    #[serde(default)]
    pub gzip: bool,
    /// Pack all that can be read, and name the rest in the archive
    #[serde(default)]
    #[schemars(extend("x-since" = Feature::PARTIAL_ARCHIVES.name()))]
    pub partial: bool,
    /// Leave out what git ignores, and `.git`
    #[serde(default)]
    #[schemars(extend("x-since" = Feature::SELECTIVE_COPIES.name()))]
    pub gitignore: bool,
    /// Leave out what matches these patterns, one on each line, written as in `.gitignore`
    #[schemars(extend("x-since" = Feature::SELECTIVE_COPIES.name()))]
    pub exclude: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub path: PathText,
    /// Compress it
    #[serde(default)]
    pub gzip: bool,
    /// Leave out what git ignores, and `.git`
    #[serde(default)]
    pub gitignore: bool,
    /// Leave out what matches these patterns, one on each line, written as in `.gitignore`
    pub exclude: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AtDirectory {
    /// The directory that the manifest's names are in
    pub path: PathText,
    /// Compress the answer. A gzipped body is known by its first bytes
    #[serde(default)]
    pub gzip: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Unpack {
    pub path: PathText,
    /// Needless: gzip is known by its first bytes
    #[serde(default, deserialize_with = "ignore_flag")]
    pub gzip: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unpacked {
    pub success: bool,
    pub path: String,
    pub files: u64,
    pub size: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub path: PathText,
    /// Also those in subdirectories
    #[serde(default)]
    pub recursive: bool,
}

/// The `data` of each event of [`WATCH`].
#[derive(Debug, Serialize, Deserialize)]
pub struct WatchEvent {
    pub r#type: ChangeType,
    pub path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeType {
    Created,
    Modified,
    Removed,
    /// Changes at or below the path were missed, so the caller should list it again.
    Overflow,
}

/// A number too large to hold is still a depth past the limit.
impl TryFrom<String> for Depth {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse() {
            Ok(depth) => Ok(Self(depth)),
            Err(error) if *error.kind() == IntErrorKind::PosOverflow => Ok(Self(usize::MAX)),
            Err(_) => Err("expected a whole number, 0 or more"),
        }
    }
}

/// Any value is accepted, since none has an effect.
fn ignore_flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| false)
}

fn with_utc_offset<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    let time = time.display_with_offset(Offset::UTC);
    serializer.collect_str(&format_args!("{time:.0}"))
}
