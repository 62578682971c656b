//! Inventories as people keep them, against real hosts.

use joinctl_lab::Host;

/// `ansible-vault encrypt_string ops`, with the password `example`.
const OPS: &str = include_str!("inventories/ops.vault");

#[test]
fn a_vault_value_is_read_with_a_typed_password_and_nothing_is_changed_without_one() {
    let host = Host::boot();
    host.desk(&format!(
        "mkdir -p $T/group_vars
        printf '[kube_node]\\n%s ansible_host=%s\\n' $N $IP >$T/hosts.ini
        cat >$T/group_vars/all.yml <<'END'
# who logs in
vault_user: {OPS}
ansible_user: '{{{{ vault_user }}}}'
node_labels: {{owner: '{{{{ vault_user | upper }}}}'}}
END"
    ));
    let before = host.snapshot();
    host.run("joinctl add -i $T/hosts.ini").exits(2).says("ansible_user at").says("--vault-password-file");
    host.run("joinctl add -i $T/hosts.ini --dry-run").exits(0).says("Going on without node_labels at");
    before.assert_unchanged();

    let mut adding = host.spawn_on_terminal("joinctl add -i $T/hosts.ini");
    adding.answer("Vault password", "example").finish().exits(0);
    host.assert_works();
    assert_eq!(host.node()["metadata"]["labels"]["owner"], "OPS");
}

#[test]
fn a_host_with_a_local_connection_joins_and_removes_itself_without_ssh() {
    let host = Host::boot();
    host.desk(
        "printf '[kube_node]\\n%s ansible_host=%s ansible_connection=local\\n' $N $IP >$T/hosts.ini
        ssh $N 'cat >/var/tmp/hosts.ini' <$T/hosts.ini
        ssh $N 'cat >/var/tmp/joinctl && chmod +x /var/tmp/joinctl' <$JOINCTL_BIN
        kubectl config view --raw --flatten | ssh $N 'cat >/var/tmp/kubeconfig'",
    );
    host.run("joinctl add -i $T/hosts.ini").exits(2).says("Run joinctl on");

    host.filter("to", "tcp dport 22 drop");
    let joinctl = |command: &str| {
        host.try_sh(&format!("cd /var/tmp; ./joinctl {command} -i hosts.ini --kubeconfig kubeconfig -o json"))
    };
    joinctl("add").ready();
    host.assert_works();
    joinctl("why --no-peers").ready();
    joinctl(&format!("remove {} --yes", host.name)).exits(0);
    assert!(!host.has_node());
    host.sh("test ! -e /etc/kubernetes/kubelet.conf");
}
