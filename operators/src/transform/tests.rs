//! Tests of `transform` alone.

use tideload_formats::{Decoder, Span};

use super::*;
use crate::job::{Host, StoreOf};
use crate::messages::Outlook;
use crate::testing::{Fixture, emitted, ids, split};

/// Has the operator take the text as split 5 of its file.
fn transform(fixture: &Fixture, text: &str) -> Turn<Shaped> {
    let input = fixture.input("a.csv", text);
    let file = fixture
        .host
        .open(StoreOf::Source(0), input.file().unwrap(), 0..0)
        .unwrap();
    let mut decoder = Decoder::new(input.spec(&fixture.plan.sources).clone());
    let mut reader = decoder.open(file, Span::whole(input.size())).unwrap();
    let decoded = decoder.next(&mut reader).unwrap().unwrap();
    let parsed = Parsed {
        split: split(&input, 5, 0..1),
        rows_before: 0,
        decoded,
        outlook: Outlook::default(),
    };
    let mut turn = fixture.turn();
    Transform::new(&fixture.job())
        .accept(0, parsed, &mut turn)
        .unwrap();
    turn
}

#[test]
fn a_tolerated_bad_row_is_counted_and_named_and_the_others_go_on() {
    let mut turn = transform(
        &Fixture::new().with("max_filter_ratio", "1"),
        "1,0,a\nx,0,b\n3,0,c\n",
    );
    assert_eq!(ids(emitted(&mut turn)[0].batch.column(0)), [1, 3]);
    let tally = &turn.counts(0).tally;
    assert_eq!(
        [tally.loaded, tally.filtered, tally.rejects[0].line],
        [2, 1, 2]
    );
    assert_eq!(tally.input_name(0), "a.csv");
}

#[test]
fn a_batch_with_no_row_left_still_goes_on() {
    let mut turn = transform(&Fixture::new().with("max_filter_ratio", "1"), "x,0,b\n");
    assert_eq!(emitted(&mut turn)[0].batch.num_rows(), 0);
}

#[test]
fn a_bad_row_stops_all_but_the_earlier_splits_of_its_file() {
    let turn = transform(&Fixture::new(), "1,0,a\nx,0,b\n");
    assert!(turn.emitted.is_empty());
    assert_eq!(turn.failures[0].error.kind, ErrorKind::Quality);
    assert_eq!(turn.failures[0].stop.wanted_splits, 0..5);
}
