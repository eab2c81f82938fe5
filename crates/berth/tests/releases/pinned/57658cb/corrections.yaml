# Intended changes since this release: see CONTRIBUTING.md.
- file: flags-defaults.json
  path: /berth controller/defaults/--on-policy-change
  now: hold
  reason: Under keep, a namespace selector that was too narrow let the next rollout remove most of a DaemonSet's pods.
- file: chart-values.json
  path: /controller/onPolicyChange
  now: ""
  reason: The chart follows each mode's default, which in takeover mode is hold.
