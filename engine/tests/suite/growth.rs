//! A statement pays for what it changes, and not for the size or the history of its table. To show
//! that a file is not read, these tests take it away.

use std::path::PathBuf;

use crate::failpoints::{freeze_at, thaw};
use crate::sandbox::{Sandbox, wait};

const METADATA: &str = "warehouse/default/t/metadata";

fn numbers(count: usize) -> String {
    format!("numbers('number' = '{count}')")
}

fn count_metadata(sandbox: &Sandbox, is_counted: impl Fn(&str) -> bool) -> usize {
    let files = sandbox.files(METADATA);
    files.iter().filter(|name| is_counted(name)).count()
}

fn is_manifest(name: &str) -> bool {
    name.ends_with(".avro") && !name.starts_with("snap-")
}

/// The table's data files, delete files and manifests.
fn files_and_manifests(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for name in sandbox.files("warehouse/default/t") {
        if name.starts_with("data/") || name.strip_prefix("metadata/").is_some_and(is_manifest) {
            paths.push(sandbox.path("warehouse/default/t").join(name));
        }
    }
    paths
}

/// Runs `work` while these files are gone.
fn without(paths: &[PathBuf], work: impl FnOnce()) {
    assert!(!paths.is_empty());
    for path in paths {
        std::fs::rename(path, path.with_added_extension("gone")).unwrap();
    }
    work();
    for path in paths {
        std::fs::rename(path.with_added_extension("gone"), path).unwrap();
    }
}

#[test]
fn a_statement_about_one_partition_reads_nothing_of_the_others() {
    let layouts = [
        "UNIQUE KEY (day, k) AUTO PARTITION BY LIST (day) ()",
        "UNIQUE KEY (day, k) AUTO PARTITION BY RANGE (date_trunc(day, 'day')) () DISTRIBUTED BY HASH (k) BUCKETS 2",
        "UNIQUE KEY (day, k) PARTITION BY RANGE (day) (FROM ('2031-01-01') TO ('2032-01-01') INTERVAL 1 MONTH)",
    ];
    for layout in layouts {
        let sandbox = Sandbox::new();
        let create = format!("CREATE TABLE t (day DATE, k INT, v INT) {layout}");
        let others = "INSERT INTO t VALUES ('2031-01-05', 1, 1), ('2031-01-05', 2, 2); INSERT INTO t VALUES ('2031-12-05', 1, 4)";
        sandbox.run("", &format!("{create}; {others}")).ok();
        without(&files_and_manifests(&sandbox), || {
            let changes = "INSERT INTO t VALUES ('2031-06-05', 1, 8), ('2031-06-05', 2, 8);
                INSERT INTO t VALUES ('2031-06-05', 1, 8);
                INSERT OVERWRITE TABLE t PARTITION(*) VALUES ('2031-06-05', 1, 16)";
            for flags in ["", "--spawn 2 -w 1"] {
                sandbox.run(flags, changes).ok();
            }
            for filter in [
                "day = '2031-06-05'",
                "day BETWEEN '2031-03-01' AND '2031-09-01'",
                "day IN ('2031-06-05', '2031-07-01')",
            ] {
                assert_eq!(
                    sandbox.rows(&format!("SELECT v FROM t WHERE {filter}")),
                    ["16"],
                    "{layout}"
                );
            }
            assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["4"]);
        });
        assert_eq!(sandbox.rows("SELECT sum(v) FROM t"), ["23"]);
    }
}

#[test]
fn filters_find_the_same_rows_with_any_partitioning() {
    let sandbox = Sandbox::new();
    let rows = format!(
        "SELECT number - 40 AS n, concat('s', number) AS s, CAST((number - 40) / 4 AS DECIMAL(9, 2)) AS d,
            date_add(CAST('1969-12-30 00:00:00' AS DATETIME), INTERVAL number HOUR) AS ts FROM {}",
        numbers(90)
    );
    let filters = [
        "n = -7",
        "n < -30",
        "n >= 45",
        "n > 2.5 AND n < 7.5",
        "n IN (-3, 0, 9)",
        "n = 1 OR n = 30",
        "n = '5'",
        "s = 's17'",
        "s > 's8'",
        "s <= 's1'",
        "d = -0.25",
        "d < -9.001",
        "d > 11",
        "ts = '1969-12-31 23:00:00'",
        "ts < '1969-12-30 03:30:00'",
        "ts >= '1970-01-02'",
        "ts > '1969-12-31 22:00:00' AND ts <= '1970-01-01 00:00:00'",
    ];
    let queries = filters
        .map(|filter| format!("SELECT count(n), sum(n) FROM t WHERE {filter};"))
        .concat();
    let mut results = Vec::new();
    for fields in [
        "bucket(1, n)",
        "n",
        "truncate(10, n), bucket(3, s)",
        "s",
        "truncate(2, s), d",
        "hour(ts)",
        "day(ts), truncate(100, d)",
        "year(ts)",
    ] {
        let create = format!(
            "CREATE TABLE t (n BIGINT, s STRING, d DECIMAL(9, 2), ts DATETIME) PARTITIONED BY ({fields})"
        );
        let load = format!(
            "INSERT INTO t {rows} WHERE number < 48; INSERT INTO t {rows} WHERE number >= 48"
        );
        results.push(sandbox.rows(&format!(
            "DROP TABLE IF EXISTS t; {create}; {load}; {queries}"
        )));
        assert_eq!(results[0], *results.last().unwrap(), "{fields}");
    }
    assert!(
        results[0].iter().all(|line| !line.starts_with("0\t")),
        "{results:?}"
    );
}

