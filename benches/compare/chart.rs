//! A bar chart of the lead over the fastest peer.

use std::path::Path;

use plotters::prelude::*;

use super::Result;
use super::programs::set_of;
use super::summary::Summary;
use super::table::{Kind, Row};

const BAR_PIXELS: u32 = 18;
const AHEAD: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);
const BEHIND: RGBColor = RGBColor(0xc0, 0x56, 0x21);

/// For each set, its programs that have peers, from the worst to the best, and their mean. Failing
/// those, the operations that have peers. The first bar is the lowest.
fn bars(rows: &[Row]) -> Vec<(String, f64)> {
    let bar = |row: &Row| Some((row.work.replace('`', ""), row.lead()?));
    let programs = Vec::from_iter(rows.iter().filter(|row| row.kind == Kind::Program));
    let mut bars = Vec::new();
    for set in programs.chunk_by(|a, b| set_of(a.group) == set_of(b.group)) {
        let Some(Summary { count, mean, .. }) = Summary::of(set.iter().copied(), Row::lead) else {
            continue;
        };
        let first = bars.len();
        bars.extend(set.iter().copied().filter_map(bar));
        bars[first..].sort_by(|a, b| a.1.total_cmp(&b.1));
        let name = set_of(set[0].group).map_or(String::new(), |set| format!(" {set} programs"));
        bars.push((format!("Geometric mean of {count}{name}"), mean));
    }
    if bars.is_empty() { rows.iter().rev().filter_map(bar).collect() } else { bars }
}

/// The scale is logarithmic, so bars start at equal speed.
pub fn draw(path: &Path, gpu: &str, rows: &[Row]) -> Result<()> {
    let leads = bars(rows);
    if leads.is_empty() {
        return Err("the chart needs rows with peers".into());
    }
    let (least, most) =
        leads.iter().fold((0.8_f64, 2.0_f64), |(low, high), bar| (low.min(bar.1), high.max(bar.1)));
    // An axis of one slot would have no length, and so no labels.
    let slots = leads.len().max(2);
    let longest = leads.iter().map(|bar| bar.0.chars().count()).max().unwrap_or(0);
    let area = SVGBackend::new(path, (900, 90 + BAR_PIXELS * slots as u32));
    let area = area.into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("Speed as a multiple of the fastest peer's, {gpu}"), ("sans-serif", 20))
        .margin(10)
        .x_label_area_size(30)
        .y_label_area_size(20 + 7 * longest as u32)
        .build_cartesian_2d(
            (least * 0.9..most * 1.5).log_scale().base(2.0),
            (0..slots - 1).into_segmented(),
        )?;
    let name = |at: &SegmentValue<usize>| match at {
        SegmentValue::CenterOf(at) => leads.get(*at).map_or(String::new(), |bar| bar.0.clone()),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        // Not for both axes: plotters never returns if an integer axis may have no lines.
        .x_max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_label_formatter(&|lead| format!("{lead}×"))
        .y_labels(slots)
        .y_label_formatter(&name)
        .draw()?;
    for (at, &(_, lead)) in leads.iter().enumerate() {
        let corners = [(1.0, SegmentValue::Exact(at)), (lead, SegmentValue::Exact(at + 1))];
        let mut bar = Rectangle::new(corners, if lead < 1.0 { BEHIND } else { AHEAD }.filled());
        bar.set_margin(2, 2, 0, 0);
        let label = EmptyElement::at((lead.max(1.0), SegmentValue::CenterOf(at)))
            + Text::new(format!("{lead:.2}×"), (4, -5), ("sans-serif", 14));
        chart.draw_series([bar])?;
        chart.draw_series([label])?;
    }
    Ok(area.present()?)
}
