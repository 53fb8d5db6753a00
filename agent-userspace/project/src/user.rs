//! The user's own settings, which hold for all their runs.

use std::collections::BTreeMap;
use std::path::Path;

use cerco_model::{Budget, Price};
use cerco_policy::Error;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::file::read_regular;
use crate::parse::body;

const PLACE: &str = ".config/cerco/settings.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct UserSettings {
    #[serde(deserialize_with = "budget")]
    pub daily_budget: Option<Budget>,
    /// Whether the trace has the text of prompts and of tools' arguments. It does unless this is false.
    pub store_text: Option<bool>,
    pub prices: BTreeMap<String, Price>,
}

fn budget<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Budget>, D::Error> {
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map(Some).map_err(D::Error::custom)
}

impl UserSettings {
    /// A mistake is refused, since going without would lift a budget.
    pub fn read(home: &Path) -> Result<Self, Error> {
        let path = home.join(PLACE);
        if path.symlink_metadata().is_err() {
            return Ok(Self::default());
        }
        let text = read_regular(&path)?;
        let settings: Self = basic_toml::from_str(body(&text)).map_err(|error| {
            let hint = "it takes daily-budget = \"20usd\", store-text = false, and below [prices] lines such as \
                        \"my-model\" = { input = 1, output = 5 }";
            Error::new(format!("in {}: {error}", path.display())).hint(hint)
        })?;
        match settings.prices.iter().find(|(_, price)| !price.is_sound()) {
            Some((model, _)) => {
                Err(Error::new(format!("in {}: a price of {model:?} is below 0", path.display())))
            }
            None => Ok(settings),
        }
    }
}
