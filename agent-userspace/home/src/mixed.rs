//! Takes the tokens out of a file of settings, such as `.npmrc`, and leaves all else.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cerco_net::is_credential;
use percent_encoding::percent_decode_str;

/// Stands for a token that no host is given.
pub(crate) const WITHHELD: &str = "cerco-withheld";

/// Gives the placeholder for a label and a real value that belong below a host and a path, if the
/// proxy will supply it there.
pub(crate) type Supply<'a> = dyn FnMut(&str, &str, (&str, &str)) -> Option<String> + 'a;

/// Whether a setting, in whatever style its name is written, holds a credential. One that names a
/// variable or is a placeholder holds none.
pub(crate) fn holds_credential(name: &str, value: &str) -> bool {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && words.ends_with(|it: char| it.is_ascii_lowercase()) {
            words.push('_');
        }
        words.push(if letter.is_ascii_alphanumeric() { letter } else { '_' });
    }
    let is_variable = value.starts_with("${") && value.find('}') == Some(value.len() - 1);
    !is_variable && !value.contains("cerco-") && is_credential(&words, value)
}

/// Whether a value is neither a path, nor so short that it is a switch or a name.
pub(crate) fn may_be_secret(value: &str) -> bool {
    value.len() >= 8 && !value.starts_with(['/', '~'])
}

/// Comments are left out, since old tokens are often kept in them.
pub(crate) fn conceal(text: &str, supply: &mut Supply<'_>) -> String {
    if text.trim_start().starts_with('<') {
        return conceal_elements(text);
    }
    let (mut result, mut secret_goes_on) = (String::new(), None);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';', '!'])) {
        if let Some(end) = secret_goes_on {
            let goes_on = if end == '\\' { line.ends_with(end) } else { !line.contains(end) };
            secret_goes_on = goes_on.then_some(end);
            continue;
        }
        let mut line = conceal_urls(line, supply);
        if let Some((name, value)) = assignment(&line)
            && holds_credential(name.rsplit(':').next().unwrap_or(name), &line[value.clone()])
        {
            let quote = line[..value.start].chars().next_back().filter(|it| "\"'".contains(*it));
            let open_quote = quote.filter(|quote| !line[value.start..].contains(*quote));
            secret_goes_on = open_quote.or(line.ends_with('\\').then_some('\\'));
            let shown = scoped_token(name, &line[value.clone()], supply);
            let end = if secret_goes_on.is_some() { line.len() } else { value.end };
            line.replace_range(value.start..end, shown.as_deref().unwrap_or(WITHHELD));
            line.extend(open_quote);
        }
        result.extend([&line, "\n"]);
    }
    result
}

/// The name in `name = "value"`, `name: value` or `name value`, and where the value is.
fn assignment(line: &str) -> Option<(&str, Range<usize>)> {
    let start = line.len() - line.trim_start().trim_start_matches("export ").trim_start().len();
    let ends_name: &[char] =
        if line[start..].starts_with(['/', '@']) { &['=', ' '] } else { &['=', ':', ' ', '\t'] };
    let end = start + line[start..].find(ends_name)?;
    let value = line[end..].trim_start().trim_start_matches(['=', ':']).trim_start();
    let length = match value.chars().next()? {
        quote @ ('"' | '\'') => {
            let (start, inner) = (line.len() - value.len() + 1, &value[1..]);
            return Some((
                line[..end].trim(),
                start..start + inner.rfind(quote).unwrap_or(inner.len()),
            ));
        }
        // Only npm's lines, which name their registry, are known to end in comments.
        _ if line[start..].starts_with('/') => value.find([';', '#']).unwrap_or(value.len()),
        _ => value.len(),
    };
    let at = line.len() - value.len();
    Some((&line[start..end], at..at + value[..length].trim_end().len()))
}

/// The placeholder for npm's `//host/path/:name=value`.
fn scoped_token(name: &str, value: &str, supply: &mut Supply<'_>) -> Option<String> {
    let (address, kind) = name.strip_prefix("//")?.rsplit_once(':')?;
    if kind != "_password" {
        return supply(name, value, host_and_path(address));
    }
    let password = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
    Some(STANDARD.encode(supply(name, &password, host_and_path(address))?))
}

