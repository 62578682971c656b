//! One download, kept in a file without a name. Any number of readers follow it as it grows.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use futures::Stream;
use http::{HeaderMap, StatusCode};
use tokio::sync::watch;

const MAX_BYTES: u64 = 8 << 30;
const CHUNK: u64 = 128 << 10;
const KEPT_HEADERS: [&str; 4] = ["content-length", "content-type", "docker-content-digest", "last-modified"];

#[derive(Clone)]
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
    file: Arc<File>,
}

#[derive(Default)]
struct State {
    head: Option<Head>,
    written: u64,
    end: Option<Result<(), String>>,
}

#[derive(Clone)]
pub struct Download(watch::Receiver<State>);

impl Download {
    pub fn start(client: reqwest::Client, url: String) -> Self {
        let (state, receiver) = watch::channel(State::default());
        tokio::spawn(async move {
            let end = save(&client, &url, &state).await.map_err(|error| error.root_cause().to_string());
            state.send_modify(|state| state.end = Some(end));
        });
        Self(receiver)
    }

    pub fn has_failed(&self) -> bool {
        let state = self.0.borrow();
        let is_transient = |head: &Head| head.status.is_server_error() || head.status == StatusCode::TOO_MANY_REQUESTS;
        matches!(state.end, Some(Err(_))) || state.head.as_ref().is_some_and(is_transient)
    }

    pub async fn head(&mut self) -> Result<Head, String> {
        let state = self
            .0
            .wait_for(|state| state.head.is_some() || state.end.is_some())
            .await
            .map_err(|error| error.to_string())?;
        state.head.clone().ok_or_else(|| state.end.clone().and_then(Result::err).unwrap_or_default())
    }

    pub fn body(self, head: Head) -> impl Stream<Item = std::io::Result<Bytes>> {
        futures::stream::try_unfold((self.0, head.file, 0), async |(mut receiver, file, at)| {
            let (written, end) = {
                let state = receiver
                    .wait_for(|state| state.written > at || state.end.is_some())
                    .await
                    .map_err(std::io::Error::other)?;
                (state.written, state.end.clone())
            };
            if written == at {
                return end.unwrap_or(Ok(())).map(|()| None).map_err(std::io::Error::other);
            }
            let length = CHUNK.min(written - at);
            let mut chunk = vec![0; length as usize];
            file.read_exact_at(&mut chunk, at)?;
            Ok(Some((chunk.into(), (receiver, file, at + length))))
        })
    }
}

async fn save(client: &reqwest::Client, url: &str, state: &watch::Sender<State>) -> anyhow::Result<()> {
    let mut response = joinctl_reach::http::get(client, url).await?;
    let file = Arc::new(tempfile::tempfile()?);
    let kept = response.headers().iter().filter(|(name, _)| KEPT_HEADERS.contains(&name.as_str()));
    let head = Head {
        status: response.status(),
        headers: kept.map(|(name, value)| (name.clone(), value.clone())).collect(),
        file: file.clone(),
    };
    state.send_modify(|state| state.head = Some(head));
    let mut written = 0;
    while let Some(chunk) = response.chunk().await? {
        file.write_all_at(&chunk, written)?;
        written += chunk.len() as u64;
        ensure!(written <= MAX_BYTES, "it is larger than {} GiB", MAX_BYTES >> 30);
        state.send_modify(|state| state.written = written);
    }
    Ok(())
}
