//! Jetpack's files on a node, a TLS server for CycleCloud, and a real SSH return proxy.

use joinctl_lab::{Drill, Host};

fn serve(server: &Host, validity: &str) {
    server.sh(&format!(
        "cd /root; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=cyclecloud -keyout key -out crt {validity}
        systemctl stop web || true; systemd-run -q --collect -u web openssl s_server -quiet -www -accept 9443 -cert /root/crt -key /root/key
        until ss -Hltn | grep -q :9443; do sleep 0.1; done"
    ));
}

fn jetpack(version: &str, url: &str) -> String {
    format!(
        r##"node 'mkdir -p /opt/cycle/jetpack/{{bin,config,logs}}; cd /opt/cycle/jetpack
        echo "{{\"url\": \"{url}\", \"username\": \"node\", \"password\": \"planted-password\"}}" >config/connection.json
        printf "#!/bin/sh\necho Jetpack {version}\n" | install /dev/stdin bin/jetpack; : >logs/jetpack.log'"##
    )
}

fn log(line: &str) -> String {
    format!("node 'echo ERROR {line} >>/opt/cycle/jetpack/logs/jetpack.log'")
}

#[test]
fn directly() {
    let (server, mut drill) = (Host::boot(), Drill::fresh());
    let drill = drill.without_kubeconfig().with(&format!("$N --vantage {}", server.name));
    let url = format!("https://{}:9443", server.ip);
    serve(&server, "");
    drill.oddity("cyclecloud", &format!("{}; unit jetpackd 'sleep 9999'", jetpack("8.7.1", &url))).never_says("cause");
    let timed_out = format!("filter from 'tcp dport 9443 drop'; {}", log("Timed out connecting to CycleCloud"));
    drill.fault("cyclecloud-filtered", &timed_out, "net.filtered agent").says("Timed out connecting").undo("unfilter");
    let one_way = format!("filter to 'ip saddr {} tcp dport 22 drop'", server.ip);
    drill.fault("cyclecloud-cannot-log-in", &one_way, "net.filtered ssh").undo("unfilter");
    drill.fault("jetpackd-stopped", "node 'systemctl stop jetpackd'", "agent.stopped agent").undo("restart jetpackd");
    let proxied = "node 'cd /etc/systemd/system; mkdir jetpackd.service.d
        printf \"[Service]\\nEnvironment=https_proxy=http://203.0.113.10:80\\n\" >jetpackd.service.d/env.conf'; restart jetpackd";
    drill
        .fault("jetpack-proxied", proxied, "net.proxy agent")
        .undo("node 'rm -r /etc/systemd/system/jetpackd.service.d'; restart jetpackd");
    drill.fault("cyclecloud-untrusted", &log("Certificate validation failed for CycleCloud"), "tls.ca-mismatch agent");
    drill.run("joinctl dump $N -f $T/all.tar.gz");
    drill.stage("tar -xOf $T/all.tar.gz --wildcards '*/jetpack.log' | grep Certificate; tar -xOf $T/all.tar.gz >$T/all; ! grep planted-password $T/all");
    serve(&server, "-not_before 20200101000000Z -not_after 20210101000000Z");
    drill.fault("cyclecloud-expired", &jetpack("8.7.1", &url), "!tls.cert-expired agent");

    serve(&server, "");
    drill.fault("cyclecloud-7-queue-down", &jetpack("7.9.4", &url), "net.refused agent").says("5672");
    server.sh("systemd-run -q python3 -m http.server 5672; until ss -Hltn | grep -q :5672; do sleep 0.1; done");
    drill.oddity("cyclecloud-7", "listen 8652").says(":8652 connected in");
    drill.fault("cyclecloud-7-ganglia-filtered", "filter to 'tcp dport 8652 drop'", "!net.filtered agent").says("8652");
}

#[test]
fn through_a_return_proxy() {
    let (server, proxy, mut drill) = (Host::boot(), Host::boot(), Drill::fresh());
    let drill = drill.without_kubeconfig().with(&format!("$N --vantage {}", server.name));
    serve(&server, "");
    server.desk("ssh $N 'cat >key; chmod 600 key' <~/.ssh/id_ed25519; ssh $N 'cat >known' <~/.ssh/known_hosts");
    let tunnel = |ports: &str| {
        server.sh(&format!(
            "systemctl stop tunnel || true
            systemd-run -q --collect -u tunnel ssh -N -i /home/ops/key -o UserKnownHostsFile=/home/ops/known {ports} ops@{}",
            proxy.ip
        ));
        proxy.until("ss -Hltn | grep :37140");
    };
    let url = format!("https://{}:37140", proxy.ip);
    drill.fault("return-proxy-never-set-up", &jetpack("8.7.1", &url), "tunnel.down return-proxy").is("confirmed");
    proxy.filter("to", &format!("ip saddr {} tcp dport 22 drop", server.ip));
    drill
        .fault("return-proxy-ssh-filtered", "", "net.filtered return-proxy")
        .says(&format!("{} cannot reach", server.name));
    proxy.unfilter();
    tunnel("-R 0.0.0.0:37140:127.0.0.1:9443");
    drill.fault("return-proxy-on-loopback", "", "tunnel.down return-proxy").says("GatewayPorts");
    proxy.configure_sshd("GatewayPorts clientspecified");
    tunnel("-R 0.0.0.0:37140:127.0.0.1:9443 -R 0.0.0.0:37142:127.0.0.1:22");
    proxy.until("ss -Hltn | grep 0.0.0.0:37140");
    // The server needs no way of its own to a node behind the proxy.
    drill.oddity("cyclecloud-return-proxy", &format!("filter to 'ip saddr {} drop'", server.ip));
    drill
        .fault("return-proxy-filtered", "filter from 'tcp dport 37140 drop'", "net.filtered return-proxy")
        .undo("unfilter");
    drill.fault("return-proxy-lacks-the-queue", &jetpack("7.9.4", &url), "tunnel.down return-proxy").says("37141");
    server.sh("systemctl stop web");
    drill
        .fault("return-proxy-leads-nowhere", &jetpack("8.7.1", &url), "tunnel.down return-proxy")
        .says("behind the tunnel");
}
