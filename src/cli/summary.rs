//! The closing words of a run: what was refused or stripped, what would allow it, and how it ended.

use super::output::inert;
use super::{hint, workspace_text};
use crate::config::PresetIndex;
use crate::launcher::Finished;

/// None if nothing was in the way.
pub fn lines(Finished { record, tally, history, warnings }: &Finished) -> Vec<String> {
    let times = |count: u64| if count == 1 { String::new() } else { format!(" ({count} times)") };
    let see_log = format!("see `egressd log show --run {}`", record.id);
    let presets = PresetIndex::default();
    let mut lines = Vec::new();
    for attempt in &tally.unlisted {
        lines.push(hint::line(attempt, &presets, &record.id) + &times(attempt.count));
    }
    lines.extend(tally.remarks.iter().map(|(what, count)| format!("{what}{}", times(*count))));
    if tally.other_remarks > 0 {
        lines.push(format!("and {} more; {see_log}", tally.other_remarks));
    }
    lines.extend(workspace_text::closing_lines(history, &record.id));
    // Only the ending's words can be several lines of our own, such as the faults of a config.
    let ending = record.detail.iter().flat_map(|detail| detail.lines().map(String::from));
    lines
        .into_iter()
        .chain(warnings.iter().cloned())
        .chain(ending)
        .map(|line| format!("egressd: {}", inert(&line)))
        .collect()
}
