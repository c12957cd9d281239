//! The subscription is turned off.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::sql;
use crate::answers::remedy::Remedy;
use crate::backends::postgres::inspect::rows::Subscription;
use crate::results::observation::Cause;

pub struct SubscriptionDisabled<'a>(&'a Subscription);

impl<'a> SubscriptionDisabled<'a> {
    pub fn find(subscription: &'a Subscription) -> Option<Self> {
        (!subscription.is_enabled).then_some(Self(subscription))
    }
}

impl Finding for SubscriptionDisabled<'_> {
    const CAUSE: Cause = Cause::SubscriptionDisabled;
    const MEANING: &'static str = "Someone disabled the subscription, or `disable_on_error` did. \
                                   Its slot keeps the publisher's WAL meanwhile.";

    fn evidence(&self) -> String {
        match self.0.apply_errors.max(self.0.sync_errors) {
            Some(1..) => "The subscription is disabled, and has had errors.".to_owned(),
            _ => "The subscription is disabled.".to_owned(),
        }
    }

    fn remedy(&self) -> Remedy {
        let Subscription { name, database, .. } = self.0;
        let remedy = Remedy::say(format!(
            "Mend any error that the subscriber's log shows. Then, unless it is off for a reason, \
             enable it in the database {database}."
        ));
        let enable = format!(
            "ALTER SUBSCRIPTION {} ENABLE;  -- on the subscriber",
            sql::identifier(name)
        );
        match sql::connect_to(database) {
            Some(connect) => remedy.line(connect).line(enable),
            None => remedy,
        }
    }
}
