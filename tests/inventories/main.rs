//! Every format of inventory, read by the built binary. A ProxyCommand notes each login, so nothing is dialled.
#![cfg(test)]

mod formats;
mod vault;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const SSH_CONFIG: &str = "User nobody\nProxyCommand sh -c 'echo %r@%h:%p >> logins'\n";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inventories/fixtures").join(name)
}

/// An empty home, which is also the working directory.
struct Home(tempfile::TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
    /// `user@host:port`, sorted.
    logins: Vec<String>,
}

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("ssh_config", SSH_CONFIG);
        home.write("stdin", "");
        std::os::unix::fs::symlink(fixture(""), home.path("fixtures")).unwrap();
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn make_executable(&self, name: &str) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LC_ALL", "C.UTF-8");
        command.env("HOME", self.0.path()).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    /// Leading `NAME=value` words are the environment.
    fn joinctl(&self, line: &str) -> Outcome {
        self.write("logins", "");
        let variables: Vec<_> = line.split(' ').map_while(|word| word.split_once('=')).collect();
        let mut command = self.command(env!("CARGO_BIN_EXE_joinctl"));
        command.args(line.split(' ').skip(variables.len())).args(["--ssh-config", "ssh_config", "-o", "json"]);
        let output = command.envs(variables).stdin(fs::File::open(self.path("stdin")).unwrap()).output().unwrap();
        let mut logins: Vec<_> = fs::read_to_string(self.path("logins")).unwrap().lines().map(str::to_owned).collect();
        logins.sort();
        logins.dedup();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            logins,
        }
    }
}

impl Outcome {
    #[track_caller]
    fn reports_on(&self, hosts: &[&str]) -> &Self {
        assert_ne!(self.status, 2, "{self:?}");
        let report: serde_json::Value = serde_json::from_str(&self.stdout).unwrap();
        let found: Vec<_> = report["hosts"].as_array().unwrap().iter().map(|host| &host["host"]).collect();
        assert_eq!(found, hosts, "{self:?}");
        self
    }

    #[track_caller]
    fn logs_in(&self, logins: &[&str]) -> &Self {
        assert_eq!(self.logins, logins, "{self:?}");
        self
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "{self:?}");
        self
    }

    #[track_caller]
    fn never_says(&self, words: &str) -> &Self {
        assert!(!self.stderr.contains(words) && !self.stdout.contains(words), "{self:?}");
        self
    }

    #[track_caller]
    fn refuses(&self, words: &str) -> &Self {
        assert_eq!(self.status, 2, "{self:?}");
        self.says(words).logs_in(&[])
    }
}
