//! The user names that are an instance's ID.

use towline_shared::InstanceId;

/// `ID` or `yr:instance:ID[:port=N]`. The port is that of an sshd, which no sandbox needs here.
pub(super) fn id_in(user: &str) -> Option<InstanceId> {
    let user = user.to_ascii_lowercase();
    let Some(rest) = user.strip_prefix("yr:instance:") else {
        return user.parse().ok();
    };
    match rest.split_once(":port=") {
        Some((id, port)) => port.parse::<u16>().ok().and(id.parse().ok()),
        None => rest.parse().ok(),
    }
}
