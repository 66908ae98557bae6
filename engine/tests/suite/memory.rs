//! Statements that need far more than their memory give the right rows, or say what to raise.

use crate::sandbox::Sandbox;

const SMALL: &str = "-w 2 --memory 16MiB";

fn rows_in_little_memory(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    let stdout = sandbox.run(SMALL, sql).ok().stdout;
    stdout.lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn sorts_joins_and_groups_spill() {
    let sandbox = Sandbox::new();
    let create = "CREATE TABLE t AS SELECT number AS n, lpad(concat(number * 7919 % 100000, ''), 300, '0') AS s
        FROM numbers('number' = '100000')";
    sandbox.run("", create).ok();
    let sorted = rows_in_little_memory(&sandbox, "SELECT s FROM t ORDER BY s");
    assert!(
        sorted
            .iter()
            .map(|text| text.parse::<u32>().unwrap())
            .eq(0..100_000)
    );

    let middle = "SELECT CAST(s AS INT) AS n FROM t ORDER BY s LIMIT 2 OFFSET 70000";
    assert_eq!(rows_in_little_memory(&sandbox, middle), ["70000", "70001"]);

    let join = "SELECT count(*), sum(length(a.s) + length(b.s)) FROM t a JOIN t b ON a.n = b.n + 1";
    assert_eq!(rows_in_little_memory(&sandbox, join), ["99999\t59999400"]);
    let groups = "SELECT count(*), sum(m) FROM (SELECT s, max(n) AS m FROM t GROUP BY s) AS q";
    assert_eq!(
        rows_in_little_memory(&sandbox, groups),
        ["100000\t4999950000"]
    );
}

#[test]
fn what_cannot_fit_is_refused_with_the_flag_to_raise() {
    let sandbox = Sandbox::new();
    sandbox.run("", "CREATE TABLE t (s STRING)").ok();
    for statement in [
        "INSERT INTO t SELECT repeat('x', 100000000) FROM numbers('number' = '3')",
        "SELECT repeat('x', 100000000)",
        "SELECT number, sum(number) OVER () FROM numbers('number' = '9000000')",
        "SELECT median(number) FROM numbers('number' = '9000000')",
    ] {
        sandbox.run(SMALL, statement).fails(1, "raise --memory");
    }
}

#[test]
fn hot_keys_fold_to_the_same_rows_in_any_memory() {
    let tables = "CREATE TABLE a (k INT, total BIGINT SUM, cents DECIMAL(18, 2) SUM, least INT MIN, most STRING MAX,
            last BIGINT REPLACE, known BIGINT REPLACE_IF_NOT_NULL) AGGREGATE KEY (k);
        CREATE TABLE u (k INT, version INT, v BIGINT) UNIQUE KEY (k) PROPERTIES ('function_column.sequence_col' = 'version')";
    let source = "FROM numbers('number' = '400000')";
    let loads = format!(
        "INSERT INTO a SELECT number % 3, number - 1000, number / 100, number * 31 % 1009 + 5, concat('s', number % 977),
            number, if(number % 1000 < 3, number, NULL) {source};
        INSERT INTO u SELECT number % 3, number % 1001, number {source}"
    );
    let sandbox = Sandbox::new();
    sandbox
        .run(
            &format!("{SMALL} --set split_bytes=100000"),
            &format!("{tables}; {loads}"),
        )
        .ok();
    let folded = format!(
        "SELECT number % 3 AS k, sum(number - 1000), CAST(sum(number) / 100 AS DECIMAL(18, 2)), min(number * 31 % 1009 + 5),
            max(concat('s', number % 977)), max(number), max(if(number % 1000 < 3, number, NULL)) {source} GROUP BY 1 ORDER BY 1"
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM a ORDER BY k"),
        sandbox.rows(&folded)
    );
    let winners = format!(
        "SELECT number % 3 AS k, 1000, max(number) {source} WHERE number % 1001 = 1000 GROUP BY 1 ORDER BY 1"
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM u ORDER BY k"),
        sandbox.rows(&winners)
    );
}

#[test]
fn batches_that_are_cut_short_keep_every_row_and_line_number() {
    let sandbox = Sandbox::new();
    let mut csv = String::new();
    let mut json = String::new();
    for row in 1..=6000 {
        let value = if row == 5432 {
            "bad".to_owned()
        } else {
            row.to_string()
        };
        csv += &format!("\"{value}\"\n");
        json += &format!("{{\"n\": \"{value}\"}}\n");
    }
    sandbox.write("in.csv", csv);
    sandbox.write("in.json", json);
    for (name, clauses) in [
        (
            "in.csv",
            "(n) SET (s = repeat('x', 3000)) PROPERTIES ('enclose' = '\"')",
        ),
        ("in.json", "(n) SET (s = repeat('x', 3000))"),
    ] {
        let load = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (n INT, s STRING);
            LOAD LABEL l (DATA INFILE('{name}') INTO TABLE t {clauses}) PROPERTIES ('strict_mode' = 'true', 'max_filter_ratio' = '0.1')"
        );
        assert!(sandbox.run(SMALL, &load).ok().stderr.contains("line 5432"));
        assert_eq!(
            sandbox.rows("SELECT count(*), sum(n), min(length(s)) FROM t"),
            ["5999\t17997568\t3000"]
        );
    }
}
