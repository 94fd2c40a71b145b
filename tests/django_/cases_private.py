"""Django's private state is as `django_private` expects. test_drivers.py runs these."""

import asyncio
from concurrent.futures import Future
from functools import cache

from asgiref.sync import sync_to_async
from django import test as django_test
from django.core.mail import send_mail
from django.db import connections, transaction
from django.test.utils import setup_test_environment, teardown_test_environment
from django.utils.functional import SimpleLazyObject

from onceward.integrations.django import atomic
from onceward.integrations.django import django_private as private
from tests.django_.project import Account


def flags(wrapper):
    plain = {k: v for k, v in vars(wrapper).items() if isinstance(v, bool | None)}
    return plain, len(wrapper.atomic_blocks), wrapper.savepoint_ids[:]


def test_our_block_sets_and_clears_what_a_real_one_does():
    wrapper = connections["default"]
    with transaction.atomic():
        inside = flags(wrapper)
    outside = flags(wrapper)
    private.enter_block(wrapper)
    ours = flags(wrapper)
    private.leave_block(wrapper)
    assert (ours, flags(wrapper)) == (inside, outside)


def test_hooks_can_be_taken_and_blocks_told_apart():
    wrapper, ran = connections["default"], []
    with (block := transaction.atomic()):
        transaction.on_commit(hook := lambda: ran.append(1))
        assert private.take_hooks(wrapper) == [hook]
        assert private.is_innermost(wrapper, block) and not private.is_in_test_case(wrapper)
    assert not ran
    blocks = django_test.TestCase._enter_atomics()
    try:
        assert private.is_in_test_case(wrapper)
    finally:
        django_test.TestCase._rollback_atomics(blocks)


def test_a_pool_can_be_taken(monkeypatch):
    wrapper, pool = connections["default"], object()
    if wrapper.vendor == "postgresql":
        monkeypatch.setitem(wrapper.settings_dict, "OPTIONS", {"pool": True})
        wrapper._connection_pools[wrapper.alias] = pool
        assert wrapper.pool is pool
        assert private.take_pool(wrapper) is pool
    assert private.take_pool(wrapper) is None


def test_a_lazy_instance_reads_its_row_again():
    lazy = SimpleLazyObject(cache(Account.objects.get))
    assert not private.is_loaded(lazy)
    lazy.balance -= 10
    assert private.is_loaded(lazy)
    private.unload(lazy)
    assert lazy.balance == 100


def test_a_check_is_made_at_the_next_use_and_only_then(monkeypatch):
    wrapper, checks = connections["default"], []
    Account.objects.count()
    monkeypatch.setattr(wrapper, "is_usable", lambda: not checks.append("checked"))
    private.check_at_next_use(wrapper)
    private.forget_check(wrapper)
    assert not checks
    for _ in range(2):
        Account.objects.count()
        private.forget_check(wrapper)
        wrapper.health_check_done = False  # As tidying does.
    assert checks == ["checked"]


def test_a_sync_context_gets_the_calls_of_its_own_task():
    class Named(private.SyncContext):
        def submit(self, fn):
            (future := Future()).set_result(self.name)
            return future

    async def call(name):
        (context := Named()).name = name
        private.enter_sync_context(context)
        await asyncio.sleep(0)
        return await sync_to_async(print)()

    async def both():
        return await asyncio.gather(call("a"), call("b"))

    assert asyncio.run(both()) == ["a", "b"]


def test_a_views_mark_and_a_test_run_can_be_seen(caplog):
    assert private.non_atomic_aliases(transaction.non_atomic_requests(lambda: None)) == {"default"}
    assert private.settings_before_tests() is None
    setup_test_environment()
    try:
        assert private.settings_before_tests() is not None
        atomic(send_mail)("Paid", "Thanks", "bank@example.com", ["you@example.com"])
        assert "would send its mail again" in caplog.text  # The project's backend is SMTP.
    finally:
        teardown_test_environment()
