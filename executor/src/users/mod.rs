//! Whose rights work has.
//!
//! An executor that runs as root with a `default_user` does all work as that user, or as the one that
//! a request names. A thread takes a user's rights for the length of a closure, and a child for good.
//! Any other executor has only its own user, and then nothing here makes a system call.

mod credentials;
mod folders;

use std::cell::RefCell;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use rustix::process::{DumpableBehavior, getegid, geteuid, getuid, set_dumpable_behavior};
use tokio::process::{Child, Command};
use tokio::runtime::Builder;
use towline_shared::{ApiError, Reason};

use crate::accounts::{self, Account};
use crate::task::{Task, spawn_blocking};
use credentials::Credentials;
pub(crate) use folders::{DATA, protect_data, restore_workspace, set_up_workspace};

/// Credentials belong to the process, so executors that share one share this.
static SWITCHING: OnceLock<Switching> = OnceLock::new();

thread_local! {
    static CURRENT: RefCell<User> = const { RefCell::new(User::own()) };
}

struct Switching {
    own: Credentials,
    default: User,
}

/// `None` is the executor's own.
#[derive(Debug, Clone)]
pub(crate) struct User(Option<Arc<Other>>);

#[derive(Debug)]
struct Other {
    credentials: Credentials,
    account: Option<Account>,
}

/// Gives the thread back to the user that it had before.
struct Entered(Option<User>);

/// Turns switching on.
pub(crate) fn set_default(name: &str) -> anyhow::Result<()> {
    ensure!(
        getuid().is_root() && geteuid().is_root(),
        "that needs an executor that runs as root"
    );
    // The files in /proc that hold the join string then stay root's, whatever a thread's user.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (own, default) = (Credentials::of_this_thread()?, User::look_up(name)?);
    if let Some(other) = &default.0 {
        let tried = other.credentials.try_out(&own);
        tried.context("that needs CAP_SETUID and CAP_SETGID, and IDs that are mapped")?;
    }
    SWITCHING.get_or_init(|| Switching { own, default });
    Ok(())
}

/// Prepares the runtime that an executor will run on. A thread begins with the rights of the one
/// that started it, which may have been working for a user.
pub fn for_users(mut runtime: Builder) -> Builder {
    runtime.on_thread_start(reset_thread);
    runtime
}

fn reset_thread() {
    if let Some(switching) = SWITCHING.get() {
        switching.own.assume_or_abort();
    }
}

/// Starts a child that is the current user's for good. What `command` already does between fork and
/// exec is done with the executor's own rights.
pub(crate) fn spawn(command: &mut Command) -> io::Result<Child> {
    let User(Some(other)) = User::current() else {
        return command.spawn();
    };
    let directory = command.as_std().get_current_dir();
    let directory = directory.map(|path| CString::new(path.as_os_str().as_bytes()));
    let directory = directory.transpose()?;
    let become_user = move || {
        other.credentials.assume_for_good()?;
        // Root has entered it already, but the user may not be allowed to.
        Ok(directory
            .as_deref()
            .map_or(Ok(()), rustix::process::chdir)?)
    };
    #[allow(
        unsafe_code,
        reason = "there is no safe way to run code between fork and exec"
    )]
    // SAFETY: it makes only system calls, which neither allocate nor lock.
    unsafe {
        command.pre_exec(become_user);
    }
    User::own().run(|| command.spawn())
}

impl User {
    pub(crate) const fn own() -> Self {
        Self(None)
    }

    /// The one whose rights this thread has.
    pub(crate) fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// The one that a request names, or else the default.
    pub(crate) async fn resolve(name: Option<&str>) -> Result<Self, ApiError> {
        match name.filter(|name| !name.is_empty()).map(str::to_owned) {
            None => Ok(Self::default()),
            name => spawn_blocking(move || Self::named(name.as_deref())).await?,
        }
    }

    /// The same, for a thread that may block.
    pub(crate) fn named(name: Option<&str>) -> Result<Self, ApiError> {
        match name {
            Some(name) => Self::own().run(|| Self::assumable(name)),
            None => Ok(Self::default()),
        }
    }

