//! Tells a request for a model from any other.

use cerco_model::{Api, Habits};
use hyper::http::request::Parts;
use hyper::{Method, header};

use crate::proxy::connection::Connection;
use crate::proxy::headers::tokens;
use crate::proxy::path;

/// Where a request that may cost something is going.
#[derive(Clone)]
pub(in crate::proxy) struct Route {
    /// None if it is no format that cerco knows.
    pub(super) api: Option<Api>,
    pub(super) host: String,
    /// The model in its path, or "".
    pub(super) model: String,
    pub(super) is_subscription: bool,
    pub(in crate::proxy) is_upgrade: bool,
}

impl Route {
    /// `head` has been judged, and has its real credentials. `verified` is its server's name under TLS.
    pub(in crate::proxy) fn of(
        connection: &Connection,
        verified: Option<&str>,
        head: &Parts,
    ) -> Option<Self> {
        let server = match verified {
            Some(name) => connection.run.models.settings.secure_server(name)?,
            None => connection.plain_model_server()?,
        };
        let is_upgrade = tokens(&head.headers, header::UPGRADE).next().is_some();
        let overrides = || crate::proxy::request::overrides_method(&head.headers);
        if !is_upgrade
            && [Method::GET, Method::HEAD, Method::OPTIONS, Method::DELETE].contains(&head.method)
            && !overrides()
        {
            return None;
        }
        let normal = path::normalise(head.uri.path());
        let readings = [&*normal, &path::lenient(&normal)];
        let found = readings.iter().find_map(|path| Api::of(path));
        let found = found.filter(|(api, _)| !is_upgrade || *api == Api::Responses);
        let is_free =
            |path: &&str| !path.starts_with(&server.folder) || Habits::is_free(&server.host, path);
        if found.is_none() && readings.iter().all(is_free) {
            return None;
        }
        let login = head.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        let token = login.unwrap_or_default().trim_start_matches("Bearer ");
        Some(Self {
            api: found.map(|(api, _)| api),
            host: if server.is_secure { server.host.clone() } else { server.authority() },
            model: found.map(|(_, model)| model.into()).unwrap_or_default(),
            is_subscription: Habits::is_subscription(&server.host, token),
            is_upgrade,
        })
    }

    /// Whether it is in a format that cerco knows.
    pub(in crate::proxy) fn is_read(&self) -> bool {
        self.api.is_some()
    }
}
