//! The files that hold agents' OAuth tokens: the user's own, and those of a sign-in within a run.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use cerco_catalog::{Catalog, Fact, Item};
use cerco_net::login::{Errand, Keeper, Login, Store, Token, Tokens};
use jiff::Timestamp;
use rustix::fs::Access;
use serde_json::Value;

use crate::folder::read_users;
use crate::layout::{Layout, Lock, make_folder};
use crate::mixed::{WITHHELD, holds_credential};

const TOKENS: [(&str, Token); 3] =
    [("access", Token::Access), ("refresh", Token::Refresh), ("id", Token::Id)];

/// What the proxy must know to stand between `agent` and its tokens, if it has any.
pub(crate) fn describe(agent: &str) -> Option<Login> {
    let list = |fact| Catalog::get().of(agent, fact).iter();
    let endpoints = list(Fact::TokenEndpoints).map(Item::halves);
    let endpoints =
        Vec::from_iter(endpoints.map(|(url, field)| (url.to_owned(), field.to_owned())));
    let hosts = list(Fact::Models).chain(list(Fact::Hosts)).map(|host| host.text().to_owned());
    (!endpoints.is_empty()).then(|| Login {
        agent: agent.into(),
        hosts: hosts.collect(),
        endpoints,
    })
}

fn pointer(agent: &str, meaning: &str) -> Option<&'static str> {
    let mut fields = Catalog::get().of(agent, Fact::LoginFields).iter().map(Item::halves);
    fields.find(|(it, _)| *it == meaning).map(|(_, pointer)| pointer)
}

/// Puts placeholders for every token into a login file. `passed` may stay.
pub(crate) fn conceal(agent: &str, login: &mut Value, passed: &[String]) {
    for (meaning, token) in TOKENS {
        let field = pointer(agent, meaning).and_then(|it| login.pointer_mut(it));
        if let Some(Value::String(real)) = field.filter(|it| *it != "") {
            *real = Store::User.placeholder(token, real);
        }
    }
    withhold_others("", login, passed);
}

fn withhold_others(name: &str, value: &mut Value, passed: &[String]) {
    let name = if ["access", "refresh"].contains(&name) { "token" } else { name };
    match value {
        Value::String(text) if holds_credential(name, text) && !passed.contains(text) => {
            *text = WITHHELD.into();
        }
        Value::Array(items) => items.iter_mut().for_each(|it| withhold_others(name, it, passed)),
        Value::Object(table) => {
            table.iter_mut().for_each(|(name, it)| withhold_others(name, it, passed))
        }
        _ => {}
    }
}

/// Reads and saves tokens for one run's proxy.
pub struct LoginFiles {
    layout: Layout,
    agents: Vec<&'static str>,
    locks: Mutex<HashMap<&'static str, Lock>>,
}

impl Keeper for LoginFiles {
    fn ask(&self, agent: &str, errand: Errand) -> Result<Option<Tokens>> {
        let agent = *self.agents.iter().find(|it| **it == agent).context("no such login")?;
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        let users = self.users_file(agent)?;
        match errand {
            Errand::Read => {}
            Errand::Lock if locks.contains_key(agent) => return Ok(None),
            Errand::Lock => match self.lock(agent, &users)? {
                Some(lock) => drop(locks.insert(agent, lock)),
                None => return Ok(None),
            },
            Errand::Unlock => drop(locks.remove(agent)),
            Errand::Save(Store::User, tokens, lifetime) => {
                save_users(agent, &users, tokens, lifetime)
                    .with_context(|| format!("can't save new tokens in {}", users.display()))?;
            }
            Errand::Save(Store::Workspace, tokens, _) => {
                let mut all = self.of_workspace(agent);
                all.extend(tokens);
                save(&self.workspace_file(agent), &serde_json::to_value(all)?)?;
            }
        }
        let login = read_json(&users).unwrap_or_default();
        let of_user = TOKENS.into_iter().filter_map(|(meaning, token)| {
            let real = login.pointer(pointer(agent, meaning)?)?.as_str()?;
            Some(((Store::User, token), real.to_owned()))
        });
        let own =
            self.of_workspace(agent).into_iter().map(|(it, real)| ((Store::Workspace, it), real));
        Ok(Some(of_user.chain(own).filter(|(_, real)| !real.is_empty()).collect()))
    }
}

impl LoginFiles {
    pub(crate) fn new(layout: Layout, agents: Vec<&'static str>) -> Self {
        Self { layout, agents, locks: Mutex::default() }
    }

    /// Where a link leads, since that is what must be replaced.
    fn users_file(&self, agent: &str) -> Result<PathBuf> {
        let login = Catalog::get().of(agent, Fact::Logins).first().context("no such login")?;
        let path = self.layout.users(agent, login.text());
        Ok(path.canonicalize().unwrap_or(path))
    }

    fn workspace_file(&self, agent: &str) -> PathBuf {
        self.layout.records.join(format!("{agent}.login"))
    }

    fn of_workspace(&self, agent: &str) -> BTreeMap<Token, String> {
        let saved = read_json(&self.workspace_file(agent));
        saved.and_then(|it| serde_json::from_value(it).ok()).unwrap_or_default()
    }

    /// One lock serves all of the user's runs.
    fn lock(&self, agent: &str, users: &Path) -> Result<Option<Lock>> {
        // A token that is retired and can't be replaced would sign the user out.
        if let Some(folder) = users.parent().filter(|_| users.exists()) {
            rustix::fs::access(folder, Access::WRITE_OK)
                .with_context(|| format!("new tokens couldn't be saved in {}", folder.display()))?;
        }
        let folder = self.layout.home.join(".cerco/locks");
        let file = make_folder(&folder).and_then(|()| File::create(folder.join(agent)))?;
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            result => Ok(Some(result.map(|()| Lock(file))?)),
        }
    }
}

/// An agent outside may be halfway through writing it.
fn read_json(path: &Path) -> Option<Value> {
    let attempt = || read_users(path).map(|text| serde_json::from_str(&text).ok());
    attempt()?.or_else(|| {
        std::thread::sleep(Duration::from_millis(20));
        attempt()?
    })
}

/// Changes only fields that the file has.
fn save_users(
    agent: &str,
    path: &Path,
    tokens: Vec<(Token, String)>,
    lifetime: Option<u64>,
) -> Result<()> {
    let (mut login, now) =
        (read_json(path).context("it is gone, or isn't JSON")?, Timestamp::now());
    let issued = tokens.into_iter().filter_map(|(token, real)| {
        Some((TOKENS.iter().find(|(_, it)| *it == token)?.0, Value::from(real)))
    });
    let expires = lifetime.map(|seconds| now.as_millisecond() + i64::from(seconds as u32) * 1000);
    let times = expires.map(|time| ("expires", time.into())).into_iter();
    for (meaning, value) in issued.chain(times).chain([("refreshed", now.to_string().into())]) {
        if let Some(field) = pointer(agent, meaning).and_then(|it| login.pointer_mut(it)) {
            *field = value;
        }
    }
    save(path, &login)
}

/// Whole, on the disk, and for the user alone.
fn save(path: &Path, value: &Value) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec_pretty(value)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
