//! One request to a model and its answer, whatever carries them: admitted, read, judged and recorded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cerco_core::event::{Resource, Rules, Verdict};
use cerco_core::story::{self, Call, Fate, Outcome, Step};
use cerco_core::{Action, Builtin};
use cerco_model::{
    Api, Editable, Edits, HostedTool, Named, Notice, RawCall, Reply, Request, Spent, Tool,
    Unreadable,
};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::route::Route;
use crate::lock;
use crate::models::Share;
use crate::proxy::connection::Connection;
use crate::run::{Pending, Refusal};

/// How long a call waits for the checkpoint before its prompt, and for the one after earlier calls.
const PROMPT_WAIT: Duration = Duration::from_secs(60);
const STEP_WAIT: Duration = Duration::from_secs(1);

/// It is recorded and charged when it ends, or is dropped.
pub(super) struct Turn {
    connection: Arc<Connection>,
    /// None once it is recorded.
    record: Option<story::Turn>,
    began: Instant,
    share: Share,
    asked: Option<Request>,
    /// Whether the server may have had the whole request.
    is_sent: bool,
    pub(super) reply: Reply,
    holds_calls: bool,
    checkpoint: Option<(JoinHandle<()>, Duration)>,
}

/// How an answer ends.
pub(super) enum Ending {
    /// With these events.
    Passed(Vec<Vec<u8>>),
    /// The events before the notice, the notice, and the calls that it takes the place of.
    Denied(Vec<Vec<u8>>, Box<Notice>, Vec<RawCall>),
}

fn short(text: &str) -> String {
    text[..text.floor_char_boundary(Call::LONGEST_NAME)].into()
}

impl Turn {
    /// Waits until the budget lets it go.
    pub(super) async fn begin(
        connection: &Arc<Connection>,
        route: &Route,
    ) -> Result<Self, Refusal> {
        let run = &connection.run;
        let admitted = run.models.meter.admit().await;
        let record = story::Turn {
            number: lock(&run.models.knowledge().conversations).next_turn(),
            api: route.api.map(Api::name).unwrap_or_default().into(),
            host: route.host.clone(),
            model: short(&route.model),
            subscription: route.is_subscription,
            ..story::Turn::default()
        };
        let (share, refusal) = admitted.map_or_else(|why| (None, Some(why)), |share| (share, None));
        let mut turn = Self {
            connection: connection.clone(),
            record: Some(record),
            began: Instant::now(),
            share,
            asked: None,
            is_sent: false,
            reply: Reply::new(route.api.unwrap_or(Api::Messages), Edits::default()),
            holds_calls: run.kernel.policy().0.has_tool_rules(),
            checkpoint: None,
        };
        match refusal {
            Some(why) => Err(turn.refuse(Builtin::Budget, why)),
            None => Ok(turn),
        }
    }

    /// Whether the whole request is needed before any of it is sent.
    pub(super) fn may_edit(&self, api: Api) -> bool {
        self.holds_calls || (api == Api::ChatCompletions && self.has_budget())
    }

    pub(super) fn holds_calls(&self) -> bool {
        self.holds_calls
    }

    fn has_budget(&self) -> bool {
        self.connection.run.models.settings.has_budget()
    }

    /// Ends it as `outcome`, for this reason.
    pub(super) fn end_as(&mut self, outcome: Outcome, reason: &str) {
        if let Some(record) = &mut self.record {
            (record.outcome, record.reason) = (outcome, short(reason));
        }
        self.finish();
    }

    fn refuse(&mut self, rule: Builtin, why: String) -> Refusal {
        self.connection.run.note(
            &self.connection.origin,
            &why,
            Verdict::Deny,
            Rules::Builtin(rule),
        );
        self.end_as(Outcome::Refused, &why);
        Refusal(why)
    }

    /// Takes a request that can't be read, which goes on only if nothing depends on that.
    pub(super) fn pass_unread(&mut self, why: &str) -> Result<(), Refusal> {
        if self.has_budget() {
            return Err(
                self.refuse(Builtin::Budget, format!("{why}, so under a budget it was not sent"))
            );
        } else if self.holds_calls && !self.connection.run.kernel.state().audit() {
            return Err(self.refuse(
                Builtin::Unreadable,
                format!("{why}, so under rules on tools it was not sent"),
            ));
        }
        self.record.iter_mut().for_each(|record| record.reason = why.into());
        self.is_sent = true;
        Ok(())
    }

