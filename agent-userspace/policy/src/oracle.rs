//! Puts requests to Cedar's own authorizer.

use std::collections::HashSet;
use std::sync::LazyLock;

use cedar_policy::{
    Authorizer, Context, Decision, Entities, Entity, EntityId, EntityTypeName, EntityUid,
    PolicySet, Request, RestrictedExpression as Value,
};
use cedar_policy_core::ast::{self, ExprKind, Literal};
use cerco_core::event::Resource;
use cerco_core::{Action, last_part};

use crate::limits::with_deep_stack;
use crate::meaning::special_root;
use crate::parsed::{Lengths, Parsed};
use crate::{Policy, Ruling};

const TYPE_NAMES: [&str; 6] = ["Agent", "Action", "Path", "Endpoint", "Request", "Tool"];

/// Parsing a type's name is slow.
static TYPES: LazyLock<[Option<EntityTypeName>; 6]> =
    LazyLock::new(|| TYPE_NAMES.map(|name| name.parse().ok()));

impl Policy {
    pub(crate) fn authorize(
        &self,
        action: Action,
        resource: &Resource,
        program: &[u8],
        held: u32,
    ) -> Ruling {
        let those_about_it = || parse(self, |rule| !self.meanings[rule].of(action).is(false));
        let parsed = match action {
            Action::Http => self.parsed.http_rules.get_or_init(those_about_it),
            Action::Tool => self.parsed.tool_rules.get_or_init(those_about_it),
            _ => self.parsed.every_rule.get_or_init(|| parse(self, |_| true)),
        };
        let answer = || {
            let Parsed { set, places, id_lengths } = parsed.as_ref()?;
            let question = Question::new(self, action, resource, program, id_lengths)?;
            let mut marks = held;
            loop {
                let (allowed, numbers) = question.ask(set, self.mark_names(marks))?;
                let rules = numbers.iter().map(|number| self.rules().get(*places.get(*number)?));
                let rules = rules.collect::<Option<Vec<_>>>()?;
                let added = self.mark_bits(rules.iter().filter_map(|rule| rule.mark.as_ref()));
                if added & !marks == 0 {
                    return Some(Ruling {
                        allowed,
                        builtin: rules.iter().any(|rule| rule.always_holds()),
                        rules: rules.iter().map(|rule| rule.id.clone()).collect(),
                        gained: if allowed { marks & !held } else { 0 },
                    });
                }
                marks |= added;
            }
        };
        answer().unwrap_or_else(Ruling::internal_error)
    }
}

fn parse(policy: &Policy, wanted: impl Fn(usize) -> bool) -> Option<Parsed> {
    let places: Vec<_> = (0..policy.rules().len()).filter(|rule| wanted(*rule)).collect();
    let text: String = places.iter().map(|rule| policy.rules()[*rule].text.as_str()).collect();
    let set: PolicySet = with_deep_stack(|| Ok(text.parse().ok())).ok()??;
    let mut id_lengths = Lengths::new();
    for rule in AsRef::<ast::PolicySet>::as_ref(&set).policies() {
        for part in rule.condition().subexpressions() {
            if let ExprKind::Lit(Literal::EntityUID(entity)) = part.expr_kind() {
                id_lengths.insert(AsRef::<str>::as_ref(entity.eid()).len());
            }
        }
    }
    Some(Parsed { set, places, id_lengths })
}

/// All of a request but its marks.
struct Question {
    principal: EntityUid,
    action: EntityUid,
    resource: EntityUid,
    context: Vec<(&'static str, Value)>,
    entities: Entities,
}

fn uid(kind: &str, id: &str) -> Option<EntityUid> {
    let kind = TYPES[TYPE_NAMES.iter().position(|name| *name == kind)?].clone()?;
    Some(EntityUid::from_type_name_and_id(kind, EntityId::new(id)))
}

fn text(bytes: impl AsRef<[u8]>) -> Value {
    Value::new_string(String::from_utf8_lossy(bytes.as_ref()).into())
}

fn entity(
    uid: EntityUid,
    attributes: Vec<(&str, Value)>,
    parents: HashSet<EntityUid>,
) -> Option<Entity> {
    let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value));
    Entity::new(uid, attributes.collect(), parents).ok()
}

/// Its parents are the folders that a rule could name. All of them would take space quadratic in
/// the path's length.
fn path_entity(bytes: &[u8], named: &Lengths) -> Option<Entity> {
    let path = String::from_utf8_lossy(bytes);
    let root = special_root(&path).or(path.starts_with('/').then_some("/"));
    let folders = path.match_indices('/').map(|(at, _)| &path[..at]).chain(root);
    let parents = folders
        .filter(|folder| !folder.is_empty() && named.contains(&folder.len()) && *folder != path);
    let parents = parents.map(|folder| uid("Path", folder)).collect::<Option<_>>()?;
    entity(
        uid("Path", &path)?,
        vec![("path", text(bytes)), ("name", text(last_part(bytes)))],
        parents,
    )
}

