# The certificate that the hub shows to Lockstep, and to no other webhook.
apiVersion: v1
kind: Config
users:
# For a server outside the hub, the name is the HOST:PORT that `lockstep install --external` was given.
- name: lockstep.lockstep-system.svc
  user:
    client-certificate: /etc/kubernetes/lockstep/client.crt
    client-key: /etc/kubernetes/lockstep/client.key
