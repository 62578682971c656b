use joinctl_model::link::Link;
use joinctl_model::report::{Confidence, Finding, Grade};
use joinctl_model::shell::quote;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault, return_proxy};

pub static CAUSE: Cause = Cause {
    name: "tunnel.down",
    title: "The return tunnel is down",
    explanation: "The proxy machine answers, but nothing listens on the forwarded port. The SSH session that carries \
        the tunnel has ended, or its port is bound to loopback only.",
    check: "On the proxy, `ss -ltn 'sport = :37140'` and `sshd -T | grep gatewayports`.",
    advice: "Restart the tunnel from the machine that opens the SSH connection, and allow `GatewayPorts` on the proxy.",
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"refused .*return.proxy|:3714[01]\b.*connection refused|connection refused.*:3714[01]\b",
                r"|remote port forwarding failed for listen port|return.proxy tunnel .*(down|closed|failed)"
            ),
        )
        .on(Link::ReturnProxy),
        Pattern::new(35, r"return.proxy tunnel at|Unable to setup return proxy").on(Link::ReturnProxy),
        Pattern::new(
            60,
            concat!(
                r"Timed out waiting for return proxy.*(refused|closed)",
                r"|return.proxy.* (is not running|not (started|ready|available))"
            ),
        ),
        Pattern::new(45, r"Timed out waiting for return proxy"),
    ],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::TunnelDown { why, certain, fix } = &broken.kind else { return None };
    let finding = broken.finding(&CAUSE, if *certain { Confidence::Confirmed } else { Confidence::Likely }, why);
    let Some(tunnel) = return_proxy::tunnel_of(context) else {
        let platform = context.agents.first().map_or("platform's", |agent| agent.platform);
        let advice = format!(
            "Let the {platform} server log in to this proxy on port 22, and set GatewayPorts in its sshd_config. \
            --vantage SERVER checks the connection from that server."
        );
        return Some(finding.advise(&broken.listener, advice));
    };
    Some(match (fix, &tunnel.ends) {
        (Some(command), _) => {
            finding.fix_with_command(&context.name, Grade::Safe, "Reload the tunnel's rules", command)
        }
        (None, Some(ends)) => {
            let up = format!(
                "joinctl tunnel up {} --from {} --port {}",
                quote(&ends.proxy),
                quote(&ends.from),
                tunnel.listen.port()
            );
            finding.suggest("here", "Check each connection in the tunnel, and set the tunnel up again.", up)
        }
        (None, None) => finding,
    })
}
