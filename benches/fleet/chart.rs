//! The headline figures as bars. Each group has a linear scale of its own.

use crate::table::{Contender, Table};

const WIDTH: f64 = 760.0;
const LABELS: f64 = 200.0;
const LONGEST_BAR: f64 = 470.0;
const LINE: f64 = 22.0;

pub fn draw(table: &Table) -> String {
    let (mut shapes, mut y) = (Vec::new(), 0.0);
    for (title, rows) in &table.0 {
        for row in rows.iter().filter(|row| row.headline) {
            y += LINE * 1.5;
            shapes.push(format!(r#"<text x="12" y="{y}" font-weight="bold">{title}: {}</text>"#, row.measure));
            let largest = row.values.values().copied().fold(f64::MIN_POSITIVE, f64::max);
            for (contender, value) in &row.values {
                y += LINE;
                let length = (value / largest * LONGEST_BAR).max(1.0).round();
                let colour = if *contender < Contender::KubeRs { "#1f6feb" } else { "#8c959f" };
                shapes.push(format!(
                    r#"<text x="{}" y="{y}" text-anchor="end">{}</text>"#,
                    LABELS - 8.0,
                    contender.title()
                ));
                shapes.push(format!(
                    r#"<rect x="{LABELS}" y="{}" width="{length}" height="16" fill="{colour}"/>"#,
                    y - 13.0
                ));
                shapes.push(format!(r#"<text x="{}" y="{y}">{}</text>"#, LABELS + length + 6.0, row.unit.show(*value)));
            }
        }
    }
    let height = y + LINE;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"white\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    )
}
