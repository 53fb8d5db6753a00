//! Counts of tokens, as each format gives them.

use cerco_core::story::Tokens;
use serde_json::Value;

use crate::json::{list, number};

/// All that a turn is billed for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub tokens: Tokens,
    /// Those of the tokens written to the cache that stay there for longer, at a higher price.
    pub(crate) long_cache_write: u64,
    pub(crate) searches: u64,
    /// The kinds of service that were given.
    pub(crate) tiers: Vec<String>,
}

impl Usage {
    /// Anthropic's. A later count replaces an earlier one, field by field.
    pub(crate) fn update_messages(&mut self, usage: &Value) {
        // What a server spends on summarising is only in its list of steps.
        let steps = Some(list(&usage["iterations"])).filter(|steps| !steps.is_empty());
        let steps = steps.unwrap_or(std::slice::from_ref(usage));
        let Tokens { input, cache_read, cache_write, output } = &mut self.tokens;
        for (count, pointer) in [
            (input, "/input_tokens"),
            (cache_read, "/cache_read_input_tokens"),
            (cache_write, "/cache_creation_input_tokens"),
            (output, "/output_tokens"),
            (&mut self.long_cache_write, "/cache_creation/ephemeral_1h_input_tokens"),
        ] {
            let given = steps.iter().filter_map(|step| step.pointer(pointer)?.as_u64());
            *count = given.reduce(u64::saturating_add).unwrap_or(*count);
        }
        self.note_tier(&usage["speed"]);
        self.note_tier(&usage["inference_geo"]);
    }

    /// OpenAI's, whose input includes what was cached. The two formats name it differently.
    pub(crate) fn update_openai(&mut self, usage: &Value, [input, output]: [&str; 2]) {
        let details = &usage[format!("{input}_details")];
        let cached =
            number(&details["cached_tokens"]).max(number(&usage["prompt_cache_hit_tokens"]));
        let (given, written) = (number(&usage[input]), number(&details["cache_write_tokens"]));
        self.long_cache_write = number(&details["cache_write_tokens_details"]["ttl_12h_tokens"]);
        // Some servers leave reasoning out of the output, but not out of the total.
        let output =
            number(&usage[output]).max(number(&usage["total_tokens"]).saturating_sub(given));
        let input = given.saturating_sub(cached).saturating_sub(written);
        self.tokens = Tokens { input, cache_read: cached, cache_write: written, output };
    }

    pub(crate) fn update_gemini(&mut self, usage: &Value) {
        let sum =
            |[one, other]: [&str; 2]| number(&usage[one]).saturating_add(number(&usage[other]));
        let cache_read = number(&usage["cachedContentTokenCount"]);
        let input = sum(["promptTokenCount", "toolUsePromptTokenCount"]).saturating_sub(cache_read);
        let output = sum(["candidatesTokenCount", "thoughtsTokenCount"]);
        self.tokens = Tokens { input, cache_read, cache_write: 0, output };
        self.note_tier(&usage["serviceTier"]);
    }

    pub(crate) fn note_tier(&mut self, tier: &Value) {
        let is_new = |tier: &&str| self.tiers.len() < 4 && !self.tiers.iter().any(|it| it == tier);
        self.tiers.extend(tier.as_str().filter(is_new).map(String::from));
    }

    /// Stands in for what the server didn't count, given how many bytes went each way.
    pub(crate) fn estimate(&mut self, sent: u64, written: u64) {
        const BYTES_IN_A_TOKEN: u64 = 4;
        if self.tokens.given() == 0 {
            self.tokens.input = sent.div_ceil(BYTES_IN_A_TOKEN);
        }
        self.tokens.output = self.tokens.output.max(written.div_ceil(BYTES_IN_A_TOKEN));
    }
}
