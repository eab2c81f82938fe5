//! What a running process has used, from Linux's `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_testbed::Process;

const LONGEST_SETTLING: Duration = Duration::from_mins(10);

/// A stopwatch for a process's CPU time, user and system together.
pub(super) struct CpuClock {
    pid: u32,
    threads: HashMap<OsString, u64>,
    ticks: u64,
}

impl CpuClock {
    pub(super) fn start(process: &Process) -> anyhow::Result<Self> {
        ensure!(process.is_running(), "a contender has ended:\n{}", process.log());
        Self::read(process.pid())
    }

    /// The time so far.
    ///
    /// The scheduler's count is in nanoseconds, but forgets a thread that ends. The process's own count forgets
    /// nothing, but its two parts are rounded to ticks. Each gives a lower bound, so this is the greater.
    pub(super) fn elapsed(&self) -> anyhow::Result<Duration> {
        let now = Self::read(self.pid)?;
        let threads = now.threads.iter().map(|(id, time)| time.saturating_sub(*self.threads.get(id).unwrap_or(&0)));
        let millis = now.ticks.saturating_sub(self.ticks + 2) * 1000 / rustix::param::clock_ticks_per_second();
        Ok(Duration::from_nanos(threads.sum()).max(Duration::from_millis(millis)))
    }

    /// The time since the process began.
    pub(super) fn total(process: &Process) -> anyhow::Result<Duration> {
        Self { pid: process.pid(), threads: HashMap::new(), ticks: 0 }.elapsed()
    }

    fn read(pid: u32) -> anyhow::Result<Self> {
        let thread = |entry: fs::DirEntry| {
            let schedstat = fs::read_to_string(entry.path().join("schedstat")).ok()?;
            Some((entry.file_name(), schedstat.split(' ').next()?.parse().ok()?))
        };
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(thread).collect();
        Ok(Self { pid, threads, ticks: ticks(&pid.to_string(), UTIME)? })
    }
}

/// Where `utime` and `cutime` are among the fields after the name.
const UTIME: usize = 11;
pub(super) const CUTIME: usize = 13;

/// The user time at `field` of a process's `stat`, plus the system time that follows it.
pub(super) fn ticks(process: &str, field: usize) -> anyhow::Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The name may hold spaces.
    let fields = stat.rsplit_once(") ").context("cannot read a process's stat")?.1.split(' ');
    Ok(fields.skip(field).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?)
}

/// Waits for a second in which the process uses under a fiftieth of a core.
pub(super) async fn settle(process: &Process) -> anyhow::Result<()> {
    let start = Instant::now();
    loop {
        let clock = CpuClock::start(process)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        if clock.elapsed()? < Duration::from_millis(20) {
            return Ok(());
        }
        ensure!(start.elapsed() < LONGEST_SETTLING, "a contender never came to rest:\n{}", process.log());
    }
}

/// The most memory that the process has ever had resident.
pub(super) fn peak_mib(process: &Process) -> anyhow::Result<f64> {
    mib(process, "VmHWM:")
}

/// Makes [`peak_mib`] count from now.
pub(super) fn reset_peak(process: &Process) -> anyhow::Result<()> {
    Ok(fs::write(format!("/proc/{}/clear_refs", process.pid()), "5")?)
}

/// The resident memory without the program's code, which the kernel may drop at any time and so hide a leak.
pub(super) fn data_mib(process: &Process) -> anyhow::Result<f64> {
    mib(process, "RssAnon:")
}

fn mib(process: &Process, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.context("the process has ended")? / 1024.0)
}

/// The machine's load average over the last minute.
pub(super) fn load() -> Option<f64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()
}
