"""Exports, and a store that goes back in time."""

import json

from numasched import dump, open_store
from tests.system.invariants import contents
from tests.system.operations import expect, placing, scenario


@scenario(weight=2)
def export_and_reload(cloud, dice, trouble):
    exported = cloud.pick_scheduler(dice).store.export_fleet()
    with open_store("memory://") as store:
        store.import_fleet(json.loads(json.dumps(dump(exported))))
        expect(contents(store.export_fleet()), contents(cloud.fleet))
    cloud.note("export")
    cloud.exports.append(exported)
    cloud.tally["export", "reloaded"] += 1


@scenario(weight=3)
def back_up_or_restore(cloud, dice, trouble):
    """After a restore, other claims bring the hosts' generations back to those that a scheduler has seen."""
    if not cloud.database.has_driver:
        return
    if cloud.backup is None or dice.random() < 0.5:
        cloud.note("back up")
        cloud.database.backup()
        cloud.backup = cloud.model.copy(), list(cloud.exports)
    boots = dice.choice([1, 2])
    for _ in range(boots):
        cloud.perform(placing.boot(cloud, dice), dice, None, cloud.laggard)
    cloud.note("restore")
    cloud.database.restore()
    model, exports = cloud.backup
    cloud.go_back_to(model.copy())
    cloud.exports = list(exports)
    cloud.tally["backup", "restored"] += 1
    for _ in range(boots):
        cloud.perform(placing.boot(cloud, dice), dice, None, cloud.schedulers[0])
    cloud.perform(placing.boot(cloud, dice), dice, trouble, cloud.laggard)
