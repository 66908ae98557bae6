//! Random appends, upserts, deletes and overwrites, on varying workers, against maps in memory.

use std::collections::BTreeMap;

use crate::sandbox::Sandbox;

const TABLES: &str = r#"
    CREATE TABLE plain (p INT, k INT, s INT, v INT) PARTITION BY LIST (p) ();
    CREATE TABLE latest (p INT, k INT, s INT, v INT) UNIQUE KEY (p, k) AUTO PARTITION BY LIST (p) ()
        DISTRIBUTED BY HASH (k) BUCKETS 2 PROPERTIES ("function_column.sequence_col" = "s");
    CREATE TABLE sums (p INT, k INT, s INT MAX, v INT SUM) AGGREGATE KEY (p, k) PARTITION BY LIST (p) ();"#;

/// By (p, k): each row's (s, v).
type Model = BTreeMap<(u32, u32), Vec<(u32, u32)>>;

#[derive(Clone, Copy)]
struct Row {
    key: (u32, u32),
    sequence: u32,
    value: u32,
    is_delete: bool,
}

fn apply(table: &str, model: &mut Model, rows: &[Row]) {
    // A delete competes with the other rows of its load, and then leaves no trace.
    let mut deleted = BTreeMap::new();
    for row in rows {
        let (stored, new) = (model.entry(row.key).or_default(), (row.sequence, row.value));
        match (table, stored.first().copied()) {
            ("latest", Some((sequence, _))) if sequence > row.sequence => {}
            ("latest", _) => (*stored, _) = (vec![new], deleted.insert(row.key, row.is_delete)),
            ("sums", Some((sequence, sum))) => {
                *stored = vec![(sequence.max(row.sequence), sum + row.value)]
            }
            _ => stored.push(new),
        }
    }
    model.retain(|key, _| deleted.get(key) != Some(&true));
}

#[test]
fn tables_agree_with_the_model() {
    let (sandbox, mut random, mut models) = (
        Sandbox::new(),
        fastrand::Rng::with_seed(11),
        BTreeMap::<&str, Model>::new(),
    );
    sandbox.run("", TABLES).ok();
    for round in 0..45 {
        let table = ["latest", "plain", "sums", "latest"][round % 4];
        let (action, clause) = match random.u8(..4) {
            0 if table == "latest" => ("MERGE", "DELETE ON gone = 1"),
            1 if table == "latest" => ("DELETE", ""),
            _ => ("APPEND", ""),
        };
        let mode = if action == "APPEND" {
            ["overwrite", "overwrite_partitions"]
                .get(random.usize(..8))
                .unwrap_or(&"append")
        } else {
            "append"
        };
        let (first, count) = (random.u32(..4), random.usize(1..120));
        let row = |_| Row {
            key: (first + random.u32(..2), random.u32(..25)),
            sequence: random.u32(..4) + round as u32 / 8,
            value: random.u32(..1000),
            is_delete: action == "DELETE" || (action == "MERGE" && random.bool()),
        };
        let rows: Vec<Row> = (0..count).map(row).collect();
        for (file, rows) in rows.chunks(50).enumerate() {
            let line = |row: &Row| {
                format!(
                    "{}\t{}\t{}\t{}\t{}\n",
                    row.key.0,
                    row.key.1,
                    row.sequence,
                    row.value,
                    u8::from(row.is_delete)
                )
            };
            sandbox.write(
                &format!("{round}/{file}"),
                rows.iter().map(line).collect::<String>(),
            );
        }
        let model = models.entry(table).or_default();
        model.retain(|(p, _), _| {
            mode == "append" || (mode != "overwrite" && rows.iter().all(|row| row.key.0 != *p))
        });
        apply(table, model, &rows);

        let shape = [
            "-w 1",
            "-w 3",
            "--spawn 2 -w 2",
            "-w 2 --set epoch_bytes=400",
        ][random.usize(..4)];
        let flags = format!(
            "{shape} --set split_bytes=90 --set min_bytes_per_broker_scanner=1 --set write_mode={mode}"
        );
        let upkeep = if round % 7 == 6 {
            format!("OPTIMIZE TABLE {table}; VACUUM {table} RETAIN 0 HOURS;")
        } else {
            String::new()
        };
        let sql = format!(
            r#"LOAD LABEL l{round} ({action} DATA INFILE("{round}/*") INTO TABLE {table} (p, k, s, v, gone) {clause}); {upkeep}
            SELECT * FROM {table} ORDER BY p, k, s, v"#
        );
        model.values_mut().for_each(|rows| rows.sort());
        let expected: Vec<_> = model
            .iter()
            .flat_map(|((p, k), rows)| rows.iter().map(move |(s, v)| format!("{p}\t{k}\t{s}\t{v}")))
            .collect();
        assert_eq!(
            sandbox
                .run(&flags, &sql)
                .ok()
                .stdout
                .lines()
                .skip_while(|line| !line.starts_with("p\t"))
                .skip(1)
                .collect::<Vec<_>>(),
            expected,
            "round {round}: {flags} {sql}"
        );
    }
}
