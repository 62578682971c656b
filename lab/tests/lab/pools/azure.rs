//! Pools in a stand-in for Azure, which boots nothing. A lab host boots from a VM's custom data.

use joinctl_lab::{Host, Reply, Request, StandIn, desk, lab_folder, run, spawn, wait_for};
use serde_json::{Value, json};

use super::{alone, apply, assert_cluster_is_clean, nodes};
use crate::platforms::clouds::azure::{Azure, SECRET, id, with_one_vm};

const LOCATION: &str = "/subscriptions/sub-1/providers/Microsoft.Compute/locations/westeurope";

/// Resource Manager makes and deletes in the background, so each change here takes one more read to finish.
struct Changing {
    azure: Azure,
    puts: Vec<(String, Value)>,
}

impl Changing {
    fn answer(&mut self, request: &Request) -> Reply {
        let (path, resources) = (&request.path, &mut self.azure.resources);
        let state = resources.get(path).map(|resource| resource["properties"]["provisioningState"].clone());
        match request.method.as_str() {
            "PUT" => {
                let mut resource: Value = serde_json::from_str(&request.body).unwrap();
                self.puts.push((path.clone(), resource.clone()));
                (resource["id"], resource["name"]) = (json!(path), json!(path.rsplit('/').next()));
                let properties = &mut resource["properties"];
                properties["provisioningState"] =
                    json!(if path.contains("/virtualMachines/") { "Creating" } else { "Updating" });
                if path.contains("/publicIPAddresses/") {
                    properties["ipAddress"] = json!("198.51.100.7");
                } else if path.contains("/networkInterfaces/") {
                    properties["ipConfigurations"][0]["properties"]["privateIPAddress"] = json!("198.51.100.8");
                }
                resources.insert(path.clone(), resource);
                // Its reply is lost.
                return Reply::json(
                    504,
                    &json!({"error": {"code": "GatewayTimeout", "message": "No answer in time."}}),
                );
            }
            "DELETE" => {
                resources.get_mut(path).unwrap()["properties"]["provisioningState"] = json!("Deleting");
                return Reply { status: 202, headers: String::new(), body: String::new() };
            }
            _ => {}
        }
        let reply = self.azure.answer(request);
        match state.as_ref().and_then(Value::as_str) {
            Some("Deleting") => drop(self.azure.resources.remove(path)),
            Some("Updating" | "Creating") => {
                self.azure.resources.get_mut(path).unwrap()["properties"]["provisioningState"] = json!("Succeeded")
            }
            _ => {}
        }
        reply
    }
}

fn subscription() -> Changing {
    let mut azure = with_one_vm("198.51.100.4");
    let network = azure.resources.get_mut(&id("virtualNetworks/net")).unwrap();
    network["properties"]["subnets"][0]["properties"]["addressPrefix"] = json!("198.51.100.0/24");
    let usage = json!({"unit": "Count", "currentValue": 4, "limit": 8, "name": {"value": "cores", "localizedValue": "Total Regional vCPUs"}});
    let images = "publishers/Debian/artifacttypes/vmimage/offers/debian-13/skus/13-gen2/versions";
    for (path, body) in [
        ("vmSizes", json!({"value": [{"name": "Standard_D2s_v5", "numberOfCores": 2, "memoryInMB": 8192}]})),
        ("usages", json!({"value": [usage]})),
        (images, json!([{"name": "0.20261201.1", "location": "westeurope"}])),
    ] {
        azure.resources.insert(format!("{LOCATION}/{path}"), body);
    }
    Changing { azure, puts: Vec::new() }
}

#[test]
fn a_vm_joins_from_its_custom_data_with_every_reply_lost_and_leaves_nothing() {
    let _alone = alone();
    let azure = StandIn::serve("azure", subscription(), Changing::answer);
    let before = azure.state().azure.resources.len();
    let ca = lab_folder().with_file_name("cache/pki/ca.crt");
    let login = format!(
        "SSL_CERT_FILE={} AZURE_TENANT_ID=tenant-1 AZURE_CLIENT_ID=app AZURE_CLIENT_SECRET={SECRET}",
        ca.display()
    );
    let template = json!({
        "subscription": "sub-1", "resourceGroup": "nodes", "size": "Standard_D2s_v5", "image": "Debian:debian-13:13-gen2:latest",
        "subnet": "net/nodes", "securityGroup": "of-nic", "publicIp": true, "zone": 2, "bootVolume": {"size": 64},
        "sshPublicKey": desk("cat ~/.ssh/id_ed25519.pub"),
    });
    let line = |replicas: u32, template: &Value| {
        format!("{login} {}", apply("web", &json!({"replicas": replicas, "azure": template})))
    };
    run(&line(3, &template)).blocked_by("cloud.quota-exceeded").says("room for 2");
    let mut wrong = template.clone();
    wrong["image"] = json!("Debian:debian-13:13:latest");
    run(&line(1, &wrong)).blocked_by("cloud.template-invalid").says("spec.azure.image");

    let mut applying = spawn(&line(1, &template));
    let (path, machine) = wait_for("the VM", || azure.state().puts.get(2).cloned().ok_or("there is none".to_owned()));
    let user_data = desk(&format!("base64 -d <<<{}", machine["properties"]["osProfile"]["customData"]));
    // An image that comes with containerd, and with a setting of its own.
    let vm = Host::from_image("cloud");
    vm.install("containerd");
    vm.sh(&format!(
        "cloud-init status --wait; cloud-init clean; sed -i '/^version/a oom_score = 7\\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]' /etc/containerd/config.toml
        cat >/var/lib/cloud/seed/nocloud/user-data <<'END-OF-DATA'\n{user_data}\nEND-OF-DATA"
    ));
    vm.reboot();
    applying.finish().exits(0).never_says(SECRET);
    assert_eq!(nodes()[0]["spec"]["providerID"], format!("azure://{path}"));
    assert_eq!(nodes()[0]["metadata"]["labels"]["topology.kubernetes.io/zone"], "westeurope-2");
    vm.assert_works_as(path.rsplit('/').next().unwrap());
    assert_eq!(vm.sh("containerd config dump | grep -cE '^oom_score = 7|SystemdCgroup = true'"), "2");
    assert_eq!(azure.state().puts.len(), 3, "a resource was made twice");

    run(&format!("{login} joinctl pool delete web --yes")).exits(0);
    assert_cluster_is_clean();
    assert_eq!(azure.state().azure.resources.len(), before);
}
