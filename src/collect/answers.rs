//! Puts one question, to the place that it names.

use std::sync::Arc;
use std::time::Duration;

use joinctl_core::facts::Purpose;
use joinctl_core::facts::host::probes;
use joinctl_core::facts::question::{Answer, Place, Question};
use joinctl_reach::{Exec, Local, Vantage, walk};

use super::Visit;

const CONSOLE_BYTES: usize = 512 << 10;

impl Visit<'_> {
    pub(super) async fn answer(&self, question: &Question, purpose: Purpose) -> Answer {
        self.try_answer(question, purpose).await.unwrap_or_else(Answer::Unknown)
    }

    async fn try_answer(&self, question: &Question, purpose: Purpose) -> Result<Answer, String> {
        let api = || self.collector.api.as_deref().map_err(String::clone);
        let from_api = match question {
            Question::Walk { from: Place::Vantage(name), walk: asked } => {
                self.progress.detail('$', &format!("(from {name}, dial {})", asked.url));
                return Box::pin(self.platforms()?.walk(name, asked)).await.map(Answer::Walked);
            }
            Question::Vm(id) => {
                self.progress.waiting(format!("asking {} about its VM", id.cloud.name()));
                return Box::pin(self.platforms()?.clouds.vm(id)).await.map(|vm| Answer::Vm(vm.into()));
            }
            Question::Console(id) => {
                return Box::pin(self.platforms()?.clouds.console(id, CONSOLE_BYTES)).await.map(Answer::Output);
            }
            Question::PodsOf { app } => api()?.ask_pods_of(app).await,
            Question::RancherLog => api()?.rancher_refusals().await.map(Answer::Output),
            Question::Walk { from, walk: asked } => {
                let place = self.place(from).await?;
                self.progress.detail('$', &format!("(from {}, dial {})", place.name(), asked.url));
                return Ok(Answer::Walked(walk(&*place, asked).await));
            }
            Question::Peer { node, address } => return self.peer(node, *address, purpose).await.map(Answer::Peer),
            Question::Kubelet { node } => api()?.ask_kubelet(node).await,
            Question::Workload { node } => api()?.ask_workload(node).await,
            Question::Usage { node } => api()?.ask_usage(node).await,
            Question::Record { node } => {
                let recorded = api()?.recorded_machine(node).await;
                recorded.map(|machine| {
                    Answer::Output(machine.map(|machine| serde_json::json!(machine).to_string()).unwrap_or_default())
                })
            }
            Question::Policies => api()?.ask_policies().await,
            Question::FarPods => api()?.ask_far_pods().await,
            _ => return self.by_script(question).await,
        };
        from_api.map_err(|error| error.message)
    }

    async fn by_script(&self, question: &Question) -> Result<Answer, String> {
        let (from, script) = probes::script(question).ok_or("there is no script for it")?;
        self.progress.detail('$', &script);
        let exec = Exec {
            as_root: from == Place::Host,
            max_output: 1 << 20,
            ..Exec::new(script).deadline(Duration::from_secs(7))
        };
        let output = self.place(&from).await?.exec(exec).await.map_err(|error| error.to_string())?;
        Ok(probes::read(question, &output.stdout))
    }

    async fn place(&self, place: &Place) -> Result<Arc<dyn Vantage>, String> {
        let found = match place {
            Place::Here => Some(Arc::new(Local) as _),
            Place::Host => self.host(),
            Place::Vantage(name) => Some(Box::pin(self.platforms()?.session(name)).await? as _),
            Place::Jump(index) => self.reached.borrow().jumps.get(*index).cloned().map(|session| session as _),
            Place::Peer(node) => self.collector.peers.session(node).map(|session| session as _),
        };
        found.ok_or_else(|| "there is no login there".to_owned())
    }
}
