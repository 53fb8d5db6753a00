//! A stand-in for the agents' own hosts, with a token server that retires each token once it is used.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_test_servers::{Resolver, Seen, Web};
use serde_json::json;

use crate::Scene;

/// The test's own resolver gives each of its names an address on loopback.
pub struct Provider {
    pub web: Web,
    account: Arc<Mutex<Account>>,
    roots: String,
    _resolver: Resolver,
}

#[derive(Default)]
struct Account {
    /// Counts the refreshes. Only the newest tokens are good.
    generation: u32,
    refusals: u32,
}

impl Account {
    fn tokens(&self) -> (String, String) {
        let number = self.generation;
        (format!("made-up-access-token-{number:04}"), format!("made-up-refresh-token-{number:04}"))
    }
}

impl Provider {
    /// A name of its own, which no preset knows.
    pub const GATEWAY: &str = "gateway.test";
    pub const KEY: &str = "made-up-api-key-0123456789-abcdefghijklmnop";
    /// What a sign-in gives, whoever asks.
    pub const SIGNED_IN: &str = "made-up-token-of-another-account";
    const ADDRESS: &str = "127.0.7.1";
    const NAMES: [&str; 9] = [
        "api.anthropic.com",
        "platform.claude.com",
        "api.openai.com",
        "auth.openai.com",
        "chatgpt.com",
        "oauth2.googleapis.com",
        "cloudcode-pa.googleapis.com",
        Self::GATEWAY,
        "registry.test",
    ];

    /// `model` answers the requests that have a good key or token.
    pub fn start(
        scene: &mut Scene,
        model: impl Fn(&Seen, &str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let resolver = Resolver::at("127.0.0.1:53", &[]);
        Self::NAMES.iter().for_each(|name| resolver.set(&format!("{name} {}", Self::ADDRESS)));
        let web = Web::start(&format!("{}:443", Self::ADDRESS), &Self::NAMES);
        scene.write("roots.pem", &web.root);
        scene.option(&["--allow-host", &web.address.to_string()]);
        let account = Arc::<Mutex<Account>>::default();
        let shared = account.clone();
        web.handle(move |seen, body| {
            if seen.target.ends_with("/token") {
                return Some(issue(&shared, body));
            }
            // Claude Code's first start checks that it is online.
            if seen.target.ends_with("/hello") {
                return Some((200, "{}".into()));
            }
            let mut account = shared.lock().unwrap();
            let given =
                ["authorization", "x-api-key", "x-goog-api-key"].map(|it| seen.header(it)).concat();
            if [Self::KEY, Self::SIGNED_IN, &account.tokens().0]
                .iter()
                .any(|it| given.ends_with(it))
            {
                return Some((
                    200,
                    model(seen, body).unwrap_or_else(|| json!({"echo": given}).to_string()),
                ));
            }
            account.refusals += u32::from(!given.is_empty());
            Some((401, "{}".into()))
        });
        Self { web, account, roots: scene.path("roots.pem"), _resolver: resolver }
    }

    /// The access token and the refresh token that are good now.
    pub fn tokens(&self) -> (String, String) {
        self.account.lock().unwrap().tokens()
    }

    /// How many keys and tokens it has turned down.
    pub fn refusals(&self) -> u32 {
        self.account.lock().unwrap().refusals
    }

    /// Has `command` trust it.
    pub fn reach(&self, mut command: Command) -> Command {
        command.envs(
            ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"].map(|it| (it, &self.roots)),
        );
        command
    }
}

fn issue(account: &Mutex<Account>, body: &str) -> (u16, String) {
    if body.contains("authorization_code") {
        let answer = json!({"access_token": Provider::SIGNED_IN, "refresh_token": "made-up-refresh-of-another"});
        return (200, answer.to_string());
    }
    let mut account = account.lock().unwrap();
    if !body.contains(&account.tokens().1) {
        account.refusals += 1;
        return (400, json!({"error": "invalid_grant", "got": body}).to_string());
    }
    account.generation += 1;
    let (access, refresh) = account.tokens();
    drop(account);
    // The old token is gone and the new one not yet known, which is when another refresh does harm.
    std::thread::sleep(Duration::from_millis(200));
    (200, json!({"access_token": access, "refresh_token": refresh, "expires_in": 3600}).to_string())
}
