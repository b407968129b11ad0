//! The field sets in `managedFields` are often half of an object and are seldom wanted. So they can be *folded*: kept
//! as JSON text, and read only on demand. A folded object is not fit to be sent to an API server or shown.

use std::{borrow::Cow, fmt};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};

/// Reads an object, and folds its field sets.
pub fn folded<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    Folding(&["metadata", "managedFields", "fieldsV1"]).deserialize(from)
}

/// The field set of one entry of `managedFields`, whether it is folded or not.
pub fn of(entry: &Value) -> Cow<'_, Value> {
    match &entry["fieldsV1"] {
        Value::String(text) => Cow::Owned(serde_json::from_str(text).unwrap_or_default()),
        set => Cow::Borrowed(set),
    }
}

/// Any value, with text for what lies at this path. A list stands for each of its items.
#[derive(Clone, Copy)]
struct Folding(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Folding {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Folding {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object, a list or null")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match self.0 {
                [last] if key == *last => fields.next_value::<&RawValue>()?.get().into(),
                [first, rest @ ..] if key == *first => fields.next_value_seed(Self(rest))?,
                _ => fields.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::json::Object, fuzz};

    fn read(object: &Value) -> serde_json::Result<Value> {
        folded(&mut serde_json::Deserializer::from_str(&object.to_string()))
    }

    #[test]
    fn only_the_field_sets_are_folded_and_they_unfold_whole() {
        let object = |set| {
            let entry = json!({"manager": "b", "fieldsV1": set});
            json!({"metadata": {"name": "a", "managedFields": [entry]}, "spec": {"fieldsV1": 1}})
        };
        let whole = object(json!({"f:spec": {}}));
        assert_eq!(read(&whole).unwrap(), object(json!(r#"{"f:spec":{}}"#)));
        for form in [&whole, &read(&whole).unwrap()] {
            assert_eq!(*of(form.at("/metadata/managedFields/0")), json!({"f:spec": {}}));
        }
        fuzz::survives(fuzz::json(&[whole]), |any| {
            read(&any).inspect(|read| assert_eq!(read.name(), any.name())).is_ok()
        });
    }
}
