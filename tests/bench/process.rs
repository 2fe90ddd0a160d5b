//! What the kernel says of a process.

const TICK_MICROSECONDS: f64 = 10_000.0;

/// User and system time of all its threads, in microseconds.
pub fn cpu(pid: u32) -> f64 {
    ticks(pid, 2) * TICK_MICROSECONDS
}

/// The same with all its descendants, those that have ended too.
pub fn cpu_of_family(pid: u32) -> f64 {
    family(pid).into_iter().map(|member| ticks(member, 4)).sum::<f64>() * TICK_MICROSECONDS
}

/// It and its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    children.split_whitespace().flat_map(|child| family(child.parse().unwrap())).chain([pid]).collect()
}

pub fn parent(pid: u32) -> u32 {
    status_number(pid, "PPid:") as u32
}

pub fn status_number(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Its own two kinds of time come first, and then those of the children that it has waited for.
fn ticks(pid: u32, kinds: usize) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(kinds);
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum()
}
