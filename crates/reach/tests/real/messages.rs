//! What a server or a ProxyCommand tells the user during a login.

use std::sync::{Arc, Mutex};

use joinctl_model::facts::ssh::SshFailure;
use joinctl_reach::{Connector, Display, SshOptions};

use crate::host::{PASSWORD, User, failure, logged_in, login};

const SECOND_FACTOR: &str = "KbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive";

#[derive(Default)]
struct Screen(Mutex<Vec<String>>);

impl Screen {
    fn on(self: &Arc<Self>, options: SshOptions) -> SshOptions {
        SshOptions { display: Some(self.clone()), ..options }
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Display for Screen {
    fn show(&self, host: &str, text: &str) {
        self.0.lock().unwrap().push(format!("{host}: {text}"));
    }
}

#[tokio::test]
async fn a_banner_is_shown_once_unless_ssh_config_wants_quiet() {
    let host = host!("Banner DIR/banner", "printf 'Sign in at\\nhttps://login.test/a\\n' > banner");
    let screen = Arc::new(Screen::default());
    let connector = Connector::new(screen.on(host.options("")));
    for _ in 0..2 {
        logged_in(connector.login(&"node".parse().unwrap()).await);
    }
    assert_eq!(screen.take(), ["node: Sign in at\nhttps://login.test/a"]);
    logged_in(login(screen.on(host.options("LogLevel ERROR")), "node").await);
    assert_eq!(screen.take(), [""; 0]);
}

#[tokio::test]
async fn a_second_factor_that_asks_nothing_needs_no_terminal_and_its_instructions_are_shown() {
    let pam = "printf 'auth optional pam_echo.so Approve the push\\nauth required pam_permit.so\\n\
               account required pam_permit.so\\nsession required pam_permit.so\\n' > /etc/pam.d/sshd";
    let host = host!(SECOND_FACTOR, pam);
    let screen = Arc::new(Screen::default());
    logged_in(login(screen.on(host.options("")), "node").await);
    assert_eq!(screen.take(), ["node: Approve the push"]);

    let unexpected =
        Connector::new(screen.on(host.options(""))).non_interactive().login(&"node".parse().unwrap()).await;
    assert!(matches!(failure(unexpected), SshFailure::LoginRefused { .. }));
    let batch = login(screen.on(host.options("BatchMode yes")), "node").await;
    assert!(matches!(failure(batch), SshFailure::LoginRefused { .. }));
}

#[tokio::test]
async fn a_menu_keeps_its_lines_and_a_question_that_nobody_can_answer_gets_no_answer() {
    let pam =
        "printf '1. Push\\n2. Call\\n' > menu; sed -i \"1i auth optional pam_echo.so file=$PWD/menu\" /etc/pam.d/sshd";
    let host = host!(SECOND_FACTOR, pam);
    let screen = Arc::new(Screen::default());
    let refused = failure(login(screen.on(host.options("")), "node").await);
    assert!(format!("{refused:?}").contains("no answer was given"), "{refused:?}");
    assert!(!host.read("log").contains("Failed keyboard-interactive"), "{}", host.read("log"));

    screen.take();
    let user = User::answering(&[PASSWORD]);
    logged_in(login(user.at(screen.on(host.options(""))), "node").await);
    assert_eq!(screen.take(), ["node: 1. Push\n2. Call"]);
    assert_eq!(user.asked(), ["(ops@node) Password: "]);
}

/// The command goes on only once its message has been seen.
#[tokio::test]
async fn what_a_proxy_command_prints_is_shown_while_it_waits() {
    struct Tapper(std::path::PathBuf);
    impl Display for Tapper {
        fn show(&self, _: &str, text: &str) {
            std::fs::write(&self.0, text).unwrap();
        }
    }
    let host = host!();
    let script = "printf 'Tap your key' >&2
        for _ in $(seq 300); do [ -s \"$1\" ] && exec ssh -F \"$2\" -W \"$3\" 127.0.0.1; sleep 0.1; done";
    std::fs::write(host.path("proxy"), script).unwrap();
    let options = host.options("Host node\nProxyCommand sh DIR/proxy DIR/seen DIR/ssh_config %h:%p");
    logged_in(login(SshOptions { display: Some(Arc::new(Tapper(host.path("seen")))), ..options }, "node").await);
    assert_eq!(host.read("seen"), "Tap your key");
}
