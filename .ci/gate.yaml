# Figures that do not depend on the machine: the calls of a serial replay.
extends: ci
duration: 2s
rate: 500
thresholds:
  serial.hit.commands: "== 1"
  serial.hit.queries: "== 0"
  serial.miss.commands: "<= 3"
  serial.miss.queries: "== 1"
  serial.write.commands: "<= 2"
  serial.write.queries: "== 1"
  ops.errors: "== 0"
