//! Paths as a model gives them and reads them: relative to the workspace, unless they are absolute.

use serde::Deserialize;
use towline_shared::api::PathText;
use towline_shared::api::agent::INFO;
use towline_shared::text::is_in_a_home;

use crate::serve::mcp::call::Call;
use crate::serve::mcp::failure::Failure;

/// Linux's limit.
pub(super) const MAX_PATH: usize = 4096;

pub(super) struct Path {
    /// As the executor takes it.
    resolved: String,
    /// With a slash at its end, if the path was relative to it.
    workspace: Option<String>,
}

impl Path {
    pub(super) async fn resolve(call: &Call, given: &str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Info {
            workspace: String,
        }

        if given.len() > MAX_PATH {
            let cause = format_args!("`path` is longer than {MAX_PATH} bytes");
            return Err(Failure::of_arguments(cause));
        }
        if given.starts_with('/') || is_in_a_home(given) {
            return Ok(Self {
                resolved: given.to_owned(),
                workspace: None,
            });
        }
        let Info { workspace } = call.to(&INFO, ()).answer().await?;
        if workspace.len() > MAX_PATH {
            let message = "the sandbox names no usable workspace. Give an absolute path.";
            return Err(Failure::new(message));
        }
        let workspace = format!("{}/", workspace.trim_end_matches('/'));
        let names: Vec<_> = given.split('/').filter(|&name| name != ".").collect();
        Ok(Self {
            resolved: workspace.clone() + &names.join("/"),
            workspace: Some(workspace),
        })
    }

    pub(super) fn text(&self) -> PathText {
        self.resolved.as_str().into()
    }

    /// A path from the executor, in the form that this one was given in.
    pub(super) fn show<'a>(&self, path: &'a str) -> &'a str {
        let inside = self.workspace.as_ref().and_then(|it| path.strip_prefix(it));
        inside.filter(|it| !is_in_a_home(it)).unwrap_or(path)
    }
}
