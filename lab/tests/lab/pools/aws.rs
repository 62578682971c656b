//! Pools in moto, which boots nothing. A lab host boots from an instance's user data, or a script stands in for kubelets.

use joinctl_lab::{Host, ROOT, desk, kubectl, wait_for};
use serde_json::{Value, json};

use super::{alone, apply, assert_cluster_is_clean, items, name, nodes, until_prints};
use crate::platforms::clouds::aws::{LOGIN, aws, moto};

/// A template in a new VPC, whose group admits nothing yet.
fn template(host: &Host) -> Value {
    let made = host.desk(&aws(
        "vpc=$(ec2 create-vpc --cidr-block 192.0.2.0/24 --query Vpc.VpcId)
        subnet=$(ec2 create-subnet --vpc-id $vpc --cidr-block 192.0.2.0/24 --availability-zone eu-west-1b --query Subnet.SubnetId)
        group=$(ec2 create-security-group --vpc-id $vpc --group-name nodes --description nodes --query GroupId)
        echo group=$group subnet=$subnet >$T/ids
        echo $subnet $(ec2 describe-images --filters Name=architecture,Values=x86_64 Name=root-device-type,Values=ebs --query Images[0].ImageId)",
    ));
    let (subnet, image) = made.split_once(' ').unwrap();
    json!({"instanceType": "m5.xlarge", "image": image, "subnet": subnet, "securityGroups": ["nodes"], "os": "debian-13", "bootVolume": {"size": 30}})
}

#[test]
fn an_instance_joins_from_its_user_data_and_only_the_pools_own_is_terminated() {
    let _alone = alone();
    let desk_side = Host::boot();
    let _moto = moto(&desk_side);
    let template = template(&desk_side);
    let line = |template: &Value| format!("{LOGIN} {}", apply("web", &json!({"replicas": 1, "aws": template})));
    let mut wrong = template.clone();
    wrong["securityGroups"] = json!(["node"]);
    desk_side.run(&line(&wrong)).blocked_by("cloud.template-invalid").says("spec.aws.securityGroups");
    let closed = desk_side.run(&line(&template)).blocked_by("net.filtered");
    desk_side.desk(&aws(closed.on_link("kubelet").0["fix"][0]["command"].as_str().unwrap()));

    desk_side.spawn(&line(&template)).expect("made, as aws:").signal("KILL").finish();
    let machine = name(&items("poolmachines")[0]);
    let found = desk_side.desk(&aws(&format!(
        "id=$(ec2 describe-instances --query Reservations[].Instances[].InstanceId)
        ec2 run-instances --image-id {} --subnet-id $subnet --tag-specifications 'ResourceType=instance,Tags=[{{Key=Name,Value={machine}}}]' >&2
        echo $id; ec2 describe-instance-attribute --instance-id $id --attribute userData --query UserData.Value | base64 -d | tee $T/data | wc -c
        gunzip <$T/data",
        template["image"]
    )));
    let [id, size, user_data] = found.splitn(3, '\n').collect::<Vec<_>>()[..] else { panic!("{found}") };
    assert!(size.parse::<usize>().unwrap() < 16 << 10);
    // moto's console is a sample of a boot that has ended, which would count as a failed join.
    let _instance = Host::from_user_data(user_data.as_bytes());
    until_prints(
        &format!("kubectl wait --for condition=Ready node/{machine} --timeout 5s -o name"),
        &format!("node/{machine}"),
    );
    desk_side.run(&line(&template)).exits(0);
    assert_eq!(nodes()[0]["spec"]["providerID"], format!("aws:///eu-west-1b/{id}"));
    assert_eq!(nodes()[0]["metadata"]["labels"]["topology.kubernetes.io/zone"], "eu-west-1b");

    let delete = format!("{LOGIN} joinctl pool delete web --yes -o json");
    desk_side
        .run(&format!("{} AWS_REGION=us-east-2 {}", LOGIN, "joinctl pool delete web --yes -o json"))
        .blocked_by("cloud.permission-denied")
        .says("us-east-2");
    assert_eq!(nodes().len(), 1, "under another region's login, the instance seemed to be gone");
    desk_side.run(&delete).exits(0);
    assert_cluster_is_clean();
    assert_eq!(
        desk_side.desk(&aws("ec2 describe-instances --query Reservations[].Instances[].State.Name")),
        "terminated\trunning"
    );
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % bound
    }

    fn pick(&mut self, choices: &[Value]) -> Value {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// One for the pool `pool`. Some can run there and some cannot, for each reason that the packing knows.
    fn pod(&mut self, pool: &str, number: u64) -> Value {
        let requests = |random: &mut Self| json!({"requests": {"cpu": format!("{}m", 100 + random.below(4100)), "memory": format!("{}Mi", 64 + random.below(9000))}});
        let port = self.pick(&[
            json!([]),
            json!([]),
            json!([{"containerPort": 80, "hostPort": 8080}]),
            json!([{"containerPort": 80, "hostPort": 9100}]),
        ]);
        let container = json!({"name": "main", "image": "none", "resources": requests(self), "ports": port});
        let init = json!({"name": "init", "image": "none", "resources": requests(self)});
        let own = json!({"key": "own", "value": pool, "effect": "NoSchedule"});
        let term = |key: &str, operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let terms = self.pick(&[
            json!([term("rank", "Gt", &["3"])]),
            json!([term("rank", "Lt", &["3"])]),
            json!([term("rank", "In", &["4"]), term("disk", "DoesNotExist", &[])]),
            json!([term("topology.kubernetes.io/zone", "NotIn", &["eu-west-1a"])]),
            json!([term("node.kubernetes.io/instance-type", "In", &["m5.xlarge"])]),
        ]);
        let spec = json!({
            "containers": [container],
            "initContainers": self.pick(&[json!([]), json!([]), json!([]), json!([init])]),
            "nodeSelector": {"joinctl.dev/pool": pool},
            "tolerations": self.pick(&[json!([own]), json!([own]), json!([own]), json!([{"key": "own", "operator": "Exists"}]), json!([{"key": "own", "value": "other"}])]),
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("{pool}-pod{number}"), "labels": {"lab-pools": pool}}, "spec": spec})
    }
}

