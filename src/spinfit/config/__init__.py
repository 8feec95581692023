"""One schema for the config; `workflow.Config` is its root."""
