//! The handler of each route that the frontend answers itself.

use std::future::ready;

use axum::response::Response;
use futures_util::future::BoxFuture;
use towline_shared::ApiError;
use towline_shared::api::{self, Route};

use super::{Api, Call, health, instances, join_keys, previews, snapshots, ssh_keys, tokens};

type PublicHandler = fn(&Api) -> Response;
type Handler = fn(Call) -> BoxFuture<'static, Result<Response, ApiError>>;

/// Those that need no token, by their routes' IDs.
pub(super) const PUBLIC: &[(&str, PublicHandler)] = &[
    (api::frontend::LIVENESS.id(), health::alive),
    (api::frontend::READINESS.id(), health::readiness),
    (api::frontend::OPENAPI.id(), health::openapi),
];

/// Those that need one.
#[rustfmt::skip]
pub(super) const GUARDED: &[(&str, Handler)] = &[
    (api::frontend::METRICS.id(), |call| Box::pin(ready(health::metrics(&call.api)))),
    (api::frontend::E2B.id(), |call| Box::pin(ready(health::e2b(&call.api)))),
    (api::instances::CREATE.id(), |call| Box::pin(instances::create(call))),
    (api::instances::LIST.id(), |call| Box::pin(instances::list(call))),
    (api::instances::GET.id(), |call| Box::pin(instances::get(call))),
    (api::instances::DELETE.id(), |call| Box::pin(instances::delete(call))),
    (api::instances::ROTATE.id(), |call| Box::pin(instances::rotate(call))),
    (api::instances::RENEW.id(), |call| Box::pin(instances::renew(call))),
    (api::instances::STOP.id(), |call| Box::pin(instances::stop(call))),
    (api::instances::START.id(), |call| Box::pin(instances::start(call))),
    (api::gateway::SET.id(), |call| Box::pin(instances::set_gateway(call))),
    (api::snapshots::CREATE.id(), |call| Box::pin(snapshots::create(call))),
    (api::snapshots::LIST.id(), |call| Box::pin(snapshots::list(call))),
    (api::snapshots::DELETE.id(), |call| Box::pin(snapshots::delete(call))),
    (api::templates::LIST.id(), |call| Box::pin(snapshots::list_templates(call))),
    (api::keys::CREATE_JOIN_KEY.id(), |call| Box::pin(join_keys::create(call))),
    (api::keys::LIST_JOIN_KEYS.id(), |call| Box::pin(join_keys::list(call))),
    (api::keys::DELETE_JOIN_KEY.id(), |call| Box::pin(join_keys::delete(call))),
    (api::keys::MINT_TOKEN.id(), |call| Box::pin(tokens::mint(call))),
    (api::keys::REVOKE_TOKENS.id(), |call| Box::pin(tokens::revoke(call))),
    (api::keys::ADD_SSH_KEY.id(), |call| Box::pin(ssh_keys::add(call))),
    (api::keys::LIST_SSH_KEYS.id(), |call| Box::pin(ssh_keys::list(call))),
    (api::keys::DELETE_SSH_KEY.id(), |call| Box::pin(ssh_keys::delete(call))),
    (api::previews::CREATE.id(), |call| Box::pin(previews::create(call))),
    (api::previews::LIST.id(), |call| Box::pin(previews::list(call))),
    (api::previews::DELETE.id(), |call| Box::pin(previews::delete(call))),
];

pub(super) fn find<T: Copy>(table: &[(&str, T)], route: &Route) -> Result<T, ApiError> {
    let found = table.iter().find(|(id, _)| *id == route.id);
    let handler = found.map(|&(_, handler)| handler);
    handler.ok_or_else(|| ApiError::internal(format_args!("{} has no handler", route.id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_frontends_own_routes_has_a_handler() {
        let routes = api::entries().map(|entry| &entry.route);
        let own = routes.filter(|route| route.server == api::Server::Frontend);
        let of_other_doors = [
            api::frontend::TUNNEL.id(),
            api::ssh::CONNECT.id(),
            api::mcp::OF_INSTANCE.id(),
            api::mcp::OF_TENANT.id(),
        ];
        for route in own.filter(|route| !of_other_doors.contains(&route.id)) {
            let is_found = match route.access {
                None => find(PUBLIC, route).is_ok(),
                Some(_) => find(GUARDED, route).is_ok(),
            };
            assert!(is_found, "{} has no handler", route.id);
        }
    }
}
