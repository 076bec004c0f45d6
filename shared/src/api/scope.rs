//! What a token allows.

use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Instances,
    FilesRead,
    FilesWrite,
    Input,
    Exec,
    Ports,
}

/// What a route asks of its caller.
#[derive(Debug, Clone, Copy)]
pub enum Access {
    AnyToken,
    Operator,
    Scope(Scope),
    /// `files:read`, or a link. No other access admits a link.
    Download,
    /// Both file scopes, since whether text matches tells what a file holds.
    Edit,
    /// Every scope, on every instance of the tenant.
    Full,
}

impl Scope {
    const ALL: [Self; 6] = [
        Self::Instances,
        Self::FilesRead,
        Self::FilesWrite,
        Self::Input,
        Self::Exec,
        Self::Ports,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Instances => "instances",
            Self::FilesRead => "files:read",
            Self::FilesWrite => "files:write",
            Self::Input => "input",
            Self::Exec => "exec",
            Self::Ports => "ports",
        }
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| scope.name() == name)
    }
}

/// A set of scopes, written as their names with spaces between.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scopes(u8);

impl Scopes {
    pub const ALL: Self = Self((1 << Scope::ALL.len()) - 1);

    /// From a token's claim. Names that mean nothing here allow nothing.
    pub fn from_claim(claim: &str) -> Self {
        claim
            .split(' ')
            .filter_map(Scope::named)
            .fold(Self::default(), Self::with)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn contains(self, scope: Scope) -> bool {
        self == self.with(scope)
    }

    pub fn with(self, scope: Scope) -> Self {
        Self(self.0 | 1 << scope as u8)
    }
}

/// As a person types them: with spaces or commas, in any letter case, and no unknown name.
impl FromStr for Scopes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = text.split([' ', ',']).filter(|name| !name.is_empty());
        names.try_fold(Self::default(), |scopes, name| {
            match Scope::named(&name.to_ascii_lowercase()) {
                Some(scope) => Ok(scopes.with(scope)),
                None => Err(format!(
                    "unknown scope {name:?}; the scopes are: {}",
                    Self::ALL
                )),
            }
        })
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = Scope::ALL.into_iter().filter(|&scope| self.contains(scope));
        f.write_str(&held.map(Scope::name).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_set_round_trips_as_a_claim_and_as_typed() {
        for scopes in (0..=Scopes::ALL.0).map(Scopes) {
            let text = scopes.to_string();
            assert_eq!(Scopes::from_claim(&format!("openid {text}")), scopes);
            assert_eq!(text.to_uppercase().replace(' ', ", ").parse(), Ok(scopes));
        }
    }
}
