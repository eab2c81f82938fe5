//! Under awkward third-party webhooks, the edited template selects the nodes that dry runs lead to.

use berth_testbed::*;

use crate::common::awkward_webhooks::*;
use crate::fixture::*;

#[tokio::test]
async fn the_stock_controller_is_given_the_nodes_that_takeover_finds() {
    let fixture = CompanionFixture::on(eight_nodes()).await;
    for case in that_treat_dry_runs_otherwise().into_iter().chain(that_edit_affinity()) {
        let (ds, _hook) = (fixture.daemon_set_in(enrolled(case.name)).await, case.start(fixture.api()).await);
        let warnings = fixture.api().create(ds.manifest()).reply().await.warnings.concat();
        let Some(nodes) = case.by_dry_runs else {
            assert!(warnings.contains("the probe was refused") && warnings.contains(case.name), "{warnings}");
            assert_eq!(record(&ds).await, None, "{}", case.name);
            continue;
        };
        // The red, the blue and all unfenced nodes differ in number, so the count tells which were selected.
        ds.reports(json!({"desiredNumberScheduled": nodes.len()})).await;
        assert_eq!(warnings, "", "{}", case.name);
        // The stock controller makes pods without end for a webhook that undoes their pin.
        fixture.api().delete(DAEMON_SET, &ds.key).await;
    }
}
