//! Reads a log from a file or standard input, through gzip if need be.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, bail};
use flate2::read::MultiGzDecoder;
use joinctl_model::text;

const GZIP: &[u8] = b"\x1f\x8b";
/// Formats that need another program first: how each starts, what it is, and that program.
const FOREIGN: [(&[u8], &str, &str); 6] = [
    (b"\xfd7zXZ\0", "compressed with xz", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstdcat"),
    (b"BZh", "compressed with bzip2", "bzcat"),
    (b"\x04\x22\x4d\x18", "compressed with lz4", "lz4cat"),
    (b"PK\x03\x04", "a zip archive", "unzip -p"),
    (b"LPKSHHRH", "a binary journal", "journalctl --file"),
];

pub struct LogInput {
    reader: Box<dyn Read>,
    is_gzip: bool,
    gave_text: bool,
    /// Why a gzip stream ended early. What came before that is still worth reading.
    pub damage: Option<String>,
}

impl LogInput {
    /// `-` is standard input.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Self::new(io::stdin());
        }
        if path.is_dir() {
            bail!("it is a folder; name the files in it");
        }
        Self::new(File::open(path)?)
    }

    fn new(mut source: impl Read + 'static) -> anyhow::Result<Self> {
        let mut head = Vec::new();
        source.by_ref().take(8).read_to_end(&mut head)?;
        if let Some((_, what, program)) = FOREIGN.iter().find(|(magic, ..)| head.starts_with(magic)) {
            bail!("it is {what}; try `{program} FILE | joinctl explain`");
        }
        let is_gzip = head.starts_with(GZIP);
        let whole = io::Cursor::new(head).chain(source);
        let reader: Box<dyn Read> =
            if is_gzip { Box::new(text::reader(MultiGzDecoder::new(whole))) } else { Box::new(text::reader(whole)) };
        Ok(Self { reader, is_gzip, gave_text: false, damage: None })
    }

    /// The next bytes, as UTF-8, or `None` at the end.
    pub fn next<'a>(&mut self, buffer: &'a mut [u8]) -> anyhow::Result<Option<&'a [u8]>> {
        loop {
            match self.reader.read(buffer) {
                Ok(length) => {
                    self.gave_text |= length > 0;
                    return Ok(buffer.get(..length).filter(|bytes| !bytes.is_empty()));
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if self.is_gzip && self.gave_text => {
                    self.damage = Some(format!("the gzip data is cut short or damaged: {error}"));
                    return Ok(None);
                }
                Err(error) if self.is_gzip => return Err(error).context("the gzip data is cut short or damaged"),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
