from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import StringIO
from unittest import mock

from asgiref.sync import sync_to_async
from django.core.management import call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone

import onceward
from onceward.integrations.django import atomic, database, enqueue, worker
from onceward.integrations.django.tasks import TaskBackend
from onceward.integrations.django.tasks.api import InvalidTask, exceptions, signals, tasks
from onceward.testing import Clock, drain, enqueued
from studio import tasks as ours
from studio.models import Photo
from studio.tasks import calls, count_photos, double, echo, fail_until
from studio.workers import publish


def fresh(result):
    result.refresh()
    return result


def work():
    call_command("onceward_work", "--until-idle", stdout=StringIO(), stderr=StringIO())


class UnderDrain(TestCase):
    def setUp(self):
        calls.clear()

    def test_a_result_follows_its_task(self):
        heard = []

        def hear(sender, task_result, **_):
            heard.append((sender, task_result.status))

        for signal in signals.task_enqueued, signals.task_started, signals.task_finished:
            signal.connect(hear)
            self.addCleanup(signal.disconnect, hear)
        result = echo.using(queue_name="slow", priority=5).enqueue((1, b"two"), map={3: "é"})
        assert echo.get_result(result.id) == result
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert [message.queue for message in drain(worker())] == ["tasks.slow"]
        assert fresh(result).return_value == [[[1, "two"]], {"map": {"3": "é"}}]
        assert result.enqueued_at <= result.started_at == result.last_attempted_at
        assert result.started_at <= result.finished_at and result.attempts == 1
        assert heard == [(TaskBackend, status) for status in ("READY", "RUNNING", "SUCCESSFUL")]

    async def test_async_callers_and_tasks(self):
        await Photo.objects.acreate(title="dawn")
        result = await count_photos.aenqueue()
        await sync_to_async(drain)(worker())
        await result.arefresh()
        assert result.return_value == 1

    def test_priorities_and_deferring(self):
        with Clock(database()) as clock:
            later = echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later")
            for priority in 0, -100, 100:
                echo.using(priority=priority).enqueue(priority)
            drain(worker())
            assert calls == [(100,), (0,), (-100,)]
            assert echo.get_result(later.id).task == later.task
            overdue = echo.using(run_after=datetime.fromtimestamp(0, UTC)).enqueue()
            clock.advance(3601)
            drain(worker())
        assert fresh(later).status == fresh(overdue).status == "SUCCESSFUL"

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_naive_times(self):
        result = echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
        assert not drain(worker())
        assert echo.get_result(result.id) == result and result.enqueued_at <= timezone.now()

    def test_a_redelivery_neither_repeats_a_finished_task_nor_forgets_an_attempt(self):
        result = echo.enqueue()
        [message] = enqueued(database())
        # As if the worker had died in the task, and then again before it acknowledged it.
        with mock.patch("onceward.integrations.django.tasks.attempts.Attempts._finish"):
            drain(worker())
        assert fresh(result).status == "RUNNING"
        for _ in range(2):
            worker()._handlers[message.queue].function(message)
        assert (fresh(result).status, result.attempts, len(calls)) == ("SUCCESSFUL", 2, 2)

    def test_refusals(self):
        for id in "123", 123, "\0", enqueue("other", None):
            self.assertRaises(exceptions.TaskResultDoesNotExist, echo.get_result, id)
        self.assertRaises(TypeError, echo.enqueue, object())
        self.assertRaises(InvalidTask, tasks.task(ours.undecorated).enqueue)
        assert not enqueued(database(), "tasks.default")
        self.assertRaises(exceptions.TaskResultMismatch, count_photos.get_result, echo.enqueue().id)
        with self.assertRaisesRegex(onceward.ConfigurationError, "retry"):
            TaskBackend("default", {"OPTIONS": {"retries": 3}})

    def test_an_unknown_task_waits_an_hour_for_newer_code(self):
        echo.enqueue()
        [message] = enqueued(database())
        message.payload["task"] = "studio.tasks.undecorated"
        drain(worker())
        handle = worker()._handlers[message.queue].function
        self.assertRaises(onceward.errors.Postponed, handle, message)
        message.payload["time"] -= 3601
        self.assertRaises(onceward.Reject, handle, message)
        assert "undecorated" not in calls

    def test_oncewards_own_tasks_and_workflows_are_found(self):
        task, flow = double.start(connection, 4), atomic(lambda: publish.start(connection, "x"))()
        drain(worker())
        assert double.result(database(), task, timeout=0) == 8
        assert publish.result(database(), flow, timeout=0) == "X"
        assert Photo.objects.get().title == "x"

    def test_a_librarys_tasks_for_another_queue_are_skipped(self):
        with (
            self.modify_settings(INSTALLED_APPS={"append": "studio.plugin"}),
            self.assertLogs("onceward", "WARNING") as logs,
        ):
            drain(worker())
        assert "studio.plugin do not run here, for lack of another_queue" in logs.output[0]


class OnTheWorker(TransactionTestCase):
    def test_enqueueing_is_part_of_the_transaction(self):
        def give_up():
            lost.append(echo.enqueue())
            raise KeyError

        lost = []
        for block in atomic, transaction.atomic:
            with suppress(KeyError):
                block(give_up)()
            self.assertRaises(exceptions.TaskResultDoesNotExist, lost[-1].refresh)
        assert not enqueued(database())
        results = [atomic(ours.own_status.enqueue)(), count_photos.enqueue()]
        with transaction.atomic():
            task, flow = double.start(connection, 4), publish.start(connection, "x")
        work()
        assert fresh(results[0]).return_value == "RUNNING"
        assert fresh(results[1]).status == "SUCCESSFUL"
        assert double.result(database(), task, timeout=0) == 8
        assert publish.result(database(), flow, timeout=0) == "X"

    def test_a_failure_is_final_until_an_operator_retries_it(self):
        self.addCleanup(ours.release.set)
        results = {
            ConnectionError: fail_until.enqueue(2),
            SystemExit: ours.leave.enqueue(),
            TypeError: ours.unstorable.enqueue(),
            onceward.Reject: ours.hang.using(backend="hasty").enqueue(),
        }
        with self.assertLogs(signals.logger, "ERROR"):
            work()
        for kind, result in results.items():
            assert (fresh(result).status, result.attempts) == ("FAILED", 1)
            assert [error.exception_class for error in result.errors] == [kind]
        result = results[ConnectionError]
        assert result.errors[0].traceback.endswith("ConnectionError: no line\n")
        call_command("onceward_dead", "retry", "tasks.default", result.id, stdout=StringIO())
        work()
        assert fresh(result).return_value == [result.id, 1]

    def test_retries_are_opted_into(self):
        patient = fail_until.using(backend="patient").using(queue_name="any name")
        third, never = patient.enqueue(3), patient.enqueue(4)
        while not (fresh(third).is_finished and fresh(never).is_finished):
            work()
        assert third.return_value == [third.id, 2] and third.started_at < third.last_attempted_at
        assert (never.status, never.attempts, len(never.errors)) == ("FAILED", 3, 3)
