# Takes back a `prepare` whose node was then refused.
discard() { discard_generation "$generation"; }
