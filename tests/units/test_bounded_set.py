from crawler.policy.bounded_set import BoundedSet


def filled(least, count):
    members = BoundedSet(least)
    for number in range(count):
        members.add(number)
    return members


def test_the_latest_members_are_kept_and_those_before_twice_as_many_are_not():
    for count in range(20, 45):
        kept = [number for number in range(count) if filled(10, count).recall(number)]
        assert kept == list(range(count - len(kept), count))
        assert 10 <= len(kept) <= 20


def test_a_member_that_is_recalled_stays():
    members = filled(10, 1)
    for number in range(1, 100):
        members.add(number)
        assert members.recall(0)


def test_a_discarded_member_is_gone_from_both_generations():
    members = filled(10, 15)
    assert members.recall(3)
    members.discard(3)
    members.discard("never added")
    assert not members.recall(3)
    assert members.recall(4)
