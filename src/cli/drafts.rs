//! Prints what `learn` and `import` have drafted.

use std::io::{self, BufWriter, Write};

use super::output::{counted, inert, print_json, say};
use crate::report::Drafts;

pub fn print(drafts: &Drafts, as_json: bool) -> io::Result<()> {
    for remark in &drafts.remarks {
        let callee = remark.callee.as_ref().map(ToString::to_string);
        let place = remark
            .source
            .as_ref()
            .or(remark.host.as_ref())
            .or(callee.as_ref())
            .map_or("egressd", |place| place);
        let count = remark.count.map(|count| format!("left out {}: ", counted(count, "attempt", "attempts")));
        say(inert(&format!("{place}: {}{}", count.unwrap_or_default(), remark.detail)));
    }
    say(format_args!("egressd: drafted {}", counted(drafts.entries.len(), "entry", "entries")));
    if as_json {
        drafts.entries.iter().try_for_each(print_json)?;
        drafts.remarks.iter().try_for_each(print_json)
    } else if drafts.entries.is_empty() {
        Ok(())
    } else {
        let mut out = BufWriter::new(io::stdout());
        write!(out, "{drafts}").and_then(|()| out.flush())
    }
}
