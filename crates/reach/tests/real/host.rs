//! A throw-away host: a real sshd with accounts, sudoers and names of its own, in a private overlay of /etc.

use std::collections::VecDeque;
use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use joinctl_reach::{Connector, Exec, Login, Prompter, Session, SshOptions, Vantage};
use secrecy::SecretString;
use tempfile::TempDir;

pub const PASSWORD: &str = "it's a $(secret) \\ one";

/// Starts a host, or ends the test when this user cannot.
macro_rules! host {
    () => {
        host!("")
    };
    ($config:expr) => {
        host!($config, "")
    };
    ($config:expr, $setup:expr) => {
        match crate::host::Host::start($config, $setup) {
            Some(host) => host,
            None => return,
        }
    };
}

/// Runs in the host's folder, in its own mount namespace.
const BOOT: &str = r#"set -e
mount -t tmpfs tmpfs "$PWD/layer"; mkdir layer/upper layer/work
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$PWD/layer/upper,workdir=$PWD/layer/work" /etc
for folder in /run /var/lib/sudo /var/log; do [ ! -d $folder ] || mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir /run/sshd /run/home
hash=$(openssl passwd -6 -in password)
echo 'root:x:0:0::/run/home:/bin/sh
sshd:x:999:999::/run/sshd:/usr/sbin/nologin' > /etc/passwd
echo 'root:*:20000::::::' > /etc/shadow
uid=61000
account() {
  uid=$((uid + 1)); install -d -o $uid /run/home/$1
  echo "$1:x:$uid:$uid::/run/home/$1:$(command -v $2)" >> /etc/passwd
  echo "$1:$hash:20000::::::" >> /etc/shadow
}
for shell in bash dash zsh fish tcsh; do account $shell $shell; done
for name in ops asked stranger tty; do account $name bash; done
account nologin nologin
echo 'Defaults !fqdn, !mail_no_user
Defaults:tty requiretty
root,ops,tty,bash,dash,zsh,fish,tcsh ALL=(ALL) NOPASSWD: ALL
asked ALL=(ALL) ALL' > /etc/sudoers
for service in sshd sudo; do
  printf 'auth required pam_unix.so nodelay\naccount required pam_unix.so\npassword required pam_unix.so\nsession required pam_permit.so\n' > /etc/pam.d/$service
done
printf 'passwd: files\ngroup: files\nshadow: files\nhosts: files\n' > /etc/nsswitch.conf
printf '127.0.0.1 localhost inner.test %s\n127.0.0.9 twice.test\n127.0.0.1 twice.test\n' "$(uname -n)" > layer/hosts
mount --bind layer/hosts /etc/hosts
echo 'multi on' > /etc/host.conf
. ./setup
exec /usr/sbin/sshd -e -f "$PWD/sshd_config" "$@"
"#;

pub struct Host {
    folder: TempDir,
    pub port: u16,
    sshd: Child,
}

pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A free port below the range that the kernel hands out, so that no other test's socket takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 12000 + (std::process::id() % 60) as u16 * 300;
    let mut ports = (0..300).map(|_| base + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

impl Host {
    /// `config` goes first in sshd_config, and `setup` runs before sshd. `DIR` in `config` is the host's folder.
    pub fn start(config: &str, setup: &str) -> Option<Self> {
        if !nix::unistd::geteuid().is_root() {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "the SSH tests need root");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // Not eprintln!, whose output the test harness hides.
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs root");
            return None;
        }
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let config = format!(
            "{config}\nListenAddress 127.0.0.1:{port}\nHostKey DIR/host\nAuthorizedKeysFile DIR/authorized\nPidFile none\n\
             StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nLogLevel VERBOSE\n"
        );
        let config = config.replace("DIR", folder.path().to_str().unwrap());
        for (name, text) in [("sshd_config", &*config), ("boot", BOOT), ("setup", setup), ("password", PASSWORD)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        sh(
            folder.path(),
            &format!(
                "mkdir layer; for key in host id other; do ssh-keygen -q -t ed25519 -N '' -C '' -f $key; done
                 cp id.pub authorized; chmod 644 authorized; echo \"[127.0.0.1]:{port},any $(cat host.pub)\" > known"
            ),
        );
        // In a PID namespace, ending the one process that we started ends all that it started.
        let sshd = Command::new("unshare")
            .args(["--mount", "--pid", "--kill-child", "--mount-proc", "sh", "boot", "-D"])
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(&folder)
            .stderr(fs::File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut host = Self { folder, port, sshd };
        for _ in 0..3000 {
            if host.read("log").contains("Server listening") {
                return Some(host);
            }
            assert!(host.sshd.try_wait().unwrap().is_none(), "sshd did not start: {}", host.read("log"));
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("sshd does not listen: {:?}", TcpStream::connect(loopback(port)));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn sh(&self, script: &str) -> String {
        sh(self.folder.path(), &script.replace("PORT", &self.port.to_string()))
    }

    pub fn logins(&self) -> usize {
        self.read("log").lines().filter(|line| line.starts_with("Accepted ") && line.contains(" for ")).count()
    }

    /// Options with an ssh_config that starts with `config`, where `DIR` and `PORT` are this host's. The alias `node`
    /// is this host. The key `id` is offered unless `config` names one.
    pub fn options(&self, config: &str) -> SshOptions {
        let key = if config.contains("IdentityFile") { "" } else { "IdentityFile DIR/id" };
        let text = format!(
            "{config}\nHost node\nHostName 127.0.0.1\nHost *\nPort PORT\nUser ops\n{key}\nIdentityAgent none\n\
             UserKnownHostsFile DIR/known\nGlobalKnownHostsFile /dev/null\n"
        );
        let text = text.replace("PORT", &self.port.to_string()).replace("DIR", self.folder.path().to_str().unwrap());
        fs::write(self.path("ssh_config"), text).unwrap();
        SshOptions { config_file: Some(self.path("ssh_config")), ..SshOptions::default() }
    }

    pub async fn session(&self, target: &str) -> Arc<Session> {
        logged_in(login(self.options(""), target).await)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.sshd.kill();
        let _ = self.sshd.wait();
        if std::thread::panicking() {
            eprintln!("sshd's log:\n{}", self.read("log"));
        }
    }
}

pub async fn login(options: SshOptions, target: &str) -> Login {
    // Spawning proves that the future is Send.
    let target = target.parse().unwrap();
    tokio::spawn(async move { Connector::new(options).login(&target).await }).await.unwrap()
}

#[track_caller]
pub fn logged_in(login: Login) -> Arc<Session> {
    assert_eq!(login.attempt.failure, None);
    login.session.unwrap()
}

#[track_caller]
pub fn failure(login: Login) -> SshFailure {
    login.attempt.failure.expect("the login succeeded").failure
}

pub async fn stdout(on: &dyn Vantage, exec: Exec) -> String {
    let output = on.exec(exec).await.unwrap();
    assert_eq!(output.status, 0, "{output:?}");
    output.stdout
}

pub fn secret(text: &str) -> Option<SecretString> {
    Some(text.into())
}

/// Gives its answers in order, and records the questions.
#[derive(Default)]
pub struct User {
    answers: Mutex<VecDeque<String>>,
    asked: Mutex<Vec<String>>,
    pub thinks_for: Duration,
}

impl User {
    pub fn answering(answers: &[&str]) -> Arc<Self> {
        Self::slowly_answering(answers, Duration::ZERO)
    }

    pub fn slowly_answering(answers: &[&str], thinks_for: Duration) -> Arc<Self> {
        let answers = Mutex::new(answers.iter().map(|answer| answer.to_string()).collect());
        Arc::new(Self { answers, thinks_for, ..Self::default() })
    }

    pub fn at(self: &Arc<Self>, options: SshOptions) -> SshOptions {
        SshOptions { prompter: Some(self.clone()), ..options }
    }

    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }

    fn answer(&self, question: &str) -> Option<String> {
        self.asked.lock().unwrap().push(question.into());
        std::thread::sleep(self.thinks_for);
        self.answers.lock().unwrap().pop_front()
    }
}

impl Prompter for User {
    fn secret(&self, prompt: &str) -> Option<SecretString> {
        self.answer(prompt).map(Into::into)
    }

    fn confirm(&self, question: &str) -> bool {
        self.answer(question).as_deref() == Some("yes")
    }
}
