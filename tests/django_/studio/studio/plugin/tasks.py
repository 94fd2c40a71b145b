import another_queue  # noqa: F401
