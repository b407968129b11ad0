//! The promises, held against a history.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    figures::{Figure, Figures},
    history::{History, Key, Past, Revision},
    journal::{Outcome, Request, Verb},
    model::{brief, content, dependencies, shows},
    world::{ANCHOR, BANNED, RESERVE, TAKEN, World},
};
use crate::support::*;

const ORPHAN_AGE: SignedDuration = SignedDuration::from_mins(10);

/// How members differ from the hub, and which deletions still wait there.
pub fn differences(now: &History, world: &World, restored: bool) -> Vec<String> {
    let waiting = now
        .hub
        .objects
        .keys()
        .filter(|key| now.hub.at(key, 0).is_some_and(Value::is_deleting));
    let mut found = Vec::from_iter(waiting.map(|key| format!("a finalizer holds {key}")));
    for (number, member) in now.members.iter().enumerate() {
        let mut stranded = stranded(now, member, &world.foreign);
        if restored {
            stranded.extend(orphans(now, member));
        }
        for key in BTreeSet::from_iter(now.hub.objects.keys().chain(member.objects.keys())) {
            let (wanted, held) = (now.wanted(member, key, 0), member.at(key, 0));
            let same = wanted.map(|object| (object.uid().to_owned(), content(object)))
                == held.map(|copy| (origin(copy), content(copy)));
            let stays = wanted.is_none() && stranded.contains(key);
            if !same && !stays && !world.foreign.contains(&(number, key.clone())) {
                found.push(format!(
                    "{} has {:?} as {key}, and not {:?}",
                    member.name,
                    held.map(brief),
                    wanted.map(brief)
                ));
            }
        }
    }
    found
}

/// A copy stays behind, with what it needs, while its object has moved to a member whose own object has the name.
fn stranded(now: &History, member: &Past, foreign: &[(usize, Key)]) -> BTreeSet<Key> {
    let mut stranded = BTreeSet::new();
    for (successor, key) in foreign {
        let moved = now
            .wanted(&now.members[*successor], key, 0)
            .filter(|_| now.wanted(member, key, 0).is_none());
        if let Some(copy) = member
            .at(key, 0)
            .filter(|copy| moved.is_some_and(|object| object.uid() == origin(copy)))
        {
            stranded.extend(with_dependencies(key, copy));
        }
    }
    stranded
}

/// After a restore, an old copy that the hub knows nothing of stays, with what it needs.
fn orphans(now: &History, member: &Past) -> BTreeSet<Key> {
    let mut orphans = BTreeSet::new();
    for key in member.objects.keys() {
        let is_orphan = |copy: &&Value| {
            let created: Timestamp = copy.text("/metadata/creationTimestamp").parse().unwrap();
            Timestamp::now().duration_since(created) >= ORPHAN_AGE
                && now.hub.at(key, 0).is_none_or(|it| it.uid() != origin(copy))
        };
        if let Some(copy) = member.at(key, 0).filter(is_orphan) {
            orphans.extend(with_dependencies(key, copy));
        }
    }
    orphans
}

fn with_dependencies(key: &Key, copy: &Value) -> impl Iterator<Item = Key> {
    let config_maps = dependencies(copy).map(|name| Key::new(&key.namespace, CONFIG_MAP, name));
    config_maps.chain([key.clone()])
}

/// The uid of the hub object that a copy says it is of.
fn origin(copy: &Value) -> String {
    let origin =
        serde_json::from_str::<Value>(copy.annotation("lockstep.dev/origin").unwrap_or(""));
    origin.unwrap_or_default().text("/uid").into()
}

pub fn requests(history: &History, requests: &[Request], figures: &mut Figures) {
    for request in requests {
        figures.count(match request.outcome {
            Outcome::Stored(_) if !request.reviewed => Figure::FailedOpen,
            Outcome::Stored(_) if request.warnings.is_empty() => Figure::Allowed,
            Outcome::Stored(_) => Figure::Warned,
            Outcome::Refused => Figure::Refused,
            Outcome::Dropped => Figure::Dropped,
            Outcome::Failed | Outcome::Unanswered => Figure::Failed,
        });
        if request.outcome == Outcome::Dropped && reached(history, request).is_some() {
            figures.count(Figure::DroppedOnMembers);
        }
        if !request.is_uncontended() || !request.reviewed {
            continue;
        }
        let problems = match request.outcome {
            Outcome::Stored(revision) if request.is_clean_write() => {
                in_step(history, request, revision, figures)
            }
            Outcome::Stored(revision) => overruled(history, request, revision),
            // One request can be reviewed twice, and a warning is left from a review that allowed it.
            Outcome::Refused if request.verb != Verb::Place && request.warnings.is_empty() => {
                figures.count(Figure::RefusedTogether);
                refused_together(history, request, requests)
            }
            _ => Vec::new(),
        };
        figures.breaches.extend(
            problems
                .iter()
                .map(|problem| format!("{problem}: {request:?}")),
        );
    }
}

