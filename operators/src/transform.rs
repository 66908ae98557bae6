//! Applies a source's mapping to each batch: filters, SET, conversions and the checks of a row.
//!
//! Frontier: it holds no capability. A batch leaves in the turn, and at the time, that it came.

use std::rc::Rc;

use arrow::array::RecordBatch;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;

use crate::mapping::Mapper;
use crate::parse::Parsed;
use crate::{Epoch, Flow, Stage};

/// Rows with a table's columns.
pub struct Shaped {
    pub(crate) table: usize,
    pub(crate) batch: RecordBatch,
    /// How much of the input they came from.
    pub(crate) input_bytes: u64,
}

pub fn transform<'scope>(
    parsed: Stream<'scope, Epoch, Vec<Parsed>>,
    flow: &Rc<Flow>,
) -> Stream<'scope, Epoch, Vec<Shaped>> {
    let mut builder = flow.operator("transform", parsed.scope());
    let mut input = builder.new_input(parsed, Pipeline);
    let (mut output, stream) = builder.new_output();
    let (flow, mut mapper) = (flow.clone(), Mapper::new(flow.job.plan.clone()));
    builder.build(move |_| {
        move |_| {
            let _timer = flow.enter(Stage::Transform);
            input.for_each(|time, batches: &mut Vec<Parsed>| {
                let (plan, epoch) = (&flow.job.plan, *time.least().expect("a message has a time"));
                for parsed in batches.drain(..) {
                    let (split, input) = (parsed.split, plan.splits[parsed.split].input);
                    let input_bytes = parsed.decoded.input_bytes;
                    let mapped = mapper.map(parsed, &mut flow.tally(epoch));
                    match mapped {
                        Ok((_, 1..)) if !plan.settings.tolerates_bad_rows() => {
                            flow.fail_on_bad_row(split)
                        }
                        Ok((batch, _)) if batch.num_rows() > 0 => {
                            let table = plan.sources[plan.inputs[input].source].table;
                            output.activate().give(
                                &time,
                                &mut vec![Shaped {
                                    table,
                                    batch,
                                    input_bytes,
                                }],
                            );
                            continue;
                        }
                        Ok(_) => {}
                        Err(error) => flow.fail(error.at(plan.inputs[input].name())),
                    }
                    flow.is_batch_underway.set(false);
                    flow.wake();
                }
            });
        }
    });
    stream
}
