//! What the operator allows, held against what an instance has been granted.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_shared::api::gateway::{Configuration, Gateway};
use towline_shared::{ApiError, Reason};

use super::hosts::{Pattern, Target};
use super::service::Service;

/// Of a grant's services, and of its hosts.
const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub(crate) struct Rules {
    /// By their names in lower case.
    pub(super) services: BTreeMap<String, Arc<Service>>,
    pub(super) hosts: Vec<Pattern>,
    pub(super) proxy_tenants: Tenants,
}

/// `None` is every tenant.
#[derive(Default)]
pub(super) struct Tenants(pub(super) Option<Vec<String>>);

/// An instance's side of each decision.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) tenant: String,
    pub(super) asked: Gateway,
    /// Whether the gateway is all the network that it has.
    pub(super) is_isolated: bool,
}

/// Which of a host's addresses the proxy may connect to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Public,
    Any,
}

impl Tenants {
    fn include(&self, tenant: &str) -> bool {
        let named = self.0.as_ref();
        named.is_none_or(|named| named.iter().any(|it| it == tenant))
    }
}

impl Rules {
    /// `asked` in the spelling that is stored, if the tenant may have all of it.
    pub(crate) fn check(&self, tenant: &str, asked: &Gateway) -> Result<Gateway, ApiError> {
        if asked.services.len().max(asked.hosts.len()) > MAX_ENTRIES {
            let message =
                format!("a gateway has at most {MAX_ENTRIES} services, and as many hosts");
            return Err(ApiError::invalid_field(message));
        }
        let (mut checked, mut setters) = (Gateway::default(), BTreeMap::new());
        for name in &asked.services {
            let stored = name.trim().to_lowercase();
            let Some(service) = self.service_of(tenant, &stored) else {
                return Err(forbidden(format!(
                    "the operator offers no service {name:?}"
                )));
            };
            if checked.services.contains(&stored) {
                continue;
            }
            for (variable, value) in &service.variables {
                if let Some((other, its_value)) = setters.insert(variable, (name, value))
                    && (its_value != value || value.contains("{url}"))
                {
                    return Err(ApiError::invalid_field(format!(
                        "the services {other:?} and {name:?} both set {variable}; ask for one of them"
                    )));
                }
            }
            checked.services.push(stored);
        }
        for text in &asked.hosts {
            let pattern = text.parse::<Pattern>().map_err(|cause| {
                ApiError::invalid_field(format!("invalid gateway.hosts: {text:?}: {cause}"))
            })?;
            if !pattern.is_within(self.hosts_of(tenant)) {
                return Err(forbidden(format!("the operator does not allow {pattern}")));
            }
            let stored = pattern.to_string();
            if !checked.hosts.contains(&stored) {
                checked.hosts.push(stored);
            }
        }
        Ok(checked)
    }

    pub(crate) fn service(&self, grant: &Grant, name: &str) -> Result<Arc<Service>, ApiError> {
        let is_granted = grant.asked.services.iter().any(|it| it == name);
        let service = self.service_of(&grant.tenant, name).filter(|_| is_granted);
        let refusal = || forbidden(format!("this sandbox may not use the service {name:?}"));
        service.cloned().ok_or_else(refusal)
    }

    pub(crate) fn reach(&self, grant: &Grant, target: &Target) -> Result<Reach, ApiError> {
        let mut granted = grant.asked.hosts.iter().filter_map(|it| it.parse().ok());
        let allowed = self.hosts_of(&grant.tenant);
        let matches = |pattern: &Pattern| pattern.matches(target);
        if !(granted.any(|it| matches(&it)) && allowed.iter().any(matches)) {
            return Err(forbidden(format!("this sandbox may not reach {target}")));
        }
        Ok(match allowed.iter().any(|it| it.is_exactly(target)) {
            true => Reach::Any,
            false => Reach::Public,
        })
    }

    /// What its executor is told, which holds no key.
    pub(super) fn configuration(&self, grant: &Grant) -> Configuration {
        let services = grant.asked.services.iter().filter_map(|name| {
            let service = self.service_of(&grant.tenant, name)?;
            Some((name.clone(), service.variables.clone()))
        });
        Configuration {
            services: services.collect(),
            // A sandbox with a network of its own would lose it to a proxy that reaches nothing.
            proxy: !grant.asked.hosts.is_empty() || grant.is_isolated,
        }
    }

    fn service_of(&self, tenant: &str, name: &str) -> Option<&Arc<Service>> {
        let service = self.services.get(name);
        service.filter(|service| service.tenants.include(tenant))
    }

    fn hosts_of(&self, tenant: &str) -> &[Pattern] {
        match self.proxy_tenants.include(tenant) {
            true => &self.hosts,
            false => &[],
        }
    }
}

pub(super) fn forbidden(message: String) -> ApiError {
    ApiError::new(Reason::GatewayForbidden, message)
}
