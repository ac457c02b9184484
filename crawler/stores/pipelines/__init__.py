"""The item pipelines. They live here because a project's own ``pipelines`` would hide ours."""
