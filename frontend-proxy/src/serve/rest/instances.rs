//! Creating, listing, reading, deleting, renewing and rotating instances.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_shared::api::instances::{Instance, InstanceStatus};
use towline_shared::{ApiError, JoinString, Query};

use super::fields::{self, Ttl, check_text};
use super::{Call, to_the_end};
use crate::registry::{Description, Search};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Creation {
    name: Option<String>,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    ttl: Option<Ttl>,
    runtime_spec: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

pub(super) async fn create(call: Call) -> Result<Response, ApiError> {
    let mut creation: Creation = fields::read(call.body).await?;
    let (spec, mut rest) = (
        creation.runtime_spec.take(),
        std::mem::take(&mut creation.rest),
    );
    let (api, caller, description) = (call.api, call.caller, creation.describe()?);
    let (join, ignored) = match spec {
        Some(spec) => {
            rest.insert("runtime_spec".to_owned(), spec);
            to_the_end(async move { api.fleet.launch(&caller.tenant, &description, rest).await })
                .await?
        }
        None => (
            api.fleet.create(&caller.tenant, &description).await?,
            rest.keys().cloned().collect(),
        ),
    };
    let mut answer = joined(&join);
    if !ignored.is_empty() {
        answer["ignored"] = ignored.into();
    }
    Ok(Json(answer).into_response())
}

pub(super) async fn list(call: Call) -> Result<Response, ApiError> {
    let query = Query::of(&call.head.uri)?;
    let search = Search {
        tenant: call.caller.only_tenant(),
        name: query.get("name"),
        namespace: query.get("namespace"),
        after: query.parse("after")?,
    };
    let limit = query.parse::<std::num::NonZeroUsize>("limit")?;
    let limit = limit.map_or(DEFAULT_PAGE, |limit| limit.get().min(MAX_PAGE));
    let status = query.parse::<Status>("status")?.map(|status| status.0);
    let keep = |instance: &Instance| {
        let labels = &instance.labels;
        let has = |wanted: &str| match wanted.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|found| found == value),
            None => labels.contains_key(wanted),
        };
        status.is_none_or(|status| status == instance.status) && query.all("label").all(has)
    };
    let (instances, next) = call.api.fleet.list(search, limit, keep).await?;
    let mut answer = json!({"code": 200, "instances": instances});
    if let Some(next) = next {
        answer["next"] = next.to_string().into();
    }
    Ok(Json(answer).into_response())
}

pub(super) async fn get(call: Call) -> Result<Response, ApiError> {
    let id = call.instance()?;
    let instance = call.api.fleet.get(&call.caller, id).await?;
    Ok(Json(json!({"code": 200, "instance": instance})).into_response())
}

pub(super) async fn delete(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    to_the_end(async move { api.fleet.delete(&caller, id).await }).await?;
    Ok(Json(json!({"code": 200, "status": "deleted"})).into_response())
}

pub(super) async fn renew(call: Call) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "an object")]
    struct Renewal {
        ttl: Option<Ttl>,
    }

    let (id, query) = (call.instance()?, Query::of(&call.head.uri)?);
    // To overlook a `ttl` in the body would be to let the instance live for good.
    let Renewal { ttl } = fields::read(call.body).await?;
    let expires_at = query.parse("ttl")?.or(ttl).map(Ttl::end);
    call.api.fleet.renew(&call.caller, id, expires_at).await?;
    Ok(Json(json!({"code": 200, "instance_id": id, "expires_at": expires_at})).into_response())
}

pub(super) async fn rotate(call: Call) -> Result<Response, ApiError> {
    let (id, Call { api, caller, .. }) = (call.instance()?, call);
    let join = to_the_end(async move { api.fleet.rotate(&caller, id).await }).await?;
    Ok(Json(joined(&join)).into_response())
}

fn joined(join: &JoinString) -> Value {
    json!({"code": 200, "instance_id": join.instance, "join": join.encode()})
}

impl Creation {
    fn describe(self) -> Result<Description, ApiError> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let description = Description {
            name: given(self.name),
            namespace: given(self.namespace).unwrap_or(Description::default().namespace),
            labels: self.labels.unwrap_or_default(),
            expires_at: self.ttl.map(Ttl::end),
            join_key: None,
        };
        check_text("name", description.name.as_deref().unwrap_or_default())?;
        check_text("namespace", &description.namespace)?;
        fields::check_labels(&description.labels)?;
        Ok(description)
    }
}

/// The `status` of a query, in any case.
struct Status(InstanceStatus);

impl std::str::FromStr for Status {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let status = clap::ValueEnum::from_str(text, true).map(Self);
        status.map_err(|_| "expected pending, running, disconnected or failed")
    }
}
