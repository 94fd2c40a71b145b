"""Functions that run later: tasks and workflows, as handlers of the one worker."""

from onceward.workflows._async.flow import AsyncFlow
from onceward.workflows._sync.flow import Flow
from onceward.workflows.child import Child
from onceward.workflows.definition import Workflow, workflow
from onceward.workflows.tasks import Task, task

__all__ = ["AsyncFlow", "Child", "Flow", "Task", "Workflow", "task", "workflow"]
