//! Draws measures against an axis of a sweep, with a line for each strategy.

use std::collections::BTreeMap;

use plotters::coord::Shift;
use plotters::prelude::*;
use serde::Deserialize;
use tideload::exchange::definitions;

use crate::Result;
use crate::axes::number_in;
use crate::case::{Case, End};
use crate::plot_axis::{PlotAxis, short_number};
use crate::record::Record;
use crate::statistics::Interval;

const PANEL_WIDTH: u32 = 420;
const PANEL_HEIGHT: u32 = 290;
const PANELS_ACROSS: usize = 2;
const HEADING_HEIGHT: u32 = 62;
const FONT: &str = "sans-serif";
/// A strategy has the colour at its place among all strategies, and so the same one in every plot.
const COLOURS: [RGBColor; 12] = [
    RGBColor(153, 153, 153),
    RGBColor(188, 189, 34),
    RGBColor(140, 86, 75),
    RGBColor(213, 94, 0),
    RGBColor(227, 119, 194),
    RGBColor(230, 159, 0),
    RGBColor(128, 0, 64),
    RGBColor(148, 103, 189),
    RGBColor(86, 180, 233),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(0, 0, 0),
];
/// These axes come from the pairs of `workers`.
const WORKER_AXES: [&str; 3] = ["workers", "processes", "threads"];
/// These measures compare a strategy's throughput with its own at the first value of the axis.
const RELATIVE: [&str; 2] = ["speedup", "efficiency"];

/// Some measures against one axis.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Curve {
    x: String,
    y: Vec<String>,
}

/// A drawing, and the end of the name of its file.
pub(crate) struct Figure {
    pub name: String,
    pub svg: String,
}

/// The runs of one strategy at one value of the axis.
struct Point<'a> {
    x: f64,
    runs: &'a [&'a Record],
}

/// The points of each strategy, in the order of the axis.
type Lines<'a> = BTreeMap<&'a str, Vec<Point<'a>>>;

fn position(case: &Case, axis: &str) -> Option<f64> {
    match axis {
        "workers" => Some(case.workers() as f64),
        "processes" => Some(case.processes as f64),
        "threads" => Some(case.threads as f64),
        _ => number_in(case.axes.get(axis)?),
    }
}

fn colour_of(strategy: &str) -> RGBColor {
    let place = definitions()
        .iter()
        .position(|known| known.name == strategy);
    COLOURS[place.unwrap_or(0) % COLOURS.len()]
}

impl Curve {
    /// Fails if a workload with this case lacks the axis or one of the measures.
    pub(crate) fn check(&self, case: &Case) -> Result<()> {
        if position(case, &self.x).is_none() {
            return Err(format!(
                "a curve's x is workers, processes, threads or a list of numbers, not {}",
                self.x
            )
            .into());
        }
        let mut measures = Record::measure_names(case);
        measures.extend(RELATIVE.map(str::to_owned));
        for measure in &self.y {
            if !measures.contains(measure) {
                return Err(format!(
                    "there is no measure {measure}, only {}",
                    measures.join(", ")
                )
                .into());
            }
        }
        Ok(())
    }

    /// The curves of a workload that asks for none. There is one for each axis of numbers.
    pub(crate) fn usual(first: &Record) -> Vec<Self> {
        let mut curves = Vec::new();
        for axis in first
            .case
            .axes
            .keys()
            .map(String::as_str)
            .chain(["workers"])
        {
            let speed = match axis {
                _ if first.is_simulation => vec!["predicted_seconds"],
                "workers" if first.case.is_weak_scaling => vec!["rows_per_second", "efficiency"],
                "workers" => vec!["rows_per_second", "speedup"],
                _ => vec!["rows_per_second"],
            };
            let measures =
                speed
                    .into_iter()
                    .chain(["imbalance", "files", "bytes_between_processes"]);
            curves.push(Self {
                x: axis.to_owned(),
                y: measures.map(str::to_owned).collect(),
            });
        }
        curves
    }

    /// Describes what the cases of one figure have in common.
    fn facet_of(&self, case: &Case, cases: &[Vec<&Record>]) -> String {
        let mut parts = Vec::new();
        let has_twins = cases.iter().any(|one| {
            let one = &one[0].case;
            cases.iter().any(|other| {
                other[0].case.workers() == one.workers() && other[0].case.threads != one.threads
            })
        });
        if self.x == "threads" || !WORKER_AXES.contains(&self.x.as_str()) {
            parts.push(format!("processes {}", case.processes));
        }
        if self.x != "threads" && (self.x != "workers" || has_twins) {
            parts.push(format!("threads {}", case.threads));
        }
        if cases.iter().any(|runs| runs[0].case.wire != case.wire) {
            parts.push(case.wire.clone());
        }
        for (end, name) in [(case.source, "null source"), (case.sink, "null sink")] {
            if end == End::Null {
                parts.push(name.to_owned());
            }
        }
        for (name, value) in &case.axes {
            if *name != self.x {
                parts.push(format!("{name} {value}"));
            }
        }
        parts.join(", ")
    }

