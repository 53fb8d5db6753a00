//! Parses the catalog, so that no run has to.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::{env, fs};

const SOURCE: &str = "../../policies/catalog.toml";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let entries: BTreeMap<String, BTreeMap<String, Vec<String>>> =
        basic_toml::from_slice(&fs::read(SOURCE)?).map_err(|it| format!("{SOURCE}: {it}"))?;
    let parsed = Path::new(&env::var("OUT_DIR")?).join("catalog");
    Ok(fs::write(parsed, postcard::to_stdvec(&entries)?)?)
}
