//! The variables that a run gets, and the options that shape them.

use cerco_net::{EnvSpec, Environment, SecretSpec, Secrets, child_environment};

use crate::fixture::{KEY, variables};

fn listed(environment: &Environment) -> Vec<String> {
    let pairs = environment.variables.iter();
    pairs.map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
}

fn is_withheld(assignment: &str) -> bool {
    let caller = variables(&[assignment.split_once('=').unwrap()]);
    child_environment(&caller, &[], false, &Secrets::default()).variables.is_empty()
}

#[test]
fn credentials_are_withheld() {
    let by_prefix =
        ["ghp_", "sk-", "AKIA", "eyJ"].map(|start| format!("X={start}{}", "0".repeat(30)));
    let others = [
        "GITHUB_TOKEN=x",
        "AWS_SECRET_ACCESS_KEY=x",
        "AWS_ACCESS_KEY_ID=x",
        "OPENAI_API_KEY=x",
        "PGPASSWORD=x",
        "MYSQL_PWD=x",
        "npm_config__authToken=x",
        "SSH_AUTH_SOCK=/run/agent",
        "DATABASE_URL=postgres://me:word@db/app",
        "HEADERS=Authorization: Bearer x",
        "DEPLOY=-----BEGIN OPENSSH PRIVATE KEY-----",
    ];
    for assignment in by_prefix.iter().map(String::as_str).chain(others) {
        assert!(is_withheld(assignment), "{assignment}");
    }
}

#[test]
fn ordinary_variables_pass() {
    for assignment in [
        "PWD=/home/me/sk-learn-experiments-2024",
        "PROJECT=/home/me/sk-learn-experiments-2024",
        "MAX_THINKING_TOKENS=8000",
        "TOKENIZERS_PARALLELISM=yes",
        "GIT_AUTHOR_NAME=Me",
        "GIT_CONFIG_KEY_0=user.name",
        "GIT_ASKPASS=/bin/true",
        "XAUTHORITY=/home/me/.Xauthority",
        "PASSWORD_STORE_DIR=/home/me/store",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH=1",
        "KEYMAP=us",
        "REMOTE=ssh://git@forge.test:22/app",
    ] {
        assert!(!is_withheld(assignment), "{assignment}");
    }
}

#[test]
fn options_pass_set_and_clear() {
    let pairs = [
        ("PATH", "/bin"),
        ("EDITOR", "vi"),
        ("B_TOKEN", "b"),
        ("A\x1b_TOKEN", "a"),
        ("C_TOKEN", "c"),
    ];
    let pass = ["C_TOKEN", "EDITOR=ed -s", "UNSET"].map(|text| text.parse::<EnvSpec>().unwrap());
    let child =
        |pass, clear| child_environment(&variables(&pairs), pass, clear, &Secrets::default());
    let filtered = child(&pass, false);
    assert_eq!(listed(&filtered), ["PATH=/bin", "C_TOKEN=c", "EDITOR=ed -s"]);
    let notice = r"withheld A\u{1b}_TOKEN, B_TOKEN (pass one with --secret or --env)";
    assert_eq!(filtered.notice().unwrap(), notice);
    let mut cleared = child(&pass[..1], true);
    assert_eq!(
        (listed(&cleared), cleared.notice()),
        (vec!["PATH=/bin".into(), "C_TOKEN=c".into()], None)
    );
    cleared.trust("/run/bundle.pem".as_ref());
    assert!(listed(&cleared).contains(&"NODE_EXTRA_CA_CERTS=/run/bundle.pem".into()));
}

#[test]
fn a_secret_is_replaced_wherever_it_occurs() {
    let caller = variables(&[("KEY", KEY), ("COPY", &format!("<{KEY}>"))]);
    let secrets = Secrets::take(&["KEY=api.test".parse().unwrap()], &caller).unwrap();
    let pass = ["KEY", &format!("GIVEN={KEY}")].map(|text| text.parse().unwrap());
    let placeholder = secrets.conceal(KEY.as_ref()).into_string().unwrap();
    assert!(placeholder.starts_with("cerco-placeholder-") && placeholder.len() == KEY.len());
    let expected = [
        format!("KEY={placeholder}"),
        format!("COPY=<{placeholder}>"),
        format!("GIVEN={placeholder}"),
    ];
    assert_eq!(listed(&child_environment(&caller, &pass, false, &secrets)), expected);
    assert!(!format!("{secrets:?}").contains(KEY));
}

#[test]
fn bad_secrets_are_explained_without_their_value() {
    for text in
        ["KEY", "KEY=", "=a.test", "KEY=https://a.test", "KEY=a.test:443", "KEY=192.0.2.1", "KEY=*"]
    {
        assert!(text.parse::<SecretSpec>().is_err(), "{text}");
    }
    let caller = variables(&[("SHORT", "abc"), ("LINES", "first\nsecond")]);
    for (variable, cause) in [("UNSET", "isn't set"), ("SHORT", "6 to"), ("LINES", "line break")] {
        let spec = format!("{variable}=a.test").parse().unwrap();
        let error = Secrets::take(&[spec], &caller).unwrap_err().to_string();
        assert!(
            error.contains(variable) && error.contains(cause) && !error.contains("first"),
            "{error}"
        );
    }
}
