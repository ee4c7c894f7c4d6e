//! The `fetch` example, as a real process, against servers on loopback.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Mutex, OnceLock};

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use stormbreak_tests::{Part, Upstream, file_bytes, ms, refused_url, reply};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

type Files = BTreeMap<String, Vec<u8>>;

struct Fetch {
    process: Child,
    directory: TempDir,
}

#[derive(Debug)]
struct Ended {
    code: i32,
    errors: String,
    files: Files,
}

impl Fetch {
    fn start(list: impl AsRef<[u8]>, args: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("urls"), list).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_fetch-example"));
        command.current_dir(&directory).args(["--out", "new/files"]).args(args).arg("urls");
        command.env("NO_PROXY", "127.0.0.1").stderr(Stdio::piped()).kill_on_drop(true);
        Self { process: command.spawn().unwrap(), directory }
    }

    async fn end(self) -> Ended {
        let output = self.process.wait_with_output().await.unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        Ended { code: output.status.code().unwrap(), errors, files: files_in(&self.directory) }
    }

    /// Checks that it saves the files that [`urls`] lists, and nothing else.
    async fn assert_saves(self, count: usize) {
        let ended = self.end().await;
        assert_eq!((ended.code, &*ended.errors), (0, ""));
        assert_eq!(ended.files, files((1..=count).map(|line| (line, format!("/{line}")))));
    }
}

fn files_in(directory: &TempDir) -> Files {
    let entries = std::fs::read_dir(directory.path().join("new/files")).into_iter().flatten();
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    };
    entries.map(|entry| read(entry.unwrap())).collect()
}

fn files<T: Into<Vec<u8>>>(lines: impl IntoIterator<Item = (usize, T)>) -> Files {
    lines.into_iter().map(|(line, bytes)| (line.to_string(), bytes.into())).collect()
}

fn urls(server: &str, count: usize) -> String {
    (1..=count).map(|line| format!("{server}/{line}\n")).collect()
}

/// The file at each path holds that path.
fn file_for(request: &Request) -> Response {
    request.uri().path().to_owned().into_response()
}

async fn serving(answer: impl Fn(usize, &Request) -> Response + Send + Sync + 'static) -> Upstream {
    Upstream::start(move |number, request| std::future::ready(answer(number, &request))).await
}

#[tokio::test]
async fn every_file_is_saved_through_an_outage_with_few_requests() {
    for status in [503, 500] {
        let began = OnceLock::new();
        let upstream = serving(move |number, request| {
            let is_down = number >= 50 && began.get_or_init(Instant::now).elapsed() < ms(2000);
            if is_down { reply(status, &[]) } else { file_for(request) }
        })
        .await;
        Fetch::start(urls(&upstream.url, 200), &["--concurrency", "16"]).assert_saves(200).await;
        assert!((201..=250).contains(&upstream.attempts()), "{}", upstream.attempts());
    }
}

#[tokio::test]
async fn every_file_is_saved_within_a_quota() {
    for headers in [&[("retry-after", "1")][..], &[]] {
        let window = Mutex::new((Instant::now(), 0));
        let upstream = serving(move |_, request| {
            let (began, used) = &mut *window.lock().unwrap();
            if began.elapsed() >= ms(1000) {
                (*began, *used) = (Instant::now(), 0);
            }
            *used += 1;
            if *used > 40 { reply(429, headers) } else { file_for(request) }
        })
        .await;
        Fetch::start(urls(&upstream.url, 120), &[]).assert_saves(120).await;
        assert!(upstream.attempts() <= 160, "{}", upstream.attempts());
    }
}

#[tokio::test]
async fn every_file_is_saved_from_a_server_that_starts_late() {
    let (url, port) = refused_url();
    let fetch = Fetch::start(urls(&url, 30), &[]);
    sleep(ms(3000)).await;
    let app = Router::new().fallback(async |request| file_for(&request));
    tokio::spawn(stormbreak_examples::serve(port.listen(128).unwrap(), app));
    fetch.assert_saves(30).await;
}

#[tokio::test]
async fn a_download_resumes_after_a_cut_an_outage_and_silence() {
    let file = file_bytes(300_000);
    let expected = files([(1, file.clone())]);
    let upstream = serving(move |number, request| match number {
        1..=3 => reply(503, &[]),
        4 => Part::asked_for(&file, request.headers()).stall_after(100_000),
        _ => Part::asked_for(&file, request.headers()).cut_after(100_000),
    })
    .await;
    let ended = Fetch::start(&upstream.url, &["--idle-ms", "500"]).end().await;
    assert!(ended.code == 0 && ended.files == expected, "{}", ended.errors);
    assert!(upstream.seen()[1..].iter().all(|request| request.header("range").is_some()));
}

