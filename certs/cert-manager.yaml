# A CA and a serving certificate from cert-manager. Mount the Secret lockstep-serving whole, with no subPath, and name
# its folder in `lockstep serve --tls-dir`. Any issuer will do that fills in ca.crt.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: lockstep-self-signed, namespace: lockstep-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lockstep-ca, namespace: lockstep-system}
spec:
  isCA: true
  commonName: Lockstep CA
  secretName: lockstep-ca
  duration: 43800h
  # Far longer than a serving certificate lives, so that none outlives the ca.crt beside it.
  renewBefore: 8760h
  # With the same key, agents that were away still trust the renewed CA's certificates.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: lockstep-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: lockstep-ca, namespace: lockstep-system}
spec:
  ca: {secretName: lockstep-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: lockstep-serving, namespace: lockstep-system}
spec:
  # Not lockstep-tls, which holds the server's own CA.
  secretName: lockstep-serving
  # Add the hosts of `install --external` and `--agent-address`, here or under ipAddresses.
  dnsNames: [lockstep.lockstep-system.svc]
  usages: [digital signature, server auth]
  duration: 2160h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {name: lockstep-ca}
