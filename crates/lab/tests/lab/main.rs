//! Drives the `stormbreak-lab` binary as a user would.

mod audit;
mod built_in;
mod closed_loop;
mod contention;
mod files;
mod limits;
mod model;
mod no_library;
mod replicas;
mod report;

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder to run the binary in.
struct Lab(TempDir);

struct Output {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Lab {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder that holds `s.toml`.
    fn with(scenario: impl AsRef<[u8]>) -> Self {
        let lab = Self::new();
        lab.write("s.toml", scenario);
        lab
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn exec(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stormbreak-lab"));
        let output = command.args(args.split(' ')).current_dir(self.0.path()).output().unwrap();
        Output {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn ok(&self, args: &str) -> String {
        let output = self.exec(args);
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout
    }

    fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{args} --json"))).unwrap()
    }
}

fn run(scenario: &str) -> Value {
    Lab::with(scenario).json("run s.toml")
}

/// 100 calls a second for 20 s, to a dependency that serves 200. Hops and faults are lists of keys.
fn scenario(hops: &[&str], faults: &[&str]) -> String {
    let mut text = "[load]\nrps = 100\nduration = '20s'\n".to_owned();
    for (index, hop) in hops.iter().enumerate() {
        text += &format!("[[hop]]\nname = 'h{index}'\n{}\n", hop.replace(", ", "\n"));
    }
    for fault in faults {
        text += &format!("[[fault]]\n{}\n", fault.replace(", ", "\n"));
    }
    text + "[dependency]\ncapacity_rps = 200\nlatency = '20ms'\n"
}

#[track_caller]
fn assert_within(value: &Value, low: f64, high: f64) {
    let number = value.as_f64().unwrap_or(f64::NAN);
    assert!((low..=high).contains(&number), "{value} is not within {low}..={high}");
}

#[track_caller]
fn assert_refused(text: &str, command: &str, message: &str) {
    let output = Lab::with(text).exec(&format!("{command} s.toml"));
    assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{message}");
    assert!(output.stderr.contains(message), "wanted {message}\n got {}", output.stderr);
}

const MINIMAL: &str = include_str!("../fixtures/minimal.toml");
const NONE: &str = "policy = 'none'";
const FIXED: &str = "policy = 'fixed', attempts = 3, delay = '200ms'";
const STORMBREAK: &str = "policy = 'stormbreak'";
const NO_BREAKER: &str = "policy = 'stormbreak', breaker.never_trip = true";
const STALL: &str = "kind = 'stall', at = '2s', duration = '3s'";
const ALWAYS_DOWN: &str = "kind = 'errors', at = '0s', duration = '1h'";
