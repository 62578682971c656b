//! What the libraries log through `tracing`, on standard error and without secrets.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use joinctl_model::redact;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::{Verbosity, say};

#[derive(Clone, Copy)]
pub enum LogStyle {
    Plain,
    /// With the time and the level, for a command that keeps running.
    Timestamped,
}

pub fn start_logging(style: LogStyle, verbosity: Verbosity) {
    let level = if verbosity == Verbosity::Verbose { Level::DEBUG } else { Level::INFO };
    // Only joinctl's own: kube logs the whole of an answer that it cannot parse, and that may be a Secret.
    let filter = Targets::new().with_target("joinctl", level);
    let builder = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(|| RedactingWriter);
    // It fails only when there is a subscriber already.
    drop(match style {
        LogStyle::Plain => builder.without_time().with_level(false).finish().with(filter).try_init(),
        LogStyle::Timestamped => builder.with_timer(write_time as TimeFormat).finish().with(filter).try_init(),
    });
}

type TimeFormat = fn(&mut Writer<'_>) -> fmt::Result;

fn write_time(writer: &mut Writer<'_>) -> fmt::Result {
    write!(writer, "{}", humantime::format_rfc3339_seconds(SystemTime::now()))
}

/// The subscriber writes each event in one piece.
struct RedactingWriter;

impl Write for RedactingWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        say(redact::text(String::from_utf8_lossy(event).trim_end()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
