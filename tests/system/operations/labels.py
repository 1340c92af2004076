"""The operator's changes to the labels of hosts."""

import attrs

from numasched import InvalidFleet
from numasched.testing._rules.groups import scope_violations
from tests.system.catalogue import RACKED
from tests.system.operations import UNHEARD, Call, draw_host, expect, expect_error, expect_success, operation


@attrs.frozen
class SetLabel(Call):
    name: str
    label: str
    domain: str | None

    def make(self, scheduler):
        return scheduler.store.set_labels(self.name, {self.label: self.domain})

    def check(self, scene, answer):
        model = scene.model
        if self.name not in model.hosts:
            return expect_error(answer, InvalidFleet)
        expect_success(answer)
        labels = {**model.hosts[self.name].labels, self.label: self.domain}
        labels = {label: domain for label, domain in labels.items() if domain}
        model.hosts[self.name] = attrs.evolve(model.hosts[self.name], labels=labels)
        model.forced_groups.add(RACKED)
        if answer is not UNHEARD and not scene.earlier and not any(scope_violations(scene.before)):
            expect(bool(answer), any(scope_violations(scene.after)))
        return "breaks" if answer and answer is not UNHEARD else "done"


@operation(weight=1)
def set_label(cloud, dice):
    label, domains = dice.choice([("rack", ["r1", "r2", "r2", None]), ("leaf", ["l1", "l1", "l2", None])])
    return SetLabel(draw_host(cloud, dice), label, dice.choice(domains))
