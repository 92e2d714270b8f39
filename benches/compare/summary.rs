//! One ratio over many rows: its geometric mean and its extremes.

use super::table::Row;

pub type Ratio = fn(&Row) -> Option<f64>;

pub struct Summary<'a> {
    /// How many rows have the ratio.
    pub count: usize,
    pub mean: f64,
    pub least: (&'a Row, f64),
    pub most: (&'a Row, f64),
}

impl<'a> Summary<'a> {
    /// Of those rows that have the ratio, if any do.
    pub fn of(rows: impl IntoIterator<Item = &'a Row>, ratio: Ratio) -> Option<Self> {
        let mut ratios =
            Vec::from_iter(rows.into_iter().filter_map(|row| Some((row, ratio(row)?))));
        ratios.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (least, most, count) = (*ratios.first()?, *ratios.last()?, ratios.len());
        let mean = (ratios.iter().map(|row| row.1.ln()).sum::<f64>() / count as f64).exp();
        Some(Self { count, mean, least, most })
    }
}
