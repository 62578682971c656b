use joinctl_model::facts::host::Host;
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::{Finding, Grade};
use joinctl_model::shell::call;
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};
use crate::steps::files;
use crate::steps::ini::Ini;

pub static CAUSE: Cause = Cause {
    name: "net.proxy",
    title: "An HTTP proxy blocks the request, or a required proxy is not set",
    explanation: "The request went to a proxy that is down, rejects the request or cannot reach the cluster. Or a \
        proxy is required, and this program has none configured. The shell, the kubelet, the runtime and the package \
        manager each have \
        their own settings.",
    check: "Compare `env | grep -i proxy` with `systemctl show -p Environment kubelet containerd`, and try the URL \
        with `curl --noproxy '*'`.",
    advice: "Put the API server, the nodes and the pod and service ranges in NO_PROXY, and set a working proxy for \
        the runtime and the package manager.",
    patterns: &[
        Pattern::new(
            97,
            concat!(
                r"proxyconnect tcp|Proxy Authentication Required|from proxy after CONNECT",
                r"|CONNECT tunnel failed|Tunnel connection failed: \d|Could not resolve proxy",
                r"|Couldn't resolve proxy|(Cannot|Unable to) connect to proxy|socks connect tcp",
                r"|Invalid response from proxy|Proxy CONNECT aborted|ProxyError\(",
                r"|Unsupported proxy (scheme|syntax|configured)|invalid proxy address|Proxy tunneling failed",
                r"|Failed connect to \S*proxy|connect to \S*proxy\S*(:| port )\d+"
            ),
        )
        .unless(r":10250\b.*(:9345|:6443|code 50)"),
        Pattern::new(
            78,
            concat!(
                r#"(Get|Post|Head) "?https://\S+: (Forbidden|Service Unavailable|Bad Gateway|Gateway Time-?out"#,
                r"|Method Not Allowed|Not Found|Bad Request|authenticationrequired|cannotconnect",
                r"|notresolvable)\b",
                r"|Unable to connect to the server: (Forbidden|Service Unavailable|Bad Gateway",
                r"|Gateway Time-?out)|ERR_ACCESS_DENIED|X-Squid-Error|generated .* \(squid/"
            ),
        ),
        Pattern::new(60, r#"uses proxy "[^"]+"\. (If that is not|This may lead)|NO_PROXY .*does not include"#)
            .warning(),
        Pattern::new(
            76,
            concat!(
                r#"(Get|Post|Head) "?https://\S+: (Access denied|Tunnel or SSL Forbidden|URLBlocked|Proxy Error"#,
                r"|Moved Temporarily|Found$|Temporary Redirect|Internal Server Error|tls: oversized)",
                r"|while dialing \S+ code 40[37]"
            ),
        ),
        Pattern::new(52, r#"/cacerts"?: (403|502|503|504)\b|Unable to connect to the server: unexpected EOF"#),
        Pattern::new(
            24,
            concat!(
                r"lookup \S*(k8s\.io|gcr\.io|docker\.(io|com)|quay\.io|google\.com)( on \S+)?: ",
                r"|:443: connect: (connection refused|network is unreachable)",
                r"|first record does not look like a TLS handshake"
            ),
        ),
        Pattern::new(
            90,
            concat!(
                r"failed to do connect handshake|Server: squid|Via: .*\(squid",
                r"|proxy (CONNECT|connect).*(failed|refused|denied|40[37])|407 Proxy|HTTP code \d+ from proxy",
                r"|could not connect: (Forbidden|Service Unavailable|Bad Gateway)|proxy URL.*(invalid|malformed)",
                r"|(invalid|malformed) (https?_)?proxy|ProxySchemeUnknown|PROXY protocol error",
                r"|(Could not connect|Unable to connect|Failed to connect) to \S+( port |:)(3128|8118)\b",
                r"|dial tcp \S+:3128:"
            ),
        ),
        Pattern::new(88, r"client is not using the websocket protocol").on(Link::Agent),
        Pattern::new(14, r"certificate is valid for .*, not \S"),
        Pattern::new(18, r"Back-off pulling image|ImagePullBackOff"),
        Pattern::new(66, r#"command terminated with exit status=(160)\b|"ExitCode": ?"(160)""#),
        shared::UNANSWERED_ABROAD.odds(40),
        shared::HANDSHAKE_STALLS.odds(30),
        shared::CUT_OFF.odds(28),
        shared::DEADLINE.odds(18),
        shared::CURL_UNRESOLVED.odds(15),
        shared::AKS_NO_EGRESS.odds(15),
        shared::UNANSWERED.odds(10),
        shared::ABOUT_PROXIES.odds(14),
    ],
    details: &[Detail::new(
        r"proxyconnect tcp: dial tcp (?<host>[\w.-]+):(?<port>\d+)",
        "the proxy is {host}, port {port}",
    )],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let program = broken.program;
    let on = &context.name;
    Some(match &broken.kind {
        LinkFault::ProxyInTheWay { proxy } => {
            let finding = broken.finding(
                &CAUSE,
                Confirmed,
                format!("{program} sends the request to the proxy {proxy}, but only a direct connection works"),
            );
            let name = broken.wanted.clone();
            match context.host.and_then(|host| exempt(host, program, &name)) {
                Some(step) => finding.fix_with(on, Grade::Consent, Some(step), None),
                None => finding.advise(on, format!("Exempt {name} from the proxy that {program} uses.")),
            }
        }
        LinkFault::ProxyBroken { proxy } => broken
            .finding(&CAUSE, Likely, format!("the proxy {proxy}, which {program} uses, does not forward the request"))
            .advise(
                on,
                format!(
                    "Correct the proxy's address or credentials for {program}, or let the proxy reach {}.",
                    broken.wanted
                ),
            ),
        LinkFault::ProxyNeeded { proxy } => broken
            .finding(
                &CAUSE,
                Confirmed,
                format!("the connection needs the proxy {proxy}, but {program} has no proxy configured"),
            )
            .advise(
                on,
                format!(
                    "Set {program} to use {proxy}, and exempt the API server and the node, pod and Service ranges."
                ),
            ),
        LinkFault::UpgradeLost { certain } => broken
            .finding(
                &CAUSE,
                if *certain { Confirmed } else { Likely },
                "something on the network path does not pass WebSockets",
            )
            .advise(
                "the network",
                format!(
                    "Configure each proxy, load balancer and ingress in front of {} to pass the Upgrade and \
                    Connection headers.",
                    broken.wanted
                ),
            ),
        _ => return None,
    })
}

/// A separate file that is read last overrides the service's current NO_PROXY, wherever that is set.
fn exempt(host: &Host, service: &str, name: &str) -> Option<Step> {
    if host.systemd().service(service).is_none() || name.contains(['"', '\\', '\n']) {
        return None;
    }
    let old = host.proxies().env(service).no_proxy;
    let list = if old.is_empty() { name.to_owned() } else { format!("{old},{name}") };
    let file = format!("/etc/default/{service}-no-proxy");
    let quoted = format!("\"{list}\"");
    let variables = Ini::new().set("NO_PROXY", &quoted).set("no_proxy", &quoted);
    let drop_in = Ini::new().section("Service").set("EnvironmentFile", format!("-{file}"));
    let drop_in_file = format!("/etc/systemd/system/{service}.service.d/zz-joinctl-no-proxy.conf");
    let mut commands = files::put(&file, &variables.text()) + &files::put(&drop_in_file, &drop_in.text());
    commands += "systemctl daemon-reload\n";
    commands += &call("restart_service", [service]);
    Some(Step::script(StepKind::NoProxy, format!("Add {name} to NO_PROXY for {service}, and restart it"), commands))
}
