//! The process's own use of the machine, under the names that every Prometheus client gives it.

use std::{fs, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

/// The unit of times in /proc, which Linux keeps the same whatever its own clock does.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Process {
    cpu: Counter<f64, AtomicU64>,
    memory: Gauge,
    files: Gauge,
}

impl Process {
    /// Without /proc there is nothing to tell, and nothing is registered.
    pub fn register(registry: &mut Registry) -> Option<Self> {
        cpu_seconds()?;
        let started: Gauge =
            super::add(registry, "process_start_time_seconds", "When the process started", Default::default());
        started.set(jiff::Timestamp::now().as_second());
        Some(Self {
            cpu: super::add(registry, "process_cpu_seconds", "CPU time, in user and system mode", Default::default()),
            memory: super::add(registry, "process_resident_memory_bytes", "Resident memory", Default::default()),
            files: super::add(registry, "process_open_fds", "Open files and connections", Default::default()),
        })
    }

    pub fn measure(&self) {
        self.cpu.inc_by((cpu_seconds().unwrap_or(0.0) - self.cpu.get()).max(0.0));
        self.memory.set(resident_bytes().unwrap_or(0));
        self.files.set(fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as i64);
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes first, in parentheses, and may hold any character.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes() -> Option<i64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kibibytes.parse::<i64>().ok()?.checked_mul(1024)
}
