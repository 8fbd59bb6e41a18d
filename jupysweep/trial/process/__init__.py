"""Inside a trial's process: the objective is loaded, forked and called here."""
