//! Processes that are started one by one, on loopback.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Child;
use std::time::Duration;

use crate::sandbox::{Sandbox, wait};

const LOAD: &str = r#"CREATE TABLE t (n BIGINT) PARTITION BY LIST (bucket(8, n)) ();
    INSERT INTO t SELECT number FROM numbers("number" = "5000")"#;

/// Writes a host file of free ports, and returns them.
pub fn hosts(sandbox: &Sandbox, count: usize) -> Vec<String> {
    // Below the range that the system hands out, so that no other test's connection takes one meanwhile.
    let free = || TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000))).ok();
    let listeners: Vec<_> = std::iter::repeat_with(free).flatten().take(count).collect();
    let addresses: Vec<_> = listeners
        .iter()
        .map(|listener| listener.local_addr().unwrap().to_string())
        .collect();
    sandbox.write("hosts", addresses.join("\n"));
    addresses
}

fn start(sandbox: &Sandbox, flags: &str, secret: &str, sql: &str) -> Child {
    sandbox
        .prepare(&format!("-n 2 -h hosts {flags}"), sql)
        .env("TIDELOAD_CLUSTER_SECRET", secret)
        .spawn()
        .unwrap()
}

#[test]
fn two_processes_load_together_though_strangers_call() {
    let sandbox = Sandbox::new();
    let address = hosts(&sandbox, 2).remove(0);
    let leader = start(&sandbox, "-w 2 -p 0", "hush", LOAD);
    let call = || {
        TcpStream::connect(&address)
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
            .ok()
    };
    let mut strangers: Vec<_> = std::iter::repeat_with(call)
        .take(2000)
        .flatten()
        .take(2)
        .collect();
    strangers[0].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    wait(start(&sandbox, "-w 2 -p 1", "guess", LOAD))
        .fails(2, "has a different TIDELOAD_CLUSTER_SECRET");
    wait(start(&sandbox, "-w 2 -p 1", "hush", LOAD)).ok();
    wait(leader).ok();
    assert_eq!(sandbox.last_report()["workers"], 4);
    assert_eq!(sandbox.rows("SELECT count(DISTINCT n) FROM t"), ["5000"]);
}

#[test]
fn a_follower_ends_as_the_leader_does() {
    for (sql, saying) in [
        ("SELECT * FROM nowhere", "does not exist"),
        ("SELEKT", "line 1, column 1"),
    ] {
        let sandbox = Sandbox::new();
        hosts(&sandbox, 2);
        let processes = ["-w 1 -p 0", "-w 1 -p 1"].map(|flags| start(&sandbox, flags, "", sql));
        processes
            .into_iter()
            .for_each(|process| _ = wait(process).fails(1, saying));
    }
}

#[test]
fn processes_of_different_shapes_name_the_difference() {
    let sandbox = Sandbox::new();
    hosts(&sandbox, 2);
    let processes = [
        "-w 1 -p 0 --connect-timeout 5",
        "-w 2 -p 1 --connect-timeout 5",
    ]
    .map(|flags| start(&sandbox, flags, "", LOAD));
    processes
        .into_iter()
        .for_each(|process| _ = wait(process).fails(2, "has -w "));
}

#[test]
fn a_missing_process_is_named_at_the_deadline() {
    let sandbox = Sandbox::new();
    let address = hosts(&sandbox, 2).remove(1);
    wait(start(&sandbox, "-p 0 --connect-timeout 1", "", LOAD))
        .fails(75, &format!("process 1 ({address}) did not connect"));
}

#[test]
fn wrong_flags_are_refused_before_any_socket_is_opened() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "first.invalid:1\nsecond.invalid:1");
    sandbox
        .run("-n 2 -h hosts", LOAD)
        .fails(2, "set TIDELOAD_CLUSTER_SECRET");
    sandbox
        .run("-n 3 -h hosts", LOAD)
        .fails(2, "has 2 addresses");
    sandbox.run("-p 1", LOAD).fails(2, "must be below -n");
    sandbox
        .run("--memory 1MiB", LOAD)
        .fails(2, "--memory must be at least");
    sandbox
        .run("--set wire=pigeon", LOAD)
        .fails(2, "wire cannot be");
}
