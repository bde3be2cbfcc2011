//! The examples about metrics and the dashboard.

use tensorweir::monitoring::{Registry, prometheus};

use crate::{Outcome, filesystem};

#[test]
fn metrics_are_declared() -> Outcome {
    example!("monitoring-1")?;
    assert!(Registry::global().encode_text().contains("{outcome=\"ok\"} 1"));
    Ok(())
}

#[test]
fn registries_are_joined() -> Outcome {
    let (ours, theirs) = (Registry::new(), prometheus::Registry::new());
    let collector = prometheus::IntCounter::new("visits_total", "Visits.")?;
    let joined = example!("monitoring-2");
    assert!(theirs.gather().iter().any(|family| family.name() == "visits_total"));
    Ok(())
}

#[test]
fn a_report_is_written() -> Outcome {
    filesystem();
    example!("api-1");
    assert!(std::fs::read_to_string("job.html")?.contains("</html>"));
    Ok(())
}

#[expect(dead_code, reason = "its port may be taken")]
fn a_dashboard_is_started() -> Outcome {
    example!("dashboard-1");
    Ok(())
}
