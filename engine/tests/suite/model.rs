//! Random appends, upserts, deletes and overwrites, on varying workers, against maps in memory.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::sandbox::Sandbox;

const TABLES: &str = r#"
    CREATE TABLE plain (p INT, k INT, s INT, v INT) PARTITION BY LIST (p) ();
    CREATE TABLE latest (p INT, k INT, s INT, v INT) UNIQUE KEY (p, k) AUTO PARTITION BY LIST (p) ()
        DISTRIBUTED BY HASH (k) BUCKETS 2 PROPERTIES ("function_column.sequence_col" = "s");
    CREATE TABLE sums (p INT, k INT, s INT MAX, v INT SUM) AGGREGATE KEY (p, k) PARTITION BY LIST (p) ();"#;

/// The columns `p` and `k` of a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    partition: u32,
    id: u32,
}

/// The columns `s` and `v` of a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Values {
    sequence: u32,
    value: u32,
}

/// The rows that a table should hold.
type Model = BTreeMap<Key, Vec<Values>>;

/// A row of a load's input.
struct Row {
    key: Key,
    values: Values,
    is_delete: bool,
}

fn to_tsv(key: Key, values: Values) -> String {
    format!(
        "{}\t{}\t{}\t{}",
        key.partition, key.id, values.sequence, values.value
    )
}

/// Removes the rows that a load in this write mode replaces.
fn overwrite(mode: &str, model: &mut Model, rows: &[Row]) {
    match mode {
        "overwrite" => model.clear(),
        "overwrite_partitions" => {
            model.retain(|key, _| rows.iter().all(|row| row.key.partition != key.partition));
        }
        _ => {}
    }
}

/// Adds the rows of a load to the model, as the table merges them.
fn apply(table: &str, model: &mut Model, rows: &[Row]) {
    // A delete competes with the other rows of its load, and then leaves no trace.
    let mut deleted = BTreeMap::new();
    for row in rows {
        let stored = model.entry(row.key).or_default();
        let new = row.values;
        if table == "latest" {
            if stored
                .first()
                .is_none_or(|old| old.sequence <= new.sequence)
            {
                *stored = vec![new];
                deleted.insert(row.key, row.is_delete);
            }
        } else if table == "sums"
            && let Some(old) = stored.first_mut()
        {
            old.sequence = old.sequence.max(new.sequence);
            old.value += new.value;
        } else {
            stored.push(new);
        }
    }
    model.retain(|key, _| deleted.get(key) != Some(&true));
}

/// The rows of the model as TSV, in order.
fn expected_lines(model: &Model) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, rows) in model {
        let mut rows = rows.clone();
        rows.sort();
        for values in rows {
            lines.push(to_tsv(*key, values));
        }
    }
    lines
}

fn random_action(random: &mut Rng, table: &str) -> &'static str {
    match random.u8(..4) {
        0 if table == "latest" => "MERGE",
        1 if table == "latest" => "DELETE",
        _ => "APPEND",
    }
}

fn random_mode(random: &mut Rng, action: &str) -> &'static str {
    if action != "APPEND" {
        return "append";
    }
    match random.usize(..8) {
        0 => "overwrite",
        1 => "overwrite_partitions",
        _ => "append",
    }
}

/// Draws rows of two neighbouring partitions. Their sequence numbers rise slowly with the rounds.
fn random_rows(random: &mut Rng, round: usize, action: &str) -> Vec<Row> {
    let first_partition = random.u32(..4);
    let count = random.usize(1..120);
    let mut rows = Vec::new();
    for _ in 0..count {
        rows.push(Row {
            key: Key {
                partition: first_partition + random.u32(..2),
                id: random.u32(..25),
            },
            values: Values {
                sequence: random.u32(..4) + round as u32 / 8,
                value: random.u32(..1000),
            },
            is_delete: action == "DELETE" || (action == "MERGE" && random.bool()),
        });
    }
    rows
}

fn write_input(sandbox: &Sandbox, round: usize, rows: &[Row]) {
    for (file, rows) in rows.chunks(50).enumerate() {
        let mut text = String::new();
        for row in rows {
            let gone = u8::from(row.is_delete);
            text += &format!("{}\t{gone}\n", to_tsv(row.key, row.values));
        }
        sandbox.write(&format!("{round}/{file}"), text);
    }
}

#[test]
fn tables_agree_with_the_model() {
    let sandbox = Sandbox::new();
    let mut random = Rng::with_seed(11);
    let mut models: BTreeMap<&str, Model> = BTreeMap::new();
    sandbox.run("", TABLES).ok();
    for round in 0..45 {
        let table = ["latest", "plain", "sums", "latest"][round % 4];
        let action = random_action(&mut random, table);
        let mode = random_mode(&mut random, action);
        let rows = random_rows(&mut random, round, action);
        write_input(&sandbox, round, &rows);
        let model = models.entry(table).or_default();
        overwrite(mode, model, &rows);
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
        let clause = if action == "MERGE" {
            "DELETE ON gone = 1"
        } else {
            ""
        };
        let upkeep = if round % 7 == 6 {
            format!("OPTIMIZE TABLE {table}; VACUUM {table} RETAIN 0 HOURS;")
        } else {
            String::new()
        };
        let sql = format!(
            r#"LOAD LABEL l{round} ({action} DATA INFILE("{round}/*") INTO TABLE {table} (p, k, s, v, gone) {clause}); {upkeep}
            SELECT * FROM {table} ORDER BY p, k, s, v"#
        );
        let stdout = sandbox.run(&flags, &sql).ok().stdout;
        // The upkeep prints its own results before the header of the query's.
        let from_header = stdout.lines().skip_while(|line| !line.starts_with("p\t"));
        let found: Vec<&str> = from_header.skip(1).collect();
        assert_eq!(found, expected_lines(model), "round {round}: {flags} {sql}");
    }
}