/// The resource's entity, and what it adds to the context.
fn describe(
    action: Action,
    resource: &Resource,
    named: &Lengths,
) -> Option<(Entity, Vec<(&'static str, Value)>)> {
    let same_run = |value: &bool| {
        Vec::from_iter((action != Action::Listen).then(|| ("sameRun", Value::new_bool(*value))))
    };
    let remote = |kind, host: &str, port: &u16, mut attributes: Vec<_>| {
        attributes.extend([("host", text(host)), ("port", Value::new_long((*port).into()))]);
        entity(uid(kind, "")?, attributes, HashSet::new())
    };
    Some(match resource {
        Resource::File { path, context } => {
            let known = [
                ("harmlessConfig", context.harmless_config),
                ("hardLinked", context.hard_linked),
                ("empty", context.empty),
            ];
            let known = known.map(|(name, holds)| (name, Value::new_bool(holds)));
            (path_entity(path, named)?, [same_run(&context.same_run), known.into()].concat())
        }
        Resource::Socket { path, same_run: value } => (path_entity(path, named)?, same_run(value)),
        Resource::Program { path, command, arguments, context } => {
            let line = [std::slice::from_ref(command), arguments].concat().join(&b' ');
            let args = Value::new_set(arguments.iter().map(text));
            let call =
                vec![("command", text(command)), ("args", args), ("commandLine", text(line))];
            (path_entity(path, named)?, [same_run(&context.same_run), call].concat())
        }
        Resource::Endpoint { host, ip, port, protocol, same_run: value } => {
            let ip = Value::new_ip(ip.to_canonical().to_string());
            let attributes = vec![("ip", ip), ("protocol", text(protocol.name()))];
            (remote("Endpoint", host, port, attributes)?, same_run(value))
        }
        Resource::Http { scheme, host, port, method, path, query } => {
            let parts =
                [("scheme", scheme), ("method", method), ("urlPath", path), ("query", query)];
            let attributes = parts.map(|(name, value)| (name, text(value))).into();
            (remote("Request", host, port, attributes)?, Vec::new())
        }
        Resource::Tool { server, name } => {
            let attributes = vec![("name", text(name)), ("server", text(server))];
            (entity(uid("Tool", "")?, attributes, HashSet::new())?, Vec::new())
        }
        Resource::Name { .. } | Resource::Other { .. } | Resource::Step(_) => return None,
    })
}

impl Question {
    fn new(
        policy: &Policy,
        action: Action,
        resource: &Resource,
        program: &[u8],
        named: &Lengths,
    ) -> Option<Self> {
        use Action::{Create, Delete, SetAttributes, Write};
        let (target, mut context) = describe(action, resource, named)?;
        let user = vec![("user", text(policy.user()))];
        let agent = entity(uid("Agent", policy.agent())?, user, HashSet::new())?;
        let modifies = matches!(action, Write | Create | Delete | SetAttributes);
        let groups = uid("Action", "modify").filter(|_| modifies).into_iter().collect();
        let act = entity(uid("Action", action.name())?, Vec::new(), groups)?;
        let program = path_entity(program, named)?;
        context.push(("program", Value::new_entity_uid(program.uid())));
        let (principal, action, resource) = (agent.uid(), act.uid(), target.uid());
        let program = Some(program).filter(|program| program.uid() != resource);
        let all = [agent, act, target].into_iter().chain(program);
        Some(Self {
            principal,
            action,
            resource,
            context,
            entities: Entities::from_entities(all, None).ok()?,
        })
    }

    /// The verdict, and the deciding rules by their place in `set`. None if any rule failed,
    /// since Cedar would have skipped it.
    fn ask(&self, set: &PolicySet, marks: Vec<String>) -> Option<(bool, Vec<usize>)> {
        let marks = ("marks", Value::new_set(marks.into_iter().map(Value::new_string)));
        let pairs = self.context.iter().cloned().chain([marks]);
        let context = Context::from_pairs(pairs.map(|(name, value)| (name.into(), value))).ok()?;
        let [principal, action, resource] =
            [&self.principal, &self.action, &self.resource].map(Clone::clone);
        let request = Request::new(principal, action, resource, context, None).ok()?;
        let response = Authorizer::new().is_authorized(&request, set, &self.entities);
        if response.diagnostics().errors().next().is_some() {
            return None;
        }
        let number = |id: &str| id.strip_prefix("policy")?.parse().ok();
        let numbers = response.diagnostics().reason().map(|id| number(id.as_ref()));
        let mut numbers = numbers.collect::<Option<Vec<_>>>()?;
        numbers.sort_unstable();
        Some((response.decision() == Decision::Allow, numbers))
    }
}
