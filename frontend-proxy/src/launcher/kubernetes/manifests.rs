//! An instance's pod, Secret and claim, as the API server is asked for them.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::api::ObjectMeta;
use serde_json::{Value, from_value, json};
use towline_shared::{ApiError, JoinString, Reason};

use crate::launcher::engine::{DATA, HOME};
use crate::launcher::spec::Spec;
use crate::settings::launcher::Settings;

/// The pod's containers, in the order in which they run.
pub(super) const COPY: &str = "copy-executor";
pub(super) const SEED: &str = "seed-workspace";
pub(super) const SANDBOX: &str = "sandbox";

/// The Secret's keys, besides one for each variable.
const JOIN: &str = "join";
const WORKSPACE: &str = "workspace";

/// The group that may write to the top of a claim. The image's user is not known here, so nor is theirs.
const VOLUME_GROUP: u32 = 8443;

/// The user and the group that its containers run as. Kubernetes takes only numbers.
pub(super) fn user(spec: &Spec) -> Result<(Option<i32>, Option<i32>), ApiError> {
    if spec.switches_users {
        let message = "on Kubernetes switch_users needs runtime_spec.rootfs.user, or a template's `user`, since the image's own is not known";
        return match spec.user {
            Some(_) => Ok((Some(0), Some(0))),
            None => Err(ApiError::new(Reason::NotSupported, message)),
        };
    }
    let number = |text: &str| match text.parse() {
        Ok(id @ 0..) => Ok(id),
        _ if text == "root" => Ok(0),
        _ => Err(ApiError::new(
            Reason::NotSupported,
            format!(
                "on Kubernetes runtime_spec.rootfs.user must be UID or UID:GID, in numbers, and not {text:?}"
            ),
        )),
    };
    let mut ids = spec
        .user
        .iter()
        .flat_map(|user| user.splitn(2, ':'))
        .map(number);
    Ok((ids.next().transpose()?, ids.next().transpose()?))
}

/// Each variable's key in the Secret, its name and its value. A key may not hold all that a name may.
fn variables(spec: &Spec) -> impl Iterator<Item = (String, String, String)> {
    let numbered = spec.variables().into_iter().enumerate();
    numbered.map(|(number, (name, value))| (format!("env-{number}"), name, value))
}

/// It holds all of the caller's text. In a pod's own fields, Kubernetes would expand `$(NAME)`.
pub(super) fn secret(metadata: ObjectMeta, spec: &Spec, join: &JoinString) -> Secret {
    let own = [
        (JOIN, join.encode()),
        (WORKSPACE, spec.workspace.display().to_string()),
    ];
    let own = own.map(|(key, value)| (key.to_owned(), value));
    let data = variables(spec)
        .map(|(key, _, value)| (key, value))
        .chain(own);
    Secret {
        metadata,
        data: Some(
            data.map(|(key, value)| (key, ByteString(value.into())))
                .collect(),
        ),
        // Then the kubelet does not watch it.
        immutable: Some(true),
        ..Secret::default()
    }
}

pub(super) fn claim(
    metadata: ObjectMeta,
    size: u64,
    settings: &Settings,
) -> anyhow::Result<PersistentVolumeClaim> {
    Ok(from_value(json!({
        "metadata": metadata,
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": settings.kubernetes.launcher_volume_class,
            "resources": {"requests": {"storage": format!("{}Ki", size.div_ceil(1024))}},
        },
    }))?)
}

/// The volume `files` holds the workspace and the executor's data. Even without a claim it is
/// needed, since the user may not be able to write anywhere in the image.
pub(super) fn pod(
    metadata: ObjectMeta,
    spec: &Spec,
    has_claim: bool,
    settings: &Settings,
) -> anyhow::Result<Pod> {
    let (name, own) = (&metadata.name, &settings.kubernetes);
    let [bin, volume, secrets] = ["bin", "volume", "secrets"].map(|name| format!("{HOME}/{name}"));
    let executor = format!("{bin}/towline-executor");
    let executor_mount = json!({"name": "executor", "mountPath": bin, "readOnly": true});
    let from_secret = |variable: &str, key: &str| json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}});
    let resources = resources(spec, own.launcher_cpu_request.unwrap_or(100));
    let (uid, gid) = user(spec)?;
    // With raw sockets, a sandbox could answer for its neighbours' addresses.
    let security =
        json!({"runAsUser": uid, "runAsGroup": gid, "capabilities": {"drop": ["NET_RAW"]}});
    let copy = json!({
        "name": COPY,
        "image": own.launcher_executor_image,
        "command": [settings.launcher_executor, "copy-self", executor],
        "resources": resources,
        "volumeMounts": [{"name": "executor", "mountPath": bin}],
    });
    let seed = json!({
        "name": SEED,
        "image": spec.image.to_string(),
        "imagePullPolicy": "IfNotPresent",
        "command": [executor, "seed", volume],
        "workingDir": "/",
        "env": [from_secret("TOWLINE_SEED_FROM", WORKSPACE)],
        "resources": resources,
        "securityContext": security,
        "volumeMounts": [executor_mount, {"name": "files", "mountPath": volume}],
    });
    let mut command = vec![
        executor,
        format!("--data-dir={DATA}"),
        format!("--join-file={secrets}/{JOIN}"),
    ];
    // A doubled dollar is not expanded.
    let default_user = spec.user.iter().filter(|_| spec.switches_users);
    command.extend(default_user.map(|user| format!("--default-user={}", user.replace('$', "$$"))));
    let join = json!({
        "secretName": name,
        "items": [{"key": JOIN, "path": JOIN}],
        "defaultMode": spec.switches_users.then_some(0o400),
    });
    let sandbox = json!({
        "name": SANDBOX,
        "image": spec.image.to_string(),
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": "/",
        "env": variables(spec).map(|(key, name, _)| from_secret(&name, &key)).collect::<Value>(),
        "resources": resources,
        "securityContext": security,
        "volumeMounts": [
            executor_mount,
            {"name": "join", "mountPath": secrets, "readOnly": true},
            {"name": "files", "mountPath": DATA, "subPath": "data"},
            {"name": "files", "mountPath": spec.workspace, "subPath": "workspace"},
        ],
    });
    let files = match has_claim {
        true => json!({"name": "files", "persistentVolumeClaim": {"claimName": name}}),
        false => json!({"name": "files", "emptyDir": {}}),
    };
    let pull_secrets = own
        .launcher_pull_secrets
        .iter()
        .map(|name| json!({"name": name}));
    Ok(from_value(json!({
        "metadata": metadata,
        "spec": {
            "initContainers": [copy, seed],
            "containers": [sandbox],
            "volumes": [
                {"name": "executor", "emptyDir": {}},
                {"name": "join", "secret": join},
                files,
            ],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": settings.stop_seconds(),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "runtimeClassName": settings.launcher_runtime,
            "imagePullSecrets": pull_secrets.collect::<Value>(),
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "fsGroup": has_claim.then_some(VOLUME_GROUP),
                // Or each start would change the group and the mode of every file.
                "fsGroupChangePolicy": "OnRootMismatch",
            },
        },
    }))?)
}

fn resources(spec: &Spec, cpu_percent: u8) -> Value {
    let reserved = (u64::from(spec.cpu) * u64::from(cpu_percent)).div_ceil(100);
    json!({
        "limits": {"cpu": format!("{}m", spec.cpu), "memory": format!("{}Mi", spec.memory)},
        "requests": {"cpu": format!("{reserved}m")},
    })
}
