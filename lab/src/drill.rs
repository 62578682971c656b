//! Breaks a host in one way after another, and holds `joinctl why` to the right answer each time.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::outcome::list;
use crate::shell::{LAB, quote};
use crate::wait::deadline_after;
use crate::{Host, Outcome};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/files");
/// Long enough for a Node to turn NotReady.
const SYMPTOM_TIME: Duration = Duration::from_secs(75);

pub struct Drill {
    pub host: Host,
    arguments: String,
    /// What comes before `joinctl`.
    environment: String,
}

impl Drill {
    pub fn on(host: Host) -> Self {
        Self { host, arguments: "$N".to_owned(), environment: String::new() }
    }

    #[track_caller]
    pub fn fresh() -> Self {
        Self::on(Host::boot())
    }

    /// With containerd and kubeadm installed by hand.
    #[track_caller]
    pub fn prepared() -> Self {
        let drill = Self::fresh();
        drill.host.prepare();
        drill
    }

    /// Joined without joinctl.
    #[track_caller]
    pub fn joined() -> Self {
        Self::prepared().join()
    }

    /// Joins a prepared host without joinctl.
    #[track_caller]
    pub fn join(self) -> Self {
        self.stage(r#"node "$(join_command)""#);
        self.host.desk_until(
            "kubectl wait --for condition=Ready node/$N --timeout 20s
            test $(kubectl wait -n kube-system --for condition=Ready pod --field-selector spec.nodeName=$N | wc -l) = 2",
        );
        self
    }

    /// What follows `joinctl why`, from now on.
    pub fn with(&mut self, arguments: &str) -> &Self {
        self.arguments = arguments.to_owned();
        self
    }

    pub fn without_kubeconfig(&mut self) -> &mut Self {
        self.under("KUBECONFIG=/nonexistent")
    }

    /// More variables for joinctl, from now on.
    pub fn under(&mut self, variables: &str) -> &mut Self {
        self.environment = format!("{} {variables}", self.environment);
        self
    }

    /// Runs a `joinctl ...` line with those variables.
    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.host.run(&format!("{} {line}", self.environment))
    }

    /// Runs shell that may use the helpers of `lab/files/drill.sh`.
    #[track_caller]
    pub fn stage(&self, script: &str) -> String {
        self.host.desk(&format!("LAB={} FILES={}\n. \"$FILES/drill.sh\"\n{script}", quote(LAB), quote(FILES)))
    }

    /// `expected` is every blocker, as `cause` or `cause link`, and warnings that must show, as `!cause`; with commas between.
    #[track_caller]
    pub fn fault(&self, name: &str, script: &str, expected: &str) -> Fault<'_> {
        self.stage(script);
        let outcome = self.expect(name, expected, expected);
        if let Some(folder) = std::env::var("JOINCTL_RECORD").ok().filter(|folder| !folder.is_empty()) {
            self.record(&folder, name, expected);
        }
        Fault { drill: self, name: name.to_owned(), expected: expected.to_owned(), outcome }
    }

    /// Something odd that is no fault: the first answer has to be right.
    #[track_caller]
    pub fn oddity(&self, name: &str, script: &str) -> Fault<'_> {
        self.stage(script);
        let outcome = self.why();
        assert!(is_right(&outcome, ""), "{name} is healthy\n{outcome}");
        self.fault(name, "", "")
    }

    #[track_caller]
    pub fn why(&self) -> Outcome {
        self.run(&format!("joinctl why {} -o json", self.arguments))
    }

    /// Symptoms take a while to show and to pass. Meanwhile, no cause outside `tolerated` may be called confirmed.
    #[track_caller]
    fn expect(&self, name: &str, expected: &str, tolerated: &str) -> Outcome {
        let give_up = deadline_after(SYMPTOM_TIME);
        loop {
            let outcome = self.why();
            let is_misleading = |finding: &Value| {
                finding["severity"] == "blocker"
                    && finding["confidence"] == "confirmed"
                    && !tolerated.contains(finding["cause"].as_str().unwrap())
            };
            assert!(
                !findings(&outcome).iter().any(is_misleading),
                "{name}: a wrong cause is confirmed, not {tolerated}\n{outcome}"
            );
            if is_right(&outcome, expected) {
                return outcome;
            }
            assert!(Instant::now() < give_up, "{name}: wanted [{expected}]\n{outcome}");
            std::thread::sleep(Duration::from_millis(1500));
        }
    }

    /// Saves the raw facts, which the fast tests of `core` can import.
    #[track_caller]
    fn record(&self, folder: &str, name: &str, expected: &str) {
        let replay = || {
            self.host.desk("rm -f $T/b.tar.gz");
            self.run(&format!("joinctl dump {} -f $T/b.tar.gz", self.arguments));
            self.host.run("joinctl why --from $T/b.tar.gz -o json")
        };
        // A service that keeps exiting can be caught in the moment that it runs.
        let replayed = Some(replay()).filter(|replayed| is_right(replayed, expected)).unwrap_or_else(replay);
        assert!(is_right(&replayed, expected), "{name}: the bundle does not give [{expected}]\n{replayed}");
        let folder = quote(folder);
        self.host.desk(&format!(
            "mkdir -p {folder}
            tar -xOf $T/b.tar.gz --wildcards '*/facts.json' >{folder}/{name}.json"
        ));
    }
}