/// Promise 1, at the very revision at which the hub stored the write.
fn in_step(
    history: &History,
    request: &Request,
    revision: Revision,
    figures: &mut Figures,
) -> Vec<String> {
    let (key, mut problems) = (&request.key, Vec::new());
    // No policy places a pure dependency. It goes where a replica's watch has shown it to be needed, and only the
    // anchor's need is older than every watch.
    if key.is(CONFIG_MAP) && key.name != ANCHOR {
        return problems;
    }
    figures.count(Figure::InStep);
    for member in &history.members {
        let Some(object) = history.wanted(member, key, revision) else {
            continue;
        };
        let copy = member.at(key, revision);
        if copy.map(content) != Some(content(object)) {
            problems.push(format!(
                "promise 1: {} held {:?}",
                member.name,
                copy.map(brief)
            ));
        }
        for dependency in
            dependencies(object).map(|name| Key::new(&key.namespace, CONFIG_MAP, name))
        {
            let held = member
                .at(&dependency, revision)
                .is_some_and(|copy| !origin(copy).is_empty());
            if !held && history.hub.at(&dependency, revision).is_some() {
                problems.push(format!("promise 1: {} lacked {dependency}", member.name));
            }
        }
    }
    problems
}

/// The first member that ever showed the request's write.
fn reached<'a>(history: &'a History, request: &Request) -> Option<&'a Past> {
    history.members.iter().find(|member| {
        ever(member, &request.key, Revision::MAX, |copy| {
            shows(copy, request.number)
        })
    })
}

fn ever(past: &Past, key: &Key, before: Revision, holds: impl Fn(&Value) -> bool) -> bool {
    past.versions(key)
        .iter()
        .any(|(revision, object)| *revision < before && object.as_ref().is_some_and(&holds))
}

/// Whether a member had a reason to refuse what the hub held under this key.
fn was_unwelcome(history: &History, key: &Key, before: Revision) -> bool {
    ever(&history.hub, key, before, |object| {
        key.name == TAKEN || object.text(IMAGE) == BANNED
    })
}

/// Promise 2, over all of the history: nothing of a refused write is ever anywhere.
fn refused_together(history: &History, request: &Request, requests: &[Request]) -> Vec<String> {
    let (key, mut problems) = (&request.key, Vec::new());
    // The same write may have been dropped first, and refused on its retry.
    if requests
        .iter()
        .filter(|other| other.number == request.number)
        .count()
        == 1
    {
        problems.extend(
            reached(history, request)
                .map(|member| format!("promise 2: {} got the write", member.name)),
        );
    }
    if ever(&history.hub, key, Revision::MAX, |object| {
        shows(object, request.number)
    }) {
        problems.push("promise 2: the hub stored the write".into());
    }
    let reserve = Key::new(&key.namespace, CONFIG_MAP, RESERVE);
    let let_through = |other: &Request| {
        let refused =
            other.outcome == Outcome::Refused && other.warnings.is_empty() && other.reviewed;
        other.banned && other.key.namespace == key.namespace && !refused
    };
    if request.banned && !requests.iter().any(let_through) {
        let holders = history
            .members
            .iter()
            .filter(|member| !member.versions(&reserve).is_empty());
        problems.extend(
            holders.map(|member| format!("promise 2: {} got the write's dependency", member.name)),
        );
    }
    let scales_unwelcome =
        request.verb == Verb::Scale && was_unwelcome(history, key, Revision::MAX);
    if !request.banned && key.name != TAKEN && !scales_unwelcome {
        problems.push("a write was refused that no member minds".into());
    }
    problems
}

/// The other half of promise 2: a refusal is only a warning where the member was refusing the object already.
fn overruled(history: &History, request: &Request, revision: Revision) -> Vec<String> {
    let refusal = request
        .warnings
        .iter()
        .any(|warning| warning.contains("will be asked again"));
    let excused = request.key.is(CONFIG_MAP)
        || request.key.is(POLICY)
        || was_unwelcome(history, &request.key, revision);
    Vec::from_iter(
        (refusal && !excused)
            .then(|| "promise 2: a member's refusal did not fail the request".into()),
    )
}

