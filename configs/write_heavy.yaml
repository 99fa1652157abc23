# Stock levels: almost as many writes as reads.
extends: default
rate: 3000
mix: {read: 60, write: 40}
