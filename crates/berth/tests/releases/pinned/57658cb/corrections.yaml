# Intended changes since this release: see CONTRIBUTING.md.
