//! RevokedHostKeys, with OpenSSH's own client as the judge.

use joinctl_model::facts::ssh::SshFailure;

use crate::host::{Host, login};

#[derive(Debug, PartialEq)]
enum Verdict {
    Accepted,
    Revoked(usize),
    Unreadable,
}
use Verdict::*;

async fn assert_verdicts(host: &Host, cases: &[(&str, Verdict)]) {
    for (script, expected) in cases {
        host.sh(&format!("rm -rf revoked; {script}"));
        let options = host.options("RevokedHostKeys DIR/revoked\nStrictHostKeyChecking no");
        let verdict = match login(options, "node").await.attempt.failure.map(|at| at.failure) {
            None => Accepted,
            Some(SshFailure::HostKeyRevoked { line, file, .. }) if file.ends_with("/revoked") => Revoked(line),
            Some(SshFailure::Other { detail }) if detail.contains("RevokedHostKeys") => Unreadable,
            other => panic!("{script}: {other:?}"),
        };
        assert_eq!(verdict, *expected, "{script}");
        let theirs = host.sh("ssh -F ssh_config -o BatchMode=yes node echo in || true");
        assert_eq!(theirs == "in\n", verdict == Accepted, "OpenSSH differs: {script}");
    }
}

#[tokio::test]
async fn a_key_in_a_list_or_a_krl_is_refused_and_so_is_any_key_when_the_file_is_unreadable() {
    let host = host!();
    let cases = [
        (": > revoked", Accepted),
        ("cp other.pub revoked", Accepted),
        ("printf '# old\\n\\n%s\\r\\n  %s note\\r\\n' \"$(cat other.pub)\" \"$(cat host.pub)\" > revoked", Revoked(4)),
        ("ssh-keygen -q -k -f revoked other.pub", Accepted),
        ("ssh-keygen -q -k -f revoked other.pub host.pub", Revoked(0)),
        ("echo \"sha256: $(cat host.pub)\" > spec; ssh-keygen -q -k -f revoked spec", Revoked(0)),
        ("true", Unreadable),
        ("mkdir revoked", Unreadable),
        ("cut -c1-50 host.pub > revoked", Unreadable),
        ("ssh-keygen -q -k -f whole host.pub; head -c 60 whole > revoked", Unreadable),
    ];
    assert_verdicts(&host, &cases).await;
}

#[tokio::test]
async fn a_certificate_is_revoked_by_its_key_authority_serial_or_id() {
    let sign = "ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -h -I rack -z 7 -n 127.0.0.1 host.pub";
    let host = host!("HostCertificate DIR/host-cert.pub", sign);
    let cases = [
        ("cp ca.pub revoked", Revoked(1)),
        ("cp host.pub revoked", Revoked(1)),
        ("cp host-cert.pub revoked", Revoked(1)),
        ("ssh-keygen -q -k -f revoked ca.pub", Revoked(0)),
        ("echo 'serial: 5-9' > spec; ssh-keygen -q -k -s ca.pub -f revoked spec", Revoked(0)),
        ("echo 'id: rack' > spec; ssh-keygen -q -k -s ca.pub -f revoked spec", Revoked(0)),
        ("echo 'serial: 8' > spec; ssh-keygen -q -k -s ca.pub -f revoked spec", Accepted),
    ];
    assert_verdicts(&host, &cases).await;
    host.sh("echo \"@cert-authority * $(cat ca.pub)\" > known");
    assert_verdicts(&host, &cases).await;
}
