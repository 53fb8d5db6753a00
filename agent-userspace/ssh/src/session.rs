//! Judges the requests of one connection. OpenSSH's PROTOCOL.agent and PROTOCOL.sshsig have the formats.

use serde::{Deserialize, Serialize};

use crate::grant::{Grant, Login};
use crate::wire::{self, EXTENSION, FAILURE, KEYS, LIST, Reader, SIGN, SIGNATURE, SUCCESS};

const BIND: &[u8] = b"session-bind@openssh.com";
const LOGIN_REQUEST: u8 = 50;
/// The length of the longest hash that a key exchange uses.
const MOST_SESSION_BYTES: usize = 64;
const MOST_ACCOUNT_BYTES: usize = 256;

const MALFORMED: &str = "a malformed request";

/// Something to record.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// What it is recorded under.
    pub rule: String,
    /// It may hold a run's own text.
    pub text: String,
    /// Whether a signature is about to be asked for.
    pub is_allowed: bool,
}

impl Event {
    pub(crate) fn refusal(what: &str) -> Self {
        let text = format!("the SSH agent refused {what}");
        Self { rule: "ssh:refused".into(), text, is_allowed: false }
    }
}

/// What lies beyond a session.
pub(crate) trait Outside {
    /// What one of the grant's agents answers. Each session has its own connection to each.
    fn ask(&mut self, agent: usize, request: &[u8]) -> Option<Vec<u8>>;

    /// False if it can't be recorded, and so must not happen.
    fn record(&mut self, event: Event) -> bool;
}

enum Binding<'a> {
    None,
    /// Several hosts can share a key.
    To {
        logins: Vec<&'a Login>,
        host_key: Vec<u8>,
        session: Vec<u8>,
    },
    Refused,
}

/// A key that an agent holds.
struct Held {
    agent: usize,
    key: Vec<u8>,
    comment: Vec<u8>,
}

pub(crate) struct Session<'a, O> {
    grant: &'a Grant,
    binding: Binding<'a>,
    pub(crate) outside: O,
}

impl<'a, O: Outside> Session<'a, O> {
    pub(crate) fn new(grant: &'a Grant, outside: O) -> Self {
        Self { grant, binding: Binding::None, outside }
    }

    pub(crate) fn answer(&mut self, request: &[u8]) -> Vec<u8> {
        let mut reader = Reader(request);
        let answer = match reader.byte() {
            Some(LIST) => Ok(self.list()),
            Some(SIGN) => self.sign(request, reader),
            Some(EXTENSION) if reader.string() == Some(BIND) => self.bind(request, reader),
            // Clients try these to learn what an agent supports.
            Some(EXTENSION) => Ok(vec![FAILURE]),
            _ => Err("to add, remove or lock keys".into()),
        };
        answer.unwrap_or_else(|what| {
            self.outside.record(Event::refusal(&what));
            vec![FAILURE]
        })
    }

    fn bind(&mut self, request: &[u8], mut reader: Reader<'_>) -> Result<Vec<u8>, String> {
        let before = std::mem::replace(&mut self.binding, Binding::Refused);
        let [host_key, session, signature] = reader.strings().ok_or(MALFORMED)?;
        if reader.0 != [0] || !matches!(before, Binding::None) {
            return Err("to be forwarded to another host".into());
        }
        if session.len() > MOST_SESSION_BYTES {
            return Err(MALFORMED.into());
        }
        let logins = self.grant.logins.iter();
        let logins =
            Vec::from_iter(logins.filter(|it| it.known.has_signed(host_key, session, signature)));
        if logins.is_empty() {
            let key = wire::fingerprint(host_key);
            return Err(format!("a login to a host that no --ssh names, whose key is {key}"));
        }
        // A key that was added with `ssh-add -h` needs this. Other agents may not know it.
        (0..self.grant.agents.len()).for_each(|agent| drop(self.outside.ask(agent, request)));
        self.binding = Binding::To { logins, host_key: host_key.into(), session: session.into() };
        Ok(vec![SUCCESS])
    }

    /// The keys that this connection could use. Those that the user's settings name come first.
    fn usable(&mut self) -> Vec<Held> {
        let (logins, signing_key) = match &self.binding {
            Binding::None => {
                (self.grant.logins.iter().collect(), self.grant.signing_key.as_deref())
            }
            Binding::To { logins, .. } => (logins.clone(), None),
            Binding::Refused => return Vec::new(),
        };
        let mut usable: Vec<Held> = Vec::new();
        for agent in 0..self.grant.agents.len() {
            let answer = self.outside.ask(agent, &[LIST]).unwrap_or_default();
            for [key, comment] in wire::listed(&answer) {
                if (signing_key == Some(key) || logins.iter().any(|it| it.may_use(agent, key)))
                    && usable.iter().all(|held| held.key != key)
                {
                    usable.push(Held { agent, key: key.into(), comment: comment.into() });
                }
            }
        }
        let named = Vec::from_iter(logins.iter().flat_map(|login| &login.keys));
        usable.sort_by_key(|held| named.iter().take_while(|key| ***key != held.key).count());
        usable
    }

