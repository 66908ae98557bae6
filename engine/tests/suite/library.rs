//! Tests `Loader` inside this process. Its doctests show the plain cases.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tideload::arrow::array::*;
use tideload::arrow::datatypes::{Int8Type, Int64Type};
use tideload::arrow::error::ArrowError;
use tideload::arrow::util::display::array_value_to_string;
use tideload::{ErrorKind, Loader};

use crate::sandbox::Sandbox;

fn open(sandbox: &Sandbox, definition: &str) -> Loader {
    let mut loader = Loader::open(sandbox.path("warehouse")).unwrap();
    loader
        .execute(&format!("CREATE TABLE t {definition}"))
        .unwrap();
    loader
}

fn ids(name: &str, values: std::ops::Range<i64>) -> RecordBatch {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    RecordBatch::try_from_iter([(name, column)]).unwrap()
}

/// A reader that declares the one column `id`, whatever its batches hold.
fn of_ids(
    batches: impl IntoIterator<Item = Result<RecordBatch, ArrowError>>,
) -> impl RecordBatchReader {
    RecordBatchIterator::new(batches, ids("id", 0..0).schema())
}

fn count(loader: &mut Loader) -> i64 {
    let rows = loader.execute("SELECT count(*) FROM t").unwrap().rows;
    rows[0].column(0).as_primitive::<Int64Type>().value(0)
}

#[test]
fn batches_of_any_layout_are_converted_and_matched_by_name() {
    let sandbox = Sandbox::new();
    let mut loader = open(
        &sandbox,
        "(id INT, kind STRING, note STRING, at DATETIME, day DATE, kept INT DEFAULT 7) PARTITIONED BY (kind)",
    );
    let columns: [(&str, ArrayRef); 5] = [
        (
            "Note",
            Arc::new(StringViewArray::from(vec![
                "skipped",
                "longer than twelve bytes",
            ])),
        ),
        (
            "kind",
            Arc::new(DictionaryArray::<Int8Type>::from_iter(["a", "b"])),
        ),
        ("id", Arc::new(UInt64Array::from(vec![1, 2]))),
        ("at", Arc::new(TimestampSecondArray::from(vec![0, 90]))),
        (
            "day",
            Arc::new(LargeStringArray::from(vec!["", "2031-05-06"])),
        ),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let batches = RecordBatchIterator::new(
        [Ok(batch.slice(0, 0)), Ok(batch.slice(1, 1))],
        batch.schema(),
    );
    assert_eq!(loader.load("t", "l", batches).unwrap().rows.loaded, 1);
    let rows = loader.execute("SELECT * FROM t").unwrap().rows;
    let row: Vec<_> = rows[0]
        .columns()
        .iter()
        .map(|column| array_value_to_string(column, 0).unwrap())
        .collect();
    assert_eq!(
        row,
        [
            "2",
            "b",
            "longer than twelve bytes",
            "1970-01-01T00:01:30",
            "2031-05-06",
            "7"
        ]
    );
}

#[test]
fn a_reader_that_fails_or_panics_loads_nothing() {
    let sandbox = Sandbox::new();
    let mut loader = open(&sandbox, "(id INT)");
    let failures = [
        (Err(ArrowError::ParseError("torn".into())), "batch 2"),
        (Ok(ids("other", 0..1)), "its reader declares"),
        (Ok(ids("id", 1 << 40..(1 << 40) + 1)), "1099511627776"),
    ];
    for (second, saying) in failures {
        let error = loader
            .load("t", "l", of_ids([Ok(ids("id", 0..10)), second]))
            .unwrap_err();
        assert!(error.message.contains(saying), "{error}");
    }
    let panicking = of_ids((0..2).map(|number| {
        if number == 0 {
            Ok(ids("id", 0..10))
        } else {
            panic!("in the reader")
        }
    }));
    let outcome = catch_unwind(AssertUnwindSafe(|| loader.load("t", "l", panicking)));
    assert!(outcome.is_err());
    assert_eq!(count(&mut loader), 0);

    loader
        .load("t", "l", of_ids([Ok(ids("id", 0..10))]))
        .unwrap();
    drop(loader);
    assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["10"]);
}

#[test]
fn a_refused_or_repeated_load_does_not_read_an_endless_reader() {
    let sandbox = Sandbox::new();
    let mut loader = open(&sandbox, "(id BIGINT)");
    let endless = || of_ids(std::iter::repeat_with(|| Ok(ids("id", 0..10))));
    assert_eq!(
        loader.load("nowhere", "l", endless()).unwrap_err().kind,
        ErrorKind::Statement
    );
    assert!(loader.load("t", "no label", endless()).is_err());
    assert_eq!(loader.load("t", "l", of_ids([])).unwrap().rows.loaded, 0);
    assert!(loader.load("t", "l", endless()).unwrap().replayed);
}

#[tokio::test]
async fn it_works_inside_an_async_runtime() {
    let sandbox = Sandbox::new();
    let mut loader = open(&sandbox, "(id BIGINT)");
    loader
        .load(
            "default.t",
            "l",
            of_ids((0..50).map(|_| Ok(ids("id", 0..100)))),
        )
        .unwrap();
    assert_eq!(count(&mut loader), 5000);
}
