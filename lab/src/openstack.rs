//! The lab's real OpenStack, and a proxy before it through which a test makes calls fail.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::outcome::list;
use crate::shell::output;
use crate::{Process, ROOT, Reply, Request, StandIn, lab_folder, wait_for};

/// What the proxy does to the calls that pass it.
#[derive(Default)]
pub struct Faults {
    /// Each call's method and path.
    pub calls: Vec<String>,
    pub is_down: bool,
    /// So many calls get 429, and then so many get 401.
    pub throttles: u8,
    pub expiries: u8,
    /// A path with this in it gets 403.
    pub forbidden: Option<&'static str>,
    /// Each list comes in pages of one.
    pub pages: bool,
    /// Each call that changes something has its effect, and its reply is lost.
    pub loses_replies: bool,
    /// This process is killed after the next call that changes something, before it has the reply.
    pub victim: Option<u32>,
}

impl Faults {
    fn answer(&mut self, request: &Request) -> Reply {
        self.calls.push(format!("{} {}", request.method, request.path));
        let is_login = request.path.starts_with("/identity");
        let refusal = |status, message: &str| Reply::json(status, &json!({"error": {"message": message}}));
        if self.is_down {
            return refusal(503, "It is down.");
        } else if !is_login && self.throttles > 0 {
            self.throttles -= 1;
            return Reply { headers: "Retry-After: 1\r\n".to_owned(), ..refusal(429, "Slow down.") };
        } else if !is_login && self.expiries > 0 {
            self.expiries -= 1;
            return refusal(401, "The token has expired.");
        } else if self.forbidden.is_some_and(|part| request.path.contains(part)) {
            return refusal(403, "Policy doesn't allow it to be performed.");
        }
        let mut request = request.clone();
        let is_list = ["/detail", "/ports", "/networks", "/images", "/security-groups"]
            .iter()
            .any(|end| request.path.ends_with(end));
        if self.pages && is_list && request.method == "GET" && request.parameter("limit").is_none() {
            request.query = format!("limit=1&{}", request.query).trim_end_matches('&').to_owned();
        }
        let reply = request.to_openstack();
        let is_change = request.method != "GET" && !is_login && !request.path.ends_with("/action");
        if let Some(victim) = self.victim.take_if(|_| is_change) {
            Command::new("kill").args(["-KILL", &victim.to_string()]).status().unwrap();
        }
        if is_change && self.loses_replies { refusal(504, "The reply is lost.") } else { reply }
    }
}

/// Make a `ClusterChange` first. Dropping this deletes every server, port and floating IP of the project.
pub struct OpenStack {
    pub proxy: StandIn<Faults>,
    pub project: String,
    member: String,
    admin: String,
}

fn log_in(user: &str) -> (String, String) {
    let domain = json!({"id": "default"});
    let identity =
        json!({"methods": ["password"], "password": {"user": {"name": user, "password": user, "domain": domain}}});
    let body =
        json!({"auth": {"identity": identity, "scope": {"project": {"name": user, "domain": domain}}}}).to_string();
    let reply = Request { method: "POST".into(), path: "/identity/v3/auth/tokens".into(), body, ..Request::default() }
        .to_openstack();
    let granted: Value = serde_json::from_str(&reply.body).unwrap();
    let token = reply.headers.split_once(": ").unwrap().1.trim().to_owned();
    (token, granted["token"]["project"]["id"].as_str().unwrap().to_owned())
}

#[track_caller]
fn call(token: &str, line: &str, body: Value) -> Value {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let headers = format!("x-auth-token: {token}");
    let reply = Request { method: method.into(), path: path.into(), query: query.into(), headers, body }.to_openstack();
    assert!(reply.status < 300 || method == "DELETE", "{line}: {} {}", reply.status, reply.body);
    serde_json::from_str(&reply.body).unwrap_or_default()
}

impl OpenStack {
    /// Starts it, unless it runs. The desk's clouds.yaml has `lab`, and `proxied` for the way through TLS and the proxy.
    #[track_caller]
    pub fn start() -> Self {
        output(Process::start("openstack up", &[&format!("{ROOT}/lab/openstack"), "up"], Stdio::null()));
        let ((member, project), (admin, _)) = (log_in("demo"), log_in("admin"));
        let cloud =
            Self { proxy: StandIn::serve("openstack", Faults::default(), Faults::answer), project, member, admin };
        let user = list(&cloud.as_admin("GET /identity/v3/users?name=demo", Value::Null)["users"])[0]["id"].clone();
        let name = format!("test-{:?}", std::time::SystemTime::now());
        let path = format!("POST /identity/v3/users/{}/application_credentials", user.as_str().unwrap());
        let credential =
            &cloud.call(&path, json!({"application_credential": {"name": name}}))["application_credential"];
        let entry = json!({
            "auth_type": "v3applicationcredential", "interface": "admin", "cacert": lab_folder().with_file_name("cache/pki/ca.crt"),
            "auth": {"auth_url": "https://openstack.test/identity", "application_credential_id": credential["id"], "application_credential_secret": credential["secret"]},
        });
        let own = fs::read_to_string(format!("{ROOT}/lab/files/openstack/clouds.yaml")).unwrap();
        fs::write(lab_folder().join("home/.config/openstack/clouds.yaml"), format!("{own}  proxied: {entry}\n"))
            .unwrap();
        cloud
    }

    /// `line` is such as `GET /compute/v2.1/servers`.
    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        call(&self.member, line, body)
    }

    #[track_caller]
    pub fn as_admin(&self, line: &str, body: Value) -> Value {
        call(&self.admin, line, body)
    }

    /// Runs shell on the desk, with the real client.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        crate::desk(&format!("export OS_CLOUD=lab PATH={}/openstack/bin:$PATH\n{script}", lab_folder().display()))
    }

    pub fn servers(&self) -> Vec<Value> {
        list(&self.call("GET /compute/v2.1/servers/detail", Value::Null)["servers"])
    }

    fn in_neutron(&self, collection: &str) -> Vec<Value> {
        let mut listed = list(&self.call(&format!("GET /network/v2.0/{collection}"), Value::Null)[collection]);
        listed.retain(|one| !one["device_owner"].as_str().unwrap_or_default().starts_with("network:"));
        listed
    }

    /// The numbers of servers, ports and floating IPs.
    pub fn counts(&self) -> [usize; 3] {
        [self.servers().len(), self.in_neutron("ports").len(), self.in_neutron("floatingips").len()]
    }

    /// The lab's name for a server's host.
    pub fn host_of(server: &Value) -> String {
        format!("vm-{}", &server["id"].as_str().unwrap()[..8])
    }

    /// -1 is none.
    pub fn limit_cores(&self, cores: i32) {
        self.as_admin(
            &format!("PUT /compute/v2.1/os-quota-sets/{}", self.project),
            json!({"quota_set": {"cores": cores}}),
        );
    }
}

impl Drop for OpenStack {
    fn drop(&mut self) {
        self.limit_cores(20);
        for server in self.servers() {
            self.call(&format!("DELETE /compute/v2.1/servers/{}", server["id"].as_str().unwrap()), Value::Null);
        }
        wait_for(
            "the servers to go",
            || if self.servers().is_empty() { Ok(()) } else { Err("some are left".to_owned()) },
        );
        for collection in ["floatingips", "ports"] {
            for one in self.in_neutron(collection) {
                self.call(&format!("DELETE /network/v2.0/{collection}/{}", one["id"].as_str().unwrap()), Value::Null);
            }
        }
    }
}