    /// Draws a figure for each combination of the other axes. Each item of `cases` holds the runs
    /// of one case.
    pub(crate) fn draw(&self, cases: &[Vec<&Record>]) -> Result<Vec<Figure>> {
        let mut facets: BTreeMap<String, Lines> = BTreeMap::new();
        for runs in cases {
            let case = &runs[0].case;
            if let Some(x) = position(case, &self.x) {
                let lines = facets.entry(self.facet_of(case, cases)).or_default();
                lines
                    .entry(&case.strategy)
                    .or_default()
                    .push(Point { x, runs });
            }
        }
        let mut figures = Vec::new();
        for (facet, mut lines) in facets {
            if lines.values().all(|points| points.len() < 2) {
                continue;
            }
            for points in lines.values_mut() {
                points.sort_by(|one, other| one.x.total_cmp(&other.x));
            }
            let mut name = self
                .x
                .replace(|letter: char| !letter.is_alphanumeric(), "_");
            if !figures.is_empty() {
                name += &format!("-{}", figures.len() + 1);
            }
            figures.push(Figure {
                name,
                svg: self.draw_facet(cases[0][0], &facet, &lines)?,
            });
        }
        Ok(figures)
    }

    fn draw_facet(&self, first: &Record, facet: &str, lines: &Lines) -> Result<String> {
        let mut panels = Vec::new();
        for measure in &self.y {
            let series: Vec<Series> = lines
                .iter()
                .map(|(name, points)| Series::of(name, points, measure))
                .collect();
            if series.iter().any(|line| !line.points.is_empty()) {
                panels.push((measure, series));
            }
        }
        let rows = panels.len().div_ceil(PANELS_ACROSS).max(1);
        let size = (
            PANEL_WIDTH * PANELS_ACROSS as u32,
            HEADING_HEIGHT + PANEL_HEIGHT * rows as u32,
        );
        let mut svg = String::new();
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        let (heading, body) = root.split_vertically(HEADING_HEIGHT);
        draw_heading(&heading, first, facet, lines)?;
        for ((measure, series), area) in panels.iter().zip(body.split_evenly((rows, PANELS_ACROSS)))
        {
            draw_panel(&area, &self.x, measure, series)?;
        }
        root.present()?;
        drop((root, heading, body));
        Ok(svg)
    }
}

/// One strategy's line in one panel.
struct Series {
    colour: RGBColor,
    points: Vec<(f64, Interval)>,
}

impl Series {
    fn of(strategy: &str, points: &[Point], measure: &str) -> Self {
        let is_relative = RELATIVE.contains(&measure);
        let column = if is_relative {
            "rows_per_second"
        } else {
            measure
        };
        let mut series = Self {
            colour: colour_of(strategy),
            points: Vec::new(),
        };
        for point in points {
            let values: Vec<f64> = point
                .runs
                .iter()
                .filter_map(|run| run.measure(column))
                .collect();
            if !values.is_empty() {
                series.points.push((point.x, Interval::of(&values)));
            }
        }
        if is_relative && let Some((first_x, first)) = series.points.first().copied() {
            for (x, interval) in &mut series.points {
                let ideal = if measure == "efficiency" {
                    *x / first_x
                } else {
                    1.0
                };
                for value in [&mut interval.low, &mut interval.mean, &mut interval.high] {
                    *value /= first.mean * ideal;
                }
            }
        }
        series
    }
}

fn draw_heading(
    area: &DrawingArea<SVGBackend, Shift>,
    first: &Record,
    facet: &str,
    lines: &Lines,
) -> Result<()> {
    let mut title = first.case.workload.clone();
    if !facet.is_empty() {
        title += &format!(", {facet}");
    }
    title += if first.is_simulation {
        " (SIMULATION)"
    } else {
        " (bars are 95% intervals)"
    };
    area.draw(&Text::new(title, (12, 8), (FONT, 19)))?;
    let mut left = 12;
    for strategy in lines.keys() {
        area.draw(&Rectangle::new(
            [(left, 40), (left + 10, 50)],
            colour_of(strategy).filled(),
        ))?;
        area.draw(&Text::new(*strategy, (left + 13, 39), (FONT, 14)))?;
        left += 24 + 7 * strategy.len() as i32;
    }
    Ok(())
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    axis: &str,
    measure: &str,
    series: &[Series],
) -> Result<()> {
    let mut xs = Vec::new();
    let mut ys = Vec::new();
    for (x, interval) in series.iter().flat_map(|line| &line.points) {
        xs.push(*x);
        // An interval from few runs can be vast, and must not flatten the lines.
        ys.extend([interval.mean, interval.high.min(interval.mean * 1.5)]);
    }
    xs.sort_by(f64::total_cmp);
    xs.dedup();
    let across = PlotAxis::across(&xs);
    let up = PlotAxis::measuring(&ys);
    let label = |name: &str, axis: &PlotAxis| {
        let scale = if axis.is_logarithmic { " (log)" } else { "" };
        name.replace('_', " ").replace("predicted", "PREDICTED") + scale
    };
    let x_label = label(axis, &across);
    let y_label = label(measure, &up);
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(38)
        .y_label_area_size(62)
        .build_cartesian_2d(across, up)?;
    chart
        .configure_mesh()
        .x_desc(x_label)
        .y_desc(y_label)
        .label_style((FONT, 14))
        .bold_line_style(RGBColor(228, 228, 228))
        .x_label_formatter(&|value| short_number(*value))
        .y_label_formatter(&|value| short_number(*value))
        .draw()?;
    for Series { colour, points } in series {
        let means = points.iter().map(|(x, interval)| (*x, interval.mean));
        chart.draw_series(LineSeries::new(means.clone(), colour.stroke_width(2)))?;
        chart.draw_series(means.map(|point| Circle::new(point, 3, colour.filled())))?;
        for (x, interval) in points {
            let bar = vec![(*x, interval.low), (*x, interval.high)];
            chart.draw_series([PathElement::new(bar, colour.stroke_width(1))])?;
        }
    }
    Ok(())
}
