//! The launcher of a build without the feature `launcher`: one that cannot be made.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, InstanceId, JoinString};

use crate::registry::Registry;
use crate::sandbox::Sandboxes;
use crate::settings::launcher::Settings;
use crate::tunnels::Tunnels;

pub(crate) enum Launcher {}

pub(crate) struct Spec;

impl Launcher {
    pub(crate) async fn connect(
        settings: Settings,
        _: &Registry,
        _: &Arc<Tunnels>,
        _: &Arc<Sandboxes>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        anyhow::ensure!(
            settings.launcher.is_none(),
            "--launcher needs a build with the feature `launcher`"
        );
        Ok(None)
    }

    pub(crate) fn parse(&self, _: Map<String, Value>) -> Result<(Spec, Vec<String>), ApiError> {
        match *self {}
    }

    pub(crate) async fn launch(&self, _: Spec, _: JoinString) -> Result<(), ApiError> {
        match *self {}
    }

    pub(crate) async fn remove(&self, _: InstanceId) {
        match *self {}
    }

    pub(crate) async fn run(&self, _: &CancellationToken) {
        match *self {}
    }
}
