"""One model-based test of the whole system, through its public API.

Hypothesis picks operations, and troubles for them to meet. Several schedulers carry them out on one store.
Each answer is checked against a small model, and after each step so is the store.

    catalogue.py    the hosts, flavors, ports and groups that examples are made of
    model.py        what should be in the store
    oracle.py       which hosts can take a guest, by rules that share no code with the scheduler
    invariants.py   what must hold after every step
    operations/     the calls and their right answers, by topic
    troubles.py     rivals inside a call, lost replies, cut connections and interrupts
    databases.py    the three kinds of store, with backup and restore
    cloud.py        makes a call, and judges it
    machine.py      the state machine, and fixed examples that reach each usual outcome

To add an operation, write a `Call` and a function under ``@operation`` that draws one. A new rule about hosts
goes in ``oracle.py``. Then plant a fault in ``test_planted_faults.py``, with the operations that show it.

A failure prints the calls that led to it, and ``pytest -s`` prints how often each outcome came up.
The usual run is seeded, so an interrupt at a random point comes only at the end of a fixed example.
``HYPOTHESIS_PROFILE=thorough`` draws fresh examples, with such interrupts throughout. ``SYSTEM_EXAMPLES`` or
``SYSTEM_MINUTES`` bounds such a run, for each kind of store:

    HYPOTHESIS_PROFILE=thorough SYSTEM_MINUTES=10 pytest tests/system/test_machine.py
"""
