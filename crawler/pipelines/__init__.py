"""The item pipelines: validate, dedupe and persist, and the drift guard.

The top-level ``pipelines`` package only re-exports them, because a project's own would hide it.
"""
