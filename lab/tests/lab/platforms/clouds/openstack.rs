//! The stand-in follows the API references of Keystone 3, Nova 2.1, Neutron 2.0 and Glance 2. For a server that was
//! never scheduled, it does as the real Nova does: its list has no fault, and its console is a conflict.

use joinctl_lab::{Reply, Request, StandIn};
use serde_json::{Value, json};

const ROOT: &str = "https://openstack.test";
const SERVER: &str = "5d3c2b9e-1f7a-4c58-9a41-0b6f7e8d9c10";
const LOGIN: &str = "OS_AUTH_URL=https://openstack.test/identity/v3 OS_USERNAME=ops OS_PASSWORD=secret OS_PROJECT_ID=project OS_USER_DOMAIN_NAME=Default";

struct OpenStack {
    /// Each collection, by its name in a path.
    all: Value,
    forbidden: Option<&'static str>,
    throttles: u8,
}

impl OpenStack {
    fn answer(&mut self, request: &Request) -> Reply {
        let version = |id: &str, path: &str| json!({"id": id, "status": "CURRENT", "min_version": "", "version": "", "links": [{"rel": "self", "href": format!("{ROOT}/{path}/")}]});
        let service = |kind: &str, path: &str| json!({"type": kind, "name": kind, "endpoints": [{"interface": "public", "region": "one", "url": format!("{ROOT}/{path}")}]});
        let parts: Vec<&str> = request.path.trim_matches('/').split('/').collect();
        let body = match parts[..] {
            ["identity", "v3"] => json!({"version": version("v3.14", "identity/v3")}),
            ["compute", "v2.1"] => json!({"version": version("v2.1", "compute/v2.1")}),
            ["network"] => json!({"versions": [version("v2.0", "network/v2.0")]}),
            ["image"] => json!({"versions": [version("v2.0", "image/v2")]}),
            ["identity", "v3", "auth", "tokens"] => {
                let catalog = [
                    service("identity", "identity/v3"),
                    service("compute", "compute/v2.1"),
                    service("network", "network"),
                    service("image", "image"),
                ];
                let token = json!({"token": {"expires_at": "2099-01-01T00:00:00Z", "project": {"id": "project"}, "user": {"id": "ops"}, "catalog": catalog}});
                return Reply { headers: "X-Subject-Token: token\r\n".to_owned(), ..Reply::json(201, &token) };
            }
            [_, _, kind, ..] if self.forbidden == Some(kind) => {
                return Reply::json(
                    403,
                    &json!({"forbidden": {"code": 403, "message": "Policy doesn't allow it to be performed."}}),
                );
            }
            [_, _, "subnets", ..] if self.throttles > 0 => {
                self.throttles -= 1;
                return Reply::json(429, &json!({"overLimit": {"code": 429, "message": "Too Many Requests"}}));
            }
            [_, _, "servers", id, "action"] if self.all["servers"][0]["status"] == "ERROR" => {
                let conflict = json!({"code": 409, "message": format!("Instance {id} is not ready")});
                return Reply::json(409, &json!({"conflictingRequest": conflict}));
            }
            [_, _, "servers", _, "action"] if request.body.contains("os-getConsoleOutput") => {
                json!({"output": self.all["console"]})
            }
            [_, _, kind] | [_, _, kind, "detail"] => self.page(kind, request),
            [service, _, kind, id] => match self.all[kind].as_array().into_iter().flatten().find(|one| one["id"] == id)
            {
                Some(found) if service == "image" => found.clone(),
                Some(found) => json!({kind.trim_start_matches("os-").trim_end_matches('s').replace('-', "_"): found}),
                None => return Reply::json(404, &json!({"itemNotFound": {"code": 404, "message": "Not found"}})),
            },
            _ => return Reply::json(404, &json!({})),
        };
        Reply::json(200, &body)
    }

    /// One item to a page.
    fn page(&self, kind: &str, request: &Request) -> Value {
        let fits = |one: &&Value| {
            let holds = |field: &Value, wanted: &str| {
                field == wanted || field.as_array().is_some_and(|list| list.contains(&json!(wanted)))
            };
            ["device_id", "network_id", "name", "security_groups"]
                .iter()
                .all(|key| request.parameter(key).is_none_or(|wanted| holds(&one[key], wanted)))
        };
        let found: Vec<&Value> = self.all[kind].as_array().into_iter().flatten().filter(fits).collect();
        let start = request
            .parameter("marker")
            .map_or(0, |marker| found.iter().position(|one| one["id"] == marker).unwrap() + 1);
        let query: Vec<&str> = request.query.split('&').filter(|pair| !pair.starts_with("marker=")).collect();
        let next = found.get(start + 1).map(|_| {
            json!({"rel": "next", "href": format!("{ROOT}{}?{}&marker={}", request.path, query.join("&"), found[start]["id"].as_str().unwrap())})
        });
        let name = kind.replace('-', "_");
        let listed = found.get(start).map(|one| {
            let mut one = (*one).clone();
            one.as_object_mut().unwrap().remove("fault");
            one
        });
        json!({format!("{name}_links"): Vec::from_iter(next), name: Vec::from_iter(listed)})
    }
}

