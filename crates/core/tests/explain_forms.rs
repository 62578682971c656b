//! A log reads the same in every form that people have it in, and no input is unsafe to read or to quote.
#![allow(clippy::unwrap_used)]

use std::io::Read;

use joinctl_core::logs::{Scanner, explain};
use joinctl_model::report::HostReport;
use joinctl_model::text::{self, TextError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ERROR: &str = r#"plugin type="loopback" failed (add): failed to find plugin "loopback" in path [/usr/lib/cni]"#;

fn scan(bytes: &[u8], piece: usize) -> HostReport {
    let mut utf8 = Vec::new();
    text::reader(bytes).read_to_end(&mut utf8).unwrap();
    let mut scanner = Scanner::new();
    utf8.chunks(piece).for_each(|chunk| scanner.feed(chunk));
    scanner.finish("log")
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

fn export(message: &[u8]) -> Vec<u8> {
    let field =
        |name: &str, data: &[u8]| [name.as_bytes(), b"\n", &(data.len() as u64).to_le_bytes(), data, b"\n"].concat();
    [
        &b"__CURSOR=s=1\n_CMDLINE=echo [ERROR Swap]\n"[..],
        &field("BLOB", b"\x01\n[ERROR Swap]"),
        &field("MESSAGE", message),
    ]
    .concat()
}

#[test]
fn every_form_gives_the_same_quote() {
    let text = format!("starting\r\n{ERROR}\r\n");
    let json =
        |message: serde_json::Value| serde_json::json!({"_CMDLINE": "[ERROR Swap]", "MESSAGE": message}).to_string();
    let forms: Vec<(&str, Vec<u8>, u32)> = vec![
        ("CRLF", text.clone().into(), 2),
        ("CR", text.replace('\n', "").into(), 2),
        ("BOM", format!("\u{feff}{ERROR}").into(), 1),
        ("NULs after a crash", format!("starting\n{}{ERROR}", "\0".repeat(9000)).into(), 2),
        ("UTF-16 LE, BOM", utf16(&format!("\u{feff}🙂{text}"), u16::to_le_bytes), 2),
        ("UTF-16 BE, BOM", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes), 2),
        ("colours", format!("\x1b]0;title\x07{}", ERROR.replace("find", "\x1b[1;31mfind\x1b[0m")).into(), 1),
        ("chat", format!("> > {}", ERROR.replace("=\"", "=“").replace('"', "”").replace(' ', "\u{a0}")).into(), 1),
        ("invalid UTF-8", [b"\xc3\x28\n\xff\0\0", ERROR.as_bytes()].concat(), 2),
        ("escaped twice", ERROR.replace('"', r#"\\\""#).into(), 1),
        ("Ansible", serde_json::json!({"stderr": format!("x\n\t{ERROR}\n")}).to_string().into(), 1),
        ("JSON journal", json(ERROR.into()).into(), 1),
        ("JSON journal, bytes", json(format!("\x1b[31m{ERROR}").into_bytes().into()).into(), 1),
        ("export", format!("__CURSOR=s=1\nMESSAGE={ERROR}\n\n").into(), 2),
        ("export, binary", export(format!("x\n{ERROR}").as_bytes()), 7),
    ];
    for (form, bytes, line) in forms {
        for piece in [1, 7, usize::MAX] {
            let findings = scan(&bytes, piece).findings;
            assert_eq!(findings.len(), 1, "{form}: {findings:?}");
            let evidence = &findings[0].evidence[0];
            assert_eq!((&evidence.from, &*evidence.text), (&format!("line {line}"), ERROR), "{form}");
        }
    }
}

#[test]
fn wrapped_and_stamped_lines_give_the_same_first_cause() {
    let first = |log: &str| explain("log", log).findings.first().map(|finding| finding.cause.clone());
    let logs =
        include_str!("data/wordings.txt").lines().filter(|line| !line.starts_with(['=', '#']) && !line.contains('\\'));
    let mut wrong = Vec::new();
    for log in logs {
        let terminal: Vec<_> = log.as_bytes().chunks(60).map(String::from_utf8_lossy).collect();
        let mut chat = vec![String::from(">")];
        for word in log.split(' ') {
            match chat.last_mut() {
                Some(line) if line.len() + word.len() < 60 => *line += &format!(" {word}"),
                _ => chat.push(format!("> {word}")),
            }
        }
        let stamped = format!("2030-01-15T10:20:30.1234567Z ##[error] {log}");
        for form in [terminal.join("\n"), chat.join("\n"), stamped] {
            if first(&form) != first(log) {
                wrong.push(format!("{:?}:\n{form}", first(&form)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_huge_line_is_read_whole_and_quoted_in_part() {
    for before in [32 * 1024 - 50, 300_000] {
        let log = format!("{} {ERROR} {}", "é".repeat(before / 2), "y".repeat(100_000));
        let quote = &explain("log", &log).findings[0].evidence[0].text;
        assert!(quote.contains(ERROR) && quote.len() < 600, "{quote}");
    }
}

#[test]
fn binary_data_is_not_read() {
    let noise: Vec<u8> = (0..9000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let report = scan(&[&noise, ERROR.as_bytes()].concat(), 1000);
    assert!(report.findings.is_empty() && report.unchecked[0].reason.contains("binary"));
}

#[test]
fn utf16_without_a_byte_order_mark_is_not_read() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        for lines in [1, 100] {
            let mut scanner = Scanner::new();
            scanner.feed(&utf16(&format!("{ERROR}\n").repeat(lines), to_bytes));
            assert_eq!(scanner.problem(), Some(TextError::Utf16WithoutBom));
            let report = scanner.finish("log");
            assert!(report.findings.is_empty() && report.unchecked[0].reason.contains("no byte order mark"));
        }
    }
}

#[test]
fn a_console_log_with_nuls_is_text_at_every_point() {
    let mut scanner = Scanner::new();
    for byte in format!("\0[    0.000000] Linux\r\0\n\0\0\0\0{ERROR}").bytes() {
        scanner.feed(&[byte]);
        assert_eq!(scanner.problem(), None);
    }
    assert_eq!(scanner.finish("log").findings.len(), 1);
}

#[test]
fn the_headline_of_a_finding_is_the_title_of_its_cause() {
    let report = explain("w1", include_str!("data/wordings.txt"));
    let single = explain("w1", ERROR);
    assert_eq!(single.findings.len(), 1);
    for finding in report.findings.iter().chain(&single.findings) {
        assert_eq!(finding.headline(), joinctl_core::causes::find(&finding.cause).unwrap().title);
    }
}

#[test]
fn secrets_are_masked() {
    for (text, secret) in [
        ("join abcdef.0123456789abcdef", "0123456789abcdef"),
        ("https://ops:hunter2@proxy:3128", "hunter2"),
        ("http://ops:hun@ter2@proxy:3128", "ter2"),
        ("https://a.test/log?sv=1&sig=c2lnbmVk%3D", "c2lnbmVk"),
        ("https://a.test/?X-Amz-Signature=f00d&X-Amz-Credential=f00d", "f00d"),
        ("K10aabbccddeeff::server:hunter2", "hunter2"),
        ("--certificate-key f00d --token=f00d K3S_TOKEN=f00d", "f00d"),
        (r#"{"password": "hunter 2"}"#, "hunter"),
        ("Authorization: Bearer aGVsbG8gdGhlcmU", "aGVsbG8"),
    ] {
        for log in [format!("{text} {ERROR}"), format!("error: {text}")] {
            let report = serde_json::to_string(&explain("log", &log)).unwrap();
            assert!(report.contains("***") && !report.contains(secret), "{report}");
        }
    }
}

fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let known = vec![
        ERROR,
        "\n",
        "\r",
        "\\",
        "\\u00",
        "\\u001b",
        "\x1b[",
        "\x1b]",
        "__CURSOR=",
        "MESSAGE\n",
        "{\"MESSAGE\":\"",
        "{\"MESSAGE\":[",
        "27,",
        "]",
        "\0\0\0\0",
        "error ",
        "\u{202e}",
        "é",
    ];
    prop_oneof![
        4 => prop::sample::select(known).prop_map(Vec::from),
        1 => prop::collection::vec(any::<u8>(), 0..12),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_input_reads_alike_in_any_pieces_and_is_quoted_as_plain_text(
        start in prop::sample::select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff", b"__CURSOR=1\n", &[b'\n'; 4090]]),
        fragments in prop::collection::vec(fragment(), 0..40),
        piece in 1..50_usize,
    ) {
        let bytes = [start, &fragments.concat()].concat();
        let report = scan(&bytes, piece);
        prop_assert_eq!(&report, &scan(&bytes, usize::MAX));
        let quotes = report.findings.iter().flat_map(|finding| &finding.evidence).map(|evidence| &evidence.text);
        for quote in quotes.chain(&report.notes) {
            prop_assert!(!quote.contains(|c: char| c.is_control() || c == '\u{202e}'), "{quote:?}");
        }
    }
}
