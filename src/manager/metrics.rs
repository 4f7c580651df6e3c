//! The metrics of the process, beside those of the runtime.

use std::{fmt, fs};

use fleetcast_actors::{Fleet, NamespaceLeases};
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::election::NamespacesToLead;

/// `USER_HZ`, the unit of times in `/proc`. It does not depend on the kernel's own tick rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn registry(fleet: &Fleet, namespaces: NamespacesToLead, leases: Option<&NamespaceLeases>) -> Registry {
    let mut registry = Registry::default();
    fleet.register_metrics(&mut registry);

    let build = Family::<[(&str, &str); 1], Gauge>::default();
    build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
    registry.register("fleetcast_build_info", "The manager's version, as a label", build);
    match leases {
        Some(leases) => leases.register_metrics(&mut registry),
        // The chart's alerts and dashboard name this series.
        None => registry.register(
            "fleetcast_lease_failures",
            "Always zero without leader election",
            Counter::<u64>::default(),
        ),
    }
    registry.register_collector(Box::new(LeaderCollector { fleet: fleet.clone(), namespaces }));
    registry.register_collector(Box::new(ProcessCollector { started: jiff::Timestamp::now() }));
    registry
}

struct LeaderCollector {
    fleet: Fleet,
    namespaces: NamespacesToLead,
}

impl Collector for LeaderCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Whether this manager writes for the hub namespace";
        let mut family = encoder.encode_descriptor("fleetcast_leader", help, None, MetricType::Gauge)?;
        for namespace in (self.namespaces)() {
            let leads = i64::from(self.fleet.leads(&namespace));
            family.encode_family(&[("hub_namespace", namespace)])?.encode_gauge(&leads)?;
        }
        Ok(())
    }
}

impl fmt::Debug for LeaderCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeaderCollector")
    }
}

/// The standard `process_*` series of Prometheus clients. Without `/proc`, only the start time is reported.
#[derive(Debug)]
struct ProcessCollector {
    started: jiff::Timestamp,
}

impl Collector for ProcessCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let read = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
        let status = read("status");
        let descriptors = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as i64);
        let resident = number_after(&status, "VmRSS:").map(|kibibytes| kibibytes * 1024);
        let gauges = [
            ("process_start_time_seconds", "When the process started", Some(self.started.as_second())),
            ("process_resident_memory_bytes", "Resident memory", resident),
            ("process_threads", "Threads", number_after(&status, "Threads:")),
            ("process_open_fds", "Open file descriptors", descriptors),
            ("process_max_fds", "The limit of file descriptors", number_after(&read("limits"), "Max open files")),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
            }
        }
        if let Some(seconds) = cpu_seconds(&read("stat")) {
            let mut cpu = encoder.encode_descriptor("process_cpu_seconds", "CPU time", None, MetricType::Counter)?;
            cpu.encode_counter::<[(&str, &str); 0], _, f64>(&seconds, None)?;
        }
        Ok(())
    }
}

fn number_after(text: &str, label: &str) -> Option<i64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// User and system time are the twelfth and thirteenth fields after the program's name. The name can contain spaces and
/// parentheses.
fn cpu_seconds(stat: &str) -> Option<f64> {
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_whatever_the_program_is_called() {
        assert_eq!(cpu_seconds("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 150 25 3 4 20 0"), Some(1.75));
        assert_eq!(cpu_seconds(""), None);
    }
}
