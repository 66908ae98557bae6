//! The rows and files of a load do not depend on workers, splits, epochs or memory.

use std::fmt::Write;

use crate::sandbox::Sandbox;

const CREATE: &str = "CREATE TABLE t (id INT, p INT, note STRING) PARTITION BY LIST (p) ();";
const LOAD: &str = r#"LOAD LABEL l (DATA INFILE("in/*") INTO TABLE t COLUMNS TERMINATED BY "," FORMAT AS "csv_with_names");"#;
const SHAPES: [&str; 4] = [
    "-w 1",
    "-w 3",
    "--spawn 2 -w 2",
    "--spawn 3 -w 1 --set wire=arrow_lz4",
];

/// Writes three files whose quoted values look like whole rows, so that splits guess wrong. Returns
/// the rows as TSV.
fn write_input(sandbox: &Sandbox, seed: u64, rows: usize, partitions: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut expected = Vec::new();
    let all_ids: Vec<usize> = (0..rows).collect();
    for (file, ids) in all_ids.chunks(rows.div_ceil(3)).enumerate() {
        let mut text = "id,p,note\n".to_owned();
        for id in ids {
            let note = match random.u8(..8) {
                0 => "\n7,7,decoy".repeat(random.usize(1..40)),
                1 => format!("say \"{id}\""),
                kind => format!("kind {kind}"),
            };
            let partition = id % partitions;
            let in_csv = note.replace('"', "\"\"");
            let in_tsv = note.replace('\n', "\\n");
            writeln!(text, "{id},{partition},\"{in_csv}\"").unwrap();
            expected.push(format!("{id}\t{partition}\t{in_tsv}"));
        }
        sandbox.write(&format!("in/{file}.csv"), text);
    }
    expected
}

#[test]
fn any_workers_and_splits_give_the_same_rows_in_one_file_for_each_partition() {
    for (seed, shape) in SHAPES.into_iter().enumerate() {
        let sandbox = Sandbox::new();
        let expected = write_input(&sandbox, seed as u64, 1500, 13);
        let flags = format!(
            "{shape} --set min_bytes_per_broker_scanner=1 --set split_bytes={}",
            97 << seed
        );
        sandbox.run(&flags, &format!("{CREATE} {LOAD}")).ok();
        assert_eq!(
            sandbox.rows("SELECT * FROM t ORDER BY id"),
            expected,
            "{shape}"
        );
        assert_eq!(sandbox.data_files(), 13, "{shape}");
        let crossed = sandbox.last_report()["exchange"]["bytes_between_processes"]
            .as_u64()
            .unwrap();
        assert_eq!(crossed > 0, shape.contains("spawn"));
    }
}

#[test]
fn epochs_by_size_and_by_time_hold_every_row_once_and_make_one_snapshot() {
    for cut in ["epoch_bytes=20000", "epoch_seconds=0.002"] {
        let sandbox = Sandbox::new();
        let expected = write_input(&sandbox, 9, 3000, 2);
        let flags = format!(
            "--spawn 2 -w 2 --set min_bytes_per_broker_scanner=1 --set split_bytes=300 --set {cut}"
        );
        sandbox.run(&flags, &format!("{CREATE} {LOAD}")).ok();
        assert!(
            sandbox.last_report()["epochs"]["total"].as_u64().unwrap() > 1,
            "{cut}"
        );
        assert_eq!(
            sandbox.rows("SELECT * FROM t ORDER BY id"),
            expected,
            "{cut}"
        );
        assert_eq!(sandbox.rows("SELECT count(*) FROM t$snapshots"), ["1"]);
    }
}

#[test]
fn the_first_bad_row_is_named_by_its_line_and_nothing_is_left() {
    for shape in SHAPES {
        let sandbox = Sandbox::new();
        let mut text = "id,p,note\n".to_owned();
        for id in 0..1000 {
            if [700, 701, 950].contains(&id) {
                text += &format!("x{id},1,\"a\nb\"\n");
            } else {
                text += &format!("{id},{id},\"a\nb\"\n");
            }
        }
        sandbox.write("in/a.csv", text);
        let flags = format!(
            "{shape} --set min_bytes_per_broker_scanner=1 --set split_bytes=200 --set epoch_bytes=5000"
        );
        sandbox
            .run(&flags, &format!("{CREATE} {LOAD}"))
            .fails(1, "a.csv, line 1402, column id: \"x700\"");
        assert_eq!(sandbox.files("warehouse/default/t/data"), [""; 0]);
        assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["0"]);
    }
}

#[test]
fn rows_beyond_the_memory_budget_spill_and_make_no_more_files() {
    let sandbox = Sandbox::new();
    let insert = r#"INSERT INTO t SELECT number, number % 300, concat(repeat('x', 60), number) FROM numbers("number" = "200000")"#;
    sandbox
        .run("-w 2 --memory 16MiB", &format!("{CREATE} {insert}"))
        .ok();
    assert!(sandbox.last_report()["spilled_bytes"].as_u64().unwrap() > 0);
    assert_eq!(sandbox.data_files(), 300);
    let check = "SELECT count(DISTINCT id), count(*) FROM t WHERE p = id % 300 AND note = concat(repeat('x', 60), id)";
    assert_eq!(sandbox.rows(check), ["200000\t200000"]);
}

#[test]
fn a_hot_partition_is_encoded_early_beside_small_ones_and_rolls_at_the_target_size() {
    let sandbox = Sandbox::new();
    let create = r#"CREATE TABLE t (id INT, p INT, note STRING) PARTITION BY LIST (p) ()
        PROPERTIES ("write.target-file-size-bytes" = "400000");"#;
    let insert = r#"INSERT INTO t SELECT number, if(number % 50 = 0, number % 7 + 1, 0), md5(concat(number)) FROM numbers("number" = "120000")"#;
    sandbox
        .run("-w 1 --memory 8MiB", &format!("{create} {insert}"))
        .ok();
    assert_eq!(
        sandbox.rows("SELECT count(DISTINCT id), count(*) FROM t WHERE note = md5(concat(id))"),
        ["120000\t120000"]
    );
    let files = "SELECT count(*), count(CASE WHEN file_size_in_bytes < 400000 THEN 1 END), max(file_size_in_bytes) < 700000 FROM t$files";
    let rows = sandbox.rows(files);
    assert_eq!(rows.len(), 1);
    let summary = &rows[0];
    let cells: Vec<&str> = summary.split('\t').collect();
    let [all, small, bounded] = cells[..] else {
        panic!("{summary} is not three values")
    };
    assert!(all.parse::<u32>().unwrap() > 10, "{summary}");
    assert!(small.parse::<u32>().unwrap() <= 8, "{summary}");
    assert_eq!(bounded, "true", "{summary}");
}
