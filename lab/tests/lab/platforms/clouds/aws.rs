use joinctl_lab::{ClusterChange, Drill, Host, Process, lab_folder};

pub const LOGIN: &str = "AWS_ENDPOINT_URL=http://127.0.0.1:5${IP##*.} AWS_DEFAULT_REGION=eu-west-1 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true";

pub fn moto(host: &Host) -> Process {
    let cache = lab_folder().with_file_name("cache");
    let moto = host.spawn(&format!("{}/moto/bin/moto_server -p 5${{IP##*.}}", cache.display()));
    host.desk_until("curl -s http://127.0.0.1:5${IP##*.}/moto-api/");
    moto
}

pub fn aws(script: &str) -> String {
    format!(
        "export {}; ec2() {{ aws ec2 --output text \"$@\"; }}; [ ! -e $T/ids ] || . $T/ids\n{script}",
        super::variables("aws", LOGIN)
    )
}

#[test]
fn groups_acls_and_power() {
    let mut drill = super::drill("aws", LOGIN);
    let _moto = moto(&drill.host);
    let id = drill.stage(&aws(
        "vpc=$(ec2 create-vpc --cidr-block 198.51.100.0/24 --query Vpc.VpcId); ec2 associate-vpc-cidr-block --vpc-id $vpc --cidr-block 192.0.2.0/24 >&2
        subnet=$(ec2 create-subnet --vpc-id $vpc --cidr-block 198.51.100.0/24 --query Subnet.SubnetId)
        group=$(ec2 create-security-group --vpc-id $vpc --group-name nodes --description nodes --query GroupId)
        ec2 authorize-security-group-ingress --group-id $group --protocol tcp --port 22 --source-group $group >&2
        id=$(ec2 run-instances --image-id ami-12c6146b --subnet-id $subnet --security-group-ids $group --private-ip-address $IP --query Instances[0].InstanceId)
        acl=$(ec2 describe-network-acls --filters Name=vpc-id,Values=$vpc --query NetworkAcls[0].NetworkAclId)
        echo id=$id acl=$acl >$T/ids; echo $id",
    ));
    let drill = drill.with(&format!("$N --vm {id} --no-peers"));
    let shut = drill.fault("aws-group-lacks-ssh", "filter to 'tcp dport 22 drop'", "net.filtered ssh");
    let shut = shut.is("confirmed").says("no rule allows TCP 22 in from 192.0.2.2");
    drill.stage(&aws(&shut.commands()));
    drill.fault("aws-not-to-blame", "", "net.filtered ssh").is("likely").says("allow the connection").undo("unfilter");

    let deny = "ec2 create-network-acl-entry --network-acl-id $acl --egress --rule-number 50 --rule-action deny --protocol 6 --port-range From=6443,To=6443 --cidr-block 0.0.0.0/0";
    let denied = drill.fault(
        "aws-acl-denies-api",
        &aws(&format!("{deny}; filter from 'tcp dport 6443 drop'")),
        "net.filtered api",
    );
    let denied = denied.is("confirmed").says("the rule 50").says("--rule-number 49");
    drill.stage(&aws(&denied.commands()));
    drill.why().says("allow the connection");

    drill.host.unplug();
    drill
        .fault("aws-stopped", &aws("ec2 stop-instances --instance-ids $id"), "host.down")
        .is("confirmed")
        .says("start-instances");
    drill.run(&format!("joinctl dump --vm {id} --no-ssh -f $T/all.tar.gz")).exits(0);
    drill.stage("tar -xOf $T/all.tar.gz --wildcards '*/console.log' | grep 'Linux version'");
    drill.run("joinctl why --vm i-0123456789abcdef0").exits(3).says("InvalidInstanceID.NotFound");
    drill
        .host
        .run(&format!("AWS_EC2_METADATA_DISABLED=true AWS_REGION=eu-west-1 joinctl why --vm {id}"))
        .exits(3)
        .says("no AWS credentials");
}

#[test]
fn a_provider_id_names_the_vm_at_each_end_and_of_a_machine() {
    let _alone = ClusterChange::new(":", crate::platforms::REMOVE_CRDS_AND_CONTROLLERS);
    let (far, mut drill) = (Host::boot(), Drill::joined());
    drill.under(&super::variables("aws", LOGIN));
    let _moto = moto(&drill.host);
    drill.stage(&aws(&format!(
        r#"export AWS_DEFAULT_REGION=us-east-2
        vpc=$(ec2 create-vpc --cidr-block 192.0.2.0/24 --query Vpc.VpcId)
        subnet=$(ec2 create-subnet --vpc-id $vpc --cidr-block 192.0.2.0/24 --query Subnet.SubnetId)
        group=$(ec2 create-security-group --vpc-id $vpc --group-name nodes --description nodes --query GroupId)
        start() {{ ec2 run-instances --image-id ami-12c6146b --subnet-id $subnet --security-group-ids $group --private-ip-address $1 --query Instances[0].InstanceId; }}
        own=$(start $IP) far=$(start {far}); echo far=$far >$T/ids
        kubectl patch node $N -p '{{"spec": {{"providerID": "aws:///us-east-2a/'$own'"}}}}'
        jq -n '{{apiVersion: "v1", kind: "Node", metadata: {{name: (env.N + "-far")}}, spec: {{providerID: "aws:///us-east-2b/'$far'"}},
            status: {{addresses: [{{type: "InternalIP", address: "{far}"}}]}}}}' | kubectl create -f -"#,
        far = far.ip
    )));
    drill.with("$N --no-peers");
    drill.oddity("aws-node", "").never_says("AWS");
    drill
        .fault("aws-group-lacks-the-kubelet", "filter to 'tcp dport 10250 drop'", "net.filtered kubelet")
        .says("no rule allows TCP 10250 in")
        .says("--region us-east-2");

    far.filter("to", "tcp dport 7000 drop");
    drill.with(&format!("$N --no-peers --link store={}:7000", far.ip));
    drill
        .fault("aws-group-of-the-far-end", "unfilter", "net.filtered store")
        .says(&format!("no rule allows TCP 7000 in from {}", drill.host.ip));

    // A listener that is no Node is found by its address.
    drill.stage("kubectl patch node $N-far --subresource status -p '{\"status\": {\"addresses\": null}}'");
    drill.why().says(&format!("no rule allows TCP 7000 in from {}", drill.host.ip));

    far.unplug();
    let machine = format!(
        r#"V=v1beta2 NS=$N; . $FILES/machines.sh; kubectl delete node $N-far; crds; kubectl create namespace $N
        secret demo-kubeconfig --from-file value=$HOME/.kube/config; secret data --from-literal value=data; cluster; vm
        ec2 stop-instances --region us-east-2 --instance-ids $far
        N=other running old {} '{{spec: {{providerID: "aws:///us-east-2b/'$far'"}}}}'"#,
        far.ip
    );
    drill.with("--cluster $N/demo --no-peers");
    drill
        .fault("aws-machine-stopped", &aws(&machine), "host.down")
        .is("confirmed")
        .says("start-instances --region us-east-2");

    drill.stage("curl -fs -H 'Content-Type: text/plain' -d 0 http://127.0.0.1:5${IP##*.}/moto-api/reset-auth");
    drill.why().says("AuthFailure").never_says("start-instances");
}
