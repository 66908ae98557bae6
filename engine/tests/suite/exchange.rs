//! Every exchange strategy and wire codec loads the same rows, and each keeps what it promises
//! about files and bytes.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::Sandbox;

const STRATEGIES: [&str; 10] = [
    "local",
    "random",
    "gather",
    "hash",
    "skewed",
    "range",
    "two_choices",
    "locality",
    "stitch",
    "auto",
];
/// The strategies that give each partition one writer, and so write the fewest files.
const ONE_WRITER: [&str; 5] = ["gather", "hash", "locality", "stitch", "auto"];
const CREATE: &str = r#"CREATE TABLE t (id INT, p INT, note STRING, tags ARRAY<INT>) PARTITION BY LIST (p) ()
    PROPERTIES ("write.parquet.row-group-limit" = "200");"#;
const LOAD: &str = r#"LOAD LABEL l (DATA INFILE("in/*") INTO TABLE t);"#;
/// Thresholds that are low enough for every strategy to act on small input.
const EAGER: &str =
    "--set min_bytes_per_broker_scanner=1 --set split_bytes=4000 --set skewed_round_bytes=9000
    --set skewed_slot_bytes=1000 --set range_sample_bytes=9000 --set range_interval_bytes=30000
    --set locality_sample_bytes=2000";

/// Writes eight files, and returns their rows as TSV.
fn write_input(
    sandbox: &Sandbox,
    rows: usize,
    mut partition: impl FnMut(usize) -> usize,
) -> Vec<String> {
    let mut expected = Vec::new();
    for id in 0..rows {
        if id % 9 == 0 {
            expected.push(format!("{id}\t{}\t\\N\t\\N", partition(id)));
        } else {
            expected.push(format!("{id}\t{}\tnote {}\t[{id}]", partition(id), id % 50));
        }
    }
    for (file, rows) in expected.chunks(rows.div_ceil(8)).enumerate() {
        sandbox.write(&format!("in/{file}.tsv"), rows.join("\n") + "\n");
    }
    expected
}

fn number(report: &Value, pointer: &str) -> f64 {
    report.pointer(pointer).and_then(Value::as_f64).unwrap()
}

#[test]
fn every_strategy_and_codec_gives_the_same_rows_on_any_workers_and_skew() {
    let mut random = fastrand::Rng::with_seed(6);
    for (first, strategy) in STRATEGIES.into_iter().enumerate() {
        for (offset, wire) in ["arrow", "arrow_lz4", "abomonation"].iter().enumerate() {
            // Each strategy meets the skews and the shapes in another order.
            let turn = first + offset;
            let sandbox = Sandbox::new();
            let hot = [0.0, 0.5, 0.95][turn % 3];
            let shape = [
                "--spawn 2 -w 2",
                "--spawn 3 -w 1",
                "-w 3",
                "--spawn 2 -w 1 --set epoch_bytes=30000",
            ][turn % 4];
            let expected = write_input(&sandbox, 4000, |id| {
                if random.f64() < hot {
                    id / 1500
                } else {
                    random.usize(..17)
                }
            });
            let flags = format!("{shape} {EAGER} --set exchange={strategy} --set wire={wire}");
            sandbox.run(&flags, &format!("{CREATE} {LOAD}")).ok();
            assert_eq!(
                sandbox.rows("SELECT * FROM t ORDER BY id"),
                expected,
                "{flags}"
            );
            let report = sandbox.last_report();
            assert_eq!(report["exchange"]["strategy"], strategy, "{report}");
            if ONE_WRITER.contains(&strategy) {
                let fewest = &report["exchange"]["bounds"]["files"];
                assert_eq!(&report["files"], fewest, "{report}");
            }
        }
    }
}

#[test]
fn random_opens_too_many_partitions_where_hash_does_not() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "",
            "CREATE TABLE t (id BIGINT, p INT) PARTITION BY LIST (p) ()",
        )
        .ok();
    let insert = r#"INSERT INTO t SELECT number, number % 200 FROM numbers("number" = "10000")"#;
    let run = |strategy| {
        sandbox.run(
            &format!("-w 4 --set max_open_partitions=128 --set exchange={strategy}"),
            insert,
        )
    };
    run("random").fails(1, "Too many open partitions 128");
    run("hash").ok();
    assert_eq!(sandbox.data_files(), 200);
}

