//! The `quota` example, as a real process.

use std::process::Command;

#[test]
fn tenant_over_its_quota_waits_its_turn_and_other_tenants_do_not() {
    let output = Command::new(env!("CARGO_BIN_EXE_quota-example")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let output = String::from_utf8(output.stdout).unwrap();
    let (times, answers): (Vec<_>, Vec<_>) =
        output.lines().map(|line| line["after ".len()..].split_once(" s, ").unwrap()).unzip();
    assert_eq!(
        answers,
        [
            "acme lamps: found (attempts: 1)",
            "acme rugs: index: refused by tenant quota; nothing was sent (attempts: 0)",
            "globex lamps: found (attempts: 1)",
            "acme desks: found (attempts: 1)",
            "acme chairs: found (attempts: 1)",
        ]
    );
    assert!(times[3] >= "1" && times[4] >= "2", "{output}");
}
