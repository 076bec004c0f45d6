//! Which names can follow `Host`. Whoever creates or enrols an instance chooses its name, and a
//! `Host` line captures every connection to what it matches.

use towline_shared::InstanceId;

pub(super) const SHARED: &str = "another instance has the same name";

/// The error is why `name` cannot be an alias.
pub(super) fn check(name: &str) -> Result<(), &'static str> {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
        return Err("an alias is a letter or digit, and then letters, digits, - and _");
    }
    if name.contains('.') || name.eq_ignore_ascii_case("localhost") {
        return Err("it could be a real host's name");
    }
    match name.parse::<InstanceId>() {
        Ok(_) => Err("it could be another instance's ID"),
        Err(_) => Ok(()),
    }
}

/// Names that this makes equal are one host to programs that put host names in lower case.
pub(super) fn folded(name: &str) -> String {
    name.to_lowercase()
}