#[track_caller]
fn findings(outcome: &Outcome) -> Vec<Value> {
    list(&outcome.host()["findings"])
}

#[track_caller]
fn is_right(outcome: &Outcome, expected: &str) -> bool {
    let fits = |finding: &Value, wanted: &str| {
        let severity = if wanted.starts_with('!') { "warning" } else { "blocker" };
        let mut words = wanted.trim_start_matches('!').split(' ');
        let is_whole = !list(&finding["evidence"]).is_empty() && !list(&finding["fix"]).is_empty();
        is_whole
            && finding["severity"] == severity
            && finding["cause"].as_str() == words.next()
            && words.all(|link| finding["link"] == link)
    };
    let (wanted, found): (Vec<_>, _) =
        (expected.split(", ").filter(|one| !one.is_empty()).collect(), findings(outcome));
    let blockers = wanted.iter().filter(|one| !one.starts_with('!')).count();
    outcome.code == Some(blockers.min(1) as i32)
        && found.iter().filter(|finding| finding["severity"] == "blocker").count() == blockers
        && wanted.iter().all(|one| found.iter().any(|finding| fits(finding, one)))
}

/// A fault that is in place, and has been named.
pub struct Fault<'a> {
    drill: &'a Drill,
    name: String,
    expected: String,
    outcome: Outcome,
}

impl Fault<'_> {
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        self.outcome.says(text);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        self.outcome.never_says(text);
        self
    }

    #[track_caller]
    pub fn is(self, confidence: &str) -> Self {
        assert_eq!(findings(&self.outcome)[0]["confidence"], confidence, "{}\n{}", self.name, self.outcome);
        self
    }

    /// The commands of the first finding's fix.
    #[track_caller]
    pub fn commands(&self) -> String {
        let fixes = list(&findings(&self.outcome)[0]["fix"]);
        fixes.iter().filter_map(|fix| fix["command"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// Once fixed, a fault is none, whatever the logs still say.
    #[track_caller]
    pub fn undo(self, script: &str) {
        self.drill.stage(script);
        self.drill.expect(&format!("{}, undone", self.name), "", &self.expected);
    }

    /// `--fix` fixes it, and says so.
    #[track_caller]
    pub fn fix(self) {
        let fixed = self.drill.host.run(&format!("joinctl why {} --fix --yes -o json", self.drill.arguments));
        assert!(is_right(&fixed, "") && !fixed.step_names().is_empty(), "{} was not fixed\n{fixed}", self.name);
        fixed.says("Fixed, as");
        self.undo("");
    }
}
