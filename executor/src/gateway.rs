//! The sandbox's end of the gateway: a listener for each service and for the proxy, and the variables
//! that lead programs to them. The frontend decides what each connection may do.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Mutex;
use towline_shared::ApiError;
use towline_shared::api::gateway::Configuration;

use crate::ports::{self, Group, Listener, Lobby, Notices, cannot_listen};
use crate::process;

/// What must not be sent to a proxy.
const LOOPBACK: &str = "localhost,127.0.0.1,::1";

pub(crate) struct Gateway {
    listeners: Group,
    /// By service, and `None` for the proxy. They stay for good, since programs that are running have
    /// their addresses.
    ports: Mutex<BTreeMap<Option<String>, u16>>,
}

impl Gateway {
    pub(crate) fn new(lobby: &Arc<Lobby>) -> Self {
        Self {
            listeners: lobby.group(),
            ports: Mutex::default(),
        }
    }

    /// Processes that start from now on get its variables.
    pub(crate) async fn configure(&self, configuration: Configuration) -> Result<(), ApiError> {
        let (mut ports, mut variables) = (self.ports.lock().await, BTreeMap::new());
        let mut in_both_cases = |name: &str, value: &str| {
            for name in [name.to_owned(), name.to_ascii_lowercase()] {
                variables.insert(name, value.to_owned());
            }
        };
        if configuration.proxy {
            let url = self.url(&mut ports, None).await?;
            in_both_cases("HTTP_PROXY", &url);
            in_both_cases("HTTPS_PROXY", &url);
        }
        if configuration.proxy || !configuration.services.is_empty() {
            let own = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
            let own = own.ok().filter(|own| !own.is_empty());
            let all = own.map_or(LOOPBACK.to_owned(), |own| format!("{own},{LOOPBACK}"));
            in_both_cases("NO_PROXY", &all);
        }
        for (service, its_variables) in configuration.services {
            let url = self.url(&mut ports, Some(service)).await?;
            let filled = |(name, value): (String, String)| (name, value.replace("{url}", &url));
            variables.extend(its_variables.into_iter().map(filled));
        }
        process::set_added_variables(variables);
        Ok(())
    }

    pub(crate) fn notices(&self) -> Notices {
        self.listeners.notices()
    }

    async fn url(
        &self,
        ports: &mut BTreeMap<Option<String>, u16>,
        service: Option<String>,
    ) -> Result<String, ApiError> {
        if !ports.contains_key(&service) {
            let (listener, port) = Listener::tcp(0).await.map_err(cannot_listen)?;
            ports::keep_callers_from(port);
            self.listeners.add(listener, service.clone());
            ports.insert(service.clone(), port);
        }
        Ok(format!("http://127.0.0.1:{}", ports[&service]))
    }
}
