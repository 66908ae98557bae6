//! A load made up from a seed: its table, its files, its settings, and the rows that it must leave.

use std::collections::BTreeMap;
use std::fmt::Write;

const STRATEGIES: [&str; 14] = [
    "auto",
    "hash",
    "gather",
    "locality",
    "stitch",
    "local",
    "random",
    "skewed",
    "range",
    "two_choices",
    // These have operators of their own, and so come twice as often.
    "push_merge",
    "push_merge",
    "compose",
    "compose",
];
/// With these sizes every strategy acts on a few hundred bytes.
const EAGER: &str = "SET min_bytes_per_broker_scanner = 1; SET skewed_round_bytes = 900; SET skewed_slot_bytes = 100;
    SET range_sample_bytes = 900; SET range_interval_bytes = 3000; SET locality_sample_bytes = 500;";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unpartitioned,
    Partitioned,
    Sorted,
    Keyed,
    Hive,
}

/// One row: its id, and its place in the source files.
pub type Row = (i32, i32);

#[derive(Debug)]
pub struct Scenario {
    pub table: String,
    pub create: String,
    /// The settings, and then the load.
    pub load: String,
    pub files: BTreeMap<String, String>,
    /// The rows that the table has at the end, in order.
    pub rows: Vec<Row>,
    pub bad_rows: u64,
    /// The place of the first bad row, if that fails the load.
    pub fails_at: Option<String>,
    pub publishes_each_epoch: bool,
    /// Whether the label has a ledger, and can replace the rows of a file.
    pub is_feed: bool,
    /// Whether UNDO LOAD works on the table.
    pub has_history: bool,
}

fn create_table(kind: Kind, table: &str, root: &str, random: &mut fastrand::Rng) -> String {
    let columns = "(id INT, place INT, note STRING, p INT, file STRING)";
    let layout = match kind {
        Kind::Unpartitioned => columns.to_owned(),
        Kind::Partitioned => format!("{columns} PARTITIONED BY (p)"),
        Kind::Sorted => format!("{columns} DUPLICATE KEY (id) DISTRIBUTED BY HASH (p) BUCKETS 3"),
        Kind::Keyed => format!("{columns} UNIQUE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 3"),
        Kind::Hive => {
            "(id INT, place INT, note STRING, file STRING) PARTITIONED BY (p INT) STORED AS PARQUET"
                .to_owned()
        }
    };
    let group_rows = random.choice([4, 16, 1000]).unwrap();
    let file_bytes = random.choice([600, 1 << 20]).unwrap();
    format!(
        r#"CREATE TABLE {table} {layout} PROPERTIES ("location" = "{root}/table",
            "write.parquet.compression-codec" = "uncompressed", "write.parquet.row-group-limit" = "{group_rows}",
            "write.target-file-size-bytes" = "{file_bytes}")"#
    )
}

impl Scenario {
    pub fn new(table: String, root: &str, random: &mut fastrand::Rng) -> Self {
        let kinds = [
            Kind::Unpartitioned,
            Kind::Partitioned,
            Kind::Partitioned,
            Kind::Sorted,
            Kind::Keyed,
            Kind::Hive,
        ];
        let kind = random.choice(kinds).unwrap();
        let mut scenario = Self {
            create: create_table(kind, &table, root, random),
            table,
            load: EAGER.to_owned(),
            files: BTreeMap::new(),
            rows: Vec::new(),
            bad_rows: 0,
            fails_at: None,
            publishes_each_epoch: false,
            is_feed: false,
            has_history: kind != Kind::Hive,
        };
        scenario.write_files(kind, root, random);
        scenario.choose_settings(kind, random);
        let table = &scenario.table;
        let clause = format!(
            r#"DATA INFILE("{root}/in/*") INTO TABLE {table} COLUMNS TERMINATED BY "," FORMAT AS "csv""#
        );
        write!(
            scenario.load,
            r#"LOAD LABEL {table} ({clause} PROPERTIES ("enclose" = "\""))"#
        )
        .unwrap();
        scenario
    }

    /// Some quoted values look like whole rows, so that splits guess wrong.
    fn write_files(&mut self, kind: Kind, root: &str, random: &mut fastrand::Rng) {
        let file_count = random.usize(1..=4);
        let file_with_bad_rows = random.usize(..file_count * 5);
        let hot_share = random.choice([0.0, 0.9]).unwrap();
        let mut place = 0;
        let mut rows = BTreeMap::new();
        for file in 0..file_count {
            let location = format!("{root}/in/{file}.csv");
            let mut text = String::new();
            for _ in 0..random.usize(..40) {
                place += 1;
                let id = if kind == Kind::Keyed {
                    random.i32(0..30)
                } else {
                    place
                };
                let partition = if random.f64() < hot_share {
                    0
                } else {
                    random.u8(..5)
                };
                let decoys = if random.u8(..6) == 0 {
                    random.usize(1..12)
                } else {
                    0
                };
                let note = "\n0,0,x,0".repeat(decoys) + "\n";
                if file == file_with_bad_rows && random.u8(..8) == 0 {
                    self.bad_rows += 1;
                    self.fails_at
                        .get_or_insert(format!("{location}, line {},", text.lines().count() + 1));
                    text.push('x');
                } else {
                    rows.insert(id, place);
                }
                writeln!(text, "{id},{place},\"{note}\",{partition}").unwrap();
            }
            self.files.insert(location, text);
        }
        self.rows = rows.into_iter().collect();
    }

    fn choose_settings(&mut self, kind: Kind, random: &mut fastrand::Rng) {
        let mut set =
            |name: &str, value: &str| write!(self.load, "SET {name} = '{value}';").unwrap();
        let strategies = match kind {
            Kind::Keyed | Kind::Sorted => &STRATEGIES[..4],
            // The store in memory counts as an object store, where a Hive table cannot be composed.
            Kind::Hive => &STRATEGIES[..12],
            _ => &STRATEGIES[..],
        };
        set("exchange", random.choice(strategies).unwrap());
        set(
            "wire",
            random
                .choice(["arrow", "arrow_lz4", "abomonation"])
                .unwrap(),
        );
        set("split_bytes", &random.u32(40..600).to_string());
        match random.u8(..4) {
            0 => {}
            1 => set("epoch_seconds", "0.01"),
            _ => set("epoch_bytes", &random.u32(200..1500).to_string()),
        }
        if self.fails_at.is_some() && random.bool() {
            set("max_filter_ratio", "1");
            self.fails_at = None;
        }
        if self.fails_at.is_some() {
            self.rows.clear();
        } else if random.u8(..4) == 0 {
            set("publish", "each_epoch");
            self.publishes_each_epoch = true;
        } else if kind != Kind::Keyed && random.u8(..3) == 0 {
            set("new_files_only", "true");
            set("changed_files", "replace");
            self.is_feed = true;
        }
        set("source_file_column", "file");
    }
}
