//! What cerco knows about tools and agents. Presets, findings and `learn` all read it from here.
//!
//! The data is `policies/catalog.toml`: an entry for each tool, holding a list for each [`Fact`].
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod catalog;
mod fact;
mod index;
mod pattern;
mod private;

pub use catalog::{Catalog, Error, Item, TEXT};
pub use fact::Fact;
pub use pattern::{Pattern, Root, fits};
pub use private::{ANY_TEMPORARY, HOMES, PRIVATE_HOME, TEMPORARY_STEM, TMPDIR, private_home};
