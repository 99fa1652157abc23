# One write in five aborts after its UPDATE.
extends: ci
duration: 6s
ttl: 4s
faults:
  - {kind: rollback, share: 20%}
