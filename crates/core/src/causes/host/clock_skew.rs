use joinctl_model::formats::time::duration;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage};
use crate::links::{LinkFault, Links};

pub static CAUSE: Cause = Cause {
    name: "host.clock-skew",
    title: "The clock is wrong",
    explanation: "The machine's time is far enough off that certificates, tokens or repository signatures appear to \
        be not yet valid, or expired.",
    check: "Compare `date -u` on both machines; `timedatectl` shows whether the clock is synchronised.",
    advice: "Set the clock and keep it synchronised.",
    command: Some("timedatectl set-ntp true"),
    recovered_by: &[recovery::REGISTERED, recovery::DISCOVERED, recovery::INSTALLED],
    patterns: &[
        Pattern::new(
            93,
            concat!(
                r"current time \S+ is before \d|Release file .*is not valid yet|certificate is not yet valid",
                r"|uses not yet valid certificate|clock difference against peer|prober found high clock drift",
                r"|RequestTimeTooSkewed|Signature (expired: .* is now earlier|not yet current)",
                r"|token (is )?(not valid yet|used before issued)",
                r"|clock (skew|drift) (detected|is too|too great|exceed)",
                r"|was created \d+ seconds? in the future|Not live until|RequestExpired"
            ),
        ),
        Pattern::new(50, r"time stamp .* in the future").warning(),
        Pattern::new(15, r"current time \S+ is after "),
        Pattern::new(
            90,
            concat!(
                r"time of \S+ node is not synchronized|clock skew (of \S+ seconds )?exceeds",
                r"|clocks? (is|are) (not synchronized|out of sync|skewed)",
                r"|time (difference|offset|drift|skew) .*(too (large|great|big)|exceeds)|NodeClockSkewDetected",
                r"|Clock skew too great|InvalidSignatureException.*expired",
                r"|(certificate|key|signature).* (created|issued|made) in the future|certificate is not activated",
                r"|not yet activated|InRelease is not valid yet"
            ),
        ),
        Pattern::new(60, r"(Failed to start|Timed out) .*Kernel Time Synchronized|NTP is (un|not )synchroni[sz]ed"),
        shared::OUT_OF_DATE.odds(45),
        shared::ABOUT_CLOCKS.odds(14),
    ],
    details: &[Detail::new(
        r"current time (?<now>[\w:+-]+) is before (?<start>[\w:+-]*\w)",
        "it showed {now}, before the certificate starts at {start}",
    )],
    rule: Rule::EachWithLinks(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

/// Kubernetes dates a new certificate five minutes back.
const TOLERATED_BEHIND: i64 = -300;

fn rule(context: &HostContext, links: &Links) -> Vec<Finding> {
    let Some(skew) = context.clock_skew().filter(|skew| skew.unsigned_abs() > 30) else { return Vec::new() };
    let how = format!("{} {}", duration(skew), if skew < 0 { "behind" } else { "ahead" });
    let seen = format!(
        "its clock is {how}, compared with {}",
        if context.cluster.is_some() { "the API server's" } else { "this machine's" }
    );
    let mut findings = links.each_broken(|broken| {
        matches!(broken.kind, LinkFault::ClockSkew)
            .then(|| broken.finding(&CAUSE, Confirmed, format!("its clock is {how}")))
    });
    if findings.is_empty() {
        findings.push(
            context
                .likely(&CAUSE, format!("has a clock that is {how}"))
                .blocks_if(skew < TOLERATED_BEHIND && context.stage != Stage::Joined),
        );
    }
    findings.into_iter().map(|finding| finding.with_evidence(&context.name, &seen)).collect()
}
