use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail};

pub static CAUSE: Cause = Cause {
    name: "installer.facts-missing",
    title: "The installer lacks facts about a host",
    explanation: "Kubespray and other Ansible installers build each node's config from facts about all the hosts. \
        With `--limit`, or when a host is unreachable or has no default route, some facts were never gathered, and a \
        template stops on an undefined variable.",
    check: "`ansible -i INVENTORY all -m setup -a filter=ansible_default_ipv4` must give an address for every host.",
    advice: "Gather the facts of all hosts without `--limit`, then run the playbook again. Set `ip` in the inventory \
        for a host that has no default route.",
    command: Some("ansible-playbook -i INVENTORY playbooks/facts.yml"),
    explained_by: &["ssh.login-refused", "ssh.sudo-denied", "net.interface-missing"],
    patterns: &[
        Pattern::new(96, r"without a populated facts cache|excluded hosts are not cached|uncached_hosts \| intersect"),
        Pattern::new(
            86,
            concat!(
                r"has no attribute \W{1,3}(ansible_\w+|(default|all)_ipv[46]\w*|address",
                r"|(main_|access_|fallback_)+ips?|etcd_\w*(address|url)\w*)\\?'",
                r"|'(ansible_\w+|fallback_ips?|main_(access_)?ip)' is undefined|HostVarsVars\b.* has no attribute"
            ),
        ),
        Pattern::new(
            56,
            concat!(
                r"AnsibleUndefinedVariable|includes an option with an undefined variable",
                r"|(dict object|type 'dict')'? has no attribute|includes? (a variable that is|an) undefined",
                r"|error while evaluating conditional.* is undefined"
            ),
        ),
    ],
    details: &[
        Detail::new(r"has no attribute '(?<name>[\w.-]+)'", "Ansible has no value for {name}"),
        Detail::new(r"'(?<name>\w+)' is undefined", "Ansible has no value for {name}"),
    ],
    ..Cause::BLANK
};
