"""The driver claims trials, hands them to an executor, and writes what happens.

Its decisions are the pure `machine`. The `loop` does what the machine says, with the `consultant` for whatever needs
the policy or a trial's history.
"""
