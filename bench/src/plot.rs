//! Draws one workload as SVG: a row for each case, and a panel for each measure.

use tideload::exchange::Bounds;
use tideload::report::Report;

use crate::record::{Record, STAGES};

const MIB: f64 = (1 << 20) as f64;
const LABELS: f64 = 110.0;
const PANEL: f64 = 165.0;
/// A bar at its longest leaves room for its number.
const BAR: f64 = 105.0;
const ROW: f64 = 17.0;
const TOP: f64 = 52.0;
const STAGE_COLOURS: [&str; 6] = [
    "#999999", "#56b4e9", "#f0e442", "#e69f00", "#009e73", "#0072b2",
];

struct Panel {
    title: &'static str,
    value: fn(&Report) -> f64,
    bound: Option<fn(Bounds) -> f64>,
}

const THROUGHPUT: Panel = Panel {
    title: "million rows/s",
    value: |report| report.rows.loaded as f64 / report.seconds / 1e6,
    bound: None,
};
const MEMORY: Panel = Panel {
    title: "peak MiB a process",
    value: |report| report.measures.peak_memory_bytes as f64 / MIB,
    bound: None,
};
const COUNTS: [Panel; 4] = [
    Panel {
        title: "files",
        value: |report| report.files as f64,
        bound: Some(|bounds| bounds.files as f64),
    },
    Panel {
        title: "imbalance",
        value: |report| report.exchange.imbalance,
        bound: Some(|bounds| bounds.imbalance),
    },
    Panel {
        title: "MiB between workers",
        value: |report| report.exchange.bytes_between_workers as f64 / MIB,
        bound: Some(|bounds| bounds.bytes_between_workers as f64 / MIB),
    },
    Panel {
        title: "MiB between processes",
        value: |report| report.exchange.bytes_between_processes as f64 / MIB,
        bound: Some(|bounds| bounds.bytes_between_processes as f64 / MIB),
    },
];

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// The least, the median and the greatest. There is at least one value.
pub(crate) fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [
        values[0],
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
        values[values.len() - 1],
    ]
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!(
        "<text x=\"{x:.0}\" y=\"{y:.0}\"{style}>{}</text>",
        escape(words)
    )
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!(
        "<rect x=\"{x:.1}\" y=\"{:.0}\" width=\"{width:.1}\" height=\"11\" fill=\"{colour}\"/>",
        y - 10.0
    )
}

/// Each of `cases` is the runs of one case, at least one.
pub(crate) fn plot(cases: &[Vec<&Record>]) -> String {
    const BOLD: &str = " font-weight=\"bold\"";
    let (first, mut body, mut rows, mut y) = (cases[0][0], String::new(), Vec::new(), TOP);
    for group in cases.chunk_by(|one, other| one[0].case.setting() == other[0].case.setting()) {
        y += ROW * 1.4;
        body += &text(8.0, y, BOLD, &group[0][0].case.setting());
        for runs in group {
            y += ROW;
            body += &text(18.0, y, "", &runs[0].case.strategy);
            rows.push((y, runs));
        }
    }
    let is_timed = !first.is_simulation;
    let panels = is_timed
        .then_some(&THROUGHPUT)
        .into_iter()
        .chain(&COUNTS)
        .chain(is_timed.then_some(&MEMORY));
    let mut x = LABELS;
    for panel in panels {
        body += &(text(x, TOP, BOLD, panel.title) + &draw(panel, x, &rows));
        x += PANEL;
    }
    if is_timed {
        body += &(text(x, TOP, BOLD, "busy seconds by stage") + &draw_stages(x, &rows));
        x += PANEL;
        for (index, (stage, colour)) in STAGES.iter().zip(STAGE_COLOURS).enumerate() {
            let left = x - 80.0 * (STAGES.len() - index) as f64;
            body += &(bar(left, 22.0, 11.0, colour) + &text(left + 15.0, 22.0, "", stage));
        }
    }
    let key = if is_timed {
        "bar: median. Whisker: least to greatest. Red mark: lower bound"
    } else {
        "SIMULATION. Red mark: lower bound"
    };
    let heading = format!(
        "<text x=\"8\" y=\"22\"><tspan font-size=\"15\"{BOLD}>{}</tspan>  —  {key}</text>",
        escape(&first.case.workload)
    );
    let height = y + 12.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {x} {height:.0}\" width=\"{x}\" font-family=\"sans-serif\" font-size=\"11\">\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>{heading}{body}</svg>\n"
    )
}

fn draw(panel: &Panel, x: f64, rows: &[(f64, &Vec<&Record>)]) -> String {
    let measure = |(y, runs): &(f64, &Vec<&Record>)| {
        let bound = panel
            .bound
            .zip(runs[0].report.exchange.bounds)
            .map(|(of, bounds)| of(bounds));
        (
            *y,
            spread(runs.iter().map(|run| (panel.value)(&run.report))),
            bound,
        )
    };
    let rows: Vec<_> = rows.iter().map(measure).collect();
    let scale = BAR
        / rows
            .iter()
            .map(|(_, values, bound)| values[2].max(bound.unwrap_or(0.0)))
            .fold(1e-9, f64::max);
    let row = |(y, [least, median, greatest], bound): (f64, [f64; 3], Option<f64>)| {
        let mut marks = bar(x, y, median * scale, "#9ecae1");
        if least < greatest {
            marks += &format!(
                "<path d=\"M{:.1} {:.1}H{:.1}\" stroke=\"black\"/>",
                x + least * scale,
                y - 4.5,
                x + greatest * scale
            );
        }
        marks.extend(bound.map(|bound| {
            format!(
                "<path d=\"M{:.1} {:.0}v15\" stroke=\"#d7301f\" stroke-width=\"1.5\"/>",
                x + bound * scale,
                y - 12.0
            )
        }));
        let decimals = if median >= 20.0 || median.fract() == 0.0 {
            0
        } else {
            2
        };
        marks
            + &text(
                x + greatest.max(bound.unwrap_or(0.0)) * scale + 5.0,
                y,
                "",
                &format!("{median:.decimals$}"),
            )
    };
    rows.into_iter().map(row).collect()
}

fn draw_stages(x: f64, rows: &[(f64, &Vec<&Record>)]) -> String {
    let medians = |runs: &[&Record]| {
        STAGES.map(|stage| spread(runs.iter().map(|run| run.stage_seconds(stage)))[1])
    };
    let scale = BAR
        / rows
            .iter()
            .map(|(_, runs)| medians(runs).iter().sum())
            .fold(1e-9, f64::max);
    let mut marks = String::new();
    for (y, runs) in rows {
        let mut sum = 0.0;
        for (seconds, colour) in medians(runs).into_iter().zip(STAGE_COLOURS) {
            marks += &bar(x + sum * scale, *y, seconds * scale, colour);
            sum += seconds;
        }
        marks += &text(x + sum * scale + 5.0, *y, "", &format!("{sum:.2}"));
    }
    marks
}
