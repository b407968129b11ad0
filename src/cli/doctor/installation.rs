//! The hub's settings and the CRDs.

use k8s_openapi::{
    api::core::v1::ServiceAccount, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;

use super::{Findings, Patient, SERVER, report::State};
use crate::{
    api::{self, HUB_CONFIG, HubConfig, SYSTEM_NAMESPACE, json::Object, text},
    cli::hub::config_address,
};

impl Patient<'_> {
    /// Leaves `config` empty if there is no installation to go on with.
    pub(super) async fn settings(&mut self) -> Findings {
        let Some(stored) = self.client.find(config_address()).await? else {
            let absent = State::Failed.because("Lockstep is not installed on this cluster").fix(
                "Choose the hub with --context, or run `lockstep install` with --image IMAGE or --external HOST:PORT.",
            );
            return Ok(vec![absent]);
        };
        // A caller who may not read the account is told so by the check of its rights.
        let account = self.find::<ServiceAccount>(SERVER).await.ok().flatten().unwrap_or_default();
        if [&stored, &account].iter().any(|object| object.annotation("lockstep.dev/uninstalling").is_some()) {
            let partial = State::Failed.because("an uninstall has begun, and has stopped the server");
            return Ok(vec![partial.fix("Finish it.").run("lockstep uninstall")]);
        }
        self.release = account.annotation("meta.helm.sh/release-name").map(String::from);
        // The server stores the id when it first starts.
        let mut data = stored["data"].clone();
        api::json::map_at(&mut data, &[]).entry("id").or_insert("unset".into());
        let finding = match HubConfig::from_data(&data) {
            Ok(config) => {
                let place = config.external.as_ref().map_or("in the hub".into(), |address| format!("at {address}"));
                let mode = config.to_data()["mode"].take();
                let found = format!("a {} hub with the id {}, served {place}", mode.text(""), config.id);
                self.config = Some(config);
                State::Ok.because(found)
            }
            Err(problem) => State::Failed
                .because(format!("{SYSTEM_NAMESPACE}/{HUB_CONFIG}: {problem}"))
                .fix("Correct it in place. Made anew, it would tell the server that the hub has lost its data.")
                .run(format!("kubectl --namespace {SYSTEM_NAMESPACE} edit configmap {HUB_CONFIG}")),
        };
        Ok(vec![finding])
    }

    pub(super) async fn definitions(&self) -> Findings {
        let (shipped, mut missing, mut old) = (api::crds(), Vec::new(), Vec::new());
        for crd in &shipped {
            let schema = "/spec/versions/0/schema/openAPIV3Schema";
            match self.find::<CustomResourceDefinition>(crd.name()).await? {
                Some(live) if live.is_true("Established") && !live.is_deleting() => {
                    old.extend((!has_fields(live.at(schema), crd.at(schema))).then_some(crd.name()));
                }
                _ => missing.push(crd.name()),
            }
        }
        let faults = [
            (missing, "are missing, or not in service"),
            (old, "lack fields of this version, which the hub would drop"),
        ];
        let mut findings = Vec::new();
        for (names, fault) in faults.into_iter().filter(|(names, _)| !names.is_empty()) {
            findings
                .push(self.reinstall(State::Failed.because(format!("these CRDs {fault}: {}", text::some_of(names)))));
        }
        if findings.is_empty() {
            findings.push(State::Ok.because(format!("all {} CRDs are in service, and current", shipped.len())));
        }
        Ok(findings)
    }
}

/// Only fields and choices are compared, since the hub writes the rest of a schema in its own way.
fn has_fields(live: &Value, shipped: &Value) -> bool {
    let mut fields = shipped["properties"].as_object().into_iter().flatten();
    live.is_object()
        && shipped.list("/enum").iter().all(|choice| choice.is_null() || live.list("/enum").contains(choice))
        && fields.all(|(name, field)| has_fields(&live["properties"][name], field))
        && shipped.get("items").is_none_or(|items| has_fields(&live["items"], items))
}