fn with_one_server(address: &str, key: &str) -> Value {
    let port = |id: &str, device: &str, owner: &str, address: &str| {
        json!({"id": id, "device_id": device, "device_owner": owner, "network_id": "net", "project_id": "project", "port_security_enabled": true,
            "fixed_ips": [{"subnet_id": "subnet", "ip_address": address}], "security_groups": if id == "own" { vec!["group"] } else { vec![] }})
    };
    json!({
        "servers": [{"id": SERVER, "name": "worker", "status": "ACTIVE", "key_name": "team", "image": {"id": "image"}, "flavor": {"id": "small"},
            "addresses": {"tenant": [{"addr": address, "version": 4, "OS-EXT-IPS:type": "fixed"}]}, "OS-EXT-STS:power_state": 0}],
        "flavors": [{"id": "small", "name": "small"}],
        "images": [{"id": "image", "name": "Ubuntu 24.04", "status": "active", "tags": []}],
        "os-keypairs": [{"id": "team", "name": "team", "public_key": key}],
        "ports": [port("own", SERVER, "compute:nova", address), port("gateway", "router", "network:router_interface", "198.51.100.1")],
        "networks": [{"id": "net", "name": "tenant", "project_id": "project", "shared": false, "router:external": false}],
        "subnets": [{"id": "subnet", "name": "tenant", "cidr": "198.51.100.0/24", "network_id": "net", "allocation_pools": [], "dns_nameservers": [], "host_routes": []}],
        "routers": [{"id": "router", "name": "edge", "external_gateway_info": {"network_id": "public"}}],
        "security-groups": [{"id": "group", "name": "default", "security_group_rules": [
            {"id": "out", "direction": "egress", "ethertype": "IPv4"},
            {"id": "own", "direction": "ingress", "ethertype": "IPv4", "remote_group_id": "group"},
            {"id": "ssh", "direction": "ingress", "ethertype": "IPv4", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22, "remote_ip_prefix": "192.0.2.0/24"},
        ]}],
        "console": "",
    })
}

#[test]
fn what_hides_behind_waiting_for_ssh() {
    let mut drill = super::drill("openstack", LOGIN);
    let healthy = with_one_server(&drill.host.ip, &drill.stage("cat ~/.ssh/id_ed25519.pub"));
    let cloud = StandIn::serve(
        "openstack",
        OpenStack { all: healthy.clone(), forbidden: None, throttles: 1 },
        OpenStack::answer,
    );
    let with = |change: &dyn Fn(&mut Value)| {
        cloud.state().all = healthy.clone();
        change(&mut cloud.state().all);
    };
    drill.with("--vm openstack:worker --no-peers");
    drill.oddity("openstack", "").never_says("of worker");
    assert_eq!(cloud.state().throttles, 0);

    drill.with(&format!("$N --vm {SERVER} --no-peers"));
    drill
        .fault("openstack-no-floating-ip", "filter to 'ip saddr 192.0.2.2 drop'", "net.no-route ssh")
        .says("no floating IP");
    with(&|all| drop(all["ports"].as_array_mut().unwrap().pop()));
    drill.fault("openstack-no-router", "", "net.no-route ssh").says("openstack router add subnet");
    with(&|all| {
        all["routers"][0]["external_gateway_info"] = Value::Null;
        all["security-groups"][0]["security_group_rules"][2]["port_range_min"] = json!(23);
        all["security-groups"][0]["security_group_rules"][2]["port_range_max"] = json!(23);
    });
    let two = drill.fault("openstack-no-gateway-and-no-rule", "", "net.filtered ssh, net.no-route ssh");
    two.says("no external gateway").says("--dst-port 22 --remote-ip 192.0.2.2/32 group");
    with(&|all| {
        (all["servers"][0]["status"], all["servers"][0]["fault"]) =
            (json!("ERROR"), json!({"code": 500, "message": "No valid host was found."}))
    });
    drill.fault("openstack-fault", "", "machine.not-provisioned").is("confirmed").says("No valid host");
    drill
        .run("joinctl why --vm openstack:worker --no-ssh")
        .exits(1)
        .says("No valid host")
        .says("on no hypervisor")
        .never_says("Conflict");
    cloud.state().forbidden = Some("servers");
    drill.why().exits(1).says("Policy doesn't allow");

    cloud.state().forbidden = None;
    let other = drill.stage("unfilter; ssh-keygen -q -t ed25519 -N '' -f $T/key; node \"echo '$(cat $T/key.pub)' >/home/ops/.ssh/authorized_keys\"; cat $T/key.pub");
    with(&|all| {
        all["os-keypairs"][0]["public_key"] = json!(other);
        all["console"] = json!("ci-info: +++Authorized keys from /home/ops/.ssh/authorized_keys for user ops+++\n");
    });
    drill
        .fault("openstack-wrong-key-pair", "", "ssh.login-refused ssh")
        .says("the key pair team")
        .never_says("Log in as");
    cloud.state().all["console"] = json!("");
    let drill = drill.with(&format!("root@$N --vm {SERVER} --ssh-key $T/key --no-peers"));
    drill.fault("openstack-wrong-user", "", "ssh.login-refused ssh").says("Log in as ubuntu").says("was tried");
    cloud.assert_only_read(&["/auth/tokens", "/action"]);
}
