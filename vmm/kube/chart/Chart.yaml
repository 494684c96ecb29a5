apiVersion: v2
name: ramify
description: Sandboxes that can be branched while they run, and that a drain moves
type: application
# make dist sets both.
version: 0.0.0
appVersion: 0.0.0
kubeVersion: ">= 1.30.0-0"
home: https://github.com/ramify-vmm/ramify
