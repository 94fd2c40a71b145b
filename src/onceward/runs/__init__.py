"""What is stored of a task's or a workflow's run, for the engine and the operator alike."""
