//! What a terminal would show of a program's output: no colours, and only the last state of what was redrawn.

use std::collections::VecDeque;

use vte::{Params, Parser, Perform};

use super::excerpt::Excerpt;

/// How many rows the cursor can move back up.
const ROWS: usize = 200;
/// The widest row. The start of a longer line can no longer be overwritten.
const COLUMNS: usize = 4096;

pub(super) struct Screen {
    parser: Parser,
    grid: Grid,
}

#[derive(Default)]
struct Grid {
    /// What has scrolled out of reach.
    above: Excerpt,
    /// Never empty.
    rows: VecDeque<Vec<char>>,
    row: usize,
    column: usize,
    /// Whether the parser has passed a line feed on.
    has_fed: bool,
}

/// Whether a terminal would show these bytes otherwise than as they are. `previous` came just before them.
pub(super) fn has_controls(previous: u8, bytes: &[u8]) -> bool {
    let goes_back = |before: u8, byte: u8| before == b'\r' && byte != b'\n';
    bytes.contains(&0x1b)
        || bytes.contains(&0x08)
        || bytes.first().is_some_and(|&first| goes_back(previous, first))
        || (bytes.contains(&b'\r') && bytes.windows(2).any(|pair| goes_back(pair[0], pair[1])))
}

impl Screen {
    /// A screen that already shows `earlier`, which has no control characters.
    pub(super) fn after(earlier: &Excerpt) -> Self {
        let mut screen =
            Self { parser: Parser::new(), grid: Grid { rows: [Vec::new()].into(), ..Grid::default() } };
        let (above, within_reach) = earlier.split_off_last(ROWS * 80);
        screen.grid.above = above;
        screen.write(&within_reach);
        screen
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.parser.advance(&mut self.grid, line);
            // A control string that is never closed would hide all that follows.
            if line.ends_with(b"\n") && !self.grid.has_fed {
                self.parser = Parser::new();
                self.grid.execute(b'\n');
            }
            self.grid.has_fed = false;
        }
    }

    pub(super) fn skip(&mut self, bytes: usize) {
        self.grid.above.skip(bytes);
    }

    pub(super) fn text(&self, whereabouts: &str) -> String {
        let (mut all, rows) = (self.grid.above.clone(), self.grid.rows.iter().map(String::from_iter));
        all.push(Vec::from_iter(rows).join("\n").as_bytes());
        all.text(whereabouts)
    }
}

impl Grid {
    fn move_down(&mut self) {
        self.row += 1;
        if self.row == self.rows.len() {
            self.rows.push_back(Vec::new());
        }
        self.scroll_to(ROWS);
    }

    /// Moves all but the last `rows` rows to `above`, where they can no longer change.
    fn scroll_to(&mut self, rows: usize) {
        for row in self.rows.drain(..self.rows.len().saturating_sub(rows)) {
            self.above.push(String::from_iter(row.into_iter().chain(['\n'])).as_bytes());
            self.row = self.row.saturating_sub(1);
        }
    }

    fn erase_in_row(&mut self, mode: usize) {
        let row = &mut self.rows[self.row];
        match mode {
            0 => row.truncate(self.column),
            1 => row.iter_mut().take(self.column + 1).for_each(|cell| *cell = ' '),
            _ => row.clear(),
        }
    }
}

impl Perform for Grid {
    fn print(&mut self, character: char) {
        if self.column >= COLUMNS {
            self.rows.truncate(self.row + 1);
            self.scroll_to(1);
            self.above.push(String::from_iter(self.rows[0].drain(..)).as_bytes());
            self.column = 0;
        }
        let row = &mut self.rows[self.row];
        if row.len() <= self.column {
            row.resize(self.column + 1, ' ');
        }
        row[self.column] = character;
        self.column += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\n' => {
                self.move_down();
                (self.column, self.has_fed) = (0, true);
            }
            b'\r' => self.column = 0,
            0x08 => self.column = self.column.saturating_sub(1),
            b'\t' => self.print('\t'),
            // Keep NUL visible, since it separates the names that `find -print0` prints.
            0 => self.print('␀'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        let number = params.iter().flatten().next().map_or(0, |&number| usize::from(number));
        let count = number.max(1);
        match action {
            'A' | 'F' => self.row = self.row.saturating_sub(count),
            'B' | 'E' => (0..count.min(ROWS)).for_each(|_| self.move_down()),
            'C' => self.column = (self.column + count).min(COLUMNS),
            'D' => self.column = self.column.saturating_sub(count),
            'G' => self.column = (count - 1).min(COLUMNS),
            'K' => self.erase_in_row(number),
            'J' if number == 0 => {
                self.erase_in_row(0);
                self.rows.truncate(self.row + 1);
            }
            // We do not know the screen's size, so a jump starts a new row, and nothing is lost.
            'H' | 'f' => {
                self.row = self.rows.len() - 1;
                if !self.rows[self.row].is_empty() {
                    self.move_down();
                }
            }
            _ => {}
        }
        if matches!(action, 'E' | 'F' | 'H' | 'f') {
            self.column = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(earlier: &str, written: &str) -> String {
        let mut excerpt = Excerpt::default();
        excerpt.push(earlier.as_bytes());
        let mut screen = Screen::after(&excerpt);
        written.bytes().for_each(|byte| screen.write(&[byte]));
        screen.text("")
    }

    #[test]
    fn only_the_last_state_is_shown() {
        for (written, expected) in [
            ("1%\r50%\r100%\nwarning\n", "100%\nwarning\n"),
            ("test\rme\n", "mest\n"),
            ("-----\rHi\x1b[K\r\n", "Hi\n"),
            ("\x1b[2m12:00\x1b[0m \x1b[34mé\x1b[0m\tx", "12:00 é\tx"),
            ("|\x08/\x08ok N\x08N _\x08x", "ok N x"),
            ("a 1%\nb 1%\n\x1b[2A\x1b[2Ka done\n\x1b[2Kb done\n", "a done\nb done\n"),
            ("\x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\\x1b]0;t\x07\x1b(B\x1b[?25l", "link"),
            ("10%\x1b[2K\x1b[1Gdone", "done"),
            ("a\x1b]x\nERROR\n", "a\nERROR\n"),
            ("error\x1b[H\x1b[2Jnext", "error\nnext"),
        ] {
            assert!(has_controls(0, written.as_bytes()));
            assert_eq!(shown("", written), expected);
        }
        assert!(!has_controls(b'\r', b"\nplain\r\n\r"));
    }

    #[test]
    fn what_came_before_the_first_control_and_long_lines_are_kept() {
        for earlier in ["é\n".repeat(15_000), "€".repeat(15_000) + "\n", "x\n".repeat(90_000)] {
            let mut whole = Excerpt::default();
            whole.push(format!("{earlier}2%").as_bytes());
            assert_eq!(shown(&format!("{earlier}1%"), "\r2"), whole.text(""));
        }
    }
}