/// Promise 4. A copy may go only if, at some moment since it was last written, the hub did not want it.
pub fn removals(history: &History, at_rest: Revision, figures: &mut Figures) {
    for member in &history.members {
        for (key, versions) in &member.objects {
            let changes = history
                .hub
                .within(&key.namespace)
                .flat_map(|(_, versions)| versions);
            let changes = BTreeSet::from_iter(changes.map(|(revision, _)| *revision));
            for pair in versions.windows(2) {
                let [(written, Some(copy)), (removed, None)] = pair else {
                    continue;
                };
                let uid = origin(copy);
                let is_wanted = |at: &Revision| {
                    history
                        .wanted(member, key, *at)
                        .is_some_and(|object| object.uid() == uid)
                };
                // Admission writes a copy before the hub wants it, and that time is no reason to remove it later.
                let moments = [written].into_iter().chain(changes.range(written..removed));
                let mut moments = moments.skip_while(|at| !is_wanted(at)).peekable();
                // Admission writes no copy for a change of placement, so that is not what this one was for.
                let placements = history
                    .hub
                    .versions(&Key::new(&key.namespace, POLICY, "policy"));
                let by_a_move = placements.iter().any(|(at, _)| moments.peek() == Some(&at));
                let unwanted_before = !is_wanted(written)
                    && (by_a_move || copy.annotation("lockstep.dev/follows").is_none());
                if moments.peek().is_some() && moments.all(is_wanted) && !unwanted_before {
                    let name = &member.name;
                    figures.breaches.push(format!(
                        "promise 4: {name} lost {key} at {removed}, though the hub wanted it"
                    ));
                }
                figures.count(Figure::Removals);
            }
            if member.at(key, at_rest).is_some() && history.wanted(member, key, at_rest).is_some() {
                figures.count(Figure::Equal);
            }
        }
    }
}

/// Promise 5: a member's own object has one version, its first.
pub fn foreign_objects(history: &History, world: &World, figures: &mut Figures) {
    for (number, key) in &world.foreign {
        let member = &history.members[*number];
        if member.versions(key).len() != 1 {
            figures.breaches.push(format!(
                "promise 5: {key} on {} was written again",
                member.name
            ));
        }
        figures.count(Figure::Foreign);
    }
}

/// A run that checked next to nothing has shown nothing.
pub fn enough(decks: usize, figures: &mut Figures) {
    use Figure::*;
    for (figure, least) in [
        (InStep, 20 * decks),
        (RefusedTogether, 3),
        (DroppedOnMembers, 1),
        (Removals, 20),
        (Equal, 16),
        (Moves, 2),
        (Gates, 1),
        (AppGates, 1),
        (Mirrored, 3),
    ] {
        if figures.of(figure) < least {
            figures.breaches.push(format!(
                "too little was checked: {} of {least} for {figure:?}",
                figures.of(figure)
            ));
        }
    }
}

#[test]
fn a_copy_may_stay_behind_only_while_its_successor_cannot_take_the_object() {
    let (taken, needed) = (
        Key::new("n", DEPLOYMENT, TAKEN),
        Key::new("n", CONFIG_MAP, "c0"),
    );
    let past = |name: &str, objects: Vec<(Key, Value)>| Past {
        name: name.into(),
        objects: objects
            .into_iter()
            .map(|(key, object)| (key, vec![(0, Some(object))]))
            .collect(),
    };
    let staying = |placement: &[&str], copy_of: &str, foreign: &[(usize, Key)]| {
        let object = deployment_reading(TAKEN, &["c0"]);
        let marks =
            json!({"annotations": {"lockstep.dev/origin": json!({"uid": copy_of}).to_string()}});
        let hub = vec![
            (
                Key::new("n", POLICY, "policy"),
                policy(&[DEPLOYMENT], placed_on(placement)),
            ),
            (
                taken.clone(),
                object.clone().with(json!({"metadata": {"uid": "u"}})),
            ),
        ];
        let members = vec![
            past(
                "old",
                vec![(taken.clone(), object.with(json!({"metadata": marks})))],
            ),
            past("new", vec![]),
        ];
        let now = History {
            hub: past("hub", hub),
            members,
        };
        stranded(&now, &now.members[0], foreign)
    };
    let clash = [(1, taken.clone())];
    assert_eq!(
        staying(&["new"], "u", &clash),
        [taken.clone(), needed].into()
    );
    assert!(staying(&["new"], "u", &[]).is_empty());
    assert!(staying(&["new"], "an earlier one", &clash).is_empty());
    assert!(staying(&[], "u", &clash).is_empty());
}
