//! An agent's OAuth tokens, which change while it runs.
//!
//! A placeholder names the place where a token is kept, not its value. So it stays good when this
//! run, another run, or the agent outside cerco has refreshed the login.

use std::collections::BTreeMap;

use hyper::header::{self, HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::Scrubber;

/// Whose login it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Store {
    /// The user's, in the agent's own file.
    User,
    /// One that a run signed in to. The run chose the account, so only its workspace uses it.
    Workspace,
}

/// A kind of token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Token {
    Access,
    Refresh,
    Id,
    /// An API key that was made with an access token.
    Key,
}

/// Real values, by their place.
pub type Tokens = BTreeMap<(Store, Token), String>;

/// What the proxy asks of a [`Keeper`].
#[derive(Serialize, Deserialize)]
pub enum Errand {
    Read,
    /// Keeps every other run from refreshing, unless one is at it.
    Lock,
    Unlock,
    /// New tokens, and for how many seconds the access token is good.
    Save(Store, Vec<(Token, String)>, Option<u64>),
}

/// Reads and writes the files that hold logins.
pub trait Keeper: Send + Sync {
    /// Gives the agent's tokens as they are now. None if it can't have the lock yet.
    fn ask(&self, agent: &str, errand: Errand) -> anyhow::Result<Option<Tokens>>;
}

/// Where an agent uses its tokens, and where it gets them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub agent: String,
    /// All that get its access token, the hosts of `endpoints` included.
    pub hosts: Vec<String>,
    /// A host with a path, and the field of the answer that holds a new API key, or else "".
    pub endpoints: Vec<(String, String)>,
}

impl Store {
    /// What every placeholder for this store contains.
    pub fn mark(self) -> &'static str {
        match self {
            Self::User => "cerco-login-user-",
            Self::Workspace => "cerco-login-workspace-",
        }
    }

    pub(crate) fn mark_of(self, token: Token) -> String {
        format!("{}{token:?}", self.mark()).to_lowercase()
    }

    /// What a run gets for `real`. It keeps what agents read and is no secret: the kind that a
    /// prefix shows, and the claims of a JWT. Its end changes with `real`, as agents expect.
    pub fn placeholder(self, token: Token, real: &str) -> String {
        let is_jwt = real.starts_with("eyJ") && real.matches('.').count() == 2;
        let kind = real.match_indices('-').nth(2).filter(|(at, _)| *at < 14);
        let public = match real.rfind('.') {
            Some(dot) if is_jwt => dot + 1,
            _ => kind.filter(|_| real.starts_with("sk-ant-")).map_or(0, |(at, _)| at + 1),
        };
        let hash = digest(&SHA256, real.as_bytes());
        let version: String = hash.as_ref()[..4].iter().map(|it| format!("{it:02x}")).collect();
        format!("{}{}-{version}", &real[..public], self.mark_of(token))
    }
}

impl Login {
    /// Puts the current tokens into a request's headers. A refresh token never goes there.
    pub(super) fn reveal(
        &self,
        keeper: &dyn Keeper,
        headers: &mut HeaderMap,
        scrubber: &mut Scrubber,
    ) {
        let has_mark = |value: &HeaderValue| {
            let text = value.to_str().unwrap_or_default();
            [Store::User, Store::Workspace].iter().any(|store| text.contains(store.mark()))
        };
        if !headers.values().any(has_mark) {
            return;
        }
        let tokens = keeper.ask(&self.agent, Errand::Read);
        let tokens = tokens.inspect_err(|error| log::warn!("{error:#}")).unwrap_or_default();
        for ((store, token), real) in tokens.unwrap_or_default() {
            let mark = store.mark_of(token);
            for (name, value) in headers.iter_mut() {
                let text = value.to_str().unwrap_or_default();
                let last = text.rfind(' ').map_or(0, |space| space + 1);
                if matches!(token, Token::Access | Token::Key)
                    && name != header::HOST
                    && text[last..].contains(&mark)
                    && let Ok(revealed) = HeaderValue::try_from(format!("{}{real}", &text[..last]))
                {
                    *value = revealed;
                    value.set_sensitive(true);
                }
            }
            scrubber.hide(&real, &mark);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_keeps_only_what_is_public() {
        for (real, start) in [
            ("eyJh.eyJj.signature", "eyJh.eyJj.cerco-login-user-access-"),
            ("sk-ant-oat01-se-cret", "sk-ant-oat01-cerco-login-user-access-"),
            ("a-b-c-d.e.f", "cerco-login-user-access-"),
        ] {
            let placeholder = Store::User.placeholder(Token::Access, real);
            assert_eq!(placeholder.strip_prefix(start).map(str::len), Some(8), "{placeholder}");
        }
    }
}
