//! Each recipe in the manual does what its text says, with the real scheduler and its bindings checked.

use berth_testbed::*;

use crate::common::*;

const PAGE: &str = include_str!("../../../../docs/tenancy.md");
const NODES: [&str; 5] = ["batch", "blog", "shared", "shop", "spot"];

struct Recipes {
    fixture: TakeoverFixture,
    applied: Vec<&'static str>,
}

#[tokio::test]
async fn the_recipes_work() {
    let in_pool = |name| node(name).label("pool", name);
    let spot = node("spot").label("capacity", "spot").taint("spot", "", "NoSchedule");
    let fixture =
        TakeoverFixture::new(["batch", "blog", "shared", "shop"].map(in_pool).into_iter().chain([spot])).await;
    let tenant = |name| namespace(name).label("tier", "tenant").label("tenant", name);
    fixture.api().create_all([tenant("shop"), tenant("blog"), namespace("ml").label("workload", "batch")]).await;
    install_crd(&fixture.cluster).await;
    let mut server = Server::prepare(&fixture.cluster).await;
    server.start(&["--daemonset-controller-user=berth"]).await;
    server.register(&fixture.cluster, &["--bindings"]).await;
    let _controller = fixture.berth(&[]).await;

    let mut recipes = Recipes { fixture, applied: Vec::new() };
    recipes.a_reserved_pool().await;
    recipes.spot_first().await;
    recipes.some_workloads().await;
    recipes.a_log_agent().await;
    recipes.on_call().await;
    recipes.one_rule().await;
    recipes.tainted_nodes().await;
    assert_eq!(recipes.applied.len(), PAGE.matches("```yaml").count(), "a recipe is not tested");
}

impl Recipes {
    fn api(&self) -> &Api {
        self.fixture.api()
    }

    /// Makes the policies under `heading` the only ones, with tomorrow for any expiry.
    async fn apply(&mut self, heading: &'static str) {
        let section = PAGE.split_once(&format!("## {heading}")).unwrap().1;
        let yaml = section.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
        let yaml = yaml.replace("2027-01-31T00:00:00Z", &tenancy::in_seconds(86_400));
        let cluster = &self.fixture.cluster;
        cluster.kubectl(["delete", "placementpolicies", "--all"]).run().await.success();
        cluster.kubectl(["create", "-f", "-"]).stdin(yaml).run().await.success();
        eventually("the webhook has seen the policies", async || {
            let policies = self.api().list(POLICY, "").await;
            let is_sound = |policy: &Value| policy.condition("Conflicting").is_some_and(|it| it["status"] == "False");
            policies.iter().all(is_sound).then_some(()).ok_or(json!(policies))
        })
        .await;
        self.applied.push(heading);
    }

    async fn node_of(&self, key: &str) -> String {
        let bound = async || self.api().get(POD, key).await.node_name().map(str::to_owned).ok_or("it is not");
        eventually("the pod is bound", bound).await
    }

    async fn schedule(&self, pod: Value) -> String {
        self.node_of(&self.api().create(pod).await.key()).await
    }

