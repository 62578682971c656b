//! Limits on how often something is done.

use std::collections::HashMap;

/// Allows a burst, and then one in each period.
#[derive(Debug)]
pub struct RateLimit {
    burst: i64,
    period: i64,
    full_at: i64,
}

impl RateLimit {
    pub fn new(burst: i64, period: i64) -> Self {
        Self { burst, period, full_at: 0 }
    }

    pub fn try_acquire(&mut self, now: i64) -> bool {
        let full_at = self.full_at.max(now) + self.period;
        let is_allowed = full_at - now <= self.burst * self.period;
        if is_allowed {
            self.full_at = full_at;
        }
        is_allowed
    }
}

/// Allows each key once in a period.
#[derive(Debug)]
pub struct Cooldowns {
    period: i64,
    ends: HashMap<String, i64>,
}

impl Cooldowns {
    pub fn new(period: i64) -> Self {
        Self { period, ends: HashMap::new() }
    }

    pub fn is_active(&self, key: &str, now: i64) -> bool {
        self.ends.get(key).is_some_and(|end| *end > now)
    }

    pub fn try_acquire(&mut self, key: String, now: i64) -> bool {
        if self.is_active(&key, now) {
            return false;
        }
        self.ends.retain(|_, end| *end > now);
        self.ends.insert(key, now + self.period);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_allows_a_burst_and_then_one_in_each_period() {
        let mut limit = RateLimit::new(2, 10);
        let allowed = [100, 100, 100, 109, 110, 110].map(|now| limit.try_acquire(now));
        assert_eq!(allowed, [true, true, false, false, true, false]);
    }

    #[test]
    fn each_key_has_its_own_cooldown() {
        let mut cooldowns = Cooldowns::new(10);
        let attempts = [("a", 100), ("b", 101), ("a", 109), ("a", 110), ("b", 110)];
        let allowed = attempts.map(|(key, now)| cooldowns.try_acquire(key.to_owned(), now));
        assert_eq!(allowed, [true, true, false, true, false]);
    }
}