    fn assumable(name: &str) -> Result<Self, ApiError> {
        let user = Self::look_up(name)?;
        let cause = match (&user.0, SWITCHING.get()) {
            (None, _) => return Ok(user),
            (Some(other), Some(switching)) => match other.credentials.try_out(&switching.own) {
                Ok(()) => return Ok(user),
                Err(cause) => cause.to_string(),
            },
            (Some(_), None) => "this sandbox's executor does not switch users. Run it as root \
                with default_user, or launch the sandbox with switch_users"
                .to_owned(),
        };
        let message = format!("cannot act as the user {name:?}: {cause}");
        Err(ApiError::new(Reason::CannotSwitchUser, message))
    }

    /// `USER` or `USER:GROUP`, each a name or a number, as an image's `USER` is. It blocks.
    fn look_up(text: &str) -> Result<Self, ApiError> {
        let unknown = |kind: &str, name: &str| {
            let message = format!("the sandbox has no {kind} called {name:?}");
            ApiError::new(Reason::UnknownUser, message)
        };
        let (name, group) = match text.split_once(':') {
            Some((name, group)) => (name, Some(group)),
            None => (text, None),
        };
        let by_id = |id| Account::find(|account| account.id == id).ok().flatten();
        let account = Account::find(|account| account.name == name).ok().flatten();
        let account = account.or_else(|| by_id(parse_id(name)?));
        let user = account.as_ref().map(|account| account.id);
        // An image without /etc/passwd still has a root.
        let user = user.or(parse_id(name)).or((name == "root").then_some(0));
        let user = user.ok_or_else(|| unknown("user", name))?;
        let find_group = |name| {
            let id = accounts::group_named(name).or(parse_id(name));
            id.ok_or_else(|| unknown("group", name))
        };
        let chosen = group.map(find_group).transpose()?;
        if user == geteuid().as_raw() && chosen.is_none_or(|id| id == getegid().as_raw()) {
            return Ok(Self::own());
        }
        let default = Self::default();
        let usual = match &default.0 {
            Some(other) if other.credentials.user == user => Some(other.credentials.group),
            _ => account.as_ref().map(|account| account.group),
        };
        let group = chosen.or(usual).unwrap_or(user);
        let mut groups = vec![group];
        if let (None, Some(account)) = (chosen, &account) {
            groups.extend(accounts::groups_of(&account.name).filter(|&id| id != group));
        }
        let credentials = Credentials {
            user,
            group,
            groups,
        };
        Ok(Self(Some(Arc::new(Other {
            credentials,
            account,
        }))))
    }

    /// Whether it is another than the executor's own.
    pub(crate) fn is_switched(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the executor's `HOME` and the like are this user's. Beside a default user they are not
    /// root's: an image sets them for its own user, whose profile root's shell would then run.
    pub(crate) fn inherits_variables(&self) -> bool {
        !self.is_switched() && !Self::default().is_switched()
    }

    /// Its line of `/etc/passwd`, if it has one. It blocks.
    pub(crate) fn account(&self) -> Option<Account> {
        match &self.0 {
            Some(other) => other.account.clone(),
            None => {
                let id = self.id();
                Account::find(|account| account.id == id).ok().flatten()
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        match (&self.0, SWITCHING.get()) {
            (Some(other), _) => other.credentials.user,
            (None, Some(switching)) => switching.own.user,
            (None, None) => geteuid().as_raw(),
        }
    }

    /// Does `work` on this thread, with this user's rights and no others.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.enter();
        work()
    }

    /// The same on one of the disk's threads.
    pub(crate) fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let user = self.clone();
        spawn_blocking(move || user.run(work))
    }

    fn enter(&self) -> Entered {
        let is_needed = self.is_switched() || CURRENT.with_borrow(Self::is_switched);
        Entered(is_needed.then(|| self.clone().take_thread()))
    }

    /// Returns the user that had it.
    fn take_thread(self) -> Self {
        match &self.0 {
            Some(other) => other.credentials.assume_or_abort(),
            None => reset_thread(),
        }
        CURRENT.replace(self)
    }
}

/// The user of all work that names none.
impl Default for User {
    fn default() -> Self {
        SWITCHING.get().map_or(Self::own(), |it| it.default.clone())
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(before) = self.0.take() {
            before.take_thread();
        }
    }
}

/// To the kernel the highest number means "leave it as it is", which would be root.
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != credentials::UNCHANGED)
}