    /// Takes the request. Call it before the last of that is sent.
    pub(super) fn ask(&mut self, request: Result<Request, &'static str>) -> Result<(), Refusal> {
        let request = match request {
            Ok(request) if request.is_background => {
                return self.pass_unread("the answer is to be fetched later");
            }
            Ok(request) => request,
            Err(why) => return self.pass_unread(why),
        };
        let connection = self.connection.clone();
        let (run, origin) = (&connection.run, &connection.origin);
        let (knowledge, model) = (run.models.knowledge(), short(&request.model));
        self.record.iter_mut().for_each(|record| record.model.clone_from(&model));
        if run.models.meter.counts_dollars() && !knowledge.prices.knows(&model, &request.tiers) {
            let tiers: String =
                request.tiers.iter().map(|tier| format!(" ({})", short(tier))).collect();
            let why = format!(
                "no price is known for {model:?}{tiers}, so under a budget in dollars this request was not sent; \
                 give one in ~/.config/cerco/settings.toml, or set the budget in tokens"
            );
            return Err(self.refuse(Builtin::Budget, why));
        }
        let placed = lock(&knowledge.conversations).place(origin.process.pid, &request);
        self.record.iter_mut().for_each(|record| record.thread = placed.thread);
        placed.ended.iter().for_each(|&call| run.tell(origin.process, Step::Result { call }));
        let prompt = placed.prompt.as_ref().map(|prompt| prompt.number);
        placed.prompt.into_iter().for_each(|prompt| run.tell(origin.process, Step::Prompt(prompt)));
        // It is taken while the model thinks.
        let accounts = run
            .models
            .meter
            .accounts
            .get()
            .filter(|_| prompt.is_some() || !placed.ended.is_empty());
        self.checkpoint = accounts.cloned().map(|accounts| {
            let patience = if prompt.is_some() { PROMPT_WAIT } else { STEP_WAIT };
            (tokio::task::spawn_blocking(move || accounts.checkpoint(prompt)), patience)
        });
        (self.asked, self.is_sent) = (Some(request), true);
        Ok(())
    }

    /// Takes the request of a turn that goes on from `earlier`.
    pub(super) fn follow(&mut self, earlier: &mut Self, thread: story::Thread) {
        (self.asked, self.is_sent) = (earlier.asked.take(), true);
        if let Some((record, asked)) = self.record.as_mut().zip(self.asked.as_ref()) {
            (record.thread, record.model) = (thread, short(&asked.model));
        }
    }

    pub(super) fn thread(&self) -> story::Thread {
        self.record.as_ref().map(|record| record.thread).unwrap_or_default()
    }

    /// Makes the changes that the budget and the rules need. Gives those that the answer then needs,
    /// and whether it made any.
    pub(super) fn edit(&self, request: &mut Editable) -> (Edits, bool) {
        let drops_usage = self.has_budget() && self.asked.as_ref().is_some_and(|it| it.omits_usage);
        if drops_usage {
            request.ask_for_usage();
        }
        let has_fewer_tools = self.holds_calls && request.keep_hosted(|tool| self.may_offer(tool));
        let conversations = &self.connection.run.models.knowledge().conversations;
        let has_changed = lock(conversations).resolve_alias(request) || has_fewer_tools;
        (Edits { holds_calls: self.holds_calls, drops_usage }, drops_usage || has_changed)
    }

    /// The provider runs such a tool unseen, so it is judged as it is offered.
    fn may_offer(&self, tool: HostedTool<'_>) -> bool {
        let run = &self.connection.run;
        let mut pending = self.decide(&match tool {
            HostedTool::Named(name) => Tool { server: String::new(), name: short(name) },
            HostedTool::Server(server) => Tool { server: short(server), name: "*".into() },
        });
        if let HostedTool::Server(server) = tool {
            let policy = run.kernel.policy().0;
            let rules =
                Vec::from_iter(policy.rules_on_server(server).iter().map(|it| it.id.clone()));
            if !rules.is_empty() {
                pending.decision.verdict = run.kernel.state().verdict(false, false);
                pending.decision.rules = Rules::Named(rules);
            }
        }
        let is_news = !pending.allowed() || pending.decision.gained != 0;
        !is_news || run.enact_once(&pending).is_ok()
    }

    fn decide(&self, Tool { server, name }: &Tool) -> Pending {
        let resource = Resource::Tool { server: server.clone(), name: name.clone() };
        self.connection.run.decide(&self.connection.origin, Action::Tool, resource)
    }

