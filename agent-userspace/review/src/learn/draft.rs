//! The text of a learned policy.

use cerco_policy::write::string;
use cerco_trace::printable;

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub(super) text: String,
    pub(super) rules: usize,
}

impl Draft {
    pub(super) fn comment(&mut self, line: &str) {
        self.text += &format!("// {}\n", printable(line.as_bytes()));
    }

    pub(super) fn rule(&mut self, text: &str) {
        self.text += &format!("\n{text}\n");
        self.rules += 1;
    }

    /// Adds a permit for `actions` that holds under any of `conditions`, if there are any.
    pub(super) fn permit(&mut self, id: &str, note: &str, actions: &[&str], conditions: &[String]) {
        self.add(&format!("// {note}\n@id({})\npermit", string(id)), actions, conditions);
    }

    /// The same, for a forbid.
    pub(super) fn forbid(&mut self, id: &str, reason: &str, action: &str, conditions: &[String]) {
        let head = format!("@id({})\n@reason({})\nforbid", string(id), string(reason));
        self.add(&head, &[action], conditions);
    }

    fn add(&mut self, head: &str, actions: &[&str], conditions: &[String]) {
        if conditions.is_empty() {
            return;
        }
        let actions = Vec::from_iter(actions.iter().map(|action| format!("Action::\"{action}\"")));
        let (actions, condition) = (actions.join(", "), any_of(conditions));
        self.rule(&format!(
            "{head} (principal, action in [{actions}], resource)\nwhen {{\n  {condition}\n}};"
        ));
    }
}

/// Joins conditions with `||`, in groups so that a long list isn't nested deeply.
pub(super) fn any_of(conditions: &[String]) -> String {
    const GROUP: usize = 24;
    const SEPARATOR: &str = " ||\n  ";
    if conditions.len() <= GROUP {
        return conditions.join(SEPARATOR);
    }
    any_of(&Vec::from_iter(conditions.chunks(GROUP).map(|it| format!("({})", it.join(SEPARATOR)))))
}

/// Items of a Cedar set, wrapped into lines.
pub(super) fn set(items: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = vec![];
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < 92 => *line += &format!(", {item}"),
            _ => lines.push(item),
        }
    }
    match &lines[..] {
        [line] if line.len() < 72 => format!("[{line}]"),
        _ => format!("[\n    {}\n  ]", lines.join(",\n    ")),
    }
}
