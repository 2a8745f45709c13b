//! Rows of text, set in columns.

/// The columns in `words` are set flush left, and the others flush right.
pub fn columns<const COLUMNS: usize>(rows: &[[String; COLUMNS]], words: &[usize]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cell = |(column, (text, width)): (usize, (&String, usize))| match words.contains(&column) {
            true => format!("{text:<width$}  "),
            false => format!("{text:>width$}  "),
        };
        row.iter().zip(widths).enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn titled<const COLUMNS: usize>(
    titles: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<[String; COLUMNS]> {
    [titles.map(String::from)].into_iter().chain(rows).collect()
}