#[test]
fn an_instant_is_found_in_the_hour_that_comes_twice() {
    let sandbox = Sandbox::new();
    let script = "SET timezone = 'America/New_York'; CREATE TABLE t (at TIMESTAMPTZ, n INT) PARTITIONED BY (hour(at));
        INSERT INTO t VALUES ('2031-11-02 05:30:00+00:00', 1), ('2031-11-02 06:30:00+00:00', 2);
        SELECT n FROM t WHERE at = CAST('2031-11-02 06:30:00+00:00' AS TIMESTAMPTZ)";
    assert_eq!(sandbox.rows(script), ["2"]);
}

#[test]
fn an_upsert_opens_only_the_files_whose_bounds_hold_its_keys() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "",
            "CREATE TABLE t (k INT, v INT) UNIQUE KEY (k); INSERT INTO t VALUES (10, 1), (19, 1)",
        )
        .ok();
    let mut first = files_and_manifests(&sandbox);
    first.retain(|path| path.extension().unwrap() == "parquet");
    without(&first, || {
        sandbox
            .run(
                "",
                "INSERT INTO t VALUES (9, 1), (20, 1); INSERT INTO t VALUES (9, 2), (20, 2)",
            )
            .ok();
        sandbox
            .run("", "INSERT INTO t VALUES (15, 1)")
            .fails(1, ".parquet");
    });
    assert_eq!(sandbox.rows("SELECT count(k), sum(v) FROM t"), ["4\t6"]);
}

#[test]
fn a_data_file_has_one_file_of_deletes_and_goes_with_its_last_row() {
    for version in [2, 3] {
        let sandbox = Sandbox::new();
        let create = format!(
            "CREATE TABLE t (k INT, v INT) UNIQUE KEY (k) PROPERTIES ('format-version' = '{version}')"
        );
        let mut script = format!(
            "{create}; INSERT INTO t SELECT number, 0 FROM {};",
            numbers(20)
        );
        for round in 1..=12 {
            script += &format!("INSERT INTO t VALUES ({}, {round});", round % 4);
        }
        sandbox.run("", &script).ok();
        let files = "SELECT content, count(*), sum(record_count) FROM t$files GROUP BY content ORDER BY content";
        assert_eq!(sandbox.rows(files), ["0\t5\t24", "1\t1\t4"]);
        assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["20"]);
        assert_eq!(sandbox.rows("SELECT count(k), sum(v) FROM t"), ["20\t42"]);
    }
}

#[test]
fn upserts_join_the_small_files_that_they_leave() {
    for (enough, files) in [(4, "3"), (0, "21")] {
        let sandbox = Sandbox::new();
        let mut script = format!(
            "CREATE TABLE t (k INT, v INT SUM) AGGREGATE KEY (k) PROPERTIES ('write.upsert.min-files-to-join' = '{enough}');
            INSERT INTO t SELECT number, 1 FROM {};",
            numbers(1000)
        );
        for round in 0..20 {
            script += &format!(
                "INSERT INTO t VALUES ({round}, 1), ({}, 1);",
                5000 + round / 2
            );
        }
        sandbox.run("", &script).ok();
        assert_eq!(
            sandbox.rows("SELECT count(*) FROM t$files WHERE content = 0"),
            [files]
        );
        assert_eq!(
            sandbox.rows("SELECT count(k), sum(v) FROM t"),
            ["1010\t1040"]
        );
        assert_eq!(sandbox.rows("SHOW LOAD").len(), 21);
    }
}

