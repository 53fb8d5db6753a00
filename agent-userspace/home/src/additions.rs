//! Puts cerco's hook, and what an agent can't save in its project, into the settings in the private home.

use std::ffi::OsStr;
use std::io;

use cerco_catalog::{Fact, Item, PRIVATE_HOME};
use cerco_enforce::Diversion;
use serde_json::Value;

use crate::document;
use crate::folder::Folder;
use crate::layout::{Layout, relative};
use crate::variables::Moved;

/// Stands for the place in its list that the last addition took.
const INDEX: &str = "{index}";

/// JSON is merged into a file of JSON or TOML. Any other text is the whole file.
pub(crate) fn add(layout: &Layout, moved: &Moved) -> io::Result<()> {
    let ([private, _], mut index) = (layout.open()?, 0);
    for item in moved.items(Fact::Additions) {
        let (place, text) = item.halves();
        let (folder, name) = relative(place).rsplit_once('/').unwrap_or_default();
        let (folder, name) = (private.make(folder)?, OsStr::new(name));
        let old = folder.read(name);
        let own = Value::from(layout.private.to_string_lossy()).to_string();
        let filled =
            text.replace(PRIVATE_HOME, own.trim_matches('"')).replace(INDEX, &index.to_string());
        let new = match serde_json::from_str(&filled) {
            Ok(addition) => {
                let before = old.as_deref().filter(|it| !it.trim().is_empty());
                let before =
                    before.map_or(Some(serde_json::json!({})), |it| document::parse(name, it));
                // The agent will say what is wrong with its file.
                let Some(mut tree) = before.clone() else { continue };
                merge(&mut tree, addition, &mut index);
                document::print(name, &tree).filter(|_| Some(&tree) != before.as_ref())
            }
            Err(_) => Some(filled).filter(|text| Some(text) != old.as_ref()),
        };
        new.map_or(Ok(()), |text| folder.write(name, &text))?;
    }
    Ok(())
}

/// Has what an agent adds to the closed file of `item` go to its settings in the private home.
pub(crate) fn diversion(layout: &Layout, item: &'static Item) -> Option<Diversion> {
    let mut words = item.text().split(' ');
    let (from, place) = (words.next()?.strip_prefix("./")?, words.next()?);
    let (keys, (folder, name)) = (Vec::from_iter(words), relative(place).rsplit_once('/')?);
    let private = layout.private.canonicalize().ok()?;
    let (to, name) = (private.join(relative(place)), OsStr::new(name));
    let save = move |old: &[u8], new: &[u8]| {
        let addition =
            added(&serde_json::from_slice(old).ok()?, serde_json::from_slice(new).ok()?)?;
        addition.as_object()?.keys().all(|key| keys.contains(&key.as_str())).then_some(())?;
        let folder = Folder::open(&private).ok()?.child(folder).ok()?;
        let mut tree = document::parse(name, &folder.read(name)?)?;
        merge(&mut tree, addition, &mut 0);
        folder.write(name, &document::print(name, &tree)?).ok()
    };
    let save = Box::new(move |old: &[u8], new: &[u8]| save(old, new).is_some());
    Some(Diversion { from: layout.workspace.join(from), to, save })
}

/// What `new` has more of. None if it also lacks or changes anything.
fn added(old: &Value, new: Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if old.keys().all(|it| new.contains_key(it)) => {
            let changed = new.into_iter().filter(|(key, value)| old.get(key) != Some(value));
            let more = changed.map(|(key, value)| match old.get(&key) {
                Some(old) => Some((key, added(old, value)?)),
                None => Some((key, value)),
            });
            more.collect::<Option<_>>().map(Value::Object)
        }
        (Value::Array(old), Value::Array(new)) => Some(new.strip_prefix(&old[..])?.into()),
        _ => None,
    }
}

/// What is there already stays.
fn merge(tree: &mut Value, addition: Value, index: &mut usize) {
    match (tree, addition) {
        (Value::Object(table), Value::Object(more)) => {
            for (key, value) in more {
                merge(table.entry(key).or_insert_with(|| value.clone()), value, index);
            }
        }
        (Value::Array(list), Value::Array(more)) => {
            for value in more {
                *index = list.iter().position(|it| *it == value).unwrap_or(list.len());
                list.extend((*index == list.len()).then_some(value));
            }
        }
        _ => {}
    }
}
