//! Writes untrusted text into Cedar so that it stays text.

use cerco_core::Action;
use cerco_core::event::Resource;

/// A string literal, with its quotes.
pub fn string(text: &str) -> String {
    format!("\"{}\"", text.escape_debug())
}

/// The part of a `like` pattern that matches exactly `text`, without quotes.
pub fn pattern(text: &str) -> String {
    text.escape_debug().to_string().replace('*', "\\*")
}

/// A condition that holds when `subject`, such as `resource`, is `path`. The path may start with
/// `~` or `.`. Cedar can't name one that isn't UTF-8.
pub fn path_is(subject: &str, path: &[u8]) -> Option<String> {
    let path = str::from_utf8(path).ok()?;
    Some(if path.contains('*') {
        format!("{subject}.path like \"{}\"", pattern(path))
    } else {
        format!("{subject} == Path::{}", string(path))
    })
}

/// Like [`path_is`], for `path` and everything beneath it.
pub fn path_in(subject: &str, path: &[u8]) -> Option<String> {
    let path = str::from_utf8(path).ok()?;
    Some(if path.contains('*') {
        format!("({subject}.path like \"{0}\" || {subject}.path like \"{0}/*\")", pattern(path))
    } else {
        format!("{subject} in Path::{}", string(path))
    })
}

/// The permit that allows this action on this resource and as little else as is useful. For a
/// lookup, which has no port yet, that is HTTPS to the name. None if no permit could.
pub fn narrowest_permit(id: &str, action: Action, resource: &Resource) -> Option<String> {
    let host_is = |host: &str| format!("resource.host like \"{}\"", pattern(host));
    let host_is = |host: &str| {
        if host.contains('*') {
            host_is(host)
        } else {
            format!("resource.host == {}", string(host))
        }
    };
    let (action, mut condition) = match (action, resource) {
        (Action::Http | Action::System | Action::Tool, _) => return None,
        (Action::Resolve, Resource::Name { host, .. }) => (
            Action::Connect,
            format!("{} && resource.port == 443 && resource.protocol == \"tcp\"", host_is(host)),
        ),
        (
            _,
            Resource::File { path, .. }
            | Resource::Program { path, .. }
            | Resource::Socket { path, .. },
        ) => (action, path_is("resource", path)?),
        (_, Resource::Endpoint { host, ip, port, protocol, .. }) => {
            let place = match host.as_str() {
                "" => format!("resource.ip == ip(\"{}\")", ip.to_canonical()),
                host => host_is(host),
            };
            let protocol = string(protocol.name());
            (
                action,
                format!("{place} && resource.port == {port} && resource.protocol == {protocol}"),
            )
        }
        _ => return None,
    };
    if let Resource::Socket { same_run: true, .. } | Resource::Endpoint { same_run: true, .. } =
        resource
        && action != Action::Listen
    {
        condition += " && context.sameRun";
    }
    Some(format!(
        "@id({})\npermit (principal, action == Action::\"{}\", resource)\nwhen {{ {condition} }};\n",
        string(id),
        action.name()
    ))
}

/// Joins conditions with `||`, in groups so that a long list isn't nested deeply.
pub fn any_of(conditions: &[String]) -> String {
    const GROUP: usize = 24;
    const SEPARATOR: &str = " ||\n  ";
    if conditions.len() <= GROUP {
        return conditions.join(SEPARATOR);
    }
    any_of(&Vec::from_iter(conditions.chunks(GROUP).map(|it| format!("({})", it.join(SEPARATOR)))))
}

/// Items of a Cedar set, wrapped into lines.
pub fn set(items: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = vec![];
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < 92 => *line += &format!(", {item}"),
            _ => lines.push(item),
        }
    }
    match &lines[..] {
        [line] if line.len() < 72 => format!("[{line}]"),
        _ => format!("[\n    {}\n  ]", lines.join(",\n    ")),
    }
}
