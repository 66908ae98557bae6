//! Each strategy shows the traits that it is known by, in simulation.

use crate::exchange::{PartitionKey, Simulated, Simulation, Value, definitions, simulate};

const ROWS: u32 = 64_000;

fn key(value: usize) -> PartitionKey {
    PartitionKey([Value::Int(value as i64)].into())
}

/// Key 0 has `hot` of each hundred rows, and 64 others share the rest.
fn skew(hot: u32) -> impl Fn(usize) -> Vec<(PartitionKey, u32)> {
    move |_| {
        let mut runs = vec![(key(0), ROWS / 100 * hot)];
        for value in 1..=64 {
            runs.push((key(value), ROWS / 100 * (100 - hot) / 64));
        }
        runs
    }
}

fn run(
    strategy: &str,
    workers: usize,
    input: impl Fn(usize) -> Vec<(PartitionKey, u32)>,
) -> Simulated {
    let simulation = Simulation::new(strategy, workers, 1);
    simulate(&simulation, 64 * workers.min(4), input).unwrap()
}

#[test]
fn no_strategy_loses_rows_and_one_writer_means_the_fewest_files() {
    for definition in definitions() {
        for (workers, hot) in [(1, 0), (3, 50), (256, 90)] {
            let outcome = run(definition.name, workers, skew(hot));
            assert_eq!(
                outcome.rows,
                u64::from(ROWS) * 64 * workers.min(4) as u64,
                "{}",
                definition.name
            );
            assert!(
                !definition.has_one_writer || outcome.files == outcome.bounds.files,
                "{}",
                definition.name
            );
        }
    }
}

#[test]
fn range_balances_in_at_most_one_more_file_for_each_boundary() {
    let outcome = run("range", 4, skew(60));
    assert!(
        outcome.imbalance < 1.05 && (67..=65 + 3).contains(&outcome.files),
        "{outcome:?}"
    );
    let mut sampling = Simulation::new("range", 4, 1);
    sampling.settings.insert("range_max_keys".into(), 50.0);
    let outcome = simulate(&sampling, 64, skew(0)).unwrap();
    assert!(
        outcome.imbalance < 1.2
            && outcome.files == 64
            && outcome.counters["sampled_assignments"] == 1,
        "{outcome:?}"
    );
}

#[test]
fn two_choices_balances_a_key_only_below_two_shares() {
    assert!(run("two_choices", 4, skew(40)).imbalance < 1.1);
    assert!((1.75..1.85).contains(&run("two_choices", 4, skew(90)).imbalance));
}

#[test]
fn skewed_adds_a_writer_each_round_and_is_blind_to_three_to_one() {
    let outcome = run("skewed", 4, skew(90));
    assert_eq!(outcome.counters["rounds"], 4);
    assert_eq!(outcome.counters["writers_added"], 4);
    assert!(outcome.imbalance < run("hash", 4, skew(90)).imbalance * 0.8);
    let outcome = run("skewed", 2, skew(50));
    assert_eq!(outcome.counters["writers_added"], 0);
    assert_eq!(outcome.imbalance, 1.5);
}

#[test]
fn locality_leaves_clusters_where_they_are_and_balances_the_rest() {
    let outcome = run("locality", 4, |batch| vec![(key(batch / 4), ROWS)]);
    assert_eq!(outcome.bytes_between_processes, 0);
    assert_eq!(outcome.imbalance, 1.0);
    assert!(run("locality", 4, skew(0)).imbalance <= 1.1);
}

#[test]
fn auto_writes_whole_files_where_the_rows_are_read_and_stitches_the_tail() {
    let one_key = |strategy| {
        let mut simulation = Simulation::new(strategy, 4, 1);
        simulation.target_file_bytes = 25 << 18;
        simulate(&simulation, 256, |_| vec![(key(0), ROWS)]).unwrap()
    };
    let auto = one_key("auto");
    let stitch = one_key("stitch");
    assert!(
        auto.files == auto.bounds.files && auto.files > 50 && auto.imbalance < 1.05,
        "{auto:?}"
    );
    assert!(
        auto.bytes_between_processes < stitch.bytes_between_processes / 5,
        "{auto:?} {stitch:?}"
    );
}

/// Each batch has 25,000 rows of 1,000 keys in Zipf's proportions. `shift` renames the keys.
fn zipf(exponent: f64, shift: usize) -> Vec<(PartitionKey, u32)> {
    let weight = |rank: usize| (rank as f64).powf(-exponent);
    let total: f64 = (1..=1000).map(weight).sum();
    (1..=1000)
        .map(|rank| (key(rank + shift), (25_000.0 * weight(rank) / total) as u32))
        .collect()
}

#[test]
fn auto_is_even_on_many_workers_that_each_see_little_of_any_key() {
    let simulation = Simulation::new("auto", 16, 8);
    for exponent in [0.8, 1.5] {
        let outcome = simulate(&simulation, 1280, |_| zipf(exponent, 0)).unwrap();
        assert!(outcome.imbalance < 1.3, "{exponent}: {}", outcome.imbalance);
        assert_eq!(outcome.files, outcome.bounds.files);
    }
}

#[test]
fn auto_spreads_keys_that_its_plan_did_not_foresee() {
    let input = |batch: usize| zipf(1.1, batch / 320 * 5000);
    let auto = simulate(&Simulation::new("auto", 16, 8), 1280, input).unwrap();
    let hash = simulate(&Simulation::new("hash", 16, 8), 1280, input).unwrap();
    assert!(
        auto.imbalance < hash.imbalance / 3.0,
        "{} {}",
        auto.imbalance,
        hash.imbalance
    );
    assert_eq!(auto.files, auto.bounds.files);
}

#[test]
fn auto_leaves_clustered_partitions_with_their_readers() {
    let input = |batch: usize| (0..4).map(|part| (key(batch * 4 + part), 6000)).collect();
    let outcome = simulate(&Simulation::new("auto", 8, 2), 160, input).unwrap();
    assert_eq!(outcome.bytes_between_workers, 0);
    assert_eq!(outcome.files, 640);
}

#[test]
fn push_merge_sends_row_groups_between_processes_and_compose_sends_nothing() {
    let between = |strategy| {
        let outcome = simulate(&Simulation::new(strategy, 4, 4), 256, skew(0)).unwrap();
        assert_eq!(outcome.files, 64);
        outcome.bytes_between_processes
    };
    assert_eq!(between("push_merge") * 4, between("hash"));
    assert_eq!(between("compose"), 0);
}
