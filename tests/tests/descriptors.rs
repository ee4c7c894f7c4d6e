//! This is a process of its own, because it counts the process's descriptors.

#![cfg(target_os = "linux")]

use std::time::Duration;

use stormbreak::Dependency;
use tokio::runtime::Builder;

#[test]
fn runtime_in_which_a_call_waited_leaves_no_descriptor_open() {
    let open = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let dependency = Dependency::builder("backend").without_metrics().build().unwrap();
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        // tokio keeps its signal driver's sockets for the life of the process.
        drop(builder.enable_all().build().unwrap());
        let before = open();
        let wait = async || {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, ()>(())
        };
        builder.build().unwrap().block_on(dependency.run(wait).into_future()).unwrap();
        assert_eq!(open(), before);
    }
}