#[test]
fn a_table_with_retention_keeps_its_metadata_level() {
    let sandbox = Sandbox::new();
    let inserts = |count: usize| "INSERT INTO t VALUES (1);".repeat(count);
    sandbox
        .run("", &format!("CREATE TABLE t (n INT); {}", inserts(30)))
        .ok();
    assert_eq!(count_metadata(&sandbox, |name| name.ends_with(".json")), 21);
    assert_eq!(sandbox.rows("SELECT count(*) FROM t$snapshots"), ["30"]);

    let retention = "ALTER TABLE t SET ('history.expire.on-commit' = 'true', 'history.expire.max-snapshot-age-ms' = '0',
        'history.expire.min-snapshots-to-keep' = '3', 'commit.manifest.min-count-to-merge' = '5',
        'write.metadata.previous-versions-max' = '2')";
    // The 64th commit deletes the files of the snapshots that have expired.
    sandbox
        .run("", &format!("{retention}; {}", inserts(34)))
        .ok();
    assert_eq!(sandbox.rows("SELECT count(*) FROM t$snapshots"), ["3"]);
    assert_eq!(count_metadata(&sandbox, |name| name.ends_with(".json")), 3);
    assert_eq!(
        count_metadata(&sandbox, |name| name.starts_with("snap-")),
        3
    );
    assert!(count_metadata(&sandbox, is_manifest) <= 8);
    assert_eq!(sandbox.rows("SELECT sum(n) FROM t"), ["64"]);
}

#[test]
fn alter_table_refuses_properties_that_it_cannot_apply() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "",
            "CREATE TABLE t (n INT); CREATE TABLE h (n INT) STORED AS ORC",
        )
        .ok();
    let refusals = [
        (
            "t SET ('format-version' = '3')",
            "cannot set format-version",
        ),
        (
            "t SET ('history.expire.on-commit' = 'soon')",
            "history.expire.on-commit",
        ),
        (
            "t SET ('history.expire.max-snapshot-age-ms' = '1 day')",
            "max-snapshot-age-ms",
        ),
        ("h SET ('bucketing_version' = '2')", "present files mean"),
    ];
    for (change, saying) in refusals {
        sandbox
            .run("", &format!("ALTER TABLE {change}"))
            .fails(1, saying);
    }
}

#[test]
fn upserts_wait_their_turn_and_none_runs_twice() {
    let sandbox = Sandbox::new();
    sandbox
        .run("", "CREATE TABLE t (k INT, v INT SUM) AGGREGATE KEY (k)")
        .ok();
    let upsert = "INSERT INTO t VALUES (1, 1)";
    let first = freeze_at(&sandbox, "commit.before:1", "", upsert);
    sandbox
        .run("--set timeout=2", upsert)
        .fails(75, "is merging rows into");
    let others: Vec<_> = (0..6).map(|_| sandbox.start("-w 1", upsert)).collect();
    thaw(first).ok();
    for other in others {
        assert!(!wait(other).ok().stderr.contains("again"));
    }
    assert_eq!(sandbox.rows("SELECT * FROM t"), ["1\t7"]);
}

#[test]
fn a_long_chain_gives_what_its_operators_give_one_by_one() {
    let sandbox = Sandbox::new();
    let create = "CREATE TABLE t (i INT, d DECIMAL(9, 2), f DOUBLE, s STRING);
        INSERT INTO t VALUES (7, 1.25, 0.1, '3.5'), (-3, -0.07, 1e10, '2'), (NULL, 2, 3, '4')";
    sandbox.run("", create).ok();
    let mut random = fastrand::Rng::with_seed(3);
    for terms in [
        &["i", "2"][..],
        &["i", "d", "0.5"],
        &["f", "i", "d"],
        &["s", "i"],
    ] {
        let mut chain = terms[0].to_owned();
        let mut bracketed = chain.clone();
        for index in 1..30 {
            let link = format!(
                " {} {}",
                random.choice(['+', '-']).unwrap(),
                random.choice(terms).unwrap()
            );
            chain += &link;
            bracketed += &link;
            if index % 10 == 0 {
                bracketed = format!("({bracketed})");
            }
        }
        let of = |expression: &str| sandbox.rows(&format!("SELECT {expression} AS x FROM t"));
        assert_eq!(of(&chain), of(&bracketed), "{chain}");
    }
    let longest = vec!["i"; 3900].join(" + ");
    let load = format!("CREATE TABLE u AS SELECT {longest} AS x FROM t; SELECT max(x) FROM u");
    assert_eq!(sandbox.rows(&load), ["27300"]);
    sandbox
        .run("", &format!("SELECT {longest} + {longest} FROM t"))
        .fails(1, "too deep");
    let thousand = vec!["i"; 1000].join(" + ");
    assert_eq!(
        sandbox.rows(&format!("SELECT {thousand} AS x FROM t")),
        ["7000", "-3000", "\\N"]
    );
}
