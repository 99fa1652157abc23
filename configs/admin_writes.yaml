# An admin panel and scripts write with plain SQL, past the application's cache code.
extends: default
duration: 8s
mix: {read: 85, write: 10, external_write: 5}
