//! The engine as another program uses it: from any thread, with no terminal, and with typed results.
#![cfg(test)]

use std::net::TcpListener;
use std::sync::Arc;

use async_trait::async_trait;
use joinctl_engine::api::{ApiClient, KubeconfigSource};
use joinctl_engine::confirm::{Change, Confirm};
use joinctl_engine::fleet::{Fleet, HostRef};
use joinctl_engine::ops::add::{AddConfig, NewNode};
use joinctl_engine::ops::cloud_init::UserDataConfig;
use joinctl_engine::ops::create::CreateConfig;
use joinctl_engine::ops::remove::RemoveConfig;
use joinctl_engine::ops::scope::Scope;
use joinctl_engine::ops::tunnel::{TunnelConfig, TunnelSelector};
use joinctl_engine::ops::{self, OutcomeKind, RunMode};
use joinctl_engine::progress::NoProgress;
use joinctl_engine::{CancellationToken, Context, Error, Transport};
use joinctl_model::report::Status;
use joinctl_model::spec::NodeSpec;
use serde_json::json;

struct Decline;

#[async_trait]
impl Confirm for Decline {
    fn is_interactive(&self) -> bool {
        false
    }

    async fn confirm(&self, _: Change<'_>) -> bool {
        false
    }
}

/// Its API server is a port on loopback on which nothing listens.
async fn context() -> Context {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{closed}")}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let api = ApiClient::connect(&KubeconfigSource { file: Some(file.path().into()), context: None }, None).await;
    Context {
        transport: Transport::None,
        api: Ok(Arc::new(api.unwrap())),
        progress: Arc::new(NoProgress),
        confirm: Arc::new(Decline),
        cancel: CancellationToken::new(),
    }
}

fn host() -> HostRef {
    HostRef::named("w1".to_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_cannot_be_read_is_an_error_for_add_and_unknown_for_a_diagnosis() {
    let cx = context().await;
    let task = tokio::spawn(async move {
        let spec: NodeSpec = serde_json::from_value(json!({"labels": {"tier": "web"}})).unwrap();
        let added = ops::add::add(&cx, vec![NewNode { host: host(), spec }], &AddConfig::default()).await;
        let scope = Scope { fleet: Fleet { chosen: vec![host()], known: Vec::new() }, ..Scope::default() };
        (added, ops::diagnose::diagnose(&cx, &scope).await)
    });
    let (added, diagnosed) = task.await.unwrap();
    assert!(matches!(added, Err(Error::ClusterUnreadable(reason)) if reason.contains("cannot reach the API server")));
    assert_eq!(diagnosed.unwrap().hosts[0].status, Status::Unknown);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_removal_is_interrupted() {
    let cx = context().await;
    cx.cancel.cancel();
    let task = tokio::spawn(async move { ops::remove::remove(&cx, &[host()], &RemoveConfig::default()).await });
    assert_eq!(task.await.unwrap().unwrap()[0].kind, OutcomeKind::Interrupted);
}

/// This compiles only while the other operations can be spawned too.
#[expect(dead_code, reason = "it is a check by the compiler")]
fn the_others_are_send(cx: &Context, create: CreateConfig, tunnel: &TunnelConfig, user_data: &UserDataConfig) {
    fn is_send(_: impl Send) {}
    let scope = Scope::default();
    is_send(ops::create::create(cx, Vec::new(), create));
    is_send(ops::fix::fix(cx, &scope));
    is_send(ops::dump::dump(cx, &scope, None));
    is_send(ops::cloud_init::user_data(cx, NodeSpec::default(), user_data));
    is_send(ops::tunnel::up(cx, tunnel, RunMode::Apply));
    is_send(ops::tunnel::status(cx, &TunnelSelector::default()));
    is_send(ops::tunnel::down(cx, &TunnelSelector::default()));
}
