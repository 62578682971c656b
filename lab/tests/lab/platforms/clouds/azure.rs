//! The stand-in follows the REST specifications of Compute 2024-03-01 and Network 2023-11-01, and the identity platform's.

use std::collections::HashMap;

use joinctl_lab::{Drill, Reply, Request, StandIn};
use serde_json::{Value, json};

const GROUP: &str = "/subscriptions/sub-1/resourceGroups/nodes/providers";
pub const SECRET: &str = "planted-client-secret";
const TOKEN: &str = "e30.eyJ0aWQiOiJ0ZW5hbnQtMSJ9.";

#[derive(Default)]
pub struct Azure {
    pub resources: HashMap<String, Value>,
    forbidden: Option<&'static str>,
    throttles: u8,
    console: String,
}

pub fn id(path: &str) -> String {
    format!("{GROUP}/Microsoft.{}/{path}", if path.starts_with("virtualMachine") { "Compute" } else { "Network" })
}

impl Azure {
    pub fn put(&mut self, path: &str, properties: Value) {
        let name = path.rsplit('/').next();
        let resource = json!({"id": id(path), "name": name, "location": "westeurope", "properties": properties});
        self.resources.insert(id(path), resource);
    }

    fn unset(&mut self, path: &str, property: &str) {
        self.at(path).as_object_mut().unwrap().remove(property);
    }

    pub fn at(&mut self, path: &str) -> &mut Value {
        &mut self.resources.get_mut(&id(path)).unwrap()["properties"]
    }

