//! Tables, colour and progress. Every name and message passes through [`printable`] on its way here.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use berth_inspect::Note;
use berth_manifest::{printable, yaml};
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::allow_closed_pipe;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// Prints `report`, which `for_people` lays out for the two table formats.
    pub(crate) fn print<R: Serialize>(
        self,
        report: &R,
        for_people: impl FnOnce(&R, &mut Screen),
    ) -> anyhow::Result<()> {
        let printed = match self {
            Self::Json => write_json(report),
            Self::Yaml => io::stdout().write_all(yaml::to_string(report)?.as_bytes()),
            Self::Table | Self::Wide => {
                let mut screen = Screen { text: String::new(), wide: self == Self::Wide };
                for_people(report, &mut screen);
                screen.show()
            }
        };
        Ok(allow_closed_pipe(printed)?)
    }
}

/// A plan's lists of nodes can be far larger than its input, so they are never all in memory.
fn write_json(report: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, report)?;
    writeln!(out)?;
    out.flush()
}

/// Text that is safe for a terminal, perhaps with a style.
pub(crate) struct Cell(String);

pub(crate) fn styled(style: Style, text: impl Display) -> Cell {
    Cell(format!("{style}{}{style:#}", printable(&text.to_string())))
}

pub(crate) fn plain(text: impl Display) -> Cell {
    styled(PLAIN, text)
}

/// Output for people. Neighbouring rows line up in columns.
pub(crate) struct Screen {
    text: String,
    /// Whether nothing is to be cut short.
    pub wide: bool,
}

impl Screen {
    /// How many entries of a list to show, where a table has room for `usual`.
    pub(crate) fn room(&self, usual: usize) -> usize {
        if self.wide { usize::MAX } else { usual }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.join(cells, "\t");
    }

    pub(crate) fn line(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.join(cells, "");
    }

    fn join(&mut self, cells: impl IntoIterator<Item = Cell>, separator: &str) {
        self.text += &cells.into_iter().map(|cell| cell.0).collect::<Vec<_>>().join(separator);
        self.text.push('\n');
    }

    /// Ends a paragraph, if one has begun.
    pub(crate) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// An indented message, with its fix below.
    pub(crate) fn detail(&mut self, style: Style, label: &str, note: &Note) {
        self.line([styled(style, format_args!("  {label}: ")), plain(&note.message)]);
        if let Some(fix) = &note.fix {
            self.fix("    ", fix);
        }
    }

    pub(crate) fn fix(&mut self, indent: &str, fix: &str) {
        self.line([styled(DIM, format_args!("{indent}fix: {fix}"))]);
    }

    /// The caveats that end a report.
    pub(crate) fn notes(&mut self, notes: &[Note]) {
        for Note { message, fix, .. } in notes {
            let fix = fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default();
            self.line([styled(DIM, format_args!("note: {message}{fix}"))]);
        }
    }

    fn show(&self) -> io::Result<()> {
        let mut table = TabWriter::new(Vec::new()).padding(3).ansi(true);
        writeln!(table, "{}", self.text.trim_end())?;
        let aligned = table.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
        anstream::stdout().write_all(&aligned)
    }
}

/// A spinner on standard error, if that is a terminal. It appears with its first message.
#[derive(Default)]
pub(crate) struct Progress(OnceCell<ProgressBar>);

impl Progress {
    pub(crate) fn show(&self, doing: &str, done: usize) {
        let spinner = self.0.get_or_init(|| {
            let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(if done == 0 { doing.to_owned() } else { format!("{doing}: {done}") });
    }

    /// Writes a line to standard error that stays. The work goes on even if nobody reads it.
    pub(crate) fn log(&self, line: &str) {
        let write = || _ = writeln!(io::stderr(), "{}", printable(line));
        self.0.get().map_or_else(write, |spinner| spinner.suspend(write));
    }
}
