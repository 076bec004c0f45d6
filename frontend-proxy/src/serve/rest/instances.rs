//! Creating, listing, reading, deleting, renewing, rotating, stopping and starting instances.

use axum::response::Response;
use towline_shared::api::Deleted;
use towline_shared::api::gateway::{Gateway, OneGateway, SET};
use towline_shared::api::instances::{
    CREATE, DELETE, GET, Instance, InstancePage, Joined, LIST, NewInstance, OneInstance, RENEW,
    ROTATE, Renewal, Renewed, START, STOP,
};
use towline_shared::{ApiError, JoinString, Reason};

use super::Call;
use crate::fleet::{Launch, wants_no_network};
use crate::registry::{Cursor, Description, Search};
use crate::serve::{fields, to_the_end};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let mut asked: NewInstance = fields::read(call.body).await?;
    let request = fields::repeatable(&call.head.headers, &asked);
    let (fields, has_spec) = asked.take_rest();
    let launch = Launch {
        template: fields::given(asked.template.take()),
        snapshot: fields::given(asked.snapshot.take()),
        idle_stop: asked.idle_stop.map(|time| time.0),
        fields,
    };
    let description = Description {
        request,
        ..fields::describe(asked)?
    };
    let (api, caller) = (call.api, call.caller);
    if has_spec || launch.template.is_some() || launch.snapshot.is_some() {
        let create = async move { api.fleet.create(&caller, description, Some(launch)).await };
        let (join, ignored) = to_the_end(create).await?;
        return Ok(CREATE.respond(joined(&join, ignored)));
    }
    if wants_no_network(&launch.fields)? == Some(true) {
        let message = "network is none, but the frontend can enforce that only on a container that it launches";
        return Err(ApiError::new(Reason::NotSupported, message));
    }
    if launch.idle_stop.is_some() {
        return Err(ApiError::invalid_field(
            "idle_stop needs a container that the frontend launches: give runtime_spec, template or snapshot",
        ));
    }
    let (join, _) = api.fleet.create(&caller, description, None).await?;
    Ok(CREATE.respond(joined(&join, launch.fields.keys().cloned().collect())))
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let filter = LIST.query(&call.head.uri)?;
    let search = Search {
        tenant: call.caller.only_tenant(),
        name: filter.name.as_deref(),
        namespace: filter.namespace.as_deref(),
        after: filter.after.as_deref().map(cursor).transpose()?,
    };
    let limit = filter
        .limit
        .map_or(DEFAULT_PAGE, |limit| limit.get().min(MAX_PAGE));
    let keep = |instance: &Instance| {
        let labels = &instance.labels;
        let has = |wanted: &String| match wanted.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|found| found == value),
            None => labels.contains_key(wanted),
        };
        filter.status.is_none_or(|status| status == instance.status) && filter.label.iter().all(has)
    };
    let (instances, next) = call.api.fleet.list(search, limit, keep).await?;
    let next = next.map(|next| next.to_string());
    Ok(LIST.respond(InstancePage { instances, next }))
}

pub(super) async fn get(call: Call) -> Result<Response, ApiError> {
    let id = call.instance()?;
    let instance = call.api.fleet.get(&call.caller, id).await?;
    Ok(GET.respond(OneInstance { instance }))
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    to_the_end(async move { api.fleet.delete(&caller, id).await }).await?;
    Ok(DELETE.respond(Deleted::default()))
}

pub(super) async fn renew(call: Call) -> Result<Response, ApiError> {
    let (id, query) = (call.instance()?, RENEW.query(&call.head.uri)?);
    // The body is read too: ignoring a `ttl` there would let the instance live for good.
    let body: Renewal = fields::read(call.body).await?;
    let expires_at = query.ttl.or(body.ttl).map(fields::expiry);
    call.api.fleet.renew(&call.caller, id, expires_at).await?;
    Ok(RENEW.respond(Renewed {
        instance_id: id,
        expires_at,
    }))
}

pub(super) async fn rotate(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    let join = to_the_end(async move { api.fleet.rotate(&caller, id).await }).await?;
    Ok(ROTATE.respond(joined(&join, Vec::new())))
}

pub(super) async fn stop(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    let instance = to_the_end(async move { api.fleet.stop(&caller, id).await }).await?;
    Ok(STOP.respond(OneInstance { instance }))
}

pub(super) async fn start(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    let instance = to_the_end(async move { api.fleet.start(&caller, id).await }).await?;
    Ok(START.respond(OneInstance { instance }))
}

pub(super) async fn set_gateway(call: Call) -> Result<Response, ApiError> {
    let (
        id,
        Call {
            api, caller, body, ..
        },
    ) = (call.instance()?, call);
    let asked: Gateway = fields::read(body).await?;
    let gateway = to_the_end(async move { api.fleet.set_gateway(&caller, id, &asked).await });
    Ok(SET.respond(OneGateway {
        gateway: gateway.await?,
    }))
}

fn joined(join: &JoinString, ignored: Vec<String>) -> Joined {
    Joined {
        instance_id: join.instance,
        join: join.encode(),
        ignored,
    }
}

fn cursor(text: &str) -> Result<Cursor, ApiError> {
    let invalid = |cause| ApiError::invalid_parameter(format!("invalid after: {text:?}: {cause}"));
    text.parse().map_err(invalid)
}
