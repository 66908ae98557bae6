//! Draws who sent how much to whom in one run.

use plotters::prelude::*;

use crate::Result;
use crate::plot_axis::short_number;
use crate::record::Record;

const SIZE: (u32, u32) = (300, 320);

/// A darker cell stands for more bytes in memory. The diagonal is what a worker kept.
pub(crate) fn draw(run: &Record) -> Result<String> {
    let exchange = &run.report.exchange;
    let count = exchange.traffic.len();
    let most = exchange
        .traffic
        .iter()
        .flatten()
        .copied()
        .max()
        .unwrap_or(0);
    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    let title = format!(
        "{}: darkest is {}B",
        run.case.strategy,
        short_number(most as f64)
    );
    let mut chart = ChartBuilder::on(&root)
        .caption(title, ("sans-serif", 15))
        .margin(8)
        .x_label_area_size(34)
        .y_label_area_size(44)
        .build_cartesian_2d(-0.5..count as f64 - 0.5, -0.5..count as f64 - 0.5)?;
    let worker_at = |place: &f64| (*place as usize * exchange.traffic_group).to_string();
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(count.min(8))
        .y_labels(count.min(8))
        .x_label_formatter(&worker_at)
        .y_label_formatter(&worker_at)
        .x_desc("to worker")
        .y_desc("from worker")
        .draw()?;
    for (sender, row) in exchange.traffic.iter().enumerate() {
        for (receiver, bytes) in row.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
            let x = receiver as f64;
            let y = sender as f64;
            let shade = RGBColor(0, 70, 130).mix(*bytes as f64 / most as f64);
            chart.draw_series([Rectangle::new(
                [(x - 0.5, y - 0.5), (x + 0.5, y + 0.5)],
                shade.filled(),
            )])?;
        }
    }
    root.present()?;
    drop((chart, root));
    Ok(svg)
}
