"""How many hosts a log or a rate takes: a model of each server, a simulation, and replays that confirm it."""
