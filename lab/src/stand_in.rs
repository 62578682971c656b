//! A cloud's API, served or passed on by the test itself. The router's web server leads that cloud's names to it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::lab_folder;

#[derive(Clone, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    /// One on each line, with their names in lower case.
    pub headers: String,
    pub body: String,
}

impl Request {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Sends it to the lab's real OpenStack. Its path starts with the service's type.
    pub fn to_openstack(&self) -> Reply {
        let Self { method, path, query, body, .. } = self;
        let is_own = |line: &&str| ["x-auth", "x-subject", "x-openstack"].iter().any(|start| line.starts_with(start));
        let headers: String = self.headers.lines().filter(is_own).map(|line| format!("{line}\r\n")).collect();
        let mut stream = UnixStream::connect(lab_folder().join("real-openstack.sock")).unwrap();
        let length = body.len();
        let head = format!("{method} {path}?{query} HTTP/1.0\r\nHost: openstack.test\r\n{headers}");
        write!(stream, "{head}Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let token = head.lines().filter(|line| line.to_lowercase().starts_with("x-subject-token"));
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Reply { status, headers: token.map(|line| format!("{line}\r\n")).collect(), body: body.to_owned() }
    }
}

pub struct Reply {
    pub status: u16,
    /// Each with its line's end.
    pub headers: String,
    pub body: String,
}

impl Reply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, headers: String::new(), body: body.to_string() }
    }
}

/// One test at a time can stand in for each cloud.
pub struct StandIn<State> {
    state: Arc<Mutex<State>>,
    changes: Arc<Mutex<Vec<String>>>,
}

impl<State: Send + 'static> StandIn<State> {
    pub fn serve(cloud: &str, state: State, answer: fn(&mut State, &Request) -> Reply) -> Self {
        let socket = lab_folder().join(format!("{cloud}.sock"));
        drop(std::fs::remove_file(&socket));
        let (listener, stand_in) =
            (UnixListener::bind(socket).unwrap(), Self { state: Arc::new(state.into()), changes: Arc::default() });
        let (state, changes) = (stand_in.state.clone(), stand_in.changes.clone());
        // For checking both sides against the cloud's specification.
        let record = lab_folder().join(format!("{cloud}-exchanges.jsonl"));
        let mut record = File::options().create(true).append(true).open(record).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                changes.lock().unwrap().extend((request.method != "GET").then(|| request.path.clone()));
                let Reply { status, headers, body } = answer(&mut state.lock().unwrap(), &request);
                let Request { method, path, query, body: sent, .. } = &request;
                writeln!(record, "{}", json!([method, path, query, sent, status, body])).unwrap();
                let reason = match status {
                    403 => "Forbidden",
                    404 => "Not Found",
                    429 => "Too Many Requests",
                    _ => "Answer",
                };
                let head = format!(
                    "HTTP/1.0 {status} {reason}\r\nContent-Type: application/json\r\nContent-Length: {}",
                    body.len()
                );
                drop(write!(stream, "{head}\r\n{headers}\r\n{body}"));
            }
        });
        stand_in
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Every request was a GET, but for those whose paths end so.
    #[track_caller]
    pub fn assert_only_read(&self, posts: &[&str]) {
        let changes = self.changes.lock().unwrap();
        assert!(
            !changes.is_empty() && changes.iter().all(|path| posts.iter().any(|end| path.ends_with(end))),
            "{changes:?}"
        );
    }
}

fn read(stream: &UnixStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().skip(1).filter_map(|line| line.split_once(':'));
    let headers: String = fields.map(|(name, value)| format!("{}:{value}\n", name.to_lowercase())).collect();
    let length = headers.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
    let mut words = head.first()?.split(' ');
    let (method, target) = (words.next()?.to_owned(), words.next()?);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Some(Request { method, path: path.to_owned(), query: query.to_owned(), headers, body })
}
