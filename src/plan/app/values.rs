//! What a revision is made from, and the values and inline manifests that it gives one target.

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    super::{MemberInfo, variables},
    App,
};
use crate::api::{AppTarget, HelmSource, json::map_at, text};

/// One large value, named often enough, would fill any memory.
const MAX_FILLED: usize = 8 << 20;

/// A chart's archive, as it was fetched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    pub source: HelmSource,
    /// Its name and version.
    pub title: String,
    pub digest: String,
    /// Where the archive is kept.
    pub blob: String,
    /// What of it is not supported.
    pub notes: Vec<String>,
    /// Its schema refers to other files or addresses, which helm must not open.
    pub unsafe_schema: bool,
}

/// All that a revision needs to be rendered for a target that comes later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    manifests: Vec<Value>,
    values: Value,
    /// The entries of `targets` that have values. The others only place, so changing them makes no revision.
    layers: Vec<AppTarget>,
    /// Values that came from Secrets, and must stay out of messages.
    secrets: Vec<String>,
}

/// As Helm merges one values file over another. A null stays, since it tells Helm to drop the chart's own value.
pub fn merge_values(weaker: &mut Value, stronger: &Value) {
    match (weaker.is_object(), stronger) {
        (true, Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(key, value)| merge_values(map_at(weaker, &[]).entry(key).or_insert(Value::Null), value));
        }
        _ => *weaker = stronger.clone(),
    }
}

impl Input {
    /// `from` holds the values of `valuesFrom`, merged, and `secrets` the texts in it that are secret.
    pub fn new(app: &App, mut from: Value, secrets: Vec<String>) -> Self {
        app.spec.values.iter().for_each(|values| merge_values(&mut from, values));
        let valued =
            app.spec.targets.iter().filter(|target| target.values.as_ref().is_some_and(|values| *values != json!({})));
        let placed = |target: &AppTarget| AppTarget {
            namespace: target.namespace.clone().or(Some(app.namespace().into())),
            ..target.clone()
        };
        Self { manifests: app.spec.manifests.clone(), values: from, layers: valued.map(placed).collect(), secrets }
    }

    pub fn redact(&self, message: &str) -> String {
        text::redact(message, &self.secrets)
    }

    pub fn values(&self, member: &MemberInfo, namespace: &str) -> Value {
        let applies = |layer: &&AppTarget| {
            layer.namespace.as_deref() == Some(namespace) && layer.members.include(&member.name, &member.labels)
        };
        let mut values = self.values.clone();
        self.layers
            .iter()
            .filter(applies)
            .flat_map(|layer| &layer.values)
            .for_each(|layer| merge_values(&mut values, layer));
        values
    }

    /// The inline manifests with their variables replaced.
    pub fn manifests(&self, member: &MemberInfo, namespace: &str) -> Result<Vec<Value>, String> {
        let (values, room) = (self.values(member, namespace), Cell::new(MAX_FILLED));
        let one = |(i, manifest): (usize, &Value)| {
            let mut manifest = manifest.clone();
            fill(&mut manifest, &values, member, &room)
                .map(|()| manifest)
                .map_err(|problem| format!("spec.manifests[{i}]: {problem}"))
        };
        self.manifests.iter().enumerate().map(one).collect()
    }
}

/// A string that is one variable and nothing else takes the value's own type, so that a number can fill `replicas`.
fn fill(value: &mut Value, values: &Value, member: &MemberInfo, room: &Cell<usize>) -> Result<(), String> {
    let find = |path: &str| {
        let found = path.split('.').fold(values, |value, key| &value[key]);
        if found.is_null() {
            return Err(format!("unknown variable ${{values.{path}}}: no value is given for it"));
        }
        let left = room.get().checked_sub(found.to_string().len());
        room.set(left.ok_or_else(|| format!("the variables would add more than {} MiB", MAX_FILLED >> 20))?);
        Ok(found)
    };
    let lookup = |name: &str| match name.strip_prefix("values.").map(find).transpose()? {
        None => variables::ClusterVariable::parse(name)?.value(member),
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Array(_) | Value::Object(_)) => {
            Err(format!("${{{name}}} is a list or a map, so it cannot stand inside a text"))
        }
        Some(scalar) => Ok(scalar.to_string()),
    };
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, values, member, room))?,
        Value::Object(map) => map.values_mut().try_for_each(|item| fill(item, values, member, room))?,
        Value::String(text) => {
            *value = match text
                .strip_prefix("${values.")
                .and_then(|rest| rest.strip_suffix('}'))
                .filter(|path| !path.contains('}'))
            {
                Some(path) => find(path)?.clone(),
                None => variables::expand(text, &lookup)?.into(),
            };
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{
        super::super::{Body, Rule, RuleKind},
        *,
    };

    #[test]
    fn values_go_from_the_weakest_to_the_strongest_and_stay_data() {
        let app = App::read(&json!({"metadata": {"name": "a", "namespace": "n"}, "spec": {
            "manifests": [{"whole": "${values.n}", "text": "${values.a.x}-${values.a.y}-${values.a.z}-${cluster.name}-${values.n}"}],
            "values": {"a": {"y": "app", "z": "app"}, "n": 2},
            "targets": [{"values": {"a": {"z": "first"}}}, {"clusters": ["m"], "values": {"a": {"z": "${cluster.name}\n"}}},
                        {"namespace": "other", "values": {"n": 9}}],
        }}));
        let Body::Member(member) =
            Rule::read(RuleKind::MemberCluster, &json!({"metadata": {"name": "m"}, "spec": {}})).body
        else {
            panic!()
        };
        let input = Input::new(&app, json!({"a": {"x": "from", "y": "from"}}), Vec::new());
        assert_eq!(
            input.manifests(&member, "n").unwrap(),
            [json!({"whole": 2, "text": "from-app-${cluster.name}\n-m-2"})]
        );
        let error = Input::new(&app, json!({}), Vec::new()).manifests(&member, "n").unwrap_err();
        assert!(error.starts_with("spec.manifests[0]: unknown variable ${values.a.x}"), "{error}");
    }
}