    /// Takes more of the answer, and gives what [`Reply::push`] does.
    pub(super) async fn push(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Refusal> {
        let ready = self.reply.push(bytes).map_err(|why| self.give_up(why))?;
        let calls = if self.holds_calls { Vec::new() } else { self.reply.take_calls() };
        if !calls.is_empty() || self.reply.answer.has_ended {
            self.await_checkpoint().await;
        }
        // Rules that came after the request can only break the answer off.
        self.judge(&calls).map_or(Ok(ready), |text| Err(Refusal(text)))
    }

    /// Call it when the answer has ended. It records the turn.
    pub(super) async fn end(&mut self) -> Result<Ending, Refusal> {
        let ready = Vec::from_iter(self.reply.end().map_err(|why| self.give_up(why))?);
        self.await_checkpoint().await;
        let calls = self.reply.take_calls();
        let denial = self.judge(&calls);
        self.finish();
        match denial {
            None => Ok(Ending::Passed([ready, self.reply.release()].concat())),
            Some(text) if self.holds_calls => {
                Ok(Ending::Denied(ready, self.reply.replace(text).into(), calls))
            }
            Some(text) => Err(Refusal(text)),
        }
    }

    pub(super) fn give_up(&mut self, Unreadable(why): Unreadable) -> Refusal {
        let why = format!("{why}, so under rules on tools it was not passed on");
        self.connection.run.note(
            &self.connection.origin,
            &why,
            Verdict::Deny,
            Rules::Builtin(Builtin::Unreadable),
        );
        self.end_as(Outcome::Unread, &why);
        Refusal(why)
    }

    async fn await_checkpoint(&mut self) {
        if let Some((taken, patience)) = self.checkpoint.take() {
            let _ = timeout(patience, taken).await;
        }
    }

    /// Records `calls`. If any is denied, none goes on, and this gives the words for the model.
    fn judge(&self, calls: &[RawCall]) -> Option<String> {
        let (run, origin) = (&self.connection.run, &self.connection.origin);
        let (knowledge, record) = (run.models.knowledge(), self.record.as_ref()?);
        let named = calls
            .iter()
            .flat_map(|raw| knowledge.tools.name(raw).into_iter().map(move |it| (raw, it)));
        let judged = Vec::from_iter(
            named.map(|(raw, named)| (raw, self.decide_call(raw, &named), named.call)),
        );
        let is_denied = |pending: &Pending| pending.decision.verdict == Verdict::Deny;
        let (has_denial, mut reasons) = (judged.iter().any(|it| is_denied(&it.1)), Vec::new());
        for (raw, pending, call) in judged {
            let fate = match () {
                () if raw.is_hosted => Fate::Hosted,
                () if is_denied(&pending) => Fate::Denied,
                () if has_denial => Fate::Withheld,
                () => Fate::Passed,
            };
            let mut call = Call { turn: record.number, thread: record.thread, fate, ..call };
            lock(&knowledge.conversations).add_call(&mut call, raw);
            let name = story::tool_name(&call.server, &call.tool);
            run.tell(origin.process, Step::Call(call));
            if fate != Fate::Withheld
                && let Err(Refusal(why)) = run.enact(&pending)
            {
                reasons.push(format!(
                    "The call of the tool {name:?} was {}.",
                    why.trim_end_matches('.')
                ));
            }
        }
        (!reasons.is_empty()).then(|| {
            reasons.dedup();
            let reasons = reasons[..reasons.len().min(8)].join(" ");
            format!("[cerco, which enforces the user's policy] {reasons} No call of that answer was made. Only the user can change the rules.")
        })
    }

    fn decide_call(&self, raw: &RawCall, named: &Named) -> Pending {
        let mut pending = self.decide(&named.readings[0]);
        for other in named.readings[1..].iter().map(|tool| self.decide(tool)) {
            pending = pending.and(other);
        }
        if named.is_opaque && self.holds_calls && pending.allowed() {
            pending = pending.by_builtin(
                Builtin::Unreadable,
                self.connection.run.kernel.state().verdict(false, false),
            );
        }
        // It has happened already.
        if raw.is_hosted && !pending.allowed() {
            pending.decision.verdict = Verdict::WouldDeny;
        }
        pending
    }

    fn finish(&mut self) {
        let Some(mut record) = self.record.take() else { return };
        let (run, origin, answer) =
            (&self.connection.run, &self.connection.origin, &self.reply.answer);
        let knowledge = run.models.knowledge();
        if record.outcome == Outcome::Unread {
            let (outcome, reason) = match &answer.error {
                _ if !self.is_sent => (Outcome::Failed, "the request was cut short"),
                Some(error) if answer.is_empty_failure() => (Outcome::Failed, error.as_str()),
                _ if answer.is_counted => (Outcome::Read, ""),
                _ if answer.is_understood => {
                    (Outcome::Estimated, "the server gave no count of tokens")
                }
                _ if record.reason.is_empty() => {
                    (Outcome::Unread, "no answer of a known form came")
                }
                _ => (Outcome::Unread, record.reason.as_str()),
            };
            (record.outcome, record.reason) = (outcome, reason.to_owned());
        }
        let mut spent = Spent::default();
        if !matches!(record.outcome, Outcome::Failed | Outcome::Refused) {
            let (bytes, tiers) =
                self.asked.as_ref().map_or((0, &[][..]), |it| (it.bytes, &it.tiers));
            let usage = answer.usage(bytes);
            let cost = knowledge.prices.cost([&answer.model, &record.model], tiers, &usage);
            spent = Spent { cost: cost.unwrap_or_default(), tokens: usage.tokens.total() };
            (record.tokens, record.cost) = (usage.tokens, cost.filter(|_| !record.subscription));
        }
        if record.outcome == Outcome::Read || answer.has_ended && answer.error.is_none() {
            lock(&knowledge.conversations).note_answer(record.thread);
        }
        self.reply.alias().into_iter().for_each(|it| lock(&knowledge.conversations).add_alias(it));
        if !answer.model.is_empty() {
            record.model.clone_from(&answer.model);
        }
        record.microseconds = self.began.elapsed().as_micros() as u64;
        run.tell(origin.process, Step::Turn(record));
        for warning in run.models.meter.charge(spent) {
            log::warn!("{warning}");
            run.note(origin, &warning, Verdict::Allow, Rules::Builtin(Builtin::Budget));
        }
        self.share = None;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.finish();
    }
}
