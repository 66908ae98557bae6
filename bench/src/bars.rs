//! Draws one workload as SVG: a row for each case, and a panel for each measure.

use tideload::exchange::Bounds;
use tideload::report::Report;

use crate::record::{Record, STAGES};
use crate::spread::Spread;

const MIB: f64 = (1 << 20) as f64;
/// The width of the column of labels, in pixels.
const LABELS: f64 = 110.0;
/// The width of a panel.
const PANEL: f64 = 165.0;
/// The length of the longest bar, which leaves room in its panel for its number.
const BAR: f64 = 105.0;
/// The height of a row.
const ROW: f64 = 17.0;
/// The height at which the titles of the panels stand.
const TOP: f64 = 52.0;
const BOLD: &str = " font-weight=\"bold\"";
const STAGE_COLOURS: [&str; 6] = [
    "#999999", "#56b4e9", "#f0e442", "#e69f00", "#009e73", "#0072b2",
];

/// The runs of one case, and the height at which they are drawn.
struct Row<'a> {
    y: f64,
    runs: &'a [&'a Record],
}

/// One measure, which is drawn as a column of bars.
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
        value: |report| report.exchange.memory_bytes_between_processes as f64 / MIB,
        bound: Some(|bounds| bounds.bytes_between_processes as f64 / MIB),
    },
];

/// Makes text safe to put into HTML or SVG.
pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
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

/// Draws a workload. Each item of `cases` holds the runs of one case, at least one.
pub(crate) fn plot(cases: &[Vec<&Record>]) -> String {
    let first = cases[0][0];
    let mut body = String::new();
    let mut rows = Vec::new();
    let mut y = TOP;
    for group in cases.chunk_by(|one, other| one[0].case.setting() == other[0].case.setting()) {
        y += ROW * 1.4;
        body += &text(8.0, y, BOLD, &group[0][0].case.setting());
        for runs in group {
            y += ROW;
            body += &text(18.0, y, "", &runs[0].case.strategy);
            rows.push(Row { y, runs });
        }
    }
    let is_timed = !first.is_simulation;
    let mut panels: Vec<&Panel> = COUNTS.iter().collect();
    if is_timed {
        panels.insert(0, &THROUGHPUT);
        panels.push(&MEMORY);
    }
    let mut x = LABELS;
    for panel in panels {
        body += &text(x, TOP, BOLD, panel.title);
        body += &draw(panel, x, &rows);
        x += PANEL;
    }
    if is_timed {
        body += &text(x, TOP, BOLD, "busy seconds by stage");
        body += &draw_stages(x, &rows);
        x += PANEL;
        body += &draw_legend(x);
    }
    let key = if is_timed {
        "bar: median. Whisker: least to greatest. Red mark: lower bound. MiB in memory"
    } else {
        "SIMULATION. Red mark: lower bound. MiB in memory"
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

/// What one panel shows for one case.
struct Measured {
    y: f64,
    spread: Spread,
    bound: Option<f64>,
}

impl Measured {
    fn of(panel: &Panel, row: &Row) -> Self {
        let values = row.runs.iter().map(|run| (panel.value)(&run.report));
        let bound = match (panel.bound, row.runs[0].report.exchange.bounds) {
            (Some(bound_of), Some(bounds)) => Some(bound_of(bounds)),
            _ => None,
        };
        Self {
            y: row.y,
            spread: Spread::of(values),
            bound,
        }
    }

    /// The value of the mark that lies furthest to the right.
    fn extent(&self) -> f64 {
        self.spread.greatest.max(self.bound.unwrap_or(0.0))
    }

    /// Draws the bar, its whisker, its bound and its number.
    fn draw(&self, x: f64, scale: f64) -> String {
        let Spread {
            least,
            median,
            greatest,
        } = self.spread;
        let y = self.y;
        let mut marks = bar(x, y, median * scale, "#9ecae1");
        if least < greatest {
            marks += &format!(
                "<path d=\"M{:.1} {:.1}H{:.1}\" stroke=\"black\"/>",
                x + least * scale,
                y - 4.5,
                x + greatest * scale
            );
        }
        if let Some(bound) = self.bound {
            marks += &format!(
                "<path d=\"M{:.1} {:.0}v15\" stroke=\"#d7301f\" stroke-width=\"1.5\"/>",
                x + bound * scale,
                y - 12.0
            );
        }
        let decimals = if median >= 20.0 || median.fract() == 0.0 {
            0
        } else {
            2
        };
        let number = format!("{median:.decimals$}");
        marks += &text(x + self.extent() * scale + 5.0, y, "", &number);
        marks
    }
}

/// The pixels for each unit that make the longest of these as long as a bar may be.
fn scale_to_fit(lengths: impl Iterator<Item = f64>) -> f64 {
    // The small start avoids a division by zero.
    BAR / lengths.fold(1e-9, f64::max)
}

fn draw(panel: &Panel, x: f64, rows: &[Row]) -> String {
    let measured: Vec<Measured> = rows.iter().map(|row| Measured::of(panel, row)).collect();
    let scale = scale_to_fit(measured.iter().map(Measured::extent));
    measured.iter().map(|row| row.draw(x, scale)).collect()
}

/// The median of the busy seconds of each stage, in the order of [`STAGES`].
fn stage_medians(row: &Row) -> Vec<f64> {
    let mut medians = Vec::new();
    for stage in STAGES {
        let seconds = row.runs.iter().map(|run| run.stage_seconds(stage));
        medians.push(Spread::of(seconds).median);
    }
    medians
}

fn draw_stages(x: f64, rows: &[Row]) -> String {
    let scale = scale_to_fit(rows.iter().map(|row| stage_medians(row).iter().sum()));
    let mut marks = String::new();
    for row in rows {
        let mut sum = 0.0;
        for (seconds, colour) in stage_medians(row).into_iter().zip(STAGE_COLOURS) {
            marks += &bar(x + sum * scale, row.y, seconds * scale, colour);
            sum += seconds;
        }
        marks += &text(x + sum * scale + 5.0, row.y, "", &format!("{sum:.2}"));
    }
    marks
}

/// Draws the colour and the name of each stage, in a line that ends at `right`.
fn draw_legend(right: f64) -> String {
    let mut marks = String::new();
    for (index, stage) in STAGES.iter().enumerate() {
        let left = right - 80.0 * (STAGES.len() - index) as f64;
        marks += &bar(left, 22.0, 11.0, STAGE_COLOURS[index]);
        marks += &text(left + 15.0, 22.0, "", stage);
    }
    marks
}