#[tokio::test]
async fn a_file_that_has_changed_or_cannot_be_resumed_is_started_again() {
    for first_tag in ["\"v0\"", "W/\"v0\"", ""] {
        let upstream = serving(move |number, request| match number {
            0 => Part::whole(&"old version".into()).with("etag", first_tag).cut_after(3),
            _ => Part::asked_for(&"new edition".into(), request.headers()).send(),
        })
        .await;
        let ended = Fetch::start(&upstream.url, &[]).end().await;
        assert_eq!((ended.code, ended.files), (0, files([(1, "new edition")])), "{first_tag}");
    }
}

#[tokio::test]
async fn a_server_that_cuts_every_file_gets_few_restarts() {
    let upstream = serving(|_, _| Part::whole(&file_bytes(9)).with("etag", "").cut_after(3)).await;
    let ended = Fetch::start(urls(&upstream.url, 100), &[]).end().await;
    assert_eq!((ended.code, ended.errors.lines().count(), ended.files.len()), (1, 100, 0));
    assert_eq!(upstream.attempts(), 110);
}

#[tokio::test]
async fn each_failure_is_named_and_leaves_no_file() {
    let upstream = serving(|_, request| match request.uri().path() {
        "/missing" => reply(404, &[]),
        "/part" => Part::range(&file_bytes(9), 0, 3).send(),
        "/cut" => Part::whole(&file_bytes(9)).with("etag", "").cut_after(3),
        "/moved" => reply(302, &[("location", "/here")]),
        "/empty" => ().into_response(),
        _ => file_for(request),
    })
    .await;
    let (server, (dead, _port)) = (&upstream.url, refused_url());
    let lines = [
        (format!("{server}/missing"), "404"),
        (format!("{server}/part"), "206"),
        (format!("{server}/cut"), "no strong ETag"),
        (format!("{server}/a\t{server}/b"), "one URL to a line"),
        // Its last attempt may end with the refusal or with the deadline.
        (dead, "files: "),
        ("lamps".into(), "not a URL"),
    ];
    let list: String = lines.iter().map(|(line, _)| format!("{line}\n")).collect();
    let list = format!("{list}{server}/moved\n{server}/empty\n{server}/caf");
    let ended = Fetch::start([list.as_bytes(), b"\xE9"].concat(), &["--deadline-ms", "3000"]);
    let ended = ended.end().await;

    assert_eq!((ended.code, ended.files), (1, files([(7, "/here"), (8, "")])));
    let mut errors: Vec<_> = ended.errors.lines().collect();
    errors.sort_unstable();
    assert!(errors.len() == 7 && errors[6].contains("not UTF-8"), "{errors:#?}");
    for ((error, (line, cause)), number) in errors.iter().zip(lines).zip(1..) {
        let message = error.strip_prefix(&format!("line {number}: {line}: "));
        assert!(message.is_some_and(|message| message.contains(cause)), "{error}");
    }
}

#[tokio::test]
async fn a_file_has_no_name_of_its_own_until_it_is_whole() {
    let upstream = serving(|_, _| Part::whole(&file_bytes(2000)).stall_after(1000)).await;
    let mut fetch = Fetch::start(&upstream.url, &[]);
    while files_in(&fetch.directory).values().all(Vec::is_empty) {
        assert_eq!(fetch.process.try_wait().unwrap(), None);
        sleep(ms(10)).await;
    }
    fetch.process.kill().await.unwrap();
    assert!(!files_in(&fetch.directory).contains_key("1"));
}

#[tokio::test]
async fn a_list_is_read_as_editors_save_it() {
    let upstream = serving(|_, request| file_for(request)).await;
    let list = |ending| format!("{0}/a{ending}{ending} \t{0}/b  {ending} {ending}", upstream.url);
    let windows = format!("\u{FEFF}{}", list("\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [list("\n").into_bytes(), list("\r").into_bytes(), windows.into_bytes(), utf16] {
        let ended = Fetch::start(bytes, &[]).end().await;
        assert_eq!((ended.code, ended.files), (0, files([(1, "/a"), (3, "/b")])));
    }
    Fetch::start("", &[]).assert_saves(0).await;
}
