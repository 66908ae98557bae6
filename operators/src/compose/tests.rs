//! Tests of `compose` alone.

use tideload_formats::encode::GroupEncoder;

use super::*;
use crate::gather::whole;
use crate::shell::Mailbox;
use crate::testing::{Fixture, batch, emitted, key};

struct Rig {
    fixture: Fixture,
    operator: Compose,
    turn: Turn<Outgoing>,
    grants: Mailbox<Grant>,
    group: EncodedGroup,
}

impl Rig {
    /// The store takes no part of fewer than two row groups.
    fn new() -> Self {
        let mut fixture = Fixture::new();
        fixture.plan.tables[0].target_file_bytes = 1 << 20;
        let mut encoder = GroupEncoder::new(&fixture.plan.tables[0].write).unwrap();
        let group = encoder.encode(&[whole(&batch(0..100, |_| 1))]).unwrap();
        fixture.host.outside().least_slot_bytes = 2 * group.bytes();
        let (grants, inbox) = Mailbox::detached();
        Self {
            operator: Compose::new(&fixture.job(), 0, inbox),
            turn: fixture.turn(),
            fixture,
            grants,
            group,
        }
    }

    fn add(&mut self, groups: usize) -> Vec<String> {
        for _ in 0..groups {
            let message = Outgoing::ToCompose {
                table: 0,
                key: key(1),
                owner: 3,
                group: self.group.clone(),
            };
            self.operator.accept(0, message, &mut self.turn).unwrap();
        }
        self.operator.work(&mut self.turn).unwrap();
        let mut described = Vec::new();
        for outgoing in emitted(&mut self.turn) {
            let Outgoing::Item { writer: 3, item } = outgoing else {
                panic!()
            };
            described.push(match item.contents {
                Contents::Encoded(Encoded::Group(..)) => "group".to_owned(),
                Contents::Encoded(Encoded::Request(request)) => {
                    format!("room for {}", request.outlines.len())
                }
                Contents::Encoded(Encoded::Receipt(_)) => "receipt".to_owned(),
                _ => panic!(),
            });
        }
        described
    }
}

#[test]
fn the_last_part_is_never_too_small_and_the_epoch_waits_for_its_receipt() {
    let mut rig = Rig::new();
    assert_eq!(rig.add(3), [""; 0]);
    assert_eq!(rig.add(2), ["room for 2"]);
    rig.turn.first_open_epoch = None;
    assert_eq!(rig.add(0), ["room for 3"]);
    for number in 0..2 {
        rig.grants.post(
            0,
            Grant {
                number,
                slot: Slot::default(),
            },
        );
    }
    assert_eq!(rig.add(0), [""; 0]);
    assert!(rig.operator.holds(0));
    rig.fixture.host.run_tasks();
    assert_eq!(rig.add(0), ["receipt"; 2]);
    assert!(!rig.operator.holds(0));
}

#[test]
fn too_little_for_a_part_goes_to_the_owner() {
    let mut rig = Rig::new();
    rig.turn.first_open_epoch = None;
    assert_eq!(rig.add(1), ["group"]);
    assert!(!rig.operator.holds(0));
}
