//! Looks up a template's names, and reads what its servers would be like.

use futures::future::{OptionFuture, try_join_all};
use ipnet::IpNet;
use joinctl_model::facts::cloud::{Cloud, DeadEnd, RULES, Vm, VmId};
use joinctl_model::formats::os::Os;
use joinctl_model::pool::{OpenStackTemplate, Preview, Quota, Routes, Shape, Text};
use joinctl_model::shell::quote;
use serde_json::Value;

use super::client::{Client, Service};
use super::vm::user_of;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, number, or_gap, parsed, text};
use crate::machines::{address_in, architecture, labels, unknown};

/// The objects that a template names.
pub struct Resolved {
    pub flavor: Value,
    pub image: Value,
    pub network: Value,
    /// Their IDs. `None` for a network that has no port security.
    pub security_groups: Option<Vec<Value>>,
    pub floating_network: Option<Value>,
    pub server_group: Option<Value>,
}

/// One kind of thing that a template can name.
struct Kind {
    field: &'static str,
    service: Service,
    path: &'static str,
    /// Whether the service can filter by name and by ID.
    is_filtered: bool,
}

const FLAVOR: Kind = Kind { field: "flavor", service: Service::Compute, path: "flavors/detail", is_filtered: false };
const IMAGE: Kind = Kind { field: "image", service: Service::Image, path: "images", is_filtered: true };
const NETWORK: Kind = Kind { field: "network", service: Service::Network, path: "networks", is_filtered: true };
const FLOATING: Kind = Kind { field: "floatingIpPool", ..NETWORK };
const GROUP: Kind = Kind { field: "securityGroups", path: "security-groups", ..NETWORK };
const SERVER_GROUP: Kind = Kind { field: "serverGroup", path: "os-server-groups", ..FLAVOR };

impl Client {
    async fn find(&self, kind: &Kind, wanted: &str) -> Result<Value, CloudError> {
        let is_wanted = |one: &Value| one["id"] == wanted || one["name"] == wanted;
        let looks_like_id = wanted.len() >= 32 && wanted.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let mut listed = Vec::new();
        if kind.is_filtered {
            listed = self.list(kind.service, kind.path, &[(if looks_like_id { "id" } else { "name" }, wanted)]).await?;
        }
        if !listed.iter().any(is_wanted) {
            listed = self.list(kind.service, kind.path, &[]).await?;
        }
        let mut found: Vec<&Value> = listed.iter().filter(|one| is_wanted(one)).collect();
        // An administrator sees every project's `default`.
        let project = self.login().await?.project.clone();
        if found.iter().any(|one| one["project_id"] == project) {
            found.retain(|one| one["project_id"] == project);
        }
        match found[..] {
            [only] => Ok(only.clone()),
            [] => Err(unknown(kind.field, wanted, listed.iter().map(|one| text(&one["name"])))),
            _ => {
                let ids: Vec<&str> = found.iter().map(|one| text(&one["id"])).collect();
                let message = format!("several are called {wanted}, so give one of their IDs: {}", ids.join(", "));
                Err(CloudError::new(ErrorKind::BadField(kind.field), message))
            }
        }
    }

    async fn find_optional(&self, kind: &Kind, wanted: Option<&Text>) -> Result<Option<Value>, CloudError> {
        OptionFuture::from(wanted.map(|wanted| self.find(kind, wanted))).await.transpose()
    }

    pub async fn resolve(&self, template: &OpenStackTemplate) -> Result<Resolved, CloudError> {
        let groups: Vec<_> = template.security_groups.iter().map(|name| self.find(&GROUP, name)).collect();
        let (flavor, image, network, mut groups, floating_network, server_group) = futures::try_join!(
            self.find(&FLAVOR, &template.flavor),
            self.find(&IMAGE, &template.image),
            self.find(&NETWORK, &template.network),
            try_join_all(groups),
            self.find_optional(&FLOATING, template.floating_ip_pool.as_ref()),
            self.find_optional(&SERVER_GROUP, template.server_group.as_ref()),
        )?;
        let is_secured = network["port_security_enabled"] != false;
        let bad = |field, message: &str| Err(CloudError::new(ErrorKind::BadField(field), message));
        if image["status"] != "active" {
            return bad("image", &format!("its status is {}", text(&image["status"])));
        } else if floating_network.as_ref().is_some_and(|network| network["router:external"] != true) {
            return bad("floatingIpPool", "it is not an external network");
        } else if !is_secured && !groups.is_empty() {
            return bad("securityGroups", "the network has no port security, so its ports can have no group");
        } else if is_secured && groups.is_empty() {
            groups.push(self.find(&GROUP, "default").await?);
        }
        let security_groups = is_secured.then(|| groups.iter().map(|group| group["id"].clone()).collect());
        Ok(Resolved { flavor, image, network, security_groups, floating_network, server_group })
    }

