//! Tests that are valid Cedar but can never match, so that their author meant something else.

use std::net::IpAddr;

use cerco_core::{Action, Protocol};

use super::formula::Field;
use super::network::Network;
use super::pattern::{Pattern, special_root};
use super::value::Linear;
use crate::Error;

fn never(why: &str, hint: impl Into<String>) -> Result<(), Error> {
    Err(Error::new(format!("this can never match: {why}")).hint(hint))
}

/// Checks a string that is compared with `==`.
pub(super) fn literal(field: Field, text: &str) -> Result<(), Error> {
    let wildcards_are_usual = matches!(
        field,
        Field::Path
            | Field::Name
            | Field::Host
            | Field::Command
            | Field::UrlPath
            | Field::Tool
            | Field::Server
    );
    if wildcards_are_usual && text.contains('*') {
        return never(
            "`*` is a wildcard only after `like`",
            "use `like` instead of `==`; there, `\\*` is a real asterisk",
        );
    }
    Ok(())
}

pub(super) fn pattern(action: Action, field: Field, pattern: &Pattern) -> Result<(), Error> {
    let has = |test: fn(char) -> bool| pattern.pieces().iter().any(|piece| piece.contains(test));
    let instead = |change: fn(&str) -> String| format!("write {}", change(&pattern.to_cedar()));
    let head = pattern.head();
    let starts_open = head.is_empty() && !pattern.is_exact();
    match field {
        Field::Path | Field::ProgramPath if special_root(head).is_some() => Ok(()),
        Field::Path | Field::ProgramPath if !starts_open && !head.starts_with('/') => never(
            "paths are absolute",
            "start with \"/\", \"./\" (the workspace), \"~/\" (the home) or \"$GIT_DIR/\"",
        ),
        Field::Path | Field::ProgramPath if pattern.tail().ends_with('/') && pattern.len() > 2 => {
            never("a path doesn't end in `/`", "end the pattern with `/*` for what a folder holds")
        }
        Field::Path | Field::ProgramPath if has(|c| c == '\0') => {
            never("a path holds no NUL", "remove the `\\0`")
        }
        Field::Name | Field::ProgramName | Field::Command if has(|c| c == '/') => {
            never("this is only the last part of a path", "test `.path` to match folders too")
        }
        Field::Host | Field::Scheme if has(|c| c.is_ascii_uppercase()) => {
            never("hosts and schemes are in lower case", instead(str::to_lowercase))
        }
        Field::Host if has(|c| !c.is_ascii()) => {
            never("host names are ASCII", "write the name in its xn-- form")
        }
        Field::Host if pattern.is_exact() && head.parse::<IpAddr>().is_ok() => match action {
            Action::Http => Ok(()),
            _ => never("`host` is a name", format!("write `resource.ip == ip(\"{head}\")`")),
        },
        Field::Host if has(|c| c == '/' || c == ':' || c == ' ') => never(
            "`host` is a bare name",
            "leave out the scheme, port and path; test the port with `resource.port`",
        ),
        Field::Host if pattern.tail().ends_with('.') || head.starts_with('.') => never(
            "a host has no dot at either end",
            "write \"example.com\", or `like \"*.example.com\"` for the names beneath it",
        ),
        Field::Scheme if !pattern.matches("http") && !pattern.matches("https") => {
            never("there is no such scheme", "a scheme is \"http\" or \"https\"")
        }
        Field::Method if has(|c| c.is_ascii_lowercase()) => {
            never("methods are in capitals", instead(str::to_uppercase))
        }
        Field::Tool if head.starts_with("mcp__") => never(
            "a tool's name is without its server's",
            "for mcp__github__merge, test `resource.server == \"github\"` and `resource.name == \"merge\"`",
        ),
        Field::UrlPath if !starts_open && !head.starts_with('/') => {
            never("a URL's path starts with `/`", "add the `/`")
        }
        _ => Ok(()),
    }
}

pub(super) fn protocol(pattern: &Pattern) -> Result<(), Error> {
    if Protocol::ALL.iter().any(|protocol| pattern.matches(protocol.name())) {
        return Ok(());
    }
    never("there is no such protocol", "a protocol is \"tcp\", \"udp\" or \"icmp\", in lower case")
}

/// Checks the two sides of `==`.
pub(super) fn port(left: Linear, right: Linear) -> Result<(), Error> {
    let is_port = left.scale == 1 && left.offset == 0;
    if is_port && right.scale == 0 && u16::try_from(right.offset).is_err() {
        return never("there is no such port", "ports go from 0 to 65535");
    }
    Ok(())
}

pub(super) fn network(network: Network) -> Result<(), Error> {
    if network.is_mapped() {
        return never("an IPv4-mapped address is judged as IPv4", "write the IPv4 address");
    }
    Ok(())
}

/// Checks an `ip` that is compared with `==`.
pub(super) fn address(network: Network) -> Result<(), Error> {
    if !network.is_single() {
        return never("an address doesn't equal a range", "use `resource.ip.isInRange(…)`");
    }
    Ok(())
}
