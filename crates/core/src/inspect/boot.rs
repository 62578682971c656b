//! Cuts the errors of a boot down to the one that each unit repeats most.

use std::collections::HashMap;

use joinctl_model::facts::inspection::Record;

use crate::error_text;

/// With fewer, only a unit that has failed or is stuck keeps its error.
const MIN_REPEATS: usize = 3;

pub(super) fn summarize(mut record: Record) -> Record {
    let lines = if record.kind == "boot" { record.fields.remove("log").unwrap_or_default() } else { return record };
    let mut shapes: HashMap<String, (usize, usize)> = HashMap::new();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| error_text::is_error(line)) {
        let (times, last) = shapes.entry(error_text::shape(line)).or_default();
        *times += 1;
        *last = index;
    }
    // Of lines that repeat together, the longest says most.
    let commonest = shapes.into_values().filter_map(|(times, last)| Some((times, lines.get(last)?)));
    let commonest = commonest.max_by_key(|(times, line)| (times.div_ceil(2), line.len(), *line));
    if let Some((times, line)) = commonest.filter(|(times, _)| *times >= MIN_REPEATS || record.get("state").is_some()) {
        record.fields.insert("log".to_owned(), vec![line.clone()]);
        record.fields.insert("times".to_owned(), vec![times.to_string()]);
    }
    record
}
