//! A resource as stored text.

use std::net::SocketAddr;

use cerco_core::event::Resource;
use cerco_core::story::tool_name;

use super::redact::Redactor;
use crate::Detail;

/// `longest` is the most bytes of a command line.
pub(super) fn describe(
    resource: Resource,
    redactor: &Redactor,
    longest: usize,
) -> (String, Option<Detail>) {
    let text = |string: String| redactor.text(string.into_bytes());
    match resource {
        Resource::File { path, context } => {
            (redactor.text(path), (context.bits() != 0).then_some(Detail::File(context)))
        }
        Resource::Program { path, command, mut arguments, context } => {
            // What counts as a credential depends on the command.
            arguments.insert(0, command);
            let mut arguments = redactor.words(arguments, longest);
            let command = arguments.remove(0);
            (redactor.text(path), Some(Detail::Program { command, arguments, context }))
        }
        Resource::Socket { path, same_run } => {
            (redactor.text(path), Some(Detail::Socket { same_run }))
        }
        Resource::Endpoint { host, ip, port, protocol, same_run } => {
            let host = text(host);
            let name = match host.as_str() {
                "" => SocketAddr::new(ip, port).to_string(),
                host => format!("{host}:{port}"),
            };
            (name, Some(Detail::Endpoint { host, ip, port, protocol, same_run }))
        }
        Resource::Http { scheme, host, port, method, path, query } => {
            let (scheme, host, method) = (text(scheme), text(host), text(method));
            let path = redactor.phrase(path.into_bytes());
            let query = redactor.phrase(format!("?{query}").into_bytes());
            let query = query.strip_prefix('?').unwrap_or(&query).to_owned();
            let usual = matches!((scheme.as_str(), port), ("http", 80) | ("https", 443));
            let port_part = if usual { String::new() } else { format!(":{port}") };
            let mark = if query.is_empty() { "" } else { "?" };
            let name = format!("{method} {scheme}://{host}{port_part}{path}{mark}{query}");
            (name, Some(Detail::Http { scheme, host, port, method, path, query }))
        }
        Resource::Name { host, addresses } => (text(host), Some(Detail::Name { addresses })),
        Resource::Other { text } => (redactor.phrase(text.into_bytes()), Some(Detail::Other)),
        Resource::Tool { server, name } => {
            let (server, name) = (text(server), text(name));
            (tool_name(&server, &name), Some(Detail::Tool { server, name }))
        }
        Resource::Step(_) => (String::new(), Some(Detail::Other)),
    }
}