/// Loads on two processes with a strategy, and returns the report.
fn report_of(strategy: &str, partition: fn(usize) -> usize) -> Value {
    let sandbox = Sandbox::new();
    write_input(&sandbox, 40_000, partition);
    let flags =
        format!("--spawn 2 -w 1 --set min_bytes_per_broker_scanner=1 --set exchange={strategy}");
    // The ids ascend and are most of each row, so row groups shrink only with delta pages.
    let create = CREATE.replace(
        r#""200""#,
        r#""2000", "write.parquet.delta-encoding" = "true""#,
    );
    sandbox.run(&flags, &format!("{create} {LOAD}")).ok();
    assert_eq!(
        sandbox.rows("SELECT count(DISTINCT id), min(id), max(id) FROM t WHERE id > 7"),
        ["39992\t8\t39999"]
    );
    sandbox.last_report()
}

#[test]
fn stitch_shares_out_a_hot_partition_and_sends_less() {
    let partition = |id| usize::from(id % 9 == 4);
    let hash = report_of("hash", partition);
    let stitch = report_of("stitch", partition);
    assert!(
        number(&hash, "/exchange/imbalance") > 1.7 && number(&stitch, "/exchange/imbalance") < 1.15,
        "{stitch}"
    );
    let sent = "/exchange/bytes_between_processes";
    assert!(
        stitch["files"] == 2 && number(&stitch, sent) < number(&hash, sent) * 0.4,
        "{stitch}"
    );
}

#[test]
fn locality_leaves_clustered_input_where_it_is_read() {
    let partition = |id| id / 10_000;
    let hash = report_of("hash", partition);
    let locality = report_of("locality", partition);
    assert!(number(&hash, "/exchange/bytes_between_processes") > 0.0);
    assert_eq!(number(&locality, "/exchange/bytes_between_processes"), 0.0);
    assert_eq!(number(&locality, "/exchange/imbalance"), 1.0);
}

#[test]
fn auto_fills_files_on_many_workers_and_leaves_one_tail() {
    let sandbox = Sandbox::new();
    let create = r#"CREATE TABLE t (id INT, note STRING) PROPERTIES ("write.target-file-size-bytes" = "100000");"#;
    let insert =
        r#"INSERT INTO t SELECT number, md5(concat(number)) FROM numbers("number" = "120000")"#;
    sandbox
        .run(
            "--spawn 3 -w 1 --set min_bytes_per_broker_scanner=1 --set split_bytes=16000",
            &format!("{create} {insert}"),
        )
        .ok();
    assert!(number(&sandbox.last_report(), "/exchange/imbalance") < 1.15);
    assert_eq!(
        sandbox.rows("SELECT count(DISTINCT id), count(*) FROM t WHERE note = md5(concat(id))"),
        ["120000\t120000"]
    );
    assert_eq!(
        sandbox.rows("SELECT count(*) <= 1 FROM t$files WHERE file_size_in_bytes < 100000"),
        ["true"]
    );
    let files = sandbox.files("warehouse/default/t/data");
    let writers: BTreeSet<_> = files.iter().map(|name| name.rsplit('-').nth(1)).collect();
    assert_eq!(writers.len(), 3, "{files:?}");
}

#[test]
fn strategies_that_hold_rows_back_load_them_all_on_a_small_budget() {
    for strategy in ["locality", "range", "stitch"] {
        let sandbox = Sandbox::new();
        let insert = r#"INSERT INTO t (id, p, note) SELECT number, number % 20, repeat('x', 60) FROM numbers("number" = "150000")"#;
        let patient = "--set locality_sample_bytes=1GiB --set range_sample_bytes=1GiB --set split_bytes=50000";
        let create = CREATE.replace("200", "200000");
        sandbox
            .run(
                &format!("-w 2 --memory 16MiB {patient} --set exchange={strategy}"),
                &format!("{create} {insert}"),
            )
            .ok();
        assert_eq!(
            sandbox.rows("SELECT count(DISTINCT id), count(*) FROM t WHERE p = id % 20"),
            ["150000\t150000"]
        );
    }
}

#[test]
fn peak_memory_is_the_loads_own_and_not_its_launchers() {
    let sandbox = Sandbox::new();
    let ballast = std::hint::black_box(vec![1u8; 512 << 20]);
    sandbox
        .run("-w 1", "CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
        .ok();
    let peak = number(&sandbox.last_report(), "/measures/peak_memory_bytes");
    assert!(peak > 0.0 && peak < ballast.len() as f64, "{peak}");
}
