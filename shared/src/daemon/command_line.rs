//! Keeping the agent's command off this process's own command line.
//!
//! Programs in a sandbox stop their helpers with `pkill -f python`, which would also match an
//! executor that was started with `--agent 'python3 agent.py'`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// If there is an `--agent`, runs this program again in its place, with `TOWLINE_AGENT` instead.
/// Call it before anything is started.
pub fn hide_agent() {
    let mut words: Vec<_> = std::env::args_os().collect();
    let Some(agent) = take_agent(&mut words) else {
        return;
    };
    // Without /proc there is no way to find this program, and none to read its command line.
    let Ok(program) = std::env::current_exe() else {
        return;
    };
    let run = |program: &Path| {
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]);
        command.env("TOWLINE_AGENT", &agent).exec()
    };
    // By its path first, since that names the process. The link also reaches a file that is gone.
    let _ = run(&program);
    let cause = run(Path::new("/proc/self/exe"));
    // `exec` has given SIGPIPE its default action, which a daemon cannot run with.
    eprintln!("cannot take --agent off the command line ({cause}); set TOWLINE_AGENT instead");
    std::process::exit(1);
}

/// Leaves alone what the parser will refuse, and an empty agent, which a variable cannot express.
fn take_agent(words: &mut Vec<OsString>) -> Option<OsString> {
    let is_flag = |word: &OsString| word == "--agent" || word.as_bytes().starts_with(b"--agent=");
    let mut places = (1..words.len()).filter(|&place| is_flag(&words[place]));
    let (Some(place), None) = (places.next(), places.next()) else {
        return None;
    };
    let (agent, last) = match words[place].as_bytes().strip_prefix(b"--agent=") {
        Some(agent) => (agent, place),
        None => {
            let next = words.get(place + 1)?.as_bytes();
            (
                Some(next).filter(|next| !next.starts_with(b"-"))?,
                place + 1,
            )
        }
    };
    let agent = Some(OsStr::from_bytes(agent).to_owned()).filter(|agent| !agent.is_empty())?;
    words.drain(place..=last);
    Some(agent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_well_formed_agent_is_taken() {
        for (line, agent, rest) in [
            ("x --agent a --json", Some("a"), "x --json"),
            (
                "x --agent-protocol acp --agent=a=b",
                Some("a=b"),
                "x --agent-protocol acp",
            ),
            ("x --agent --json", None, "x --agent --json"),
            ("x --agent=", None, "x --agent="),
            ("x --agent", None, "x --agent"),
            ("x --agent=a --agent=b", None, "x --agent=a --agent=b"),
        ] {
            let mut words = line.split(' ').map(OsString::from).collect();
            assert_eq!(take_agent(&mut words), agent.map(OsString::from), "{line}");
            assert_eq!(words.join(OsStr::new(" ")), rest);
        }
    }
}
