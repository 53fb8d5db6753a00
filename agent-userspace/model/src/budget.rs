//! A limit on what models may cost.

use std::fmt;
use std::str::FromStr;

use cerco_core::story::Dollars;
use serde::{Deserialize, Serialize};

/// A bare number below this could well be meant as dollars.
const FEWEST_BARE_TOKENS: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Budget {
    Cost(Dollars),
    /// Of every kind, cached ones too.
    Tokens(u64),
}

/// What counts against a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    /// At list prices, under a subscription too.
    pub cost: Dollars,
    pub tokens: u64,
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        self.cost += more.cost;
        self.tokens = self.tokens.saturating_add(more.tokens);
    }
}

impl Budget {
    /// How much of it `spent` is, where 1 is all.
    pub fn share(self, spent: Spent) -> f64 {
        match self {
            Self::Cost(limit) => spent.cost.0 as f64 / limit.0 as f64,
            Self::Tokens(limit) => spent.tokens as f64 / limit as f64,
        }
    }

    /// `spent` in this budget's unit.
    pub fn measure(self, spent: Spent) -> Self {
        match self {
            Self::Cost(_) => Self::Cost(spent.cost),
            Self::Tokens(_) => Self::Tokens(spent.tokens),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cost(cost) => cost.fmt(out),
            Self::Tokens(tokens) => write!(out, "{tokens} tokens"),
        }
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = || "write dollars or tokens, such as 5usd, 0.50usd or 2m-tokens".to_owned();
        let plain = text.to_lowercase().replace(|it: char| it.is_whitespace() || it == '_', "");
        let from_digits = plain.trim_start_matches(|it: char| it.is_alphabetic() || it == '$');
        let (digits, after) = from_digits.split_at(
            from_digits.find(|it| !"0123456789.,".contains(it)).unwrap_or(from_digits.len()),
        );
        let whole = digits.split('.').next().unwrap_or_default();
        if whole.split(',').skip(1).any(|group| group.len() != 3)
            || digits[whole.len()..].contains(',')
        {
            return Err("write a decimal point, not a comma, as in 2.50usd".into());
        }
        let scale =
            [("k", 1e3), ("m", 1e6), ("b", 1e9)].into_iter().find(|it| after.starts_with(it.0));
        let (unit, scale) = scale.map_or((after, 1.0), |(_, scale)| (&after[1..], scale));
        let amount = digits.replace(',', "").parse::<f64>().map_err(|_| example())? * scale;
        let budget = match [&plain[..plain.len() - from_digits.len()], unit.trim_start_matches('-')]
            .concat()
            .as_str()
        {
            "usd" | "$" | "us$" | "$usd" | "dollar" | "dollars" => Self::Cost(amount.into()),
            "" if amount < FEWEST_BARE_TOKENS || amount.fract() != 0.0 && scale == 1.0 => {
                return Err(format!("say which you mean: {digits}usd or {digits}tokens"));
            }
            "" | "t" | "tok" | "token" | "tokens" => Self::Tokens(amount.round() as u64),
            _ => return Err(example()),
        };
        match budget {
            Self::Cost(Dollars(0)) | Self::Tokens(0) => {
                Err("a budget must be more than nothing".into())
            }
            _ => Ok(budget),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_budgets_as_people_write_them() {
        for text in ["5usd", "$5", "5$", " 5 USD ", "5.00 dollars", "US$5", "usd 5", "5\u{a0}usd"] {
            assert_eq!(text.parse(), Ok(Budget::Cost(5.0.into())), "{text}");
        }
        for text in
            ["1500000", "1.5m", "1.5M tokens", "1500k-tokens", "1,500,000 tokens", "1_500_000tok"]
        {
            assert_eq!(text.parse(), Ok(Budget::Tokens(1_500_000)), "{text}");
        }
        for (text, cause) in [
            ("5", "5usd or 5tokens"),
            ("2,50usd", "comma"),
            ("0usd", "nothing"),
            ("5eur", "dollars"),
            ("", "dollars"),
            ("-5usd", "dollars"),
            ("5€", "dollars"),
        ] {
            assert!(text.parse::<Budget>().unwrap_err().contains(cause), "{text}");
        }
    }
}
