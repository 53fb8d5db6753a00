//! What `cerco attach` can be pointed at.

mod engine;
mod find;
mod slice;

pub use find::Workload;