    async fn a_reserved_pool(&mut self) {
        self.apply("Keep everyone else off").await;
        let selecting = |pool| json!({"nodeSelector": {"pool": pool}});
        assert_eq!(self.schedule(pod("shop", "silent")).await, "shop");
        assert_eq!(self.schedule(pod("shop", "choosing").pod_spec(selecting("shared"))).await, "shared");
        assert_refused(try_pod(self.api(), "shop", selecting("batch")), &["requires pool in (shop,shared)"]).await;

        assert_refused(try_pod(self.api(), "blog", selecting("shop")), &["PlacementPolicy shop reserves"]).await;
        let preference = json!([{"weight": 100, "preference": in_pool("shop")}]);
        let eager = requiring(&[among("pool", &["shop", "batch"])]).merge(
            json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}}}),
        );
        assert_eq!(self.schedule(pod("blog", "eager").pod_spec(eager)).await, "batch");
    }

    async fn spot_first(&mut self) {
        self.apply("Prefer spot nodes").await;
        let large =
            json!({"containers": [burstable()[0].clone().merge(json!({"resources": {"requests": {"cpu": "30"}}}))]});
        for (name, node) in [("first", "spot"), ("second", "spot"), ("third", "shared")] {
            assert_eq!(self.schedule(pod("blog", name).pod_spec(large.clone())).await, node, "{name}");
        }
    }

    async fn some_workloads(&mut self) {
        self.apply("Send only some workloads").await;
        assert_eq!(self.schedule(pod("shop", "report").label("workload", "batch")).await, "batch");
        assert_eq!(admitted(self.api(), "shop", json!({})).await["affinity"], Value::Null);
    }

    async fn a_log_agent(&mut self) {
        self.apply("Let one log agent").await;
        let (logging, other) = (self.fixture.daemon_set("logging").await, self.fixture.daemon_set("other").await);
        for set in [&logging, &other] {
            set.create_with(json!({"tolerations": [{"operator": "Exists"}]})).await;
        }
        logging.runs_on(&NODES).await;
        other.runs_on(&["batch", "blog", "shared", "spot"]).await;
    }

    async fn on_call(&mut self) {
        self.apply("Let the on-call engineer").await;
        let cluster = &self.fixture.cluster;
        let rules = json!([{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["create", "get"]}]);
        cluster.grant("ann", rules).await;
        let (on_call, off_duty) = (cluster.user("ann", &["oncall", "staff"]), cluster.user("ann", &["staff"]));
        let debug = async |user: &User| {
            let command = ["debug", "node/batch", "-n", "shop", "--image=example.invalid/tools", "--profile=general"];
            cluster.kubectl(command).flag("--kubeconfig", user.kubeconfig()).run().await
        };
        debug(&on_call).await.success();
        let refused = debug(&off_duty).await;
        assert!(refused.stderr.contains("PlacementPolicy tenants does not allow tolerating *"), "{refused}");

        // The scheduler's binding does not show who asked for the pod.
        let scheduled =
            on_call.api().create(pod("shop", "probe").pod_spec(json!({"nodeSelector": {"pool": "batch"}}))).await;
        assert_eq!(self.node_of(&scheduled.key()).await, "batch");

        let expires = json!([{"op": "replace", "path": "/spec/exceptions/0/expires", "value": tenancy::in_seconds(2)}]);
        self.api().patch(POLICY, "tenants", expires).await;
        let debug = || try_pod(on_call.api(), "shop", json!({"nodeName": "batch"}));
        let refusal = eventually_refused("node batch does not match", debug).await;
        assert!(refusal.message.contains("The exception in PlacementPolicy tenants expired at"), "{refusal}");
    }

    async fn one_rule(&mut self) {
        self.apply("One rule for 300 tenants").await;
        for tenant in ["shop", "blog"] {
            assert_eq!(self.schedule(pod(tenant, "own")).await, tenant);
            assert_refused(try_pod(self.api(), "default", json!({"nodeName": tenant})), &["own-pools reserves"]).await;
        }
        try_pod(self.api(), "default", json!({"nodeName": "shared"})).await;
        self.api().create(namespace("unlabelled").label("tier", "tenant")).await;
        let fix = "kubectl label namespace unlabelled tenant=VALUE";
        assert_refused(try_pod(self.api(), "unlabelled", json!({})), &["lacks the label tenant", fix]).await;
    }

    async fn tainted_nodes(&mut self) {
        self.apply("GPU nodes for one team").await;
        assert_eq!(tolerated(&admitted(self.api(), "ml", json!({})).await), ["nvidia.com/gpu"]);
        let asking = try_pod(self.api(), "shop", json!({"tolerations": [exists("nvidia.com/gpu")]}));
        assert_refused(asking, &["no-gpu denies"]).await;

        self.apply("Spot nodes only").await;
        assert_eq!(self.schedule(pod("ml", "training")).await, "spot");
    }
}
