"""Results as people read them: tables, plots, a run's page, and comparisons of runs."""
