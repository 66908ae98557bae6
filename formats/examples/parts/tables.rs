//! The seeded tables that the parts are timed on.

use arrow::array::RecordBatch;
use fastrand::Rng;
use tideload_base::{ColumnType, Member};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};

pub const ROWS: usize = 200_000;
const WORDS: [&str; 8] = [
    "harbour", "ebb", "pier", "current", "buoy", "anchor", "swell", "reef",
];

pub struct Table {
    pub name: &'static str,
    pub kinds: Vec<ColumnType>,
    pub rows: RecordBatch,
}

struct Column {
    name: &'static str,
    kind: ColumnType,
    /// Makes the text of one value.
    spell: fn(&mut Rng) -> String,
}

fn column(name: &'static str, kind: ColumnType, spell: fn(&mut Rng) -> String) -> Column {
    Column { name, kind, spell }
}

fn table(name: &'static str, columns: Vec<Column>) -> Table {
    let mut random = Rng::with_seed(1);
    let mut kinds = Vec::new();
    let mut arrays = Vec::new();
    for column in columns {
        let mut builder = ColumnBuilder::new(&column.kind, Zone::UTC);
        for _ in 0..ROWS {
            let text = (column.spell)(&mut random);
            let is_null = random.u8(..50) == 0;
            builder.push_option(if is_null { None } else { Some(&text) });
        }
        let array = widen(&builder.finish().array).expect("a built column widens");
        arrays.push((column.name, array));
        kinds.push(column.kind);
    }
    let rows = RecordBatch::try_from_iter(arrays).expect("the columns have one length");
    Table { name, kinds, rows }
}

fn word(random: &mut Rng) -> String {
    WORDS[random.usize(..WORDS.len())].to_owned()
}

fn date(random: &mut Rng) -> String {
    format!("2031-{:02}-{:02}", random.u8(1..13), random.u8(1..29))
}

pub fn flat() -> Table {
    let columns = vec![
        column("id", ColumnType::BigInt, |random| {
            random.u32(..).to_string()
        }),
        column("count", ColumnType::Int, |random| {
            random.u8(..50).to_string()
        }),
        column("price", ColumnType::Decimal(12, 2), |random| {
            format!("{}.{:02}", random.u16(..), random.u8(..100))
        }),
        column("depth", ColumnType::Double, |random| {
            format!("{:.4}", random.f64() * 90.0)
        }),
        column("day", ColumnType::Date, date),
        column("taken", ColumnType::DateTime(6), |random| {
            format!("{} 12:{:02}:07", date(random), random.u8(..60))
        }),
        column("kind", ColumnType::String, word),
        column("token", ColumnType::String, |random| {
            format!("{:016x}", random.u64(..))
        }),
    ];
    table("flat", columns)
}

pub fn nested() -> Table {
    let member = |name: &str, kind| Member {
        name: name.to_owned(),
        kind,
    };
    let owner = ColumnType::Struct(vec![
        member("id", ColumnType::BigInt),
        member("port", ColumnType::String),
    ]);
    let tags = ColumnType::Array(ColumnType::String.into());
    let counts = ColumnType::Array(ColumnType::Int.into());
    let columns = vec![
        column("owner", owner, |random| {
            format!(r#"{{"id":{},"port":"{}"}}"#, random.u32(..), word(random))
        }),
        column("tags", tags, |random| {
            let tags: Vec<String> = (0..random.u8(..5)).map(|_| word(random)).collect();
            format!("{tags:?}")
        }),
        column("counts", counts, |random| {
            let counts: Vec<u16> = (0..random.u8(..5)).map(|_| random.u16(..)).collect();
            format!("{counts:?}")
        }),
    ];
    table("nested", columns)
}
