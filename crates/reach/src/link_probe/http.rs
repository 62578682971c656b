//! One HTTP/1.1 request, and as much of its reply as a probe needs.

use joinctl_model::facts::link_probe::StreamFailure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::endpoint::Endpoint;
use super::proxy::Proxy;
use super::timeouts::{IDLE_TIMEOUT, StageTimeout, stream_failure, with_timeouts};
use crate::Stream;
use crate::stream::ReadStats;
use crate::util::excerpt;

/// The WebSocket key must be 16 bytes long. It protects nothing here, so it is a constant.
const UPGRADE: &str =
    "Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: am9pbmN0bCBpcyBoZXJlLg==";
const MAX_BODY: usize = 64 << 10;
/// With the head and the framing of chunks.
const MAX_REPLY: usize = 4 * MAX_BODY;

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub reason: String,
    pub server: Option<String>,
    pub location: Option<String>,
    pub body: Vec<u8>,
    progress: Progress,
}

#[derive(Debug, PartialEq)]
enum Progress {
    Complete,
    Unfinished,
    /// The body has no stated length.
    UntilClose,
}

pub enum ConnectionHeader {
    Close,
    Upgrade,
}

/// `proxy` is one that takes the request itself, in absolute form.
pub fn request(method: &str, endpoint: &Endpoint, proxy: Option<&Proxy>, header: ConnectionHeader) -> String {
    let connection = match header {
        ConnectionHeader::Close => "close",
        ConnectionHeader::Upgrade => UPGRADE,
    };
    let origin = if proxy.is_some() { format!("http://{}", endpoint.authority()) } else { String::new() };
    format!(
        "{method} {origin}{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: joinctl\r\nAccept: */*\r\nConnection: {}\r\n{}\r\n",
        endpoint.path_and_query(),
        endpoint.authority(),
        connection,
        proxy.map(Proxy::authorization).unwrap_or_default(),
    )
}

/// `stats` belongs to the TCP stream, so that a partial TLS record also counts as activity.
pub async fn exchange(stream: &mut Stream, stats: &ReadStats, request: &str) -> Result<Response, StreamFailure> {
    let mut bytes = Vec::new();
    let before = stats.received();
    let read = async {
        // A write fails if the server has already refused the request. The read below gets its reason.
        let _ = stream.write_all(request.as_bytes()).await;
        let _ = stream.flush().await;
        loop {
            bytes.reserve(16 << 10);
            let ended = match stream.read_buf(&mut bytes).await {
                Ok(0) => Some(std::io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => None,
                Err(error) => Some(error),
            };
            match (parse(&bytes)?, ended) {
                (Some(response), _) if response.progress == Progress::Complete || bytes.len() >= MAX_REPLY => {
                    return Ok(response);
                }
                (Some(response), Some(_)) if response.progress == Progress::UntilClose => return Ok(response),
                (_, Some(error)) => return Err(stream_failure(&error)),
                (None, None) if bytes.len() >= MAX_REPLY => {
                    return Err(StreamFailure::Rejected("the response headers are too long".into()));
                }
                _ => {}
            }
        }
    };
    let outcome = with_timeouts(stats, IDLE_TIMEOUT, read).await;
    let stalled = StreamFailure::Stalled { received: stats.received().saturating_sub(before) };
    match outcome {
        Ok(result) => result,
        Err(StageTimeout::Total) => parse(&bytes)?.ok_or(stalled),
        Err(StageTimeout::Idle) => Err(stalled),
    }
}

/// `None` until the head is complete.
pub fn parse(mut bytes: &[u8]) -> Result<Option<Response>, StreamFailure> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut head = httparse::Response::new(&mut headers);
        let mut lenient = httparse::ParserConfig::default();
        let rest = match lenient.ignore_invalid_headers_in_responses(true).parse_response(&mut head, bytes) {
            Ok(httparse::Status::Complete(length)) => bytes.get(length..).unwrap_or_default(),
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => {
                return Err(StreamFailure::Rejected("the response has too many headers".into()));
            }
            Err(_) => {
                let line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
                return Err(StreamFailure::OtherProtocol(excerpt(line.get(..80).unwrap_or(line))));
            }
        };
        let status = head.code.unwrap_or_default();
        if (100..200).contains(&status) && status != 101 {
            bytes = rest;
            continue;
        }
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).trim().to_owned())
        };
        let length = header("content-length").and_then(|length| length.parse::<usize>().ok());
        let (mut body, mut progress) = match length {
            _ if matches!(status, 101 | 204 | 304) => (Vec::new(), Progress::Complete),
            _ if header("transfer-encoding").is_some_and(|coding| coding.to_lowercase().contains("chunked")) => {
                unchunk(rest)
            }
            Some(length) => rest
                .get(..length)
                .map_or((rest.to_vec(), Progress::Unfinished), |all| (all.to_vec(), Progress::Complete)),
            None => (rest.to_vec(), Progress::UntilClose),
        };
        if body.len() >= MAX_BODY {
            body.truncate(MAX_BODY);
            progress = Progress::Complete;
        }
        let location = header("location").filter(|_| matches!(status, 301 | 302 | 303 | 307 | 308));
        let reason = head.reason.unwrap_or_default().to_owned();
        return Ok(Some(Response { status, reason, server: header("server"), location, body, progress }));
    }
}

fn unchunk(mut rest: &[u8]) -> (Vec<u8>, Progress) {
    let mut body = Vec::new();
    while let Ok(httparse::Status::Complete((start, size))) = httparse::parse_chunk_size(rest) {
        if size == 0 {
            return (body, Progress::Complete);
        }
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        let data = rest.get(start..).unwrap_or_default();
        body.extend_from_slice(data.get(..size).unwrap_or(data));
        rest = data.get(size.saturating_add(2)..).unwrap_or_default();
    }
    (body, Progress::Unfinished)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn a_chunked_reply_is_complete_only_at_its_end(chunks in prop::collection::vec("[a0\r\n]{1,20}", 0..5), cut: prop::sample::Index) {
            let framed: String = chunks.iter().map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len())).collect();
            let reply = format!("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n{framed}0\r\n");
            let whole = parse(reply.as_bytes()).unwrap().unwrap();
            prop_assert_eq!((whole.status, whole.body, whole.progress), (200, chunks.concat().into_bytes(), Progress::Complete));
            let part = parse(&reply.as_bytes()[..cut.index(reply.len())]).unwrap();
            prop_assert!(part.is_none_or(|part| part.progress == Progress::Unfinished));
        }

        #[test]
        fn no_body_is_longer_than_what_came(
            tail in "(Content-Length: [0-9-]{1,22}|Transfer-Encoding: chunked)\r\n\r\n([0-9fé]{0,17}\r\n){0,4}",
        ) {
            let response = parse(format!("HTTP/1.1 200 OK\r\n{tail}").as_bytes()).unwrap().unwrap();
            prop_assert!(response.body.len() <= tail.len());
        }
    }
}
