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
    let mut listeners = Vec::new();
    while listeners.len() < count {
        // The port is below the range that the system hands out, so that no other test's connection
        // takes it meanwhile.
        let port = fastrand::u16(10_000..30_000);
        if let Ok(listener) = TcpListener::bind(("127.0.0.1", port)) {
            listeners.push(listener);
        }
    }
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

/// Opens two connections to a process that may not be listening yet.
fn connect_twice(address: &str) -> Vec<TcpStream> {
    let mut connections = Vec::new();
    for _ in 0..2000 {
        match TcpStream::connect(address) {
            Ok(connection) => connections.push(connection),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
        if connections.len() == 2 {
            break;
        }
    }
    connections
}

#[test]
fn two_processes_load_together_though_strangers_call() {
    let sandbox = Sandbox::new();
    let address = hosts(&sandbox, 2).remove(0);
    let leader = start(&sandbox, "-w 2 -p 0", "hush", LOAD);
    let mut strangers = connect_twice(&address);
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
        let leader = start(&sandbox, "-w 1 -p 0", "", sql);
        let follower = start(&sandbox, "-w 1 -p 1", "", sql);
        wait(leader).fails(1, saying);
        wait(follower).fails(1, saying);
    }
}

#[test]
fn processes_of_different_shapes_name_the_difference() {
    let sandbox = Sandbox::new();
    hosts(&sandbox, 2);
    let leader = start(&sandbox, "-w 1 -p 0 --connect-timeout 5", "", LOAD);
    let follower = start(&sandbox, "-w 2 -p 1 --connect-timeout 5", "", LOAD);
    wait(leader).fails(2, "has -w ");
    wait(follower).fails(2, "has -w ");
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
