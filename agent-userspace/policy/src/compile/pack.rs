//! Joins many small things into a few large ones, leaving apart those whose product explodes.

/// An automaton or diagram that stands for one or more rules.
#[derive(Clone)]
pub(crate) struct Part<T> {
    pub(crate) value: T,
    /// The summed sizes of the parts it was made from.
    pub(crate) weight: usize,
    /// One of its rules, to name if it doesn't fit.
    pub(crate) rule: usize,
}

/// Joins neighbours in a balanced tree, into at most `most` parts. `join` is told the weight of
/// the two together, and declines if their product is out of proportion. The error is a rule.
pub(crate) fn pack<T>(
    mut parts: Vec<Part<T>>,
    most: usize,
    join: &mut impl FnMut(&T, &T, usize) -> Option<T>,
) -> Result<Vec<Part<T>>, usize> {
    if parts.len() < 2 {
        return Ok(parts);
    }
    let second = parts.split_off(parts.len() / 2);
    let mut packed = pack(parts, most, join)?;
    for part in pack(second, most, join)? {
        let joined = packed.iter_mut().any(|earlier| {
            let weight = earlier.weight + part.weight;
            join(&earlier.value, &part.value, weight)
                .map(|value| *earlier = Part { value, weight, rule: part.rule })
                .is_some()
        });
        if !joined {
            if packed.len() == most {
                return Err(part.rule);
            }
            packed.push(part);
        }
    }
    Ok(packed)
}
