//! Every command and flag: what it accepts, its default, and whether it is required.

use berth_testbed::*;
use serde_json::Map;

use crate::common::berth;
use crate::pinned::Pinned;
use crate::{fields, texts};

const ACCEPTED: &str = "flags-accepted.json";
const DEFAULTS: &str = "flags-defaults.json";

/// Values to try for a flag, by its placeholder in the help. Those that the release accepts are pinned.
fn samples(placeholder: &str) -> &'static [&'static str] {
    match placeholder {
        "DURATION" => &["90s", "1h30m", "1500ms", "0s"],
        "N" | "SECONDS" => &["0", "100000"],
        "ADDR" => &["127.0.0.1:8080", ":8080", "[::1]:8080"],
        "LEVEL" => &["error", "warn", "info", "debug", "trace"],
        "FORMAT" => &["wide"],
        "LIST" | "A,B" => &["", "PodNodeSelector,PodTolerationRestriction", "stable,openshift"],
        "CODES" => &["StrandedPods,MissingPods"],
        "HOST" => &["berth.example", "127.0.0.1"],
        "NAMESPACE/NAME" | "KIND/NAME" => &["ds/agent"],
        "HOST:CONTAINER" => &["/host:/container"],
        "https://HOST:PORT" => &["https://berth.invalid:8443"],
        _ => &["name", "/name"],
    }
}

/// What `berth COMMAND -h` says.
struct Help {
    subcommands: Vec<String>,
    /// The flags in the usage line.
    required: Vec<String>,
    arguments: Vec<Argument>,
}

/// A flag's or a positional argument's entry in the help, on one line.
struct Argument(String);

impl Help {
    async fn of(command: &str) -> Self {
        let text = berth(command.split(' ').skip(1)).arg("-h").run().await.success();
        let usage = text.lines().find(|line| line.starts_with("Usage:")).unwrap();
        let required = usage.split(' ').filter(|word| word.starts_with("--")).map(str::to_owned).collect();
        let (mut subcommands, mut arguments) = (Vec::new(), Vec::<Argument>::new());
        let before_examples = text.split("\nExamples:").next().unwrap();
        for (heading, body) in before_examples.split("\n\n").filter_map(|section| section.split_once(":\n")) {
            for line in body.lines() {
                let (indent, words) = (line.len() - line.trim_start().len(), line.trim());
                if heading == "Commands" {
                    subcommands
                        .extend(words.split(' ').next().filter(|it| indent == 2 && *it != "help").map(str::to_owned));
                } else if indent <= 6 && words.starts_with(['-', '<', '[']) {
                    arguments.push(Argument(words.replacen("  ", "\t", 1)));
                } else if let Some(Argument(entry)) = arguments.last_mut() {
                    entry.push(if entry.contains('\t') { ' ' } else { '\t' });
                    entry.push_str(words);
                }
            }
        }
        arguments.retain(|argument| argument.name() != "--help");
        Self { subcommands, required, arguments }
    }

    fn defaults(&self) -> Map<String, Value> {
        let default = |argument: &Argument| Some((argument.name().to_owned(), argument.note("default")?.into()));
        self.arguments.iter().filter_map(default).collect()
    }
}

impl Argument {
    /// Such as `-o`, `--output` and `<FORMAT>`.
    fn signature(&self) -> impl Iterator<Item = &str> {
        self.0.split('\t').next().unwrap().split(' ').map(|word| word.trim_end_matches(','))
    }

    fn name(&self) -> &str {
        self.signature().find(|word| word.starts_with("--")).or(self.signature().next()).unwrap()
    }

    /// The text of `[LABEL: …]`.
    fn note(&self, label: &str) -> Option<&str> {
        self.0.split_once(&format!("[{label}: "))?.1.split(']').next()
    }

    /// Ways to write it, each as words with spaces between them: with each value, in short, and twice.
    fn spellings(&self) -> Vec<String> {
        let flags: Vec<_> = self.signature().filter(|word| word.starts_with('-')).collect();
        let Some(placeholder) = self.signature().find(|word| !word.starts_with('-')) else {
            return flags.into_iter().map(str::to_owned).collect();
        };
        let mut values: Vec<_> = self.note("possible values").into_iter().flat_map(|it| it.split(", ")).collect();
        values.extend(
            samples(placeholder.trim_matches(['[', '<', '>', ']']))
                .iter()
                .filter(|it| !values.contains(it))
                .collect::<Vec<_>>(),
        );
        let Some((long, short)) = flags.split_last() else { return values.into_iter().map(str::to_owned).collect() };
        let mut spellings: Vec<_> = values.iter().map(|value| format!("{long}={value}")).collect();
        spellings.push(format!("{0} {0}", spellings[0]));
        spellings.extend(short.iter().map(|short| format!("{short} {}", values[0])));
        spellings.extend(placeholder.starts_with('[').then(|| (*long).to_owned()));
        spellings
    }
}

/// Arguments are checked in order, so `--help` succeeds only after good ones, and the command does not run.
async fn parse(command: &str, spelling: &str) -> Output {
    berth(command.split(' ').skip(1).chain(spelling.split(' '))).arg("--help").run().await
}

pub(crate) async fn record(release: &Pinned) {
    let (mut accepted, mut defaults, mut commands) = (json!({}), json!({}), vec!["berth".to_owned()]);
    while let Some(command) = commands.pop() {
        let help = Help::of(&command).await;
        commands.extend(help.subcommands.iter().map(|name| format!("{command} {name}")));
        for argument in &help.arguments {
            let mut good = Vec::new();
            for spelling in argument.spellings() {
                if parse(&command, &spelling).await.code == Some(0) {
                    good.push(spelling);
                }
            }
            assert!(!good.is_empty(), "`samples` has no value for {command} {}", argument.name());
            accepted[&command][argument.name()] = json!(good);
        }
        // A default of several words is a description, which may be reworded.
        let mut literal = help.defaults();
        literal.retain(|_, default| !default.as_str().unwrap().contains(' '));
        defaults[&command] = json!({"defaults": literal, "required": help.required});
    }
    release.write(ACCEPTED, 2, &accepted);
    release.write(DEFAULTS, 3, &defaults);
}

#[tokio::test]
async fn every_flag_and_value_is_still_accepted() {
    for bad in ["--no-such-flag", "--mode=no-such-mode", "--evict-delay=soon"] {
        let output = parse("berth controller", bad).await;
        assert!(output.code == Some(2), "--help hides {bad}, so this test would prove nothing: {output}");
    }
    for release in Pinned::all() {
        for (command, arguments) in fields(&release.promised(ACCEPTED)) {
            for spelling in fields(arguments).flat_map(|(_, spellings)| texts(spellings)) {
                let output = parse(command, spelling).await;
                assert!(output.code == Some(0), "{} accepted `{command} {spelling}`: {output}", release.name());
            }
        }
    }
}

#[tokio::test]
async fn defaults_and_required_flags_stay() {
    for release in Pinned::all() {
        let mut today = json!({});
        for (command, _) in fields(&release.read(DEFAULTS)) {
            let help = Help::of(command).await;
            today[command] = json!({"defaults": help.defaults(), "required": help.required});
        }
        release.assert_kept(DEFAULTS, &today);
    }
}
