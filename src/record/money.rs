//! Amounts of money, which are whole billionths of the unit that the prices are in.

use super::Usage;

pub(crate) const NANOS_PER_UNIT: u64 = 1_000_000_000;

/// What a million tokens cost, in billionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Price {
    pub(crate) input: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
    pub(crate) output: u64,
}

impl Price {
    /// Rounded up.
    pub(crate) fn of(self, usage: Usage) -> u64 {
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } = usage;
        let parts = [
            (input_tokens.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens), self.input),
            (cache_read_tokens, self.cache_read),
            (cache_write_tokens, self.cache_write),
            (output_tokens, self.output),
        ];
        let costs = parts.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price));
        costs.fold(0, u128::saturating_add).div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }
}

/// With at least two decimals, and as many more as it has.
pub(crate) fn money(nanos: u64) -> String {
    let decimals = format!("{:09}", nanos % NANOS_PER_UNIT);
    format!("{}.{:0<2}", nanos / NANOS_PER_UNIT, decimals.trim_end_matches('0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_tokens_have_their_own_prices() {
        let price = Price {
            input: 1_250_000_000,
            cache_read: 125_000_000,
            cache_write: 2_500_000_000,
            output: 10_000_000_000,
        };
        let usage = Usage { cache_read_tokens: 600, cache_write_tokens: 100, ..Usage::new(1000, 50) };
        assert_eq!(money(price.of(usage)), "0.0012");
    }
}