    fn list(&mut self) -> Vec<u8> {
        let usable = self.usable();
        let mut answer = [&[KEYS], &(usable.len() as u32).to_be_bytes()[..]].concat();
        answer.extend(usable.iter().flat_map(|held| wire::strings(&[&held.key, &held.comment])));
        answer
    }

    fn sign(&mut self, request: &[u8], mut reader: Reader<'_>) -> Result<Vec<u8>, String> {
        let [key, data] = reader.strings().ok_or(MALFORMED)?;
        reader.number().and_then(|_flags| reader.end()).ok_or(MALFORMED)?;
        let held = self.usable().into_iter().find(|held| held.key == key);
        let (agent, print) = (held.map(|held| held.agent), wire::fingerprint(key));
        let (rule, what) = match data.strip_prefix(b"SSHSIG") {
            Some(rest) => ("ssh:signature", self.judge_for_git(key, Reader(rest))?),
            None => ("ssh:login", self.judge_login((agent, key), Reader(data))?),
        };
        let what = format!("{what} with the key {print}");
        let agent = agent.ok_or_else(|| format!("to sign {what}, which no agent holds"))?;
        let event = Event { rule: rule.into(), text: format!("sign {what}"), is_allowed: true };
        if !self.outside.record(event) {
            return Ok(vec![FAILURE]);
        }
        let answer = self.outside.ask(agent, request).filter(|it| it.first() == Some(&SIGNATURE));
        answer.ok_or_else(|| format!("to sign {what}, as your own agent did"))
    }

    fn judge_for_git(&self, key: &[u8], mut data: Reader<'_>) -> Result<String, String> {
        let [namespace, _reserved, method, hash] = data.strings().ok_or(MALFORMED)?;
        let method = match (method, hash.len(), data.end()) {
            (b"sha256", 32, Some(())) => "SHA-256",
            (b"sha512", 64, Some(())) => "SHA-512",
            _ => return Err(MALFORMED.into()),
        };
        if namespace != b"git" {
            return Err("to sign a file for anything but git".into());
        }
        if self.grant.signing_key.as_deref() != Some(key) {
            return Err("to sign for git with a key that isn't your user.signingKey".into());
        }
        let hash = String::from_iter(hash.iter().map(|byte| format!("{byte:02x}")));
        Ok(format!("the git object whose {method} is {hash}"))
    }

    fn judge_login(
        &self,
        (agent, key): (Option<usize>, &[u8]),
        data: Reader<'_>,
    ) -> Result<String, String> {
        let (asked, account, named_host) =
            read_login(data, key).ok_or("to sign what is neither a login nor for git")?;
        let Binding::To { logins, host_key, session } = &self.binding else {
            return Err("a login that isn't bound to a host, as those of OpenSSH 8.9 are".into());
        };
        if asked != session || named_host.is_some_and(|named| named != host_key) {
            return Err("a login in another session than the one that the host signed".into());
        }
        let account = String::from_utf8_lossy(account);
        let is_granted = |login: &&&Login| {
            login.account.as_ref().is_none_or(|only| *only == account)
                && agent.is_some_and(|agent| login.may_use(agent, key))
        };
        let login = logins.iter().find(is_granted);
        let what = login.map(|login| format!("a login to {} as {account}", login.host));
        what.ok_or_else(|| format!("a login as {account}: --ssh is for another account or key"))
    }
}

/// The session, the account and, where it is named, the host's key.
type LoginRequest<'a> = (&'a [u8], &'a [u8], Option<&'a [u8]>);

fn read_login<'a>(mut data: Reader<'a>, key: &[u8]) -> Option<LoginRequest<'a>> {
    let (session, kind) = (data.string()?, data.byte()?);
    let ([account, service, method], is_signed) = (data.strings()?, data.byte()?);
    let [_algorithm, named_key] = data.strings()?;
    let host_key = match method {
        b"publickey" => None,
        b"publickey-hostbound-v00@openssh.com" => Some(data.string()?),
        _ => return None,
    };
    data.end()?;
    let is_login = (kind, service, is_signed) == (LOGIN_REQUEST, b"ssh-connection", 1);
    (is_login && named_key == key && account.len() <= MOST_ACCOUNT_BYTES)
        .then_some((session, account, host_key))
}

#[cfg(test)]
mod tests;
