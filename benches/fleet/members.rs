//! Growth with the number of members. The hub is real, and the members are stand-ins.

use std::time::Duration;

use anyhow::{Result, ensure};
use lockstep::demo::Object;
use serde_json::{Value, json};

use crate::{
    api::{self, wait_until},
    report::{Curve, Point, Report, Target},
    rig::{OWN_KINDS, POLL, Rig, Run, millis, write},
    stand_in::StandIns,
};

const OBJECTS: usize = 100;
const NAMESPACE: &str = "shop";
const IDLE: Duration = Duration::from_secs(15);

pub fn measure(sizes: &[usize], report: &mut Report) -> Result<()> {
    let points = sizes.iter().map(|size| with(*size, Some(size) == sizes.iter().max(), report));
    let points = points.collect::<Result<_>>()?;
    report.curves.push(Curve { of: "Simulated members, with 100 objects each", points });
    Ok(())
}

fn with(size: usize, largest: bool, report: &mut Report) -> Result<Point> {
    let rig = Rig::start("members", 0)?;
    rig.namespace(NAMESPACE, "all")?;
    let members = StandIns::start(&rig, size)?;
    for number in 0..size {
        let name = format!("member-{number}");
        let secret = json!({"metadata": {"name": name}, "stringData": {"kubeconfig": members.kubeconfig(number)}});
        api::create(rig.hub(), "/api/v1/namespaces/lockstep-system/secrets", &secret)?;
        rig.create_own("MemberCluster", "memberclusters", &name, json!({"secretRef": {"name": name}}))?;
    }
    let is_watched = |member: &Value| {
        let resources = member.list("/status/syncedResources");
        member.is_true("Ready") && !resources.is_empty() && resources.iter().all(|each| each["state"] == "Accepted")
    };
    wait_until("every member is watched", POLL * 4, || {
        Ok(api::get(rig.hub(), &format!("{OWN_KINDS}/memberclusters"))?.list("/items").iter().all(is_watched))
    })?;

    let (run, cost) = rig.cost_of(|| {
        let mut run = Run::default();
        for number in 0..OBJECTS {
            run.add(write(&[rig.hub()], NAMESPACE, number..number + 1, 1)?);
            let late = !members.all_hold(number + 1) && run.warnings.is_empty();
            ensure!(!late, "a create was answered with no warning, and a member lacks its copy");
        }
        rig.settle(NAMESPACE, OBJECTS, size).map(|()| run)
    })?;
    let before = rig.usage()?;
    std::thread::sleep(IDLE);
    let usage = rig.usage()?;
    let point = Point {
        size,
        latency: run.percentile(50),
        cpu: cost.cpu / run.len(),
        memory: usage.memory,
        hub_writes: cost.hub_writes / run.len(),
    };
    eprintln!("{point}");
    if largest {
        let name = format!("{size} simulated members");
        report.figure(format!("{name}, peak memory"), usage.peak_memory, " MiB", Target::AtMost(1024.0), String::new());
        let mut detail = format!("the slowest of {OBJECTS} took {:.0} ms", run.percentile(100));
        detail.extend(run.warnings.first().map(|warning| format!("; {warning}")));
        let late = run.warnings.len() as f64;
        report.figure(format!("{name}, creates past a deadline"), late, "", Target::AtMost(0.0), detail);
        report.figure(
            format!("{name}, hub writes per object"),
            point.hub_writes,
            "",
            Target::AtMost(3.0),
            String::new(),
        );
        let share = 100.0 * millis(usage.cpu - before.cpu) / millis(IDLE);
        report.figure(format!("{name}, CPU at rest"), share, "% of a core", Target::None, String::new());
    }
    Ok(point)
}
