//! The machine's users and groups. They come from `/etc/passwd` and `/etc/group` themselves, since a
//! static executor cannot load the C library's name services. Everything here blocks.

use std::collections::HashMap;
use std::io;

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) id: u32,
    pub(crate) group: u32,
    pub(crate) home: String,
    pub(crate) shell: String,
}

impl Account {
    pub(crate) fn find(is_wanted: impl FnMut(&Self) -> bool) -> io::Result<Option<Self>> {
        Ok(Self::find_in(&std::fs::read(USERS)?, is_wanted))
    }

    fn find_in(file: &[u8], is_wanted: impl FnMut(&Self) -> bool) -> Option<Self> {
        // Anyone's full name may be in an older encoding.
        let text = String::from_utf8_lossy(file);
        text.lines().filter_map(Self::parse).find(is_wanted)
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, _, id, group, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.to_owned(),
            id: id.parse().ok()?,
            group: group.parse().ok()?,
            home: home.to_owned(),
            shell: shell.to_owned(),
        })
    }
}

pub(crate) fn group_named(name: &str) -> Option<u32> {
    groups_where(&|group, _| group == name).next()
}

/// The groups that list `user` as a member.
pub(crate) fn groups_of(user: &str) -> impl Iterator<Item = u32> + use<> {
    groups_where(&|_, members| members.split(',').any(|member| member == user))
}

/// `is_wanted` gets each group's name and members.
fn groups_where(is_wanted: &dyn Fn(&str, &str) -> bool) -> std::vec::IntoIter<u32> {
    let file = std::fs::read(GROUPS).unwrap_or_default();
    let id = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, id, members] if is_wanted(name, members) => id.parse().ok(),
        _ => None,
    };
    Vec::from_iter(String::from_utf8_lossy(&file).lines().filter_map(id)).into_iter()
}

/// The names of the users, or of the groups, by ID.
pub(crate) struct Names(HashMap<u32, String>);

impl Names {
    pub(crate) fn of_users() -> Self {
        Self::read(USERS)
    }

    pub(crate) fn of_groups() -> Self {
        Self::read(GROUPS)
    }

    pub(crate) fn get(&self, id: u32) -> Option<&str> {
        self.0.get(&id).map(String::as_str)
    }

    pub(crate) fn or_number(&self, id: u32) -> String {
        self.get(id).map_or_else(|| id.to_string(), str::to_owned)
    }

    /// An image need not have the file, and then no ID has a name.
    fn read(path: &str) -> Self {
        let file = std::fs::read(path).unwrap_or_default();
        let entry = |line: &str| {
            let mut fields = line.split(':');
            let name = fields.next()?.to_owned();
            Some((fields.nth(1)?.parse().ok()?, name))
        };
        // Backwards, so that the first of several names for an ID wins.
        let text = String::from_utf8_lossy(&file);
        Self(text.lines().rev().filter_map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Account;

    #[test]
    fn an_account_is_found_among_odd_lines() {
        let file = b"# a note\n+::::::\nann:x:7:7:Ren\xe9e:/home/ann:/bin/zsh\r\nbob:x:8:8:::\n";
        let ann = Account {
            name: "ann".into(),
            id: 7,
            group: 7,
            home: "/home/ann".into(),
            shell: "/bin/zsh".into(),
        };
        assert_eq!(Account::find_in(file, |found| found.id == 7), Some(ann));
        assert_eq!(Account::find_in(file, |found| found.id == 9), None);
    }
}
