"""The live agent, its journal, and replays of that journal."""
