//! Reads an object without the field sets in its `managedFields`, which are often half of it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(super) fn without_field_sets(text: &str) -> serde_json::Result<Value> {
    Without(&["metadata", "managedFields", "fieldsV1"]).deserialize(&mut serde_json::Deserializer::from_str(text))
}

/// Any value, less what lies at this path. A list stands for each of its items.
#[derive(Clone, Copy)]
struct Without(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Without {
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
                [last] if key == *last => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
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
    use crate::fuzz;

    #[test]
    fn only_the_field_sets_are_left_out() {
        let object = |entry| json!({"metadata": {"name": "a", "managedFields": [entry]}, "spec": {"fieldsV1": 1}});
        let whole = object(json!({"manager": "b", "fieldsV1": {"f:spec": {}}}));
        assert_eq!(without_field_sets(&whole.to_string()).unwrap(), object(json!({"manager": "b"})));
        fuzz::survives(fuzz::json(&[whole]), |any| {
            let read = without_field_sets(&any.to_string());
            read.inspect(|read| assert_eq!(read["metadata"]["name"].as_str(), any["metadata"]["name"].as_str())).is_ok()
        });
    }
}
