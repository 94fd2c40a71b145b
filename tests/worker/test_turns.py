"""Transactional handlers wait in line for a connection, and an urgent one need not wait long."""

from onceward.runtime.turns import Turns


def test_a_turn_overtakes_only_its_owners_lower_ones():
    turns = Turns(1)
    turns.ask()
    low, neighbour = turns.ask("mail", 0), turns.ask("billing", -1)
    high = turns.ask("mail", 10)
    assert list(turns.waiting) == [high, neighbour, low]


def test_a_low_turn_is_overtaken_only_so_often():
    turns = Turns(1)
    held, low = turns.ask(), turns.ask("mail", 0)
    for _ in range(7):
        high = turns.ask("mail", 10)
        held.end()
        assert high.has_come
        held = high
    turns.ask("mail", 10)
    held.end()
    assert low.has_come
