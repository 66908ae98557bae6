//! Every exchange strategy and wire codec loads the same rows, and each keeps what it promises
//! about files and bytes.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::Sandbox;

const STRATEGIES: [&str; 12] = [
    "local",
    "random",
    "gather",
    "hash",
    "skewed",
    "range",
    "two_choices",
    "locality",
    "stitch",
    "push_merge",
    "compose",
    "auto",
];
/// The strategies that give each partition one writer, and so write the fewest files.
const ONE_WRITER: [&str; 7] = [
    "gather",
    "hash",
    "locality",
    "stitch",
    "push_merge",
    "compose",
    "auto",
];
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
    for strategy in ["locality", "range", "stitch", "push_merge", "compose"] {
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
fn compose_sends_almost_nothing() {
    let partition = |id| usize::from(id % 9 == 4);
    let hash = report_of("hash", partition);
    let compose = report_of("compose", partition);
    let sent = "/exchange/bytes_between_processes";
    assert!(
        compose["files"] == 2 && number(&compose, sent) < number(&hash, sent) * 0.1,
        "{compose}"
    );
}

#[test]
fn auto_shares_out_a_partition_that_no_reader_sees_much_of() {
    let sandbox = Sandbox::new();
    // A fifth of the rows are in one partition, which is over three workers' share.
    let insert = r#"INSERT INTO t SELECT number, if(number % 5 = 0, 0, number % 97) FROM numbers("number" = "1600000")"#;
    let flags = "--spawn 4 -w 4 --set min_bytes_per_broker_scanner=1 --set split_bytes=64000";
    sandbox
        .run(
            flags,
            &format!("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p); {insert}"),
        )
        .ok();
    let report = sandbox.last_report();
    assert!(
        report["files"] == 97 && number(&report, "/exchange/imbalance") < 1.6,
        "{report}"
    );
    assert_eq!(
        sandbox.rows("SELECT count(*), sum(id) FROM t WHERE p = if(id % 5 = 0, 0, id % 97)"),
        ["1600000\t1279999200000"]
    );
}

#[test]
fn auto_spreads_a_large_partition_of_a_sorted_table_unless_it_has_keys() {
    for (model, writers) in [("DUPLICATE", 2), ("UNIQUE", 1)] {
        let sandbox = Sandbox::new();
        let sql = format!(
            r#"CREATE TABLE t (id BIGINT, n BIGINT) {model} KEY (id) PROPERTIES ("write.target-file-size-bytes" = "2000000");
            INSERT INTO t SELECT number * 7919 % 100000, number FROM numbers("number" = "100000")"#
        );
        sandbox
            .run(
                "--spawn 2 -w 1 --set min_bytes_per_broker_scanner=1 --set split_bytes=16000",
                &sql,
            )
            .ok();
        assert_eq!(sandbox.last_report()["files"], writers, "{model}");
        sandbox
            .run(
                "--spawn 2 -w 1 --set min_bytes_per_broker_scanner=1",
                "OPTIMIZE TABLE t",
            )
            .ok();
        assert_eq!(sandbox.rows("SELECT count(*) FROM t$files"), ["1"]);
        assert_eq!(
            sandbox.rows("SELECT count(DISTINCT id), count(*) FROM t"),
            ["100000\t100000"]
        );
    }
}

#[test]
fn wide_rows_under_one_key_weigh_what_they_take() {
    // Each file has as many rows of one partition as of the other, but nearly all its bytes in one.
    let load = |strategy: &str| {
        let sandbox = Sandbox::new();
        for file in 0..2 {
            let mut text = String::new();
            for id in 0..4000 {
                let note = if id % 2 == file {
                    format!("{id:0>500}")
                } else {
                    id.to_string()
                };
                text += &format!("{id}\t{}\t{note}\t\\N\n", id % 2);
            }
            sandbox.write(&format!("in/{file}.tsv"), text);
        }
        let flags = format!(
            "--spawn 2 -w 1 --set min_bytes_per_broker_scanner=1 --set exchange={strategy}"
        );
        sandbox.run(&flags, &format!("{CREATE} {LOAD}")).ok();
        sandbox.last_report()
    };
    let report = load("locality");
    let moved = number(&report, "/exchange/memory_bytes_between_processes");
    let bound = number(&report, "/exchange/bounds/bytes_between_processes");
    assert!(
        moved < 200_000.0 && (bound / moved - 1.0).abs() < 0.3,
        "{report}"
    );
    assert!(number(&load("gather"), "/exchange/memory_bytes_between_processes") > 1e6);
}

#[test]
fn the_traffic_matrix_and_the_processes_add_up_to_the_totals() {
    let report = report_of("hash", |id| id % 7);
    let cell = |from: usize, to: usize| number(&report, &format!("/exchange/traffic/{from}/{to}"));
    assert_eq!(
        cell(0, 1) + cell(1, 0),
        number(&report, "/exchange/bytes_between_workers")
    );
    let of = |process: usize, key: &str| {
        number(&report, &format!("/measures/processes/{process}/{key}"))
    };
    assert_eq!(of(0, "bytes_sent"), of(1, "bytes_received"));
    assert_eq!(
        of(0, "bytes_sent") + of(1, "bytes_sent"),
        number(&report, "/exchange/bytes_between_processes")
    );
    assert!(of(1, "cpu_seconds") > 0.0 && number(&report, "/measures/workers/1/cpu_seconds") > 0.0);
    let straggler = number(&report, "/measures/straggler") as usize;
    assert!(of(straggler, "waiting_seconds") <= of(1 - straggler, "waiting_seconds"));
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
