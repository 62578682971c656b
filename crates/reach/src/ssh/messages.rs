//! Shows the user the banners and instructions that a server or a ProxyCommand sends during a login.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::Display;
use super::settings::HostSettings;
use super::timer::LoginTimer;
use crate::util::lock;

/// Room for a long banner and a QR code.
const MAX_CHARS: usize = 32 << 10;
const MAX_REMEMBERED_BANNERS: usize = 64;

/// The banners that have been shown. A fleet usually has one for all its hosts.
pub type ShownBanners = Arc<Mutex<HashSet<String>>>;

/// For one login.
#[derive(Clone)]
pub struct Messages {
    pub timer: LoginTimer,
    display: Option<Arc<dyn Display>>,
    host: String,
    shows_banners: bool,
    banners: ShownBanners,
    chars_shown: Arc<AtomicUsize>,
}

impl Messages {
    pub fn new(
        display: Option<Arc<dyn Display>>,
        settings: &HostSettings,
        timer: LoginTimer,
        banners: ShownBanners,
    ) -> Self {
        let host = settings.alias.clone();
        Self { timer, display, host, shows_banners: !settings.is_quiet, banners, chars_shown: Arc::default() }
    }

    pub fn show(&self, text: &str) {
        let Some(display) = &self.display else { return };
        let room = MAX_CHARS.saturating_sub(self.chars_shown.fetch_add(text.chars().count(), Ordering::Relaxed));
        let text: String = text.trim_end().trim_start_matches(['\r', '\n']).chars().take(room).collect();
        if !text.is_empty() {
            self.extend_timeout_for_url(&text);
            display.show(&self.host, &text);
        }
    }

    pub fn show_banner(&self, text: &str) {
        if self.display.is_none() || !self.shows_banners {
            return;
        }
        let text: String = text.chars().take(MAX_CHARS).collect();
        let mut banners = lock(&self.banners);
        if banners.len() >= MAX_REMEMBERED_BANNERS {
            banners.clear();
        }
        if banners.insert(text.clone()) {
            self.show(&text);
        } else {
            self.extend_timeout_for_url(&text);
        }
    }

    /// The other side may now be waiting for the user to sign in with a browser.
    fn extend_timeout_for_url(&self, text: &str) {
        if text.contains("https://") || text.contains("http://") {
            self.timer.extend();
        }
    }
}
