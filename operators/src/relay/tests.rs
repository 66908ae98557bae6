//! Tests of `relay` alone, on shipments that have crossed the wire.

use tideload_planner::Wire;
use timely::bytes::arc::BytesMut;

use super::*;
use crate::parcel::{Contents, Parcel};
use crate::shell::Portable;
use crate::testing::{Fixture, ids, item, label};

#[test]
fn each_parcel_reaches_its_writer_in_every_codec() {
    for wire in [Wire::Arrow, Wire::ArrowLz4, Wire::Abomonation] {
        let first = Parcel::packed(label(2), vec![item(0..3, 1)], wire).unwrap();
        let second = Parcel::packed(label(3), vec![item(3..5, 2)], wire).unwrap();
        let sent = Shipment {
            first_stop: 5,
            parcels: vec![first, second],
        };
        let mut bytes = Vec::new();
        sent.write_to(&mut bytes).unwrap();
        assert_eq!(bytes.len(), sent.wire_length());

        let mut turn = Fixture::new().turn();
        Relay
            .accept(
                0,
                Shipment::read_from(BytesMut::from(bytes).freeze()),
                &mut turn,
            )
            .unwrap();
        let mut found = Vec::new();
        for mut emitted in turn.emitted {
            let items = emitted.message.parcels.remove(0).open().unwrap();
            let Contents::Rows(rows) = &items[0].contents else {
                panic!()
            };
            found.push((emitted.peer, ids(rows.batch.column(0))));
        }
        assert_eq!(found, [(3, vec![0, 1, 2]), (4, vec![3, 4])]);
    }
}
