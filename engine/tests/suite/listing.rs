//! A load with more files than a plan waits for: the rest are listed while it runs.

use crate::sandbox::{Sandbox, run_command};

const FILES: u64 = 10_100;
const CREATE: &str = "CREATE TABLE t (id BIGINT)";
const LOAD: &str = r#"LOAD LABEL l (DATA INFILE("in/*") INTO TABLE t)"#;

/// Writes one row to each file. The last file is of a format that no earlier one has.
fn with_many_files() -> Sandbox {
    let sandbox = Sandbox::new();
    for id in 0..FILES - 1 {
        sandbox.write(&format!("in/{id:05}.csv"), format!("{id}\n"));
    }
    sandbox.write("in/last.json", format!("{{\"id\": {}}}\n", FILES - 1));
    sandbox.run("", CREATE).ok();
    sandbox
}

fn assert_whole(sandbox: &Sandbox) {
    let expected = format!("{FILES}\t{FILES}\t{}", FILES - 1);
    assert_eq!(
        sandbox.rows("SELECT count(*), count(DISTINCT id), max(id) FROM t"),
        [expected]
    );
}

#[test]
fn a_late_file_is_named_in_an_error_read_in_its_own_format_and_watched_for_changes() {
    let sandbox = with_many_files();
    sandbox.write("in/10050.csv", "many\n");
    sandbox
        .run("--spawn 2 -w 1", LOAD)
        .fails(1, "10050.csv, line 1");
    assert_eq!(sandbox.data_files(), 0);

    sandbox.write("in/10050.csv", "10050\n");
    sandbox.run("--spawn 2 -w 1", LOAD).ok();
    assert_whole(&sandbox);
    assert!(!sandbox.run("", LOAD).ok().stderr.contains("have changed"));
    sandbox.write("in/more.csv", "1\n");
    assert!(sandbox.run("", LOAD).ok().stderr.contains("have changed"));
}

#[test]
fn it_resumes_from_a_seal() {
    let sandbox = with_many_files();
    let mut crashing = sandbox.prepare("-w 2 --set epoch_bytes=20000", LOAD);
    crashing.env("TIDELOAD_FAILPOINT", "seal.after:2");
    assert_eq!(run_command(&mut crashing).status, None);
    sandbox.run("-w 1", LOAD).ok();
    assert_eq!(sandbox.last_report()["epochs"]["resumed"], 2);
    assert_whole(&sandbox);
}
