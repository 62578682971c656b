//! `joinctl explain`: the cause from logs alone.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Context;
use joinctl_core::logs::Scanner;
use joinctl_model::report::{HostReport, Report, Unchecked};

use crate::log_input::LogInput;

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// Logs or pasted errors, plain or gzip; `-` or none for standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<Report> {
    let default = [PathBuf::from(STANDARD_INPUT)];
    let files = if args.files.is_empty() { &default[..] } else { &args.files };
    let hosts = files.iter().map(|path| {
        let is_standard_input = path == Path::new(STANDARD_INPUT);
        if is_standard_input && std::io::stdin().is_terminal() {
            eprintln!("Paste the log, then press Ctrl-D on a line of its own.");
        }
        let name = if is_standard_input { "standard input".into() } else { path.to_string_lossy() };
        explain(path, &name).with_context(|| format!("cannot read {}", name.escape_debug()))
    });
    Ok(Report::new(hosts.collect::<anyhow::Result<_>>()?))
}

fn explain(path: &Path, name: &str) -> anyhow::Result<HostReport> {
    let mut input = LogInput::open(path)?;
    let mut scanner = Scanner::new();
    let mut buffer = vec![0; 256 * 1024];
    while let Some(bytes) = input.next(&mut buffer)? {
        scanner.feed(bytes);
        if let Some(problem) = scanner.problem() {
            return Err(problem.into());
        }
    }
    let mut report = scanner.finish(name);
    report.unchecked.extend(input.damage.map(|reason| Unchecked { what: "the rest of the log".into(), reason }));
    Ok(report)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const SWAP: &[u8] = b"[ERROR Swap]: running with swap on is not supported\n";

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    fn run_on(contents: &[&[u8]]) -> anyhow::Result<Report> {
        let folder = tempfile::tempdir()?;
        let files: Vec<_> = (0..contents.len()).map(|index| folder.path().join(index.to_string())).collect();
        files.iter().zip(contents).try_for_each(|(path, content)| std::fs::write(path, content))?;
        run(&Args { files })
    }

    #[test]
    fn reads_every_gzip_member_and_reports_each_file() {
        let report = run_on(&[&[gzip(b"starting\n"), gzip(SWAP)].concat(), b""]).unwrap();
        assert_eq!(report.hosts[0].findings[0].evidence[0].from, "line 2");
        assert_eq!(report.hosts[1].unchecked[0].reason, "it is empty");
    }

    #[test]
    fn reads_what_is_left_of_a_truncated_gzip_file() {
        let filler: String = (0..20_000).map(|number| format!("line {number}\n")).collect();
        let whole = gzip(&[SWAP, filler.as_bytes()].concat());
        let report = run_on(&[&whole[..whole.len() / 2]]).unwrap();
        assert_eq!(report.hosts[0].findings[0].cause, "host.swap-on");
        assert!(report.hosts[0].unchecked[0].reason.contains("cut short"));
    }

    #[test]
    fn says_why_a_file_cannot_be_read() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: PathBuf| run(&Args { files: vec![path] });
        for (result, words) in [
            (at(folder.path().into()), "is a folder"),
            (at(folder.path().join("absent")), "No such file"),
            (run_on(&[b"\x28\xb5\x2f\xfd...."]), "zstdcat"),
            (run_on(&[b"\x7fELF\x02\x01"]), "binary data"),
            (run_on(&[&gzip(b"\x7fELF\x02\x01")]), "binary data"),
            (run_on(&[b"\x1f\x8b\x08"]), "cut short"),
        ] {
            let message = format!("{:#}", result.unwrap_err());
            assert!(message.contains(words), "{message}");
        }
    }
}
