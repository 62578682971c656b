//! Real Keystone, Nova, Neutron and Glance, behind a proxy that pages, throttles and refuses.

use joinctl_lab::{ClusterChange, OpenStack, desk, router, run, wait_for};
use serde_json::{Value, json};

const WHY: &str = "OS_CLOUD=proxied joinctl why --no-peers -o json --accept-new-host-keys";

/// Its ID, once it has left the state BUILD.
fn boot(cloud: &OpenStack, name: &str, flags: &str) -> String {
    let id = cloud.shell(&format!("openstack server create --image debian-13 {flags} {name} -f value -c id"));
    wait_for("the server to be built", || {
        let server = &cloud.call(&format!("GET /compute/v2.1/servers/{id}"), Value::Null)["server"];
        if server["status"] == "BUILD" { Err(server.to_string()) } else { Ok(id.clone()) }
    })
}

#[test]
fn what_hides_behind_waiting_for_ssh() {
    let _alone = ClusterChange::new(":", r"sed -i '/^\(192.0.2\|198.51.100\)\.[5-9][0-9] /d' ~/.ssh/known_hosts");
    let cloud = OpenStack::start();
    (cloud.proxy.state().pages, cloud.proxy.state().throttles) = (true, 1);

    boot(&cloud, "large", "--flavor gpu --network private");
    let failed = run(&format!("{WHY} --vm openstack:large"));
    failed.blocked_by("machine.not-provisioned").says("No valid host");
    failed.says("on no hypervisor");
    cloud.proxy.state().forbidden = Some("/servers");
    run(&format!("{WHY} --vm openstack:large")).exits(3).says("Policy doesn't allow");
    cloud.proxy.state().forbidden = None;

    desk("rm -f ~/other*; ssh-keygen -q -t ed25519 -N '' -f ~/other");
    cloud.shell("openstack keypair delete other || true; openstack keypair create --public-key ~/other.pub other");
    let id = boot(&cloud, "worker", "--flavor small --network private --key-name other");
    let closed = run(&format!("{WHY} --vm {id}"));
    let closed = closed.blocked_by("net.filtered");
    closed.on_link("ssh").says("no rule allows TCP 22 in from 192.0.2.2");
    let rule = cloud.shell(&format!("{} -f value -c id", closed.0["fix"][0]["command"].as_str().unwrap()));
    let why_until = |flags: &str, text: &str| {
        wait_for(text, || {
            Some(run(&format!("{WHY} --vm {id} {flags}"))).filter(|said| said.mentions(text)).ok_or(String::new())
        })
    };
    why_until("--ssh-username debian", "the key pair other").blocked_by("ssh.login-refused");
    why_until("--ssh-username ubuntu --ssh-key ~/other", "Log in as debian").blocked_by("ssh.login-refused");
    cloud.call(&format!("DELETE /network/v2.0/security-group-rules/{rule}"), Value::Null);

    cloud.call(&format!("POST /compute/v2.1/servers/{id}/action"), json!({"os-stop": null}));
    why_until("", "openstack server start").blocked_by("host.down");

    // The router drops what a cloud with no route there would never deliver.
    cloud.shell(
        "openstack network show inner || { openstack network create inner
        openstack subnet create inner --network inner --subnet-range 198.51.100.0/24 --allocation-pool start=198.51.100.80,end=198.51.100.99; }",
    );
    let id = boot(&cloud, "inner", "--flavor small --network inner --security-group nodes");
    router(&format!("ip link set v-{} down", OpenStack::host_of(&json!({"id": id}))));
    run(&format!("{WHY} --vm {id}")).blocked_by("net.no-route").says("openstack router add subnet");
    assert_eq!(cloud.proxy.state().throttles, 0);
    cloud.proxy.assert_only_read(&["/auth/tokens", "/action"]);
}
