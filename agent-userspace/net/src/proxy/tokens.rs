//! Requests for OAuth tokens. The real ones are saved outside the run, which gets placeholders.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};

use super::path;
use super::response::{self, Reply};
use super::upstream::{self, Failure, Upstream};
use crate::run::Run;
use crate::secrets::Scrubber;
use crate::secrets::login::{Errand, Store, Token, Tokens};

const MAX_BODY: usize = 256 << 10;
/// For the server's answer. Waiting for other runs' refreshes may take twice as long.
const PATIENCE: Duration = Duration::from_secs(30);
const LOCK_STEP: Duration = Duration::from_millis(20);

const FORM: &str = "application/x-www-form-urlencoded";
const FIELDS: [(Token, &str); 3] =
    [(Token::Access, "access_token"), (Token::Refresh, "refresh_token"), (Token::Id, "id_token")];

type Fields = Map<String, Value>;

/// A request to one of an agent's token endpoints.
pub(super) struct TokenRequest {
    run: Arc<Run>,
    agent: String,
    /// The field of the answer that holds a new API key, or "".
    key_field: String,
    is_locked: bool,
}

impl TokenRequest {
    /// Any spelling of the path counts, so that none gets real tokens for the run.
    pub(super) fn recognise(run: &Arc<Run>, upstream: &Upstream, head: &Parts) -> Option<Self> {
        let host = upstream.verified_name()?;
        let path = path::lenient(&path::normalise(head.uri.path())).to_ascii_lowercase();
        let asked = format!("{host}{}", path.trim_end_matches('/'));
        run.secrets.logins_at(host).find_map(|login| {
            let (_, field) = login.endpoints.iter().find(|(endpoint, _)| *endpoint == asked)?;
            let (agent, key_field) = (login.agent.clone(), field.clone());
            Some(Self { run: run.clone(), agent, key_field, is_locked: false })
        })
    }

    pub(super) async fn answer(
        mut self,
        upstream: &Upstream,
        head: Parts,
        body: Incoming,
        scrubber: Option<Scrubber>,
    ) -> Reply {
        let answer = self.exchange(upstream, head, body, scrubber.unwrap_or_default()).await;
        answer.unwrap_or_else(|error| {
            let text = format!("can't get tokens for {}: {error:#}", self.agent);
            response::explain(StatusCode::BAD_GATEWAY, &text)
        })
    }

    async fn exchange(
        &mut self,
        upstream: &Upstream,
        mut head: Parts,
        body: Incoming,
        mut scrubber: Scrubber,
    ) -> Result<Reply> {
        let mut body = timeout(PATIENCE, whole(body)).await??;
        let mut store = Store::Workspace;
        if let Some((owner, mut fields, is_json)) = refresh(&head, &body) {
            // Each refresh may retire the token that it used, so they take turns.
            let mut tokens = timeout(2 * PATIENCE, self.lock()).await??;
            if let Some(real) = tokens.remove(&(owner, Token::Refresh)) {
                scrubber.hide(&real, &owner.mark_of(Token::Refresh));
                fields.insert("refresh_token".into(), real.into());
                (store, body) = (owner, encode(&mut head, &fields, is_json)?);
            }
        }
        let _unsaved = self.run.secrets.unsaved.clone();
        let answer = timeout(PATIENCE, send(upstream, head, body)).await;
        let (mut head, mut body) = answer.context("the server didn't answer")??.into_parts();
        if head.status.is_success() && !body.is_empty() {
            let fields = serde_json::from_slice(&body).context("the answer is not JSON")?;
            body = serde_json::to_vec(&self.save(store, fields, &mut scrubber)?)?.into();
        }
        response::scrub_head(&mut head, &scrubber);
        let body = scrubber.whole(&body);
        head.headers.remove(header::TRANSFER_ENCODING);
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        Ok(Response::from_parts(head, upstream::whole(body)))
    }

    /// Gives `fields` with placeholders for the tokens among them.
    fn save(&self, store: Store, mut fields: Fields, scrubber: &mut Scrubber) -> Result<Fields> {
        let mut issued = Vec::new();
        for (token, name) in FIELDS.into_iter().chain([(Token::Key, &*self.key_field)]) {
            if let Some(Value::String(value)) = fields.get_mut(name).filter(|it| *it != "") {
                let real = std::mem::replace(value, store.placeholder(token, value));
                scrubber.hide(&real, &store.mark_of(token));
                issued.push((token, real));
            }
        }
        if !issued.is_empty() {
            let lifetime = fields.get("expires_in").and_then(Value::as_u64);
            self.ask(Errand::Save(store, issued, lifetime))?;
        }
        Ok(fields)
    }

