//! MultiClusterApps: who the author is, whether the spec can work, and what members say to inline manifests.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::{Admission, Review, Verdict, review::Operation, rights::Rights};
use crate::{
    api::{
        Resource,
        json::{Object, map_at},
        marks,
    },
    client::{Access, ApiError},
    deliver::{Failure, Release, Target},
    plan::{
        Rules,
        app::{App, Input, Rendering, TargetId},
    },
    render::{self, Capabilities},
};

/// The app as it is to be, if the request changes what is delivered.
fn changed(review: &Review) -> Option<App> {
    let app = App::read(&review.object);
    let same = review.operation == Operation::Update && App::read(&review.old_object).content() == app.content();
    (review.operation != Operation::Delete && !same).then_some(app)
}

impl Admission {
    /// Records the author, whatever the request says, and adds the finalizer.
    pub(super) fn sign_app(&self, review: &Review) -> Verdict {
        let (stamp, app) = (&self.hub.stamp, App::read(&review.object));
        let kept = App::read(&review.old_object).author(stamp).filter(|_| changed(review).is_none());
        let before = json!({"metadata": review.object["metadata"]});
        let mut after = before.clone();
        // Someone who only labels an unsigned app, or takes its finalizer off, does not answer for it.
        if let Some(author) = kept.or_else(|| changed(review).map(|_| json!(review.user_info))) {
            map_at(&mut after, &["metadata", "annotations"])
                .insert(marks::AUTHOR.into(), app.sign(stamp, &author).into());
        } else if review.object.annotation(marks::AUTHOR) != review.old_object.annotation(marks::AUTHOR) {
            // Nor can they bring a signature along: whoever learns this webhook's address can have one made.
            map_at(&mut after, &["metadata", "annotations"]).remove(marks::AUTHOR);
        }
        if !app.deleting && !app.finalizers.iter().any(|name| name == marks::FINALIZER) {
            after["metadata"]["finalizers"] = marks::finalizers(app.finalizers.iter().map(String::as_str), true).into();
        }
        Verdict { patch: (after != before).then(|| json_patch::diff(&before, &after)), ..Verdict::default() }
    }

    /// This reads no value, since the address of a webhook that fails closed can become known.
    pub(super) async fn vet_app(&self, review: &Review) -> Result<Verdict, ApiError> {
        let (app, old) = (App::read(&review.object), App::read(&review.old_object));
        if review.operation == Operation::Delete || (app.spec == old.spec && app.rollback == old.rollback) {
            return Ok(Verdict::default());
        }
        let mut verdict = Verdict::deny(&app.problems);
        if verdict.is_denied() || changed(review).is_none() {
            return Ok(verdict);
        }
        let is_kept =
            |number: &i64| review.old_object.list("/status/history").iter().any(|entry| entry["revision"] == *number);
        if let Some(number) = app
            .rollback_to()
            .filter(|number| review.operation == Operation::Update && app.rollback != old.rollback && !is_kept(number))
        {
            verdict.denials.push(format!("metadata.annotations[{}]: there is no revision {number}", marks::ROLLBACK));
        }
        let (mut rights, namespace) = (Rights::new(), app.key.namespace());
        for (i, source) in app.spec.values_from.iter().enumerate() {
            rights.insert(
                Access::to("get", &render::values_resource(source.kind), namespace, Some(&source.name)),
                format!("spec.valuesFrom[{i}]"),
            );
        }
        if let Some(helm) = &app.spec.helm {
            verdict.denials.extend(self.helm.permits(helm).err());
            let login = helm
                .secret_ref
                .iter()
                .map(|secret| Access::to("get", &Resource::of::<Secret>(), namespace, Some(&secret.name)));
            rights.extend(login.map(|right| (right, "spec.helm.secretRef".into())));
        }
        verdict.denials.extend(self.lacking(&review.user_info, rights).await?);
        Ok(verdict)
    }

    /// Renders inline manifests for each target, and dry-runs them there.
    pub(super) async fn try_app(&self, review: &Review) -> Result<Verdict, ApiError> {
        let is_new =
            |app: &App| app.spec.helm.is_none() && !app.deleting && app.spec != App::read(&review.old_object).spec;
        let Some(app) = changed(review).filter(is_new) else { return Ok(Verdict::default()) };
        // The other webhook gives those reasons.
        if self.vet_app(review).await?.is_denied() {
            return Ok(Verdict::default());
        }
        let input = match render::read_input(&self.hub, &app).await {
            Ok(input) => input,
            Err(problem) => return Ok(Verdict::warn(format!("the app was not checked on members: {problem}"))),
        };
        let rules = self.hub.current_rules().await?;
        let mut overlay = self.overlay(app.key.namespace()).await?;
        for key in app
            .spec
            .targets
            .iter()
            .flat_map(|target| &target.namespace)
            .map(|name| crate::api::ObjectKey::for_namespace(name))
        {
            overlay.put(key.clone(), self.hub.read(&rules, &key).await?);
        }
        let (targets, notes) =
            self.hub.snapshot(&rules, &overlay).targets(&app, |_| review.operation == Operation::Update);
        let mut verdict = Verdict { warnings: notes, ..Verdict::default() };
        let answers = join_all(targets.iter().map(|id| self.try_target(review, &app, &input, &rules, id))).await;
        for (id, answer) in targets.iter().zip(answers) {
            match answer {
                Ok(warnings) => verdict.warnings.extend(warnings.iter().map(|warning| input.redact(warning))),
                Err(failure) if failure.is_refusal() => {
                    verdict.denials.push(input.redact(&format!("target {id}: {failure}")))
                }
                Err(failure) => verdict.warnings.push(input.redact(&format!("target {id} was not checked: {failure}"))),
            }
        }
        Ok(verdict)
    }

    async fn try_target(
        &self,
        review: &Review,
        app: &App,
        input: &Input,
        rules: &Rules,
        id: &TargetId,
    ) -> Result<Vec<String>, Failure> {
        let objects = input.manifests(&rules.members[&id.member], &id.namespace).map_err(Failure::Refused)?;
        let target = Target::reach(&self.hub, &self.members, &id.member).await?;
        let capabilities = target.in_time(Capabilities::read(target.contact())).await?;
        let rendering = Rendering::new(objects, &id.namespace, |kind, version| capabilities.resource(kind, version))
            .map_err(Failure::Refused)?;
        render::check_author(&self.hub, &json!(review.user_info), &rendering).await.map_err(Failure::Refused)?;
        let release = Release {
            target: &target,
            rules,
            owner: (&app.key, &app.uid),
            namespace: &id.namespace,
            run: String::new(),
        };
        release.check(&rendering, review.dry_run).await
    }
}
