//! What each instance has been granted of the gateway.

use sqlx::any::AnyRow;
use sqlx::query;
use towline_shared::api::gateway::Gateway;
use towline_shared::{ApiError, InstanceId};

use super::{Pending, Registry, columns};

impl Registry {
    /// Whether there was such an instance.
    pub(crate) async fn set_gateway(
        &self,
        id: InstanceId,
        grant: &Gateway,
    ) -> Result<bool, ApiError> {
        let _turn = self.turn().await?;
        let update = query("UPDATE instances SET gateway = $2 WHERE id = $1");
        let update = update.bind(id.to_string()).bind(columns::as_json(grant));
        Ok(update.execute(&self.pool).answered().await?.rows_affected() > 0)
    }

    pub(crate) async fn with_gateway(&self) -> Result<Vec<InstanceId>, ApiError> {
        let select = query("SELECT id FROM instances WHERE gateway IS NOT NULL");
        let select = select.try_map(|row: AnyRow| columns::id(&row, "id"));
        select.fetch_all(&self.pool).answered().await
    }
}
