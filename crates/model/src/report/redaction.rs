//! Every text of a report that may quote a host, a log or the cluster.

use super::{Finding, HostReport};
use crate::redact;

fn redact_all<'a>(texts: impl IntoIterator<Item = &'a mut String>) {
    for text in texts {
        *text = redact::text(text);
    }
}

impl Finding {
    pub fn redact(&mut self) {
        redact_all([&mut self.summary]);
        redact_all(self.evidence.iter_mut().map(|evidence| &mut evidence.text));
        redact_all(&mut self.explains);
        redact_all(&mut self.check);
        redact_all(self.path.iter_mut().flat_map(|path| &mut path.places));
        for fix in &mut self.fix {
            redact_all([&mut fix.text]);
            redact_all(&mut fix.command);
        }
    }
}

impl HostReport {
    pub fn redact(&mut self) {
        self.findings.iter_mut().for_each(Finding::redact);
        redact_all(self.unchecked.iter_mut().map(|gap| &mut gap.reason));
        redact_all(self.steps.iter_mut().map(|step| &mut step.title));
        redact_all(self.jobs.iter_mut().map(|check| &mut check.evidence));
        redact_all(&mut self.notes);
    }
}
