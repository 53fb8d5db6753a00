//! A run's prompts and tool calls, as lines.

use cerco_review::story::{Chapter, Done, Story};
use cerco_review::words::{self, count};
use cerco_review::{Change, Effects};
use cerco_trace::Run;

use super::width::shorten;

/// How many show without `--all`.
const PROMPTS: usize = 5;
const CALLS: usize = 8;

pub(super) fn lines(story: &Story, run: &Run, all: bool) -> Vec<String> {
    let skipped = if all { 0 } else { story.chapters.len().saturating_sub(PROMPTS) };
    let mut lines = Vec::from_iter(
        (skipped > 0).then(|| format!("… {} before these", count(skipped as u64, "prompt"))),
    );
    for chapter in &story.chapters[skipped..] {
        lines.push(heading(chapter, all));
        let shown = if all { Vec::from_iter(&chapter.calls) } else { most_telling(&chapter.calls) };
        for call in &shown {
            let indent = "  ".repeat(1 + call.depth.min(8));
            let remark = call.remark().map(|remark| format!(" ({remark})")).unwrap_or_default();
            let line = format!(
                "{indent}{:>3} {}{remark}  {}",
                call.number,
                call.name(),
                call.subject(run)
            );
            lines.push(line.trim_end().into());
            let own = call.effects.iter().flat_map(|it| effects(it, run));
            lines.extend(own.map(|line| format!("{indent}      {line}")));
        }
        let more = (chapter.calls.len() - shown.len()) as u64;
        lines.extend((more > 0).then(|| format!("      and {}", count(more, "other call"))));
    }
    let others = effects(&story.unattributed, run);
    lines.extend((!others.is_empty()).then(|| "Not attributed to a call".to_owned()));
    lines.extend(others.iter().map(|line| format!("        {line}")));
    lines.extend(
        story.problems.iter().map(|(why, turns)| format!("{}: {why}", count(*turns, "turn"))),
    );
    lines
}

fn heading(chapter: &Chapter, all: bool) -> String {
    let Some(prompt) = &chapter.prompt else { return "After a prompt that wasn't seen".into() };
    let from = prompt.parent.map(|call| format!(", from call {call}")).unwrap_or_default();
    let text = shorten(&prompt.line(), if all { usize::MAX } else { 200 });
    format!("Prompt {} ({}{from}): {text}", prompt.number, words::cost(&chapter.spending))
}

/// Those with denials, then those with changes, then the latest, in their own order.
fn most_telling(calls: &[Done]) -> Vec<&Done> {
    let mut ranked = Vec::from_iter(calls.iter().enumerate());
    ranked.sort_by_key(|(place, call)| {
        let weight =
            call.effects.as_ref().map(|it| (!it.denials.is_empty(), !it.changes.is_empty()));
        std::cmp::Reverse((weight.unwrap_or_default(), *place))
    });
    ranked.truncate(CALLS);
    ranked.sort_by_key(|(place, _)| *place);
    ranked.into_iter().map(|(_, call)| call).collect()
}

fn effects(effects: &Effects, run: &Run) -> Vec<String> {
    let denials = effects.denials.iter().map(|denied| {
        let (event, rules) = (&denied.event, words::rules(&denied.rules));
        let verb = if event.decision == cerco_core::event::Verdict::Deny {
            "denied"
        } else {
            "would deny"
        };
        format!(
            "{verb} #{} {} {} [{rules}]",
            event.seq,
            event.action.name(),
            words::path(&event.resource, run)
        )
    });
    let changes =
        [Change::Created, Change::Changed, Change::Deleted].into_iter().filter_map(|kind| {
            let paths = effects.changes.iter().filter(|it| it.change == kind);
            let paths = Vec::from_iter(paths.map(|it| words::path(&it.path, run)));
            (!paths.is_empty()).then(|| format!("{} {}", kind.name(), paths.join(", ")))
        });
    let more =
        [(effects.unlisted_denials, "more denial"), (effects.unlisted_changes, "more change")];
    let more = more
        .into_iter()
        .filter(|it| it.0 > 0)
        .map(|(number, noun)| format!("and {}", count(number, noun)));
    denials.chain(changes).chain(more).collect()
}
