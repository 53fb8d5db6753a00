//! The names and values of environment variables.

use std::ffi::{OsStr, OsString};

use anyhow::ensure;

/// An environment, as `std::env::vars_os` lists it.
pub type Variables = [(OsString, OsString)];

pub(crate) fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b)),
        "a variable's name is made of letters, digits and `_`, as in API_KEY"
    );
    Ok(())
}

pub(crate) fn value_of<'a>(environment: &'a Variables, name: &str) -> Option<&'a OsStr> {
    environment.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}
