//! What a pod's status means for its instance.

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;

use super::manifests::{COPY, SEED};
use crate::launcher::engine::State;

/// A registry's words for a pull that will not succeed later either.
const FINAL_PULL_ERRORS: [&str; 5] = [
    "not found",
    "manifest unknown",
    "access denied",
    "unauthorized",
    "403 forbidden",
];

/// In seconds. A pod that is younger is just starting, and its events are not worth a call.
const USUAL_START: i64 = 3;

pub(super) fn has_claim(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    volumes.any(|volume| volume.persistent_volume_claim.is_some())
}

fn containers(pod: &Pod) -> impl DoubleEndedIterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

pub(super) fn state(pod: &Pod) -> State {
    let run = pod.metadata.uid.clone().unwrap_or_default();
    let unknown = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&unknown);
    let phase = status.phase.as_deref().unwrap_or_default();
    // One that is being deleted serves until it has ended, and its successor must wait for that.
    if phase == "Running" {
        return State::Running(run);
    }
    let is_over = matches!(phase, "Succeeded" | "Failed");
    if is_over || pod.metadata.deletion_timestamp.is_some() {
        return match disruption(pod, status) {
            Some(_) if has_claim(pod) => State::Interrupted,
            Some(cause) => {
                State::Ended(format!("{cause}, and its files were not on a volume claim"))
            }
            None => State::Ended(end(pod, status)),
        };
    }
    if let Some(refusal) = condition(status, "PodScheduled", "False") {
        let reason = format!("its pod cannot be scheduled: {}", text(&refusal.message));
        return State::Waiting { run, reason };
    }
    containers(pod)
        .find_map(|container| obstacle(container, &run))
        .unwrap_or(State::Waiting {
            run,
            reason: "its pod is starting".to_owned(),
        })
}

/// Why the cluster took the pod away, if it did.
fn disruption(pod: &Pod, status: &PodStatus) -> Option<String> {
    if let Some(target) = condition(status, "DisruptionTarget", "True") {
        return Some(format!("its pod was evicted ({})", text(&target.message)));
    }
    if status.reason.as_deref() == Some("Evicted") {
        return Some(format!("its pod was evicted ({})", text(&status.message)));
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("its pod was deleted".to_owned());
    }
    // What a node that has restarted says of the containers that it had.
    let mut ends =
        containers(pod).filter_map(|container| container.state.as_ref()?.terminated.as_ref());
    let first = ends.find(|end| end.exit_code != 0)?;
    let is_lost = matches!(text(&first.reason), "Unknown" | "ContainerStatusUnknown");
    (is_lost && status.reason.is_none()).then(|| "its node lost its container".to_owned())
}

fn end(pod: &Pod, status: &PodStatus) -> String {
    if status.reason.is_some() {
        return format!("its node refused its pod: {}", text(&status.message));
    }
    let failure = containers(pod).find_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref()?;
        (end.exit_code != 0).then_some((container, end))
    });
    let Some((container, end)) = failure else {
        return "its container exited with code 0".to_owned();
    };
    let what = match &*container.name {
        COPY => "the copying of its executor",
        SEED => "the preparation of its workspace",
        _ => "its container",
    };
    match text(&end.reason) {
        "StartError" | "ContainerCannotRun" => {
            format!("{what} did not start: {}", text(&end.message))
        }
        // The reason is also given when the kernel killed only a child, at any time before.
        "OOMKilled" if end.exit_code == 137 => format!("{what} ran out of memory"),
        _ => format!("{what} exited with code {}", end.exit_code),
    }
}

/// What keeps a container from starting, beyond its turn.
fn obstacle(container: &ContainerStatus, run: &str) -> Option<State> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let (code, message) = (text(&waiting.reason), waiting.message.as_ref()?);
    let reason = match code.contains("Image") {
        true => format!("cannot pull {}: {message}", container.image),
        false => format!("its container cannot be created: {message}"),
    };
    let is_final = match code {
        "InvalidImageName" | "ErrImageNeverPull" => true,
        "ErrImagePull" | "ImagePullBackOff" => {
            let message = message.to_lowercase();
            FINAL_PULL_ERRORS
                .iter()
                .any(|words| message.contains(words))
        }
        _ => false,
    };
    Some(match is_final {
        true => State::Ended(reason),
        false => State::Waiting {
            run: run.to_owned(),
            reason,
        },
    })
}

/// Whether a waiting pod's events may have a cause that its containers' statuses lack.
pub(super) fn is_unexplained(pod: &Pod) -> bool {
    let created = pod.metadata.creation_timestamp.as_ref();
    let age = created.map_or(0, |time| Timestamp::now().duration_since(time.0).as_secs());
    age >= USUAL_START && containers(pod).all(|container| obstacle(container, "").is_none())
}

/// The name of the container whose log is the newest.
pub(super) fn last_to_run(pod: &Pod) -> Option<&str> {
    let has_run = |container: &&ContainerStatus| container.container_id.is_some();
    Some(&containers(pod).rfind(has_run)?.name)
}

/// The latest of these warnings that says more than the pod's status does. Only events tell of a
/// volume that cannot be made or mounted, or of a runtime that the node lacks.
pub(super) fn latest_warning<'a>(pod: &Pod, warnings: &'a [Event]) -> Option<&'a str> {
    let is_scheduled = pod
        .spec
        .as_ref()
        .is_some_and(|spec| spec.node_name.is_some());
    let is_news = |event: &&Event| {
        let about = &event.involved_object;
        match text(&about.kind) {
            "Pod" => {
                is_scheduled
                    && about.uid == pod.metadata.uid
                    && !matches!(text(&event.reason), "FailedScheduling" | "Failed")
            }
            _ => !is_scheduled,
        }
    };
    let latest = warnings
        .iter()
        .filter(is_news)
        .max_by_key(|event| &event.last_timestamp)?;
    latest.message.as_deref()
}

fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == kind && condition.status == value)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}
