//! A table's words as one string of bytes, for `#[serde(with)]`. One at a time, they take milliseconds.

use alloc::vec::Vec;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// In this machine's byte order.
pub fn serialize<S: Serializer>(words: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(words))
}

/// From a format that lends its bytes.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u32>, D::Error> {
    match <&[u8]>::deserialize(deserializer)?.as_chunks() {
        (words, []) => Ok(words.iter().copied().map(u32::from_ne_bytes).collect()),
        _ => Err(D::Error::custom("a table ends in the middle of a word")),
    }
}
