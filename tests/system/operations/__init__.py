"""What an operation is. The modules beside this one hold the operations, by topic."""

import attrs

#: The answer of a call that changed the store, but whose caller never heard back.
UNHEARD = object()
OPERATIONS = {}


@attrs.define
class Scene:
    """The model and the fleet just before a call took effect, and the fleet after it.

    If a rival got into the call, ``earlier`` has the model and the fleet from before the rival.
    """

    model: object
    before: object
    after: object
    earlier: tuple | None = None

    def host(self, name):
        return next((host for host in self.before.hosts if host.name == name), None)


class Call:
    """One call of the public API. It may be made at any later time, so it must be judged in any state."""

    request_id = None
    instances = ()
    #: Whether its rivals come only from `twin`, since other calls could not be judged after it.
    meets_only_twins = False

    @property
    def topic(self):
        return type(self).__name__

    def make(self, scheduler):
        """Make the call, with this scheduler or its store."""
        raise NotImplementedError

    def check(self, scene, answer):
        """Assert that the answer is right, change ``scene.model`` to suit, and name the outcome in a word.

        The answer is what the call returned, the refusal that it raised, or `UNHEARD`.
        """
        raise NotImplementedError

    def twin(self, cloud, dice):
        """A call that wants what this one does."""
        return self

    def whereabouts(self, model):
        guests = {name: model.guests[name] for name in self.instances if name in model.guests}
        return ", ".join(
            f"{name} on {' > '.join(c.host for c in guest.claims)}" for name, guest in guests.items()
        )


def expect(answer, expected):
    assert answer is UNHEARD or answer == expected, f"the answer is {answer!r}, not {expected!r}"


def expect_error(answer, kind):
    assert isinstance(answer, kind), f"the answer is {answer!r}, not {kind}"
    return "refused"


def expect_success(answer):
    assert not isinstance(answer, Exception), f"wrongly refused: {answer!r}"


@attrs.frozen
class Operation:
    weight: int
    run: object
    draw: object = None


def operation(weight):
    """Register ``draw(cloud, dice)``, which returns a `Call`. The weight says how often it is picked."""

    def register(draw):
        def run(cloud, dice, trouble):
            cloud.perform(draw(cloud, dice), dice, trouble)

        OPERATIONS[draw.__name__] = Operation(weight, run, draw)
        return draw

    return register


def scenario(weight):
    """Register ``run(cloud, dice, trouble)``, which makes several calls by itself."""

    def register(run):
        OPERATIONS[run.__name__] = Operation(weight, run)
        return run

    return register


def draw_call(cloud, dice):
    choices = [each for each in OPERATIONS.values() if each.draw]
    return dice.choices(choices, [each.weight for each in choices])[0].draw(cloud, dice)


def draw_rival(cloud, dice, call):
    """Mostly a call that gets in the way of this one."""
    if call.meets_only_twins or dice.random() < 0.45:
        return dice.choice([call, call.twin(cloud, dice), call.twin(cloud, dice)])
    drawn = [draw_call(cloud, dice) for _ in range(dice.choice([1, 6]))]
    return next((rival for rival in drawn if set(rival.instances) & set(call.instances)), drawn[0])


def draw_guest(cloud, dice, suits=lambda guest: True):
    """The name of a guest: mostly one that suits, and sometimes any, or one that is gone."""
    guests = cloud.model.guests
    suitable = sorted(name for name, guest in guests.items() if suits(guest))
    return dice.choice(suitable if suitable and dice.random() < 0.85 else sorted({"vm-0", *guests}))


def draw_host(cloud, dice):
    return dice.choice(sorted(cloud.model.hosts) or ["a"])


def draw_new_id(cloud, dice):
    return cloud.new_name("req") if dice.random() < 0.7 else None