    async fn check_key_pair_and_zone(&self, template: &OpenStackTemplate) -> Result<(), CloudError> {
        if let Some(name) = &template.key_pair {
            let pairs = self.get(Service::Compute, "os-keypairs").await?;
            let names: Vec<&str> = items(&pairs["keypairs"]).iter().map(|one| text(&one["keypair"]["name"])).collect();
            if !names.contains(&name.as_str()) {
                return Err(unknown("keyPair", name, names));
            }
        }
        let Some(zone) = &template.zone else { return Ok(()) };
        let zones = self.zones(Service::Compute).await?;
        if zones.iter().any(|name| name == zone.as_str()) {
            Ok(())
        } else {
            Err(unknown("zone", zone, zones.iter().map(|name| &**name)))
        }
    }

    pub async fn zones(&self, service: Service) -> Result<Vec<String>, CloudError> {
        let zones = self.get(service, "os-availability-zone").await?;
        Ok(items(&zones["availabilityZoneInfo"]).iter().map(|one| text(&one["zoneName"]).to_owned()).collect())
    }

    pub async fn preview(&self, template: &OpenStackTemplate, resolved: &Resolved) -> Result<Preview, CloudError> {
        let login = self.login().await?;
        let Resolved { flavor, image, .. } = resolved;
        let ((), (vm, routes), quotas) = futures::try_join!(
            self.check_key_pair_and_zone(template),
            self.future_network(resolved, &login.project),
            self.quotas(template, flavor, &login.project),
        )?;
        let figure = |name: &str| number(&flavor[name]).unwrap_or_default();
        let shape = Shape {
            cores: figure("vcpus").try_into().unwrap_or(u32::MAX),
            memory_mib: figure("ram"),
            disk_gib: template.boot_volume.as_ref().map_or(figure("disk"), |volume| volume.size.get().into()),
            labels: labels([
                (
                    "kubernetes.io/arch",
                    architecture(image["architecture"].as_str().unwrap_or(text(&image["hw_architecture"]))),
                ),
                ("node.kubernetes.io/instance-type", flavor["name"].as_str()),
                ("topology.kubernetes.io/region", Some(&login.region)),
                ("topology.kubernetes.io/zone", template.zone.as_deref()),
            ]),
        };
        let declared = format!("{} {}", text(&image["os_distro"]), text(&image["os_version"]));
        let region = template.region.as_ref().map(ToString::to_string);
        Ok(Preview {
            account: format!("{} in {}", login.project, login.region),
            shape,
            image: text(&image["name"]).to_owned(),
            os: Os::of_image(&declared).or_else(|| Os::of_image(text(&image["name"]))),
            ssh_user: user_of(image).map(|(user, _)| user),
            provider_id_prefix: super::servers::provider_id(template, ""),
            vm,
            vm_id: VmId { cloud: Cloud::OpenStack, id: String::new(), region },
            routes,
            quotas,
        })
    }

    async fn future_network(&self, resolved: &Resolved, project: &str) -> Result<(Vm, Option<Routes>), CloudError> {
        let ids = items(&resolved.network["subnets"]);
        let subnets: Vec<_> = ids.iter().map(|id| self.show(Service::Network, "subnets", text(id))).collect();
        if subnets.is_empty() {
            return Err(CloudError::new(ErrorKind::BadField("network"), "it has no subnet"));
        }
        let mut vm = Vm::default();
        let mut subnets =
            or_gap(&mut vm, "the subnet", try_join_all(subnets).await.map_err(String::from)).unwrap_or_default();
        subnets.sort_by_key(|subnet| subnet["ip_version"] != 4);
        vm.networks = parsed(subnets.iter().map(|subnet| &subnet["cidr"]));
        vm.private = vm.networks.iter().copied().map(address_in).collect();
        if let Some(groups) = &resolved.security_groups {
            let rule_set = self.security_groups(groups, vm.private.clone()).await;
            vm.rule_sets = or_gap(&mut vm, RULES, rule_set).into_iter().collect();
        }
        let Some(subnet) = subnets.first() else { return Ok((vm, None)) };
        let dead_end = self.dead_end(text(&resolved.network["id"]), text(&subnet["id"]), project).await;
        vm.dead_end = or_gap(&mut vm, "the router", dead_end).flatten();
        if vm.dead_end.is_some() && resolved.floating_network.is_some() {
            let message = "a floating IP needs a router with a gateway on the network, and there is none";
            return Err(CloudError::new(ErrorKind::BadField("floatingIpPool"), message));
        }
        let routes = self.routes(&vm, subnet).await;
        Ok((vm, routes))
    }

