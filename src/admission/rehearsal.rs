//! Asks the hub, as the same user, whether it would store the change. Other webhooks and quota answer after Lockstep.

use std::time::Duration;

use serde_json::Value;

use super::{Admission, request::Request, review::Operation};
use crate::{
    api::{
        json::{Object, merge_diff, retain},
        text,
    },
    client::Call,
    hub::REHEARSAL,
    kinds::strip_generated,
};

const TIMEOUT: Duration = Duration::from_secs(5);

impl Admission {
    /// An error says why the hub may not store the change. It never quotes a Secret.
    pub(super) async fn rehearse(&self, request: &Request<'_>) -> Result<(), String> {
        request.review.rehearsal.get_or_init(|| self.ask_hub(request)).await.clone()
    }

    async fn ask_hub(&self, request: &Request<'_>) -> Result<(), String> {
        let (review, client) = (request.review, &self.hub.client);
        let resource = &request.resource;
        let namespace = review.object.namespace();
        let mut itself = Call::object(resource, namespace, review.object.name()).timeout(TIMEOUT);
        if !self.hub.vetoes.may_refuse(resource, namespace) {
            let taken = review.operation == Operation::Create
                && client.find(itself).await.map_err(|error| error.to_string())?.is_some();
            return if taken { Err("the name is taken".into()) } else { Ok(()) };
        }
        let mut user = review.user_info.clone();
        user.extra.insert(REHEARSAL.into(), vec!["true".into()]);
        let send = async |call: Call| client.send(call.dry_run(true).impersonating(&user)).await.map(drop);
        let bare = |object: &Value| {
            let mut object = object.clone();
            retain(&mut object, "", |field| field != "status");
            retain(&mut object, "/metadata", |field| {
                !matches!(field, "uid" | "resourceVersion" | "generation" | "creationTimestamp" | "managedFields")
            });
            strip_generated(&review.group_kind(), &mut object);
            object
        };
        let outcome = if review.operation == Operation::Create {
            send(Call::collection(resource, namespace).timeout(TIMEOUT).create(&bare(&review.object))).await
        } else {
            if let Some(subresource) = review.sub_resource.as_deref().filter(|name| !name.is_empty()) {
                itself = itself.segment(subresource);
            }
            // A review does not say whether it was a PATCH or a PUT, and the user may hold only one of the rights.
            match send(itself.clone().merge(&merge_diff(&bare(&review.old_object), &bare(&review.object)))).await {
                Err(error) if error.is(403) && error.to_string().contains("cannot patch") => {
                    let mut whole =
                        if resource.kind.is("", "Service") { bare(&review.object) } else { review.object.clone() };
                    retain(&mut whole, "/metadata", |field| field != "managedFields");
                    // Custom resources cannot be replaced without naming a version.
                    whole["metadata"]["resourceVersion"] = review.old_object.resource_version().into();
                    send(itself.replace(&whole)).await
                }
                patched => patched,
            }
        };
        outcome.map_err(|error| match error.code() {
            Some(code) if resource.kind.is("", "Secret") => format!("it answered a dry run with HTTP {code}"),
            _ => text::clip(&error.to_string(), 300),
        })
    }
}
