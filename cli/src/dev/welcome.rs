//! What `towline dev` prints: a warning, commands to paste, and the console's link.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use towline_shared::InstanceId;

use crate::server::{login_file, variable};

pub(super) const NO_SANDBOX: &str =
    "This is no sandbox: whoever can call it reads, writes and runs anything that you can.";

/// The command's lines are indented by four spaces, and those for other programs by two.
pub(super) struct Welcome {
    pub(super) url: String,
    pub(super) console: String,
    pub(super) ssh: SocketAddr,
    pub(super) instance: InstanceId,
    pub(super) token: String,
    /// Where the example upload goes.
    pub(super) scratch: PathBuf,
    pub(super) has_agent: bool,
}

impl fmt::Display for Welcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            url,
            instance,
            token,
            ..
        } = self;
        let (host, port, name) = (self.ssh.ip(), self.ssh.port(), super::INSTANCE_NAME);
        let scratch = self.scratch.to_string_lossy();
        let scratch = shlex::try_quote(&scratch).map_err(|_| fmt::Error)?;
        let command = invocation();
        let ask = match self.has_agent {
            true => {
                format!("\n    {command} ask {name} 'What is in this file?' -f /etc/os-release")
            }
            false => String::new(),
        };
        write!(
            f,
            r#"
Towline is running at {url}. Stop it with Ctrl-C.
{NO_SANDBOX}

In another terminal, the command finds it by itself:

    {command} cp /etc/os-release {name}:{scratch}/
    {command} exec {name} -- ls -l {scratch}
    {command} shell {name}{ask}

For curl, paste this:

  export TOWLINE_URL={url}
  export TOWLINE_TOKEN={token}
  API="$TOWLINE_URL/api/agent/{instance}" AUTH="X-Auth: $TOWLINE_TOKEN"
  FILE=/etc/os-release DIR={scratch}

Upload a file, list it, and download it again:

  curl -sS -w '\n' -H "$AUTH" "$API/files/upload" --form-string "path=$DIR/copy" -F "file=@$FILE"
  curl -sS -w '\n' -H "$AUTH" "$API/files/list" -G --data-urlencode "path=$DIR"
  curl -sS -H "$AUTH" "$API/files/download" -G --data-urlencode "path=$DIR/copy" | cmp - "$FILE" && echo identical

Open a shell, with the token as the password:

  ssh -p {port} {name}@{host}

"#
        )?;
        match self.has_agent {
            false => writeln!(
                f,
                "To send prompts too, start it with an agent: any command will do, such as --agent cat"
            ),
            true => write!(
                f,
                r#"Hand it to the agent with a prompt:

  printf '{{"prompt":"What is in this file?","files":[{{"name":"%s","data":"%s"}}]}}' "$FILE" "$(base64 -w0 "$FILE")" | curl -sS -w '\n' -H "$AUTH" -H 'Content-Type: application/json' "$API/input" --data-binary @-
"#
            ),
        }?;
        // Last, so that it is still on the screen.
        writeln!(f, "\nOr open the console in a browser:\n\n{}", self.console)
    }
}

/// How to call this program and reach this frontend: after `cargo run` it is not on the `PATH`, and
/// a login would lead elsewhere.
fn invocation() -> String {
    let typed = std::env::args_os().next().map(PathBuf::from);
    let path = typed
        .filter(|typed| typed.components().count() > 1)
        .and_then(|typed| std::path::absolute(typed).ok());
    let quoted = path.and_then(|path| Some(shlex::try_quote(path.to_str()?).ok()?.into_owned()));
    let program = quoted.unwrap_or_else(|| "towline".to_owned());
    match login_file::read() {
        Ok(None) if variable("TOWLINE_URL").is_none() => program,
        _ => program + " --url dev",
    }
}
