//! Files in a sandbox: moving them in and out, managing them and watching them.

mod archives;
mod budget;
mod conditions;
mod download;
mod edit;
mod failing_disk;
mod git;
mod headers;
mod home;
mod in_place;
mod interruptions;
mod list;
pub(crate) mod manage;
mod manifests;
mod mkdir;
mod options;
mod power_cuts;
mod released;
pub(crate) mod resumable;
mod search;
mod upload;
mod upload_limits;
mod watch;

use reqwest::Method;
use towline_tests::{Call, Instance, Program};

/// A call to `…/files/{route}`, where `route` is a method and a name, such as `GET stat`.
pub(crate) fn call(instance: &Instance, route: &str, path: &str) -> Call {
    let (method, name) = route.split_once(' ').unwrap();
    let method: Method = method.parse().unwrap();
    let call = instance.call(method, &format!("/files/{name}"));
    call.query("path", path)
}

/// Runs curl on the URL of `call`, and returns the answer's status and body.
async fn curl(instance: &Instance, call: Call, flags: &[&str]) -> (u16, String) {
    let auth = format!("X-Auth: {}", instance.api.token());
    let curl = Program::system("curl").args(&["-qsS", "-w", "\n%{http_code}", "-H", &auth]);
    let said = curl.args(flags).args(&[&call.url()]).output().await;
    let (body, status) = said.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.to_owned())
}
