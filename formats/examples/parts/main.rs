//! Times each part that we wrote ourselves beside the crate that it replaces, on one thread.
//!
//! Run it with `cargo run --release --workspace --example parts`.

mod contests;
mod tables;

use std::hint::black_box;
use std::time::Instant;

use tideload_base::Result;

const LAPS: usize = 7;

/// Each side does the same work, and returns how much it made: rows if it reads, bytes if it writes.
struct Contest<'a> {
    part: &'a str,
    rival: &'a str,
    ours: &'a mut dyn FnMut() -> Result<usize>,
    theirs: &'a mut dyn FnMut() -> Result<usize>,
}

impl Contest<'_> {
    /// Lets the two sides take turns, and prints the median of their ratios.
    fn run(self, table: &str) -> Result<()> {
        let mut speeds = Vec::with_capacity(LAPS);
        let mut made = 0.0;
        for _ in 0..LAPS {
            let began = Instant::now();
            let our_amount = black_box((self.ours)()?);
            let our_time = began.elapsed();
            let their_amount = black_box((self.theirs)()?);
            let their_time = began.elapsed() - our_time;
            speeds.push(their_time.div_duration_f64(our_time));
            made = our_amount as f64 / their_amount as f64;
        }
        speeds.sort_by(f64::total_cmp);
        println!(
            "{:14} {table:8} {:5.2}x {:12} laps from {:.2}x to {:.2}x, makes {made:.2} as much",
            self.part,
            speeds[LAPS / 2],
            self.rival,
            speeds[0],
            speeds[LAPS - 1],
        );
        Ok(())
    }
}

fn main() -> Result<()> {
    let flat = tables::flat();
    let nested = tables::nested();
    contests::read_csv(&flat)?;
    for table in [&flat, &nested] {
        contests::read_json(table)?;
        contests::encode(table)?;
        contests::compress(table)?;
        contests::take(table)?;
    }
    contests::parse_times()
}
