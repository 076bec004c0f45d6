//! Asking processes to end when the executor stops, and waiting while they save their work.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getsid};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::session;

const INIT: Pid = Pid::from_raw(1);
const POLL: Duration = Duration::from_millis(20);

/// The children that are running, each of which leads a session.
static LEADERS: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

/// Counts a child as running until this is dropped.
pub(super) struct Running(Pid);

/// Who is asked to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The children that are running, with their sessions. What a command has left behind lives on.
    Children,
    /// All in the container, which the kernel would otherwise kill without warning.
    Container,
}

/// The children's sessions that still have members. Dropping it kills those.
struct Sessions(BTreeSet<Pid>);

struct Member {
    id: Pid,
    parent: Pid,
    group: Pid,
    session: Pid,
    is_interactive_shell: bool,
}

impl Running {
    pub(super) fn new(leader: Pid) -> Self {
        LEADERS.lock().insert(leader);
        Self(leader)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        LEADERS.lock().remove(&self.0);
    }
}

/// Sends SIGTERM, and returns once all have ended or have had `time`. Says whether there were any.
pub(crate) async fn terminate(reach: Reach, time: Duration) -> bool {
    let mut sessions = Sessions(LEADERS.lock().clone());
    if reach == Reach::Children && sessions.0.is_empty() {
        return false;
    }
    let mut members = sessions.members(reach).await;
    let were_any = !members.is_empty();
    // By group, so that a fork at this moment does not escape.
    let groups: HashSet<_> = members.iter().map(|member| member.group).collect();
    for group in groups {
        let _ = killpg(group, Signal::SIGTERM);
        let _ = killpg(group, Signal::SIGCONT);
    }
    let wait = async {
        let mut hung_up = HashSet::new();
        while !members.is_empty() {
            // Such a shell ignores SIGTERM. It passes SIGHUP on to its jobs, so they go first.
            for shell in members.iter().filter(|it| it.is_interactive_shell) {
                if members.iter().all(|it| it.parent != shell.id) && hung_up.insert(shell.id) {
                    let _ = kill(shell.id, Signal::SIGHUP);
                }
            }
            sleep(POLL).await;
            members = sessions.members(reach).await;
        }
    };
    if timeout(time, wait).await.is_err() {
        let count = members.len();
        tracing::warn!(count, "killing the processes that outlasted SIGTERM");
    }
    were_any
}

impl Sessions {
    /// Forgets the sessions that are empty, since their IDs may be given out again.
    async fn members(&mut self, reach: Reach) -> Vec<Member> {
        let (sessions, own) = (self.0.clone(), getsid(None).ok());
        let is_wanted = move |session: Pid| match reach {
            Reach::Children => sessions.contains(&session),
            Reach::Container => Some(session) != own,
        };
        let scan = move || {
            let all = session::processes();
            Vec::from_iter(all.filter_map(|id| Member::read(id, &is_wanted)))
        };
        let members = session::on_own_thread(scan).await;
        self.0
            .retain(|&session| members.iter().any(|it| it.session == session));
        members
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        self.0.iter().copied().for_each(session::kill_now);
    }
}

impl Member {
    /// `None` also for one that has ended, or that this user may not signal.
    fn read(id: Pid, is_wanted: impl Fn(Pid) -> bool) -> Option<Self> {
        let session = getsid(Some(id)).ok().filter(|&it| is_wanted(it))?;
        // To `killpg`, 0 is the caller's group and 1 is every process.
        let group = getpgid(Some(id)).ok().filter(|&group| group > INIT)?;
        kill(id, None).ok()?;
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |place: usize| fields.get(place - 3)?.parse::<i64>().ok();
        let (parent, terminal, threads, ignored) =
            (number(4)?, number(7)?, number(20)?, number(33)?);
        let has_ended = fields[0] == "Z" && threads <= 1;
        // A shell with job control ignores Ctrl-Z, and its jobs do not.
        let ignores_stop = ignored & (1 << (Signal::SIGTSTP as i32 - 1)) != 0;
        (!has_ended).then(|| Self {
            id,
            parent: Pid::from_raw(parent as i32),
            group,
            session,
            is_interactive_shell: terminal != 0 && ignores_stop,
        })
    }
}
