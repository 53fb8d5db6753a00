//! The variables that a run's command starts with.

use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;

use crate::corporate::proxy_variables;
use crate::credentials::is_credential;
use crate::roots::TRUST_VARIABLES;
use crate::secrets::Secrets;
use crate::variables::{Variables, check_name};

/// What `--clear-env` keeps, besides `LC_*`.
const MINIMAL: [&str; 11] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "COLORTERM",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TMPDIR",
];

/// The value of `--env`: `VAR` or `VAR=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvSpec {
    pub variable: String,
    pub value: Option<String>,
}

impl FromStr for EnvSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (variable, value) = match text.split_once('=') {
            Some((variable, value)) => (variable, Some(value.to_owned())),
            None => (text, None),
        };
        check_name(variable)?;
        Ok(Self { variable: variable.to_owned(), value })
    }
}

/// What a run's command starts with, and what was kept from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    pub variables: Vec<(OsString, OsString)>,
    /// The names of those that looked like credentials, sorted and safe to print.
    pub withheld: Vec<String>,
}

/// The caller's environment without its credentials, or with `clear` only a minimal part of it.
///
/// A secret's value is replaced by its placeholder wherever it occurs, in `pass` too.
pub fn child_environment(
    caller: &Variables,
    pass: &[EnvSpec],
    clear: bool,
    secrets: &Secrets,
) -> Environment {
    let mut environment = Environment::default();
    let is_about_the_proxy = proxy_variables(caller);
    for (name, real) in caller {
        let (text, value) = (name.to_string_lossy(), secrets.conceal(real));
        let asked = secrets.is_variable(name) || pass.iter().any(|spec| spec.variable == text);
        if !asked && clear && !MINIMAL.contains(&&*text) && !text.starts_with("LC_") {
            continue;
        }
        if !asked && is_about_the_proxy(&text, real) {
            continue;
        }
        if asked || !is_credential(&text, &value.to_string_lossy()) {
            environment.variables.push((name.clone(), value));
            continue;
        }
        environment.withheld.push(text.escape_debug().to_string());
        // git refuses to start if one of its numbered settings is missing.
        if text.starts_with("GIT_CONFIG_VALUE_") {
            environment.variables.push((name.clone(), OsString::new()));
        }
    }
    for spec in pass {
        if let Some(value) = &spec.value {
            environment.set(&spec.variable, secrets.conceal(value.as_ref()));
        }
    }
    environment.withheld.sort();
    environment
}

impl Environment {
    /// One line that names what was withheld, if anything was.
    pub fn notice(&self) -> Option<String> {
        (!self.withheld.is_empty()).then(|| {
            format!("withheld {} (pass one with --secret or --env)", self.withheld.join(", "))
        })
    }

    /// Points common clients at the file that holds [`Network::ca_bundle`](crate::Network::ca_bundle).
    pub fn trust(&mut self, bundle: &Path) {
        TRUST_VARIABLES.iter().for_each(|name| self.set(name, bundle.into()));
    }

    /// Gives `name` this value, whatever it had.
    pub fn set(&mut self, name: &str, value: OsString) {
        self.variables.retain(|(key, _)| key != name);
        self.variables.push((name.into(), value));
    }
}
