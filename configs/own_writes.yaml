# Users who save a form and reload the page at once.
extends: default
duration: 8s
read_back: 50%