fn host_and_path(address: &str) -> (&str, &str) {
    let (host, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    (host.split(':').next().unwrap_or(host), path)
}

/// Replaces the password in each URL, or the user's name where that stands alone.
fn conceal_urls(line: &str, supply: &mut Supply<'_>) -> String {
    let mut pieces = line.split("://");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        result += "://";
        let url = piece.split([' ', '"', '\'', '<']).next().unwrap_or(piece);
        let authority = url.split('/').next().unwrap_or(url);
        let is_name = |user: &str| result.ends_with("ssh://") && !user.contains(':');
        let is_secret = |(user, _): &(&str, _)| !user.contains("${") && !is_name(user);
        let Some((user, _)) = authority.rsplit_once('@').filter(is_secret) else {
            result += piece;
            continue;
        };
        let (name, secret) = user.split_at(user.find(':').map_or(0, |colon| colon + 1));
        let address = &url[user.len() + 1..];
        // A Python index keeps its files beside its pages.
        let (host, path) = host_and_path(address.trim_end_matches('/').trim_end_matches("simple"));
        let real = percent_decode_str(secret).decode_utf8_lossy();
        let shown = supply(&format!("{name}@{address}"), &real, (host, path));
        result.extend([name, shown.as_deref().unwrap_or(WITHHELD), &piece[user.len()..]]);
    }
    result
}

/// The same for XML, where a header's `value` is often a token.
fn conceal_elements(text: &str) -> String {
    let mut pieces = text.split("<!--");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once("-->").map_or("", |(_, after)| after));
    let text: String = [first].into_iter().chain(rest).collect();
    let (mut result, mut rest) = (String::new(), conceal_urls(&text, &mut |_, _, _| None));
    let mut at = 0;
    while let Some(end) = rest[at..].find('>').map(|end| at + end + 1) {
        let tag = rest[at..end - 1].rsplit('<').next().unwrap_or_default();
        let name = tag.split_whitespace().next().unwrap_or_default().to_owned();
        result += &rest[at..end];
        at = end;
        let ends = if rest[at..].trim_start().starts_with("<![CDATA[") { "]]>" } else { "<" };
        let length = rest[at..].find(ends).map_or(0, |length| length + ends.len() / 3 * 3);
        let value = rest[at..at + length].trim();
        if !name.starts_with('/')
            && holds_credential(if name == "value" { "token" } else { &name }, value)
        {
            result += WITHHELD;
            at += length;
        }
    }
    result + &rest.split_off(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concealed(text: &str) -> String {
        conceal(text, &mut |_, real, (host, path)| {
            Some(format!("cerco-{}-{host}{path}", real.len()))
        })
    }

    #[test]
    fn tokens_go_and_settings_stay() {
        for (text, expected) in [
            (
                "ignore-scripts=true\r\nalways-auth = true",
                "ignore-scripts=true\nalways-auth = true",
            ),
            ("@acme:registry=https://r.test/npm/", "@acme:registry=https://r.test/npm/"),
            ("; old //r.test/:_authToken=SECRET\na=b", "a=b"),
            (
                "//r.test:8443/npm/:_authToken = \"SECRET\"",
                "//r.test:8443/npm/:_authToken = \"cerco-6-r.test/npm/\"",
            ),
            (" //r.test/:_authToken=SECRET ; mine", " //r.test/:_authToken=cerco-6-r.test/ ; mine"),
            ("//r.test/:_password=U0VDUkVU", "//r.test/:_password=Y2VyY28tNi1yLnRlc3Qv"),
            ("//r.test/:_authToken=${NPM_TOKEN}", "//r.test/:_authToken=${NPM_TOKEN}"),
            ("//r.test/:keyfile=/a/b", "//r.test/:keyfile=/a/b"),
            ("[url \"ssh://git@g.test/\"]", "[url \"ssh://git@g.test/\"]"),
            ("_auth=SECRET", "_auth=cerco-withheld"),
            (
                "  https://me:SEC%40RET@p.test/a/simple/",
                "  https://me:cerco-7-p.test/a/@p.test/a/simple/",
            ),
            (
                "signingKey: SECRET\\\n  MORE\norg.gradle.daemon=true",
                "signingKey: cerco-withheld\norg.gradle.daemon=true",
            ),
            ("export A_TOKEN='SECRET\nMORE'\nB=1", "export A_TOKEN='cerco-withheld'\nB=1"),
            ("gpr.key SECRET", "gpr.key cerco-withheld"),
        ] {
            assert_eq!(concealed(text), format!("{expected}\n"));
        }
        let xml = "<s><!-- <password>OLD</password> --><id>a</id><password> SECRET </password>\
            <value><![CDATA[SEC<RET]]></value><url>https://me:SECRET@m.test</url></s>\n";
        let expected = "<s><id>a</id><password>cerco-withheld</password>\
            <value>cerco-withheld</value><url>https://me:cerco-withheld@m.test</url></s>\n";
        assert_eq!(concealed(xml), expected);
    }
}
