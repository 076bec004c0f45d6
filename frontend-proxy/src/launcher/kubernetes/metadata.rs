//! The name and the labels that an instance's pod, Secret and claim share.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use towline_shared::InstanceId;

use crate::launcher::engine::{Container, INSTANCE_LABEL, NAME_LABEL, REGISTRY_LABEL, name_of};

/// By this, a NetworkPolicy lets a pod reach the frontend alone.
const NETWORK: &str = "towline.network";
/// Before each of a tenant's keys, so that none is one that a Service or a policy selects by.
const TENANTS: &str = "label.towline/";
/// The annotation that has all of the instance's labels, as JSON.
const ALL_LABELS: &str = "towline.labels";

pub(super) fn instance_of(object: &ObjectMeta) -> Option<InstanceId> {
    object.labels.as_ref()?.get(INSTANCE_LABEL)?.parse().ok()
}

/// Selects the objects of the registry that has this mark.
pub(super) fn selector(mark: &str) -> String {
    format!("{REGISTRY_LABEL}={mark}")
}

pub(super) fn describe(container: &Container, mark: &str) -> ObjectMeta {
    let id = container.join.instance;
    let mut labels = BTreeMap::from([
        // The chart's NetworkPolicy selects by this.
        (
            "app.kubernetes.io/name".to_owned(),
            "towline-sandbox".to_owned(),
        ),
        (REGISTRY_LABEL.to_owned(), mark.to_owned()),
        (INSTANCE_LABEL.to_owned(), id.to_string()),
    ]);
    if container.spec.is_isolated {
        labels.insert(NETWORK.to_owned(), "none".to_owned());
    }
    let mut annotations = BTreeMap::new();
    if let Some(name) = container.name {
        annotations.insert(NAME_LABEL.to_owned(), name.to_owned());
        if is_label_word(name) {
            labels.insert(NAME_LABEL.to_owned(), name.to_owned());
        }
    }
    for (key, value) in container.labels {
        if is_label_word(key) && (value.is_empty() || is_label_word(value)) {
            labels.insert(format!("{TENANTS}{key}"), value.clone());
        }
    }
    annotations.insert(
        ALL_LABELS.to_owned(),
        serde_json::json!(container.labels).to_string(),
    );
    ObjectMeta {
        name: Some(name_of(id)),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    }
}

/// Kubernetes's rule for a label's value, and for its key after the prefix.
fn is_label_word(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}