    /// A gateway that is a server, and not a router, may lead anywhere.
    async fn routes(&self, vm: &Vm, subnet: &Value) -> Option<Routes> {
        let mut destinations: Vec<IpNet> =
            parsed(items(&subnet["host_routes"]).iter().map(|route| &route["destination"]));
        destinations.extend(&vm.networks);
        let (reason, command) = match vm.dead_end.as_ref()? {
            DeadEnd { subnet: id, router: None } => {
                let gateway = format!("ip_address={}", text(&subnet["gateway_ip"]));
                let ports = if subnet["gateway_ip"].is_null() {
                    Vec::new()
                } else {
                    self.ports("fixed_ips", &gateway).await.ok()?
                };
                if ports.iter().any(|port| port["network_id"] == subnet["network_id"]) {
                    return None;
                }
                (
                    format!("no router is attached to the subnet {id}"),
                    format!("openstack router add subnet ROUTER {}", quote(id)),
                )
            }
            DeadEnd { router: Some(id), .. } => {
                let router = self.show(Service::Network, "routers", id).await.ok()?;
                destinations
                    .extend(parsed::<IpNet>(items(&router["routes"]).iter().map(|route| &route["destination"])));
                for port in self.ports("device_id", id).await.ok()? {
                    for address in items(&port["fixed_ips"]) {
                        let other = self.show(Service::Network, "subnets", text(&address["subnet_id"])).await.ok()?;
                        destinations.extend(parsed::<IpNet>([&other["cidr"]]));
                    }
                }
                let command = format!("openstack router set --external-gateway EXTERNAL-NETWORK {}", quote(id));
                (format!("the router {id} has no external gateway"), command)
            }
        };
        Some(Routes { destinations, reason, command })
    }

    /// A quota that cannot be read refuses nothing: the request for the server will say.
    async fn quotas(
        &self,
        template: &OpenStackTemplate,
        flavor: &Value,
        project: &str,
    ) -> Result<Vec<Quota>, CloudError> {
        let volume = template.boot_volume.as_ref().map(|_| self.get(Service::Volume, "limits"));
        let path = format!("quotas/{project}/details");
        let (compute, network, volume) = futures::join!(
            self.get(Service::Compute, "limits"),
            self.get(Service::Network, &path),
            OptionFuture::from(volume)
        );
        if let Some(Err(error @ CloudError { kind: ErrorKind::Unsupported, .. })) = volume {
            return Err(CloudError::new(ErrorKind::BadField("bootVolume"), error.message));
        }
        let [compute, network, volume] =
            [compute.ok(), network.ok(), volume.and_then(Result::ok)].map(Option::unwrap_or_default);
        let (compute, network, volume) =
            (&compute["limits"]["absolute"], &network["quota"], &volume["limits"]["absolute"]);
        let floating_ips = template.floating_ip_pool.as_ref().map(|_| 1);
        let gigabytes = template.boot_volume.as_ref().map(|volume| volume.size.get().into());
        let listed = [
            ("instances", &compute["maxTotalInstances"], &compute["totalInstancesUsed"], Some(1)),
            ("cores", &compute["maxTotalCores"], &compute["totalCoresUsed"], number(&flavor["vcpus"])),
            ("ram", &compute["maxTotalRAMSize"], &compute["totalRAMUsed"], number(&flavor["ram"])),
            ("ports", &network["port"]["limit"], &network["port"]["used"], Some(1)),
            ("floating-ips", &network["floatingip"]["limit"], &network["floatingip"]["used"], floating_ips),
            ("volumes", &volume["maxTotalVolumes"], &volume["totalVolumesUsed"], Some(1)),
            ("gigabytes", &volume["maxTotalVolumeGigabytes"], &volume["totalGigabytesUsed"], gigabytes),
        ];
        // A limit of -1 is none.
        let quotas = listed.into_iter().filter_map(|(resource, limit, used, per_machine)| {
            Some(Quota {
                resource: resource.to_owned(),
                limit: number(limit)?,
                used: number(used)?,
                per_machine: per_machine?,
                raise: Some(format!("openstack quota set {} --{resource}", quote(project))),
            })
        });
        Ok(quotas.collect())
    }
}
