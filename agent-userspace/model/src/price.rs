//! What a turn costs.

use std::collections::BTreeMap;

use cerco_core::story::Dollars;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

const TABLE: &str = include_str!("../../../policies/prices.toml");
/// The tiers that always cost more, so that a model with no factor for one has no known price.
const DEARER: [&str; 2] = ["fast", "ultrafast"];

/// One model's, in dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    cache_write_long: Option<f64>,
    above: Option<Above>,
    /// A factor for each kind of service.
    #[serde(default)]
    tiers: BTreeMap<String, f64>,
}

/// The factors for a request of more than so many tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Above {
    tokens: u64,
    input: f64,
    output: f64,
}

/// The table that ships with cerco, and the user's own prices.
#[derive(Deserialize)]
pub struct Prices {
    /// When the table was made.
    pub date: String,
    search: f64,
    prices: BTreeMap<String, Price>,
}

/// One spelling for `anthropic/claude-sonnet-4.5` and `Claude-Sonnet-4-5`.
fn plain(model: &str) -> String {
    model.rsplit('/').next().unwrap_or(model).to_lowercase().replace('.', "-")
}

/// Without a date or `latest` at its end.
fn undated(model: &str) -> &str {
    let is_date = |end: &str| {
        end.starts_with("20")
            && end.bytes().filter(u8::is_ascii_digit).count() == 8
            && end.len() <= 10
    };
    let mut ends = model.match_indices(['-', '@']).map(|(at, _)| (&model[..at], &model[at + 1..]));
    ends.find(|(_, end)| *end == "latest" || is_date(end)).map_or(model, |(name, _)| name)
}

impl Price {
    /// Whether each of its numbers could be a price.
    pub fn is_sound(&self) -> bool {
        let others =
            [self.cache_read, self.cache_write, self.cache_write_long].into_iter().flatten();
        let factors = self
            .above
            .iter()
            .flat_map(|it| [it.input, it.output])
            .chain(self.tiers.values().copied());
        [self.input, self.output]
            .into_iter()
            .chain(others)
            .chain(factors)
            .all(|it| it.is_finite() && it >= 0.0)
    }

    fn factor(&self, tiers: &[String]) -> Option<f64> {
        let factor = |tier: &String| {
            let tier = if tier.eq_ignore_ascii_case("priority") {
                "fast".into()
            } else {
                tier.to_lowercase()
            };
            self.tiers.get(&tier).copied().or((!DEARER.contains(&&*tier)).then_some(1.0))
        };
        tiers.iter().map(factor).product()
    }
}

impl Prices {
    #[expect(clippy::expect_used, reason = "the table is built in, and every test loads it")]
    pub fn with(own: &BTreeMap<String, Price>) -> Self {
        let table: Self = basic_toml::from_str(TABLE).expect("policies/prices.toml is valid");
        let all = table.prices.into_iter().chain(own.clone());
        Self { prices: all.map(|(model, price)| (plain(&model), price)).collect(), ..table }
    }

    fn find(&self, model: &str) -> Option<&Price> {
        let model = plain(model);
        self.prices.get(&model).or_else(|| self.prices.get(undated(&model)))
    }

    /// Whether a request for this model and these kinds of service has a price.
    pub fn knows(&self, model: &str, tiers: &[String]) -> bool {
        self.find(model).and_then(|price| price.factor(tiers)).is_some()
    }

    /// `models` are the one that answered and the one that was asked for, which serves if the first
    /// has no price. So do the `asked` tiers, if the answer names none.
    pub fn cost(&self, models: [&str; 2], asked: &[String], usage: &Usage) -> Option<Dollars> {
        let tiers = if usage.tiers.is_empty() { asked } else { &usage.tiers };
        let (price, factor) =
            models.iter().filter_map(|model| self.find(model)).find_map(|price| {
                Some((price, price.factor(tiers).or_else(|| price.factor(asked))?))
            })?;
        let (tokens, long) = (usage.tokens, usage.long_cache_write.min(usage.tokens.cache_write));
        let write = price.cache_write.unwrap_or(price.input);
        let input = tokens.input as f64 * price.input
            + tokens.cache_read as f64 * price.cache_read.unwrap_or(price.input)
            + (tokens.cache_write - long) as f64 * write
            + long as f64 * price.cache_write_long.unwrap_or(write);
        let above = price.above.filter(|above| tokens.given() > above.tokens);
        let (for_input, for_output) = above.map_or((1.0, 1.0), |it| (it.input, it.output));
        let millionths = input * for_input + tokens.output as f64 * price.output * for_output;
        Some((millionths * factor / 1e6 + usage.searches as f64 * self.search).into())
    }
}