    async fn lock(&mut self) -> Result<Tokens> {
        loop {
            if let Some(tokens) = self.ask(Errand::Lock)? {
                self.is_locked = true;
                return Ok(tokens);
            }
            sleep(LOCK_STEP).await;
        }
    }

    fn ask(&self, errand: Errand) -> Result<Option<Tokens>> {
        let answer = self.run.secrets.keeper()?.ask(&self.agent, errand);
        answer.inspect_err(|error| log::warn!("{error:#}"))
    }
}

impl Drop for TokenRequest {
    fn drop(&mut self) {
        if self.is_locked {
            let _ = self.ask(Errand::Unlock);
        }
    }
}

/// The store, the fields and whether they were JSON, if it is a refresh with a placeholder.
///
/// The answer replaces a login, so no server may read the request as a sign-in to another account.
fn refresh(head: &Parts, body: &[u8]) -> Option<(Store, Fields, bool)> {
    let is_json = body.trim_ascii_start().starts_with(b"{");
    let mut fields: Fields = match is_json {
        true => serde_json::from_slice(body).ok()?,
        false => serde_urlencoded::from_bytes(body).ok()?,
    };
    fields.retain(|name, _| name.bytes().all(|it| it.is_ascii_lowercase() || it == b'_'));
    let given = fields.get("refresh_token")?.as_str()?;
    let is_named = |store: &Store| given.contains(&store.mark_of(Token::Refresh));
    let store = [Store::User, Store::Workspace].into_iter().find(is_named)?;
    let is_refresh = fields.get("grant_type")? == "refresh_token" && head.uri.query().is_none();
    is_refresh.then_some((store, fields, is_json))
}

fn encode(head: &mut Parts, fields: &Fields, is_json: bool) -> Result<Bytes> {
    let (kind, body) = match is_json {
        true => ("application/json", serde_json::to_string(fields)?),
        false => (FORM, serde_urlencoded::to_string(fields)?),
    };
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    head.headers.remove(header::CONTENT_ENCODING);
    Ok(body.into())
}

/// Gives the whole answer, decoded and with its secrets still in it.
async fn send(upstream: &Upstream, mut head: Parts, body: Bytes) -> Result<Response<Bytes>> {
    for name in [header::TRANSFER_ENCODING, header::EXPECT, header::UPGRADE] {
        head.headers.remove(name);
    }
    head.headers.insert(header::CONTENT_LENGTH, body.len().into());
    let answer = match upstream.send(Request::from_parts(head, upstream::whole(body))).await {
        Ok(answer) => answer,
        Err(Failure::Broken(error)) => bail!(error),
        Err(Failure::Unreachable(error)) => bail!("can't reach or verify the server: {error}"),
    };
    let decoded = response::scrubbed(answer, Scrubber::default());
    let (head, body) = decoded.context("the answer is in an unknown encoding")?.into_parts();
    Ok(Response::from_parts(head, whole(body).await?))
}

async fn whole(body: impl Body<Error: std::error::Error + Send + Sync + 'static>) -> Result<Bytes> {
    Ok(Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_refresh_gets_the_token() {
        let token = "refresh_token=cerco-login-user-refresh-0";
        let read = |target: &str, body: &str| {
            let head = Request::post(target).body(()).unwrap().into_parts().0;
            refresh(&head, body.as_bytes()).map(|(_, fields, _)| Value::from(fields))
        };
        let fields =
            read("/", &format!("grant_type=code&Grant_Type=code&grant_type=refresh_token&{token}"));
        let expected =
            r#"{"grant_type":"refresh_token","refresh_token":"cerco-login-user-refresh-0"}"#;
        assert_eq!(fields, read("/", expected));
        assert!(fields.is_some());
        assert_eq!(read("/", &format!("grant_type=authorization_code&code=a&{token}")), None);
        assert_eq!(read("/?grant_type=code", &format!("grant_type=refresh_token&{token}")), None);
        assert_eq!(
            read("/", "grant_type=refresh_token&refresh_token=cerco-login-user-access-0"),
            None
        );
    }
}
