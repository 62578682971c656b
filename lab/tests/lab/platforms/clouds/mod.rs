//! `why` against real OpenStack, moto, and a stand-in for Azure. A real filter does what each rule would.

pub mod aws;
pub mod azure;
mod openstack;

use joinctl_lab::{Drill, Host, lab_folder};

/// A host in another network than the desk's, and joinctl with one cloud's command line.
fn drill(program: &str, variables: &str) -> Drill {
    let host = Host::beyond(None);
    host.unfilter();
    let mut drill = Drill::on(host);
    drill.under(&self::variables(program, variables));
    drill
}

pub fn variables(program: &str, more: &str) -> String {
    let cache = lab_folder().with_file_name("cache").display().to_string();
    format!(
        "PATH=$T/bin:{cache}/{program}/bin:$PATH SSL_CERT_FILE={cache}/pki/ca.crt REQUESTS_CA_BUNDLE={cache}/pki/ca.crt {more}"
    )
}
