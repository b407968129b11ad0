# Deleting a CRD deletes its objects, and a Mirror or an app takes its copies along. The namespace holds the members'
# credentials, and the ConfigMap the hub's identity. So only `lockstep uninstall`, which marks them first, deletes these.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lockstep}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions], operations: [DELETE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], resourceNames: [lockstep-system], operations: [DELETE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [lockstep-hub], operations: [UPDATE, DELETE]}
  matchConditions:
  - name: is-locksteps
    expression: >-
      request.resource.resource == 'customresourcedefinitions'
      ? dyn(oldObject).spec.group == 'lockstep.dev'
      : request.resource.resource == 'namespaces' || request.namespace == 'lockstep-system'
  validations:
  - expression: >-
      request.operation != 'DELETE' || oldObject.metadata.?annotations['lockstep.dev/uninstalling'].hasValue()
    message: deleting this could remove copies or lose the hub's identity; run `lockstep uninstall` instead
  - expression: >-
      request.operation != 'UPDATE' || dyn(oldObject).?data.id.orValue('') == ''
      || dyn(oldObject).data.id == dyn(object).?data.id.orValue('')
    messageExpression: >-
      "this hub's id is " + string(dyn(oldObject).data.id) + ", and cannot change: its copies on members are marked with it"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lockstep}
spec:
  policyName: lockstep
  validationActions: [Deny]
