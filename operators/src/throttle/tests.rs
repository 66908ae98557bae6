//! Tests of `throttle` alone.

use tideload_planner::Wire;

use super::*;
use crate::parcel::Parcel;
use crate::testing::{Fixture, emitted, item, label, shipment};

#[test]
fn a_shipment_waits_until_the_link_has_carried_the_one_before() {
    let fixture = Fixture::new();
    let mut turn = fixture.turn();
    let remote = || Shipment {
        first_stop: 5,
        parcels: vec![Parcel::packed(label(2), vec![item(0..9, 1)], Wire::Arrow).unwrap()],
    };
    // The two workers of the process share the link, so one shipment takes two seconds.
    let mut throttle = Throttle::new(remote().wire_length() as u64, Rc::default());
    for message in [remote(), remote(), shipment(item(0..9, 1))] {
        throttle.accept(0, message, &mut turn).unwrap();
    }
    throttle.work(&mut turn).unwrap();
    assert_eq!(
        emitted(&mut turn)
            .iter()
            .map(|sent| sent.first_stop)
            .collect::<Vec<_>>(),
        [0, 5]
    );
    assert_eq!(turn.alarm, Some(Duration::from_secs(2)));
    assert!(throttle.holds(0));

    fixture.host.outside().now = Duration::from_secs(2);
    throttle.work(&mut turn).unwrap();
    assert_eq!(turn.emitted.len(), 1);
    assert!(!throttle.holds(0));
}
