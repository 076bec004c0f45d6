//! Instances whose container the frontend starts.

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use towline_shared::{ApiError, JoinString, Reason};

use super::Fleet;
use crate::registry::{Description, End};

impl Fleet {
    /// Creates an instance with the container that `fields` ask for. Also returns the names of the
    /// fields that were ignored.
    pub(crate) async fn launch(
        &self,
        tenant: &str,
        description: &Description,
        fields: Map<String, Value>,
    ) -> Result<(JoinString, Vec<String>), ApiError> {
        let Some(launcher) = &self.launcher else {
            let message =
                "runtime_spec needs a launcher, and this frontend has none: see --launcher";
            return Err(ApiError::new(Reason::NoLauncher, message));
        };
        let (spec, ignored) = launcher.parse(fields)?;
        let join = self.create(tenant, description).await?;
        if let Err(error) = launcher.launch(spec, join.clone()).await {
            self.remove(join.instance, End::Asked).await?;
            return Err(error);
        }
        Ok((join, ignored))
    }

    pub(crate) async fn watch_containers(&self, stop: &CancellationToken) {
        if let Some(launcher) = &self.launcher {
            launcher.run(stop).await;
        }
    }
}