#[test]
fn the_real_scheduler_places_every_pod_that_the_packing_made_a_machine_for_and_no_other() {
    let _alone = alone();
    let desk_side = Host::boot();
    let _moto = moto(&desk_side);
    let template = template(&desk_side);
    desk_side.desk(&aws("ec2 authorize-security-group-ingress --group-id $group --protocol -1 --cidr 0.0.0.0/0"));
    let pools = [1, 2, 3].map(|seed| (seed, format!("web{seed}")));
    let mut objects = Vec::new();
    for (seed, pool) in &pools {
        let node = json!({"labels": {"rank": "5"}, "taints": [format!("own={pool}:NoSchedule")]});
        desk_side
            .run(&format!("{LOGIN} {}", apply(pool, &json!({"autoscale": {"max": 30}, "node": node, "aws": template}))))
            .exits(0);
        let mut random = Random(*seed);
        objects.extend((0..24).map(|number| random.pod(pool, number)));
    }
    let agent = json!({"name": "agent", "image": "none", "resources": {"limits": {"cpu": "300m"}}, "ports": [{"containerPort": 9100, "hostPort": 9100}]});
    let pod = json!({"nodeSelector": {"rank": "5"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "system-node-critical", "containers": [agent]});
    let labels = json!({"lab-pools": "agent"});
    let set = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    objects.push(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "labels": labels}, "spec": set}));
    desk(&format!("kubectl create -f - <<<'{}'", json!({"apiVersion": "v1", "kind": "List", "items": objects})));
    until_prints(
        "kubectl get pod -l lab-pools -o json | jq '[.items[] | select(.status.conditions == null)] | length'",
        "0",
    );

    let _kubelets = desk_side.spawn(&format!("{ROOT}/lab/files/kubelets"));
    let _watch = desk_side.spawn(&format!("{LOGIN} joinctl watch --pools --no-ssh"));
    let settled = "kubectl get poolmachines -o json | jq '.items | length > 0 and all(.status.phase == \"Ready\" and now - (.status.since | fromdate) > 35)'";
    until_prints(settled, "true");
    let placed = |pool: &str| -> Vec<String> {
        let pods = items(&format!("pod -l lab-pools={pool}"));
        pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str().map(str::to_owned)).collect()
    };
    let before = pools.each_ref().map(|(_, pool)| placed(pool));
    for ((_, pool), placed) in pools.iter().zip(&before) {
        let machines = items(&format!("node -l joinctl.dev/pool={pool}"));
        assert!((4..20).contains(&placed.len()), "the case {pool} is too one-sided: {} pods run", placed.len());
        assert!(
            machines.iter().all(|node| placed.contains(&name(node))),
            "{pool} has an empty machine\n{}",
            kubectl("get pod -o wide")
        );
    }

    // The scheduler itself shows that the pods that got no machine could not have used one.
    desk("kubectl get node -l joinctl.dev/pool -o json | jq '.items |= (unique_by(.metadata.labels[\"joinctl.dev/pool\"])
        | map(.metadata = {name: (.metadata.name + \"-spare\"), labels: .metadata.labels} | .spec = {taints: .spec.taints}))' | kubectl create -f -");
    wait_for("the agents of the spare nodes", || {
        let spare = placed("agent").into_iter().filter(|node| node.ends_with("-spare")).count();
        if spare == pools.len() { Ok(()) } else { Err(kubectl("get pod,node -o wide")) }
    });
    desk(
        "kubectl run last --image none -l lab-pools=last --overrides '{\"spec\": {\"nodeSelector\": {\"joinctl.dev/pool\": \"web3\"}, \"tolerations\": [{\"key\": \"own\", \"operator\": \"Exists\"}]}}'; sleep 15",
    );
    assert_eq!((pools.each_ref().map(|(_, pool)| placed(pool)), placed("last").len()), (before, 1));
}
