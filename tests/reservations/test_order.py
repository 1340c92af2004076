from numasched import Scheduler, dump, open_store
from numasched.testing import make_fleet, make_host


def test_every_process_dumps_the_same_fleet_after_a_slot_changes_hands(tmp_path):
    request = {"flavor": {"vcpus": 1, "memory_mb": 512}}
    with open_store(f"sqlite:///{tmp_path}/fleet.db") as store:
        store.import_fleet(make_fleet(make_host("a")))
        scheduler = Scheduler(store)
        scheduler.reserve("acme", request, count=3)
        for instance in ("first", "second"):
            scheduler.schedule({**request, "instance": instance, "reservation": "acme"})
            assert dump(scheduler.fleet) == dump(Scheduler(store).fleet)
        scheduler.release("first")
        assert dump(scheduler.fleet) == dump(Scheduler(store).fleet)
