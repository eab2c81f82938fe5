//! Berth is never worse than the stock DaemonSet controller.
//!
//! Each seed gives a random [`story`], which is played on two real control planes: one runs the stock controller, and
//! the other Berth in takeover mode. The [`oracle`] then judges what the two API servers showed.
//!
//! `BERTH_STORIES=0..300` chooses the seeds, and `BERTH_TEST_BINARY` another binary.

#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;
mod control_plane;
mod oracle;
mod play;
mod state;
mod story;
mod timeline;

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::{StreamExt, stream};

use crate::control_plane::{ControlPlane, Controller};
use crate::story::Story;

const DEFAULT_SEEDS: Range<u64> = 0..12;
/// A story mostly waits, so this many fit on two cores.
const STORIES_AT_ONCE: usize = 24;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("BERTH_STORIES") else { return DEFAULT_SEEDS };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("BERTH_STORIES must be a range such as 0..300")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn berth_is_never_worse_than_the_stock_controller() {
    let seeds = seeds();
    let (stock, berth) = tokio::join!(ControlPlane::start(Controller::Stock), ControlPlane::start(Controller::Berth));
    let stories = stream::iter(seeds.clone()).map(|seed| play::play(Story::generate(seed), &stock, &berth));
    let mut outcomes = stories.buffer_unordered(STORIES_AT_ONCE);

    let (mut failed, mut faults, mut removals) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let (mut created_by_stock, mut created_by_berth) = (0, 0);
    while let Some(outcome) = outcomes.next().await {
        if !outcome.judgement.faults.is_empty() {
            println!("{outcome}");
            failed.push(outcome.story.seed);
        }
        for (_, fault) in &outcome.judgement.faults {
            *faults.entry(fault.kind()).or_insert(0) += 1;
        }
        for reason in &outcome.judgement.allowed {
            *removals.entry(*reason).or_insert(0) += 1;
        }
        created_by_stock += outcome.stock.creations().count();
        created_by_berth += outcome.berth.creations().count();
    }
    println!("Stories {seeds:?}: stock created {created_by_stock} pods, and Berth {created_by_berth}.");
    println!("Ready pods that went under Berth, by what allowed it: {removals:?}");
    failed.sort_unstable();
    assert!(failed.is_empty(), "{} stories failed, with {faults:?}. Their seeds: {failed:?}", failed.len());
}
