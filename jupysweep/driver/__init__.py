"""The driver claims trials, hands them to an executor, and writes what happens.

Its decisions are a pure machine: `machine`, with `events`, `instructions`, `starting`, `attempts`, `orders`, `slots`,
`demand` and `decisions`. The rest does what the machine says.
"""
