//! What `create` refuses before it dials any host.
#![cfg(test)]

use std::process::{Command, Stdio};

#[test]
fn a_manifest_or_a_config_over_plain_http_is_refused_unread() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let (home, address) = (tempfile::tempdir().unwrap(), server.local_addr().unwrap());
    for (flag, scheme) in [("--cni", "http"), ("--cni", "HTTP"), ("--kubeadm-config", "http")] {
        let output = Command::new(env!("CARGO_BIN_EXE_joinctl"))
            .args(["create", &address.to_string(), flag, &format!("{scheme}://{address}/a.yaml")])
            .env_clear()
            .env("HOME", home.path())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains("only an https:// URL"), "{said}");
    }
    assert!(server.accept().is_err(), "it was dialled");
}