    pub fn answer(&mut self, request: &Request) -> Reply {
        let error = |status, code: &str| {
            Reply::json(status, &json!({"error": {"code": code, "message": format!("{code} for {}", request.path)}}))
        };
        let login = "https://login.microsoftonline.com/tenant-1";
        let body = match request.path.as_str() {
            path if path.ends_with("/openid-configuration") => {
                json!({"token_endpoint": format!("{login}/oauth2/v2.0/token"), "authorization_endpoint": format!("{login}/oauth2/v2.0/authorize"), "issuer": format!("{login}/v2.0")})
            }
            path if path.ends_with("/token") && request.body.contains(&format!("client_secret={SECRET}")) => {
                json!({"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})
            }
            path if path.ends_with("/token") => {
                return Reply::json(
                    401,
                    &json!({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret provided."}),
                );
            }
            "/common/discovery/instance" => json!({"metadata": []}),
            "/logs/serial.log" if request.parameter("sig").is_some() => {
                return Reply { status: 200, headers: String::new(), body: format!("{}\0\0\0\0", self.console) };
            }
            _ if !request.headers.contains(TOKEN) => return error(401, "InvalidAuthenticationToken"),
            _ if request.parameter("api-version").is_none() => return error(400, "MissingApiVersionParameter"),
            "/subscriptions" => {
                json!({"value": [{"id": "/subscriptions/sub-1", "subscriptionId": "sub-1", "tenantId": "tenant-1", "displayName": "lab", "state": "Enabled"}]})
            }
            path if self.forbidden.is_some_and(|part| path.contains(part)) => return error(403, "AuthorizationFailed"),
            _ if self.throttles > 0 => {
                self.throttles -= 1;
                return Reply {
                    headers: "Retry-After: 1\r\n".to_owned(),
                    ..error(429, "SubscriptionRequestsThrottled")
                };
            }
            path if path.contains("ScaleSets/")
                && path.contains("/networkInterfaces/")
                && request.parameter("api-version") != Some("2018-10-01") =>
            {
                return error(400, "InvalidApiVersionParameter");
            }
            path if path.ends_with("/retrieveBootDiagnosticsData") && request.method == "POST" => {
                json!({"serialConsoleLogBlobUri": "https://boot.blob.core.windows.net/logs/serial.log?sv=2018-03-28&sig=planted-signature"})
            }
            path if path.ends_with("/bastionHosts") => match request.parameter("page") {
                None => {
                    json!({"value": [{"name": "other"}], "nextLink": format!("https://management.azure.com{path}?{}&page=2", request.query)})
                }
                Some(_) => json!({"value": [self.resources[&id("bastionHosts/gate")]]}),
            },
            path if path.ends_with("/networkInterfaces") || path.ends_with("/virtualMachines") => {
                let kind = path.rsplit('/').next();
                let listed = self.resources.iter().filter(|(id, _)| id.rsplit('/').nth(1) == kind);
                json!({"value": listed.map(|(_, resource)| resource).collect::<Vec<_>>()})
            }
            path => match self.resources.get(path) {
                Some(resource) => resource.clone(),
                None => return error(404, "ResourceNotFound"),
            },
        };
        Reply::json(200, &body)
    }
}

fn rule(name: &str, priority: u32, way: &str, access: &str, [source, destination]: [&str; 2], ports: &[&str]) -> Value {
    json!({"name": name, "properties": {"priority": priority, "direction": way, "access": access, "protocol": "*", "sourcePortRange": "*",
        "sourceAddressPrefix": source, "destinationAddressPrefix": destination, "destinationPortRanges": ports}})
}

fn group(rules: &[Value]) -> Value {
    let network = ["VirtualNetwork"; 2];
    json!({"securityRules": rules, "defaultSecurityRules": [
        rule("AllowVnetInBound", 65000, "Inbound", "Allow", network, &["*"]),
        rule("AllowAzureLoadBalancerInBound", 65001, "Inbound", "Allow", ["AzureLoadBalancer", "*"], &["*"]),
        rule("DenyAllInBound", 65500, "Inbound", "Deny", ["*"; 2], &["*"]),
        rule("AllowVnetOutBound", 65000, "Outbound", "Allow", network, &["*"]),
        rule("AllowInternetOutBound", 65001, "Outbound", "Allow", ["*", "Internet"], &["*"]),
        rule("DenyAllOutBound", 65500, "Outbound", "Deny", ["*"; 2], &["*"]),
    ]})
}

pub fn with_one_vm(address: &str) -> Azure {
    let (mut azure, link) = (Azure::default(), |path: &str| json!({"id": id(path)}));
    let subnet = id("virtualNetworks/net/subnets/nodes");
    azure.put(
        "virtualMachines/vm1",
        json!({
            "provisioningState": "Succeeded",
            "instanceView": {"statuses": [{"code": "ProvisioningState/succeeded"}, {"code": "PowerState/running"}]},
            "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
            "networkProfile": {"networkInterfaces": [link("networkInterfaces/nic")]},
        }),
    );
    azure.put(
        "networkInterfaces/nic",
        json!({
            "networkSecurityGroup": link("networkSecurityGroups/of-nic"),
            "ipConfigurations": [{"properties": {"privateIPAddress": address, "subnet": {"id": subnet}}}],
        }),
    );
    azure.put("virtualNetworks/net", json!({
        "addressSpace": {"addressPrefixes": ["198.51.100.0/24"]},
        "virtualNetworkPeerings": [{"properties": {"remoteAddressSpace": {"addressPrefixes": ["192.0.2.0/24"]}}}],
        "subnets": [{"id": subnet, "name": "nodes", "properties": {"networkSecurityGroup": link("networkSecurityGroups/of-subnet")}}],
    }));
    azure.put("networkSecurityGroups/of-nic", group(&[]));
    azure.put("networkSecurityGroups/of-subnet", group(&[]));
    azure.put("bastionHosts/gate", json!({"enableTunneling": false}));
    azure
}

/// The extension is on no package index. This does what it does, by SSH from inside the network.
const BASTION_EXTENSION: &str = r#"mkdir $T/bin; install /dev/stdin $T/bin/az <<'END'
#!/bin/sh
[ "$1 $2 $3" = 'network bastion tunnel' ] || PATH=${PATH#*:} exec az "$@"
for port; do :; done
echo $$ >$T/tunnel
exec ssh -N -L $port:$IP:22 -o PermitLocalCommand=yes -o 'LocalCommand=echo WARNING: Tunnel is ready >&2' cp1
END"#;

fn routes_public_addresses_and_scale_sets(drill: &mut Drill, azure: &StandIn<Azure>) {
    let link = |path: &str| json!({"id": id(path)});
    *azure.state() = with_one_vm(&drill.host.ip);
    azure.state().at("virtualNetworks/net")["virtualNetworkPeerings"] = json!([]);
    drill
        .fault("azure-outside-the-network", "unfilter; filter from 'tcp dport 6443 drop'", "net.filtered api")
        .says("DenyAllOutBound");
    azure.state().put("routeTables/out", json!({"routes": [{"properties": {"addressPrefix": "192.0.2.0/24"}}]}));
    azure.state().at("virtualNetworks/net")["subnets"][0]["properties"]["routeTable"] = link("routeTables/out");
    drill.fault("azure-routed", "", "net.filtered api").says("allow the connection");

    *azure.state() = with_one_vm("10.0.0.4");
    azure.state().put("publicIPAddresses/front", json!({"ipAddress": drill.host.ip}));
    azure.state().resources.get_mut(&id("publicIPAddresses/front")).unwrap()["sku"] = json!({"name": "Standard"});
    azure.state().at("networkInterfaces/nic")["ipConfigurations"][0]["properties"]["publicIPAddress"] =
        link("publicIPAddresses/front");
    azure.state().unset("networkInterfaces/nic", "networkSecurityGroup");
    azure.state().at("virtualNetworks/net")["subnets"][0]["properties"] = json!({});
    drill
        .fault("azure-standard-address", "unfilter; filter to 'tcp dport 22 drop'", "net.filtered ssh")
        .says("a Standard public address with no security group");

    let member = "virtualMachineScaleSets/pool/virtualMachines/3";
    let (mut cloud, card) = (with_one_vm(&drill.host.ip), format!("{member}/networkInterfaces/nic"));
    for (from, to) in [("virtualMachines/vm1", member), ("networkInterfaces/nic", &card)] {
        let properties = cloud.at(from).take();
        cloud.put(to, properties);
    }
    cloud.at(member)["networkProfile"]["networkInterfaces"] = json!([link(&card)]);
    *cloud.at("networkSecurityGroups/of-nic") = group(&[rule("lockdown", 200, "Inbound", "Deny", ["*"; 2], &["22"])]);
    *azure.state() = cloud;
    drill.with(&format!("$N --vm azure://{} --azure-creds $T/creds --no-peers", id(member)));
    drill.fault("azure-scale-set", "", "net.filtered ssh").says("the rule lockdown");
    azure.state().at(member)["instanceView"]["statuses"][1]["code"] = json!("PowerState/deallocated");
    azure.state().unset(member, "diagnosticsProfile");
    drill.fault("azure-scale-set-deallocated", "", "host.down");
    let said = drill.why();
    for verb in ["start", "update-instances"] {
        let command =
            format!("az vmss {verb} --subscription sub-1 --resource-group nodes --name pool --instance-ids 3");
        said.says(&command);
        // az asks for a login only once it has accepted the flags.
        drill.run(&format!("AZURE_CONFIG_DIR=$T/no-login {command}")).says("az login");
    }
}

fn the_far_end_the_physical_host_and_the_users_own_login(drill: &mut Drill, azure: &StandIn<Azure>) {
    let link = |path: &str| json!({"id": id(path)});
    let mut cloud = with_one_vm(&drill.host.ip);
    let mut server = cloud.at("virtualMachines/vm1").clone();
    server["networkProfile"]["networkInterfaces"] = json!([link("networkInterfaces/of-server")]);
    cloud.put("virtualMachines/server", server);
    let mut interface = cloud.at("networkInterfaces/nic").clone();
    interface["ipConfigurations"][0]["properties"]["privateIPAddress"] = json!("192.0.2.10");
    interface["virtualMachine"] = link("virtualMachines/server");
    interface["networkSecurityGroup"] = link("networkSecurityGroups/of-server");
    cloud.put("networkInterfaces/of-server", interface);
    cloud.put("networkSecurityGroups/of-server", group(&[rule("shut", 200, "Inbound", "Deny", ["*"; 2], &["9443"])]));
    *azure.state() = cloud;
    drill.stage(&format!(
        "export {}; az login --service-principal -u app -p {SECRET} -t tenant-1 -o none",
        super::variables("az", "AZURE_CONFIG_DIR=$T/own")
    ));
    drill.under(&super::variables("az", "AZURE_CONFIG_DIR=$T/own"));
    drill.with(&format!("$N --vm {} --no-peers --link server=192.0.2.10:9443", id("virtualMachines/vm1")));
    drill
        .fault("azure-far-end", "unfilter; filter from 'tcp dport 9443 drop'", "net.filtered server")
        .says("--nsg-name of-server");

    let health =
        json!({"availabilityState": "Unavailable", "reasonType": "Unplanned", "summary": "Its host has failed."});
    azure.state().put("virtualMachines/vm1/providers/Microsoft.ResourceHealth/availabilityStatuses/current", health);
    drill.stage("unfilter; filter to drop");
    drill.why().exits(1).says("host.down").says("Its host has failed");
    drill.under(&super::variables("az", "AZURE_CONFIG_DIR=$T/azure"));
}

#[test]
fn groups_boot_diagnostics_and_a_bastion() {
    let mut drill = super::drill("az", "AZURE_CONFIG_DIR=$T/azure");
    let azure = StandIn::serve("azure", with_one_vm(&drill.host.ip), Azure::answer);
    drill.stage(&format!(r"printf '\xef\xbb\xbfsubscriptionId: sub-1\r\ntenantId: tenant-1\r\nclientId: app\r\nclientSecret: {SECRET}\r\n' >$T/creds"));
    let vm = format!("--vm {} --azure-creds $T/creds --no-peers", id("virtualMachines/vm1"));
    drill.with(&format!("$N {vm}"));
    drill.oddity("azure", "").never_says("in Azure");

    let allow = rule("ssh", 300, "Inbound", "Allow", ["*"; 2], &["22"]);
    *azure.state().at("networkSecurityGroups/of-nic") =
        group(&[allow, rule("lockdown", 200, "Inbound", "Deny", ["VirtualNetwork", "*"], &["20-25", "3389"])]);
    *azure.state().at("networkSecurityGroups/of-subnet") =
        group(&[rule("no-api", 100, "Outbound", "Deny", ["*"; 2], &["6443"])]);
    azure.state().throttles = 2;
    let both = drill.fault("azure-groups-deny", "filter to 'tcp dport 22 drop'", "net.filtered ssh, net.filtered api");
    both.is("confirmed")
        .says("the rule lockdown")
        .says("--nsg-name of-nic")
        .says("--priority 199")
        .says("subnet's security group of-subnet");
    assert_eq!(azure.state().throttles, 0);

    *azure.state().at("networkSecurityGroups/of-subnet") = group(&[]);
    azure.state().forbidden = Some("/networkSecurityGroups/");
    azure.state().console =
        "cloud-init[811]: Failed loading yaml blob. Invalid format at line 4 column 3\r\n".to_owned();
    drill
        .fault("azure-console", "", "net.filtered ssh, boot.user-data-invalid")
        .says("AuthorizationFailed")
        .never_says("allow the connection");
    let dump = |code: i32| {
        drill.stage("rm -f $T/all.tar.gz");
        drill.run(&format!("joinctl dump {vm} --no-ssh -f $T/all.tar.gz -v")).exits(code).never_says("planted");
        drill.stage("tar -xOf $T/all.tar.gz")
    };
    let saved = dump(0);
    assert!(saved.contains("Invalid format at line 4") && saved.contains("console.log") && !saved.contains("planted"));
    azure.state().forbidden = Some("/retrieveBootDiagnosticsData");
    assert!(dump(1).contains("the identity lacks Microsoft.Compute/virtualMachines/retrieveBootDiagnosticsData"));
    azure.state().unset("virtualMachines/vm1", "diagnosticsProfile");
    azure.state().at("virtualMachines/vm1")["instanceView"]["statuses"][1]["code"] = json!("PowerState/deallocated");
    assert!(dump(0).contains("boot diagnostics were never enabled"));
    drill.fault("azure-deallocated", "", "host.down").is("confirmed").says("az vm start");

    routes_public_addresses_and_scale_sets(&mut drill, &azure);
    the_far_end_the_physical_host_and_the_users_own_login(&mut drill, &azure);

    *azure.state() = with_one_vm(&drill.host.ip);
    let set_tier =
        |tier: &str| azure.state().resources.get_mut(&id("bastionHosts/gate")).unwrap()["sku"] = json!({"name": tier});
    let drill = drill.with(&format!("$N {vm} --azure-bastion gate"));
    set_tier("Basic");
    drill
        .fault("azure-bastion-basic", "unfilter; filter to 'ip saddr 192.0.2.2 drop'", "cloud.bastion-unfit ssh")
        .says("Standard");
    set_tier("Standard");
    drill.fault("azure-bastion-no-native-client", "", "cloud.bastion-unfit ssh").says("native client");
    azure.state().at("bastionHosts/gate")["enableTunneling"] = json!(true);
    drill.why().exits(3).says("az extension add --name bastion");
    drill.stage(BASTION_EXTENSION);
    drill.why().joinable();
    drill.host.desk_until("! kill -0 $(cat $T/tunnel) && ! grep -rs planted-client /dev/shm/joinctl-az-* $T/azure");

    drill.stage("sed -i s/planted/wrong/ $T/creds");
    drill.run(&format!("joinctl why {vm}")).exits(3).says("AADSTS7000215").never_says("wrong-client-secret");
    azure.assert_only_read(&["/token", "/retrieveBootDiagnosticsData"]);
}
