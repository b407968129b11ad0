# For the hub's API servers: kube-apiserver --admission-control-config-file=/etc/kubernetes/lockstep/admission-configuration.yaml
# If they have such a file already, add these plugins to it, or the user in webhook-client.yaml to their kubeconfig.
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ValidatingAdmissionWebhook
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: WebhookAdmissionConfiguration
    kubeConfigFile: /etc/kubernetes/lockstep/webhook-client.yaml
- name: MutatingAdmissionWebhook
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: WebhookAdmissionConfiguration
    kubeConfigFile: /etc/kubernetes/lockstep/webhook-client.yaml
